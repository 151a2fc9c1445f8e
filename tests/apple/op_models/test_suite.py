import json

import numpy as np
import pytest

import anescope
from anescope.apple.device.config import read_project
from anescope.apple.op_models.operators import OPERATORS
from anescope.apple.op_models.probes import PROBES
from anescope.apple.op_models.recipe import SUBJECT, assemble
from anescope.apple.op_models.suite import RECIPES, outputs_of, write_suite
from anescope.engine.arithmetic import AneNumerics
from anescope.engine.chips import Target
from anescope.engine.planner import predict_plan
from anescope.interpreter.numerics import FP16
from anescope.interpreter.registry import op_types

M4 = Target.named("m4")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_suite(tmp_path_factory.mktemp("op_models") / "Suite", M4)


def numbers(value):
    return np.asarray(list(value.values()) if isinstance(value, dict) else value, np.float64)


def test_every_op_type_has_a_model_that_holds_it():
    absent = {
        *("conv_quantized", "coreml_update_state"),  # never saved in an ML Program
        *("tensor_buffer_to_tensor", "tensor_to_tensor_buffer"),  # added by the compiler
        "constexpr_cast",  # gives only fp32
        "classify",  # coremltools cannot read its labels back
        "write_state",  # has no output to find it by in a plan; read_state's model holds one
    }
    assert {recipe.name for recipe in OPERATORS} == op_types() - absent | {"cond", "while_loop"}
    for recipe in OPERATORS:
        function = assemble(recipe, 0).bare
        tested = function.ops if "constexpr" in recipe.name else [function.producers[SUBJECT]]
        assert recipe.name in {op.type for op in tested}


def test_supported_ops_are_drawn_onto_the_engine(suite):
    assert [e.name for e in suite.entries if (e.device == "ANE") == bool(e.reason)] == []
    assert all(entry.device == "ANE" for entry in suite.entries if entry.kind == "probe")
    (alone,) = predict_plan(assemble(RECIPES["relu"], 0).bare, M4).placements
    assert alone.device == "CPU"


def test_every_saved_model_gives_its_expected_outputs(suite):
    for entry in suite.entries:
        model = suite.path / entry.model
        inputs, expected = (
            dict(np.load(model.with_suffix(s))) for s in (".inputs.npz", ".expected.npz")
        )
        got = anescope.run(model, inputs, numerics="ane" if entry.kind == "probe" else "fp16")
        assert expected, entry.name
        for name, want in expected.items():
            np.testing.assert_array_equal(numbers(got[name]), want, err_msg=entry.name)


def test_coremltools_loads_every_model_and_infers_the_same_types(suite):
    import coremltools as ct
    from coremltools.converters.mil.frontend.milproto.load import load
    from coremltools.converters.mil.mil import types

    for entry in suite.entries:
        model = ct.models.MLModel(str(suite.path / entry.model), skip_model_load=True)
        spec = model.get_spec()
        program = load(spec, spec.specificationVersion, model.weights_dir)
        ours = anescope.load(suite.path / entry.model).function().types
        for output in program.functions["main"].outputs:
            if types.is_tensor(output.sym_type):
                shape = tuple(n if isinstance(n, int | np.integer) else None for n in output.shape)
                theirs = types.builtin_to_string(output.dtype), shape
                assert theirs == (str(ours[output.name].dtype), ours[output.name].shape), entry.name


def test_operators_pass_on_an_engine_that_behaves_as_emulated():
    for recipe in OPERATORS:
        made = assemble(recipe, 0)
        emulated = outputs_of(made, AneNumerics(made.bare, M4))
        for name, want in outputs_of(made, FP16).items():
            if not isinstance(want, str):
                miss = np.linalg.norm(numbers(emulated[name]) - numbers(want))
                assert miss < 0.02 * np.linalg.norm(numbers(want)), recipe.name


@pytest.mark.parametrize("recipe", PROBES, ids=lambda recipe: recipe.name)
def test_each_probe_tells_an_engine_from_ieee(recipe):
    made = assemble(recipe, 0)
    ieee = outputs_of(made, FP16)[SUBJECT]
    engines = (outputs_of(made, AneNumerics(made.bare, Target.named(c))) for c in ("m1", "m4"))
    assert not all(np.array_equal(engine[SUBJECT], ieee, equal_nan=True) for engine in engines)


def test_the_folder_is_a_device_project(suite):
    config = read_project(suite.path)
    assert [case.model for case in config.cases] == [entry.model for entry in suite.entries]
    assert len(list(suite.path.rglob("*.mlpackage"))) == len(RECIPES)


def test_the_seed_alone_decides_a_model(suite, tmp_path):
    def stored(folder):
        package = folder / "Payload/conv.mlpackage"
        files = [*package.rglob("model.mlmodel"), *package.rglob("*.bin")]
        inputs = np.load(package.with_suffix(".inputs.npz"))["input"]
        return [file.read_bytes() for file in files], inputs.tobytes()

    again = write_suite(tmp_path / "again", M4, only=["conv"])
    other = write_suite(tmp_path / "other", M4, only=["conv"], seed=1)
    assert stored(again.path) == stored(suite.path) != stored(other.path)


def test_the_command_filters_and_regenerates(cli, tmp_path):
    command = "device", "op-models", "-o", tmp_path / "Suite"
    first = cli(*command, "--only", "relu*,cumsum", "--only", "probe_add_ties")
    assert first.out.startswith("Wrote 3 operator models and 1 probe")
    assert "1 model: cumsum" in first.out
    assert "--force" in cli(*command, "--only", "abs").err
    again = cli(*command, "--only", "abs", "--force", "--json", "-")
    assert [model["name"] for model in again.json["models"]] == ["abs"]
    assert len(json.loads((tmp_path / "Suite/config.json").read_text())["cases"]) == 1


def test_the_command_refuses_without_touching_anything(cli, tmp_path):
    misspelt = cli("device", "op-models", "-o", tmp_path / "Suite", "--only", "sofmax")
    assert (misspelt.status, "did you mean 'softmax'" in misspelt.err) == (2, True)
    (tmp_path / "notes.txt").write_text("mine")
    assert cli("device", "op-models", "-o", tmp_path, "--only", "abs", "--force").status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
