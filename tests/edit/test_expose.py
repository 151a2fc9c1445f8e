import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anescope
from anescope.edit.expose import expose, with_outputs
from anescope.errors import InputError
from anescope.formats import load, write_package
from anescope.graph import DType, TensorType
from anescope.graph.builder import Builder
from tests.formats.comparison import content
from tests.formats.samples import (
    FIRST,
    WEIGHTS_PATH,
    compile_like_xcode,
    load_in_coremltools,
    program,
    two_layers,
)

X = np.float32([1, -2, 3])


@pytest.fixture
def package(tmp_path):
    return write_package(two_layers(), tmp_path / "Net.mlpackage")


@pytest.fixture
def exposing(tmp_path):
    """Expose tensors, have coremltools vouch for the result, and give it back loaded."""

    def run(model, *names, **options):
        path = expose(model, names, tmp_path / "Debug.mlpackage", **options).path
        load_in_coremltools(path)
        return load(path)

    return run


def test_the_command_says_what_it_added_and_where(cli, package):
    done = cli("expose", package, "hidden", "y")
    debug = package.with_name("Net_debug.mlpackage")
    assert done.status == 0
    assert str(debug) in done.out.replace("\n", "")
    assert "hidden  fp16[1, 64]" in done.out
    assert "'y' is already an output" in done.out
    assert (debug / WEIGHTS_PATH).read_bytes() == (package / WEIGHTS_PATH).read_bytes()
    outputs = anescope.run(debug, {"x": np.eye(1, 64)})
    assert list(outputs) == ["y", "hidden"]
    np.testing.assert_array_equal(outputs["hidden"][0], FIRST[:, 0])


def test_nothing_is_written_if_every_name_is_an_output(cli, package):
    done = cli("expose", package, "y", "--json", "-")
    assert (done.status, done.json["output_path"], done.json["skipped"]) == (1, None, ["y"])
    assert list(package.parent.iterdir()) == [package]


def test_an_unknown_name_gets_close_matches(cli, package):
    done = cli("expose", package, "active", "hiden")
    assert done.status == 2
    assert "'hidden'" in done.err
    assert list(package.parent.iterdir()) == [package]


def test_an_earlier_result_is_replaced_only_with_force(cli, package):
    assert cli("expose", package, "hidden").status == 0
    assert "--force" in cli("expose", package, "active").err
    done = cli("expose", package, "act*", "--force", "--json", "-")
    assert load(done.json["output_path"]).function().body.outputs == ("y", "active")


def test_destinations(package, tmp_path, monkeypatch):
    assert expose(package, "hidden", tmp_path / "v1.2").path.name == "v1.2.mlpackage"
    with pytest.raises(InputError, match=r"must end in \.mlpackage"):
        expose(package, "hidden", tmp_path / "out.mlmodelc")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setattr("os.access", lambda path, mode: path != package.parent)
    assert expose(package, "hidden").path.resolve() == elsewhere / "Net_debug.mlpackage"


def test_a_compiled_model(package, tmp_path, exposing):
    compiled = compile_like_xcode(package, tmp_path / "Net.mlmodelc")
    outputs = anescope.run(exposing(compiled, "hidden"), {"x": np.eye(1, 64)})
    np.testing.assert_array_equal(outputs["hidden"][0], FIRST[:, 0])


def test_types_that_core_ml_cannot_return_are_converted(exposing):
    b = Builder(opset=17)
    x = b.input("x", "fp32", (None,))
    b.op("greater", "positive", x=x, y=0.0)
    b.op("cast", "small", x=x, dtype="int8")
    b.op("reduce_sum", "total", x=x, axes=[0], keep_dims=False)
    b.const([1, 9], "uint32", "table")
    model = b.model([b.op("relu", "y", x=x)])
    exposed = exposing(model, "positive", "small", "total", "table", "x")

    features = {f.name: (f.dtype, f.shape) for f in exposed.function().signature.outputs}
    assert features["positive"] == features["small"] == (DType.INT32, None)
    assert features["total"] == (DType.FP32, (1,))
    outputs = {name: value.tolist() for name, value in anescope.run(exposed, {"x": X}).items()}
    assert outputs == {
        "y": [1, 0, 3],
        "positive": [1, 0, 1],
        "small": [1, -2, 3],
        "total": [2],
        "table": [1, 9],
        "x_out": [1, -2, 3],
    }


@pytest.mark.parametrize(("opset", "dtype"), [(15, DType.FP32), (16, DType.FP16)])
def test_fp16_is_returned_from_ios_16(exposing, opset, dtype):
    b = Builder(opset)
    half = b.op("cast", "half", x=b.input("x", "fp32", (3,)), dtype="fp16")
    exposed = exposing(b.model([b.op("cast", x=half, dtype="fp32")]), "half")
    assert exposed.function().signature.outputs[-1].dtype is dtype


