import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tree_sitter
import tree_sitter_swift

import anescope
from anescope.apple import device
from anescope.apple.device.config import read_config, read_project
from anescope.errors import InputError
from anescope.graph.builder import Builder
from tests.apple.device import examples
from tests.apple.device.examples import X, saved
from tests.standins import studies

TESTAPP = {
    "input_dims": "1,5",
    "input_type": "float",
    "warmup": 3,
    "iter": 7.0,
    "print_output": True,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", input_x=X)
    return tmp_path


@pytest.fixture
def project(cli):
    def write(*arguments):
        done = cli("device", "project", *arguments, "-o", "Bench")
        assert done.status == 0, done.err
        return read_project(Path("Bench"))

    return write


def tensor(name):
    return np.load(Path("Bench", name))


def test_a_name_is_data_in_the_config_and_nowhere_else(folder, project):
    path = saved(examples.scaling(), folder, examples.AWKWARD_NAME)
    first, second = project(path, path, "-i", "in.npz").cases
    assert (first.name, second.name) == (examples.AWKWARD_NAME, f"{examples.AWKWARD_NAME} (2)")
    assert np.array_equal(tensor(first.steps[0].expected["outY"]), 2 * X)
    assert np.array_equal(anescope.run(Path("Bench", first.model), "in.npz")["outY"], 2 * X)
    files = [file for file in Path("Bench").rglob("*") if file.is_file()]
    assert all(str(file).isascii() for file in files)
    assert [file.name for file in files if b"$(x)" in file.read_bytes()] == ["config.json"]


def test_without_inputs_each_function_is_a_case_of_one_copy(folder, project):
    cases = project(saved(examples.two_functions(), folder, "m")).cases
    assert [(case.name, case.function) for case in cases] == [
        ("m main", "main"),
        ("m triple", "triple"),
    ]
    assert cases[0].model == cases[1].model


def test_steps_share_the_state(folder, project):
    (case,) = project(saved(examples.stateful(), folder, "m"), "-i", "in.npz", "-i", "in.npz").cases
    assert np.array_equal(tensor(case.steps[1].expected["outY"]), 2 * X)


def test_given_outputs_replace_the_interpreters(folder, project, cli):
    model = saved(examples.classifier(), folder, "m")
    np.save("x.npy", examples.SCORES)
    np.savez("out.npz", probs=[0.5, 0.25, 0.25], label="zebra")
    (case,) = project(model, "-i", "x.npy", "--expect", "out.npz").cases
    assert case.labels == ("zebra", "ant", "moth")
    assert {k: tensor(v).tolist() for k, v in case.steps[0].expected.items()} == {
        "probs": [0.5, 0.25, 0.25]
    }
    wrong = cli("device", "project", model, "-i", "x.npy", "--expect", "in.npz", "-o", "Other")
    assert "There is no output 'input_x'" in wrong.err
    assert not Path("Other").exists()


def test_a_zipped_model_ships_unpacked(folder, project):
    package = saved(examples.scaling(), folder, "m")
    with zipfile.ZipFile("m.zip", "w") as archive:
        for file in package.rglob("*"):
            archive.write(file, file.relative_to(folder))
    assert Path("Bench", project("m.zip").cases[0].model, "Manifest.json").is_file()


def test_the_testapps_config_is_read(folder, project):
    b = Builder()
    model = saved(b.model([b.op("relu", x=b.input("x", "fp32", (1, None)))]), folder, "m")
    Path("testapp.json").write_text(json.dumps(TESTAPP, indent=1), "utf-8-sig", newline="\r\n")
    config = project(model, "--config", "testapp.json", "--warmup", 0)
    assert (config.warmup, config.iterations, config.print_output) == (0, 7, True)
    assert config.cases[0].inputs[0].shape == (1, 5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"warmup": "ten"}, 'warmup is "ten"; expected a whole number'),
        ({"iterations": 0}, "iterations is 0; expected 1 or more"),
        ({"tolerence": 1}, "no key 'tolerence'; expected 'tolerance'"),
        ({"compute_units": ["npu"]}, r"compute_units\[0\] is \"npu\"; expected 'cpu'"),
        ({"input_dims": "1x3"}, "expected shapes such as"),
        ({"input_dims": "1;2"}, "has 2 shapes, but 'm' has 1 input"),
        ({"input_type": "double"}, "expected 'float'"),
        ({"cases": [{"name": "m"}]}, r"cases\[0\].model is missing"),
        ({"format_version": 2}, "upgrade anescope"),
        ({"format_version": 2.0}, "upgrade anescope"),
    ],
)
def test_a_bad_config_gets_the_place_and_the_remedy(folder, project, edit, message):
    project(saved(examples.scaling(), folder, "m"))
    path = Path("Bench/config.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **edit}))
    with pytest.raises(InputError, match=message):
        read_config(path)


def test_force_replaces_only_a_project(folder, project, cli):
    model = saved(examples.scaling(), folder, "m")
    project(model)
    assert "--force" in cli("device", "project", model, "-o", "Bench").err
    assert project(model, "--force", "--iterations", 5).iterations == 5
    assert "not a project" in cli("device", "project", model, "-o", model, "--force").err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["net.pt", "net.pt2"])
def test_pytorch_files_are_converted(project, monkeypatch, name):
    torch = pytest.importorskip("torch")
    # A child would spend ten seconds importing torch and coremltools again.
    monkeypatch.setattr("anescope.apple.device.conversion.call", lambda f, *a, **_: f(*a))

    class Net(torch.nn.Module):
        def forward(self, a, b):
            return a - 2 * b

    example = torch.ones(2, 3), torch.ones(3)
    if name.endswith("pt2"):
        torch.export.save(torch.export.export(Net(), example), name)
    else:
        torch.jit.trace(Net(), example).save(name)
    np.savez("ab.npz", b=X[0], a=X)
    (case,) = project(name, "-i", "ab.npz").cases
    assert np.array_equal(tensor(*case.steps[0].expected.values()), X - 2 * X[0])


def test_every_swift_file_parses():
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_swift.language()))
    files = [*Path(device.__file__).parent.rglob("*.swift"), *examples.HERE.rglob("*.swift")]
    assert {"App", "Logic", "Runner", "Tests"} <= {file.parent.name for file in files}
    assert [
        file.name for file in files if parser.parse(file.read_bytes()).root_node.has_error
    ] == []
    assert parser.parse(b"func broken( {").root_node.has_error


def test_a_pipeline_is_one_case(folder, project, cli):
    path = studies.pipeline(folder)
    (case,) = project(path).cases
    assert (case.name, case.function, case.inputs[0].name) == ("pipeline", None, "x")
    assert "only as a whole" in cli("device", "project", path, "-f", "model1", "-o", "Other").err
