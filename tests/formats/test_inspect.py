import json
from dataclasses import replace

import pytest

import anescope
from anescope.formats import blob, write_package
from anescope.graph.builder import Builder
from tests.formats.samples import FIRST, WEIGHTS_PATH, program, two_layers

BIAS_BYTES = 128
WEIGHT_BYTES = 2 * (FIRST.nbytes + BIAS_BYTES)


@pytest.fixture
def package(tmp_path):
    return write_package(two_layers(), tmp_path / "Net.mlpackage")


def test_the_summary(cli, package, monkeypatch):
    monkeypatch.setattr(blob.WeightFile, "data", lambda *_: pytest.fail("a weight was read"))
    lines = [" ".join(line.split()) for line in cli("inspect", package).out.splitlines()]
    assert lines[0] == "Net.mlpackage: ML Program, 3 ops, 16.6 kB of weights"
    assert {"input x fp16[1, 64]", "output y fp16[1, 64]", "fp16 4 8,320 16.6 kB"} <= set(lines)

    report = cli("inspect", package, "--json", "-").json
    (function,) = report["functions"]
    assert function["op_counts"] == {"const": 4, "linear": 2, "relu": 1}
    assert (function["inputs"][0]["dtype"], function["inputs"][0]["shape"]) == ("fp16", [1, 64])
    assert (report["weight_bytes"], report["notes"]) == (WEIGHT_BYTES, [])


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--tensors"], ["x", "hidden", "active", "y"]),
        (["HID"], ["hidden"]),
        (["linear"], ["hidden", "y"]),
        (["?", "act*"], ["x", "active", "y"]),
        (["weight", "--constants"], ["hidden_weight", "y_weight"]),
        (["y_weight"], ["y_weight"]),
        (["absent"], []),
    ],
)
def test_finding_tensors(cli, package, arguments, names):
    tensors = cli("inspect", package, *arguments, "--json", "-").json["functions"][0]["tensors"]
    assert [tensor["name"] for tensor in tensors] == names
    lines = cli("inspect", package, *arguments).out.splitlines()
    assert [line.split()[0] for line in lines[2:]] == names


def test_nested_ops_are_counted_and_placed():
    ops = "bool y = cond(pred = p) { bool inner = logical_not(x = p); } -> (inner) { } -> (p);"
    (function,) = anescope.inspect(program("bool p", ops, "y"), "inner").functions
    assert function.op_counts == {"cond": 1, "logical_not": 1}
    assert [(tensor.name, tensor.inside) for tensor in function.tensors] == [("inner", "y")]


def test_functions_share_their_weights_and_the_default_comes_first(tmp_path):
    model = two_layers()
    functions = {name: replace(model.function(), name=name) for name in ("a", "b")}
    model = replace(model, functions=functions, default_function="b")
    path = write_package(model, tmp_path / "Net.mlpackage")
    assert [function.name for function in anescope.inspect(path).functions] == ["b", "a"]
    assert [function.name for function in anescope.inspect(path, function="a").functions] == ["a"]
    assert anescope.inspect(path).weights[0].nbytes == 2 * FIRST.nbytes + 4 * BIAS_BYTES


@pytest.mark.parametrize(
    ("length", "cause"), [(None, "missing"), (0, "empty"), (9000, "truncated")]
)
def test_a_model_without_usable_weights_is_inspected_with_a_note(cli, package, length, cause):
    data = (package / WEIGHTS_PATH).read_bytes()
    (package / WEIGHTS_PATH).unlink()
    if length is not None:
        (package / WEIGHTS_PATH).write_bytes(data[:length])
    done = cli("inspect", package, "--json", "-")
    assert (done.status, done.json["weight_bytes"]) == (0, WEIGHT_BYTES)
    assert cause in done.json["notes"][0]


def test_text_from_the_model_stays_text(cli, tmp_path):
    model = replace(two_layers(), metadata={"author": "[bold]\x1b[2Jme"})
    out = cli("inspect", write_package(model, tmp_path / "Net.mlpackage")).out
    assert "[bold]\\x1b[2Jme" in out


def test_op_counts_agree_with_apples(corpus):
    checked = 0
    for file in corpus.glob("models/*/*.mlmodelc/metadata.json"):
        theirs = json.loads(file.read_bytes())[0].get("mlProgramOperationTypeHistogram")
        if theirs:
            counts = anescope.inspect(file.parent).functions[0].op_counts
            ours = {op.replace("_", ""): n for op, n in counts.items() if op != "const"}
            assert ours == {op.split(".")[-1].lower(): n for op, n in theirs.items()}
            checked += 1
    assert checked


@pytest.mark.parametrize(
    ("sizes", "note"),
    [
        ({"enumerated_shapes": ((1, 3, 8, 8), (1, 3, 16, 32))}, "or 32x16"),
        ({"shape_range": ((1, 1), (3, 3), (8, 16), (8, 32))}, "8..32 wide, 8..16 high"),
    ],
)
def test_a_flexible_image_is_described_by_width_and_height(cli, tmp_path, sizes, note):
    b = Builder()
    x = b.input("x", "fp32", (1, 3, None, None), kind="image", color_space="RGB", **sizes)
    package = write_package(b.model([b.op("relu", x=x)]), tmp_path / "Net.mlpackage")
    assert f"RGB image 8x8 {note}" in " ".join(cli("inspect", package).out.split())


def test_inspect_and_profile_count_the_same_ops(cli, tmp_path):
    b = Builder()
    weight = b.op("constexpr_cast", source_val=FIRST, output_dtype="fp32")
    y = b.op("linear", x=b.input("x", "fp32", (1, 64)), weight=weight)
    package = write_package(b.model([y]), tmp_path / "Net.mlpackage")
    assert "ML Program, 1 op," in cli("inspect", package).out
    assert len(anescope.profile(package).ops) == 1