def branching_loop():
    """Doubles x `n` times, and negates it first in the iterations after the first."""
    b = Builder()
    x, n = b.input("x", "fp32", (None,)), b.input("n", "int32", (1,))

    def test(index, _):
        remaining = b.op("sub", "remaining", x=b.op("squeeze", x=n), y=index)
        return b.op("greater", "go", x=remaining, y=0)

    def body(index, value):
        (signed,) = b.cond(
            b.op("greater", "later", x=index, y=0),
            lambda: b.op("mul", "negated", x=value, y=-1.0),
            lambda: b.op("identity", "kept", x=value),
        )
        return b.op("add", "next", x=index, y=1), b.op("mul", "doubled", x=signed, y=2.0)

    return b.model([b.while_loop([0, x], test, body, ["count", "y"])[1]])


def test_tensors_inside_branches_and_loops(exposing):
    exposed = exposing(branching_loop(), "negated", "kept", "later", "remaining", "go")
    expected = {
        0: {"y": X, "negated": [0], "kept": [0], "later": [0]},
        1: {"y": 2 * X, "negated": [0], "kept": X, "later": [0]},
        3: {"y": 8 * X, "negated": 4 * X, "kept": [0], "later": [1]},
    }
    for n, values in expected.items():
        outputs = anescope.run(exposed, {"x": X, "n": np.int32([n])})
        for name, value in (values | {"remaining": [0], "go": [0]}).items():
            np.testing.assert_array_equal(outputs[name], value, err_msg=f"{name}, n = {n}")


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.data())
def test_the_original_outputs_never_change(data):
    model = data.draw(st.sampled_from([branching_loop, two_layers]))()
    function = model.function()
    names = st.sampled_from([name for name in function.types if name != "y"])
    inputs = {"x": X, "n": np.int32([data.draw(st.integers(0, 3))])}
    inputs = inputs if "n" in function.types else {"x": np.ones((1, 64), np.float16)}
    with tempfile.TemporaryDirectory() as folder:
        exposed = expose(model, data.draw(st.lists(names, min_size=1)), Path(folder, "Debug"))
        outputs = anescope.run(exposed.path, inputs, numerics="fp16")
    assert list(outputs) == ["y", *(new.output for new in exposed.added)]
    assert outputs["y"].tobytes() == anescope.run(model, inputs, numerics="fp16")["y"].tobytes()


def test_several_functions(tmp_path, exposing):
    model = two_layers()
    functions = {name: replace(model.function(), name=name) for name in ("prefill", "decode")}
    model = replace(model, functions=functions, default_function="decode")
    source = write_package(model, tmp_path / "Net.mlpackage")

    one = exposing(source, "hidden", function="prefill")
    assert one.default_function == "decode"
    assert content(one)["decode"] == content(model)["decode"]
    assert one.function("prefill").body.outputs == ("y", "hidden")
    both = exposing(source, "hidden", force=True)
    assert [len(item.signature.outputs) for item in both.functions.values()] == [2, 2]


def test_a_classifier_stays_one(exposing):
    model = program(
        "tensor<fp32, [1, 2]> x",
        """tensor<fp32, [1, 2]> scores = softmax(x = x, axis = int32(-1));
        string label, dict<string, fp64> odds =
            classify(probabilities = scores, classes = list<string, 2>(["a", "b"]));""",
        "label, odds",
    )
    function = model.function()
    signature = replace(function.signature, predicted_label="label", predicted_probabilities="odds")
    model = replace(model, functions={"main": replace(function, signature=signature)})
    exposed = exposing(model, "scores")
    outputs = anescope.run(exposed, {"x": np.log(np.float32([[1, 3]]))})
    assert exposed.function().signature.predicted_label == "label"
    assert outputs["label"] == "b"
    np.testing.assert_allclose(outputs["scores"], [[0.25, 0.75]], rtol=1e-6)


def test_a_state_is_reached_through_the_op_that_reads_it():
    b = Builder()
    value = b.op("read_state", "cached", input=b.state("cache", "fp16", (2,)))
    model = b.model([b.op("relu", "y", x=value)])
    with pytest.raises(InputError, match="try 'cached'"):
        with_outputs(model, ["cache"])
    assert with_outputs(model, ["cached"]).function().types["cached"] == TensorType(
        DType.FP16, (2,)
    )


def test_the_weights_are_copied_once_and_no_scratch_is_left(package, monkeypatch):
    monkeypatch.setattr(
        "anescope.formats.weight_store.clone", lambda *_: pytest.fail("copied twice")
    )
    debug = expose(package, "hidden").path
    assert (debug / WEIGHTS_PATH).read_bytes() == (package / WEIGHTS_PATH).read_bytes()
    assert set(package.parent.iterdir()) == {package, debug}


def test_a_failed_head_start_does_not_spoil_the_copy(package, monkeypatch):
    def fail(source, target, cancelled):
        target.write_bytes(b"partial")
        raise OSError

    monkeypatch.setattr("anescope.formats.cloning.clone", fail)
    debug = expose(package, "hidden").path
    assert (debug / WEIGHTS_PATH).read_bytes() == (package / WEIGHTS_PATH).read_bytes()
