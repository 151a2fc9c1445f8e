import json

import pytest

import anescope
from anescope.errors import ModelError
from anescope.formats import load, write_package

CONV = {"C": 8, "K": 4, "Nx": 3, "Ny": 1, "n_groups": 2, "fused_relu": 1}
LAYERS = [
    {"type": "convolution", "bottom": "x", "top": "a", **CONV},
    {"type": "elementwise", "bottom": "a,a", "top": "b", "operation": 77},
    {"type": "novel", "bottom": "b", "top": "c"},
    {"type": "inner_product", "bottom": "c", "top": "y", "nB": 240, "nC": 3},
]
SHAPES = {
    "x": {"n": 1, "k": 4, "h": 5, "w": 8},
    **{blob: {"n": 1, "k": 8, "h": 5, "w": 6} for blob in "abc"},
    "y": {"n": 1, "k": 1, "h": 1, "w": 3, "_rank": 2},
}


def compiled(parent, layers=LAYERS):
    folder = parent / "net.mlmodelc"
    folder.mkdir()
    (folder / "model.espresso.net").write_text(json.dumps({"layers": layers}))
    (folder / "model.espresso.shape").write_text(json.dumps({"layer_shapes": SHAPES}))
    return folder


def test_layers_become_ops_with_their_shapes(tmp_path):
    model = load(compiled(tmp_path))
    function = model.function()
    ops = [op for op in function.ops if not op.is_constant]

    assert [op.type for op in ops] == ["conv", "relu", "mul", "espresso_novel", "reshape", "linear"]
    assert function.tensor_type(ops[0].inputs["weight"][0]).shape == (8, 2, 1, 3)
    assert [str(function.types[name]) for name in "ay"] == ["fp16[1, 8, 5, 6]", "fp16[1, 3]"]
    assert model.metadata["approximated layers"] == "1 x elementwise operation 77 as mul"


def test_it_is_profiled_but_neither_run_nor_written(cli, tmp_path):
    model = load(compiled(tmp_path))

    placements = cli("profile", model.path, "--predict", "--json", "-").json["ordered_placements"]

    assert [op["name"] for op in placements if not op["ane_supported"]] == ["c"]
    with pytest.raises(ModelError, match="compiled neural network"):
        anescope.run(model, None)
    with pytest.raises(ModelError, match="compiled neural network"):
        write_package(model, tmp_path / "program.mlpackage")


@pytest.mark.parametrize("layers", [None, [3], [{"top": "y"}], [{"type": "pool", "top": "y"}]])
def test_damaged_layers_are_refused(layers, tmp_path):
    with pytest.raises(ModelError, match="do not describe a network"):
        load(compiled(tmp_path, layers))


@pytest.mark.parametrize("name", ["FindFour", "FourRecognize", "SSDOcr"])
def test_a_compiled_network_has_the_convolutions_and_shapes_of_its_source(name, corpus):
    folder = corpus / "models" / "getbouncer__cardscan-ios__cardscan"
    source, built = (load(folder / f"{name}.{kind}").function() for kind in ("mlmodel", "mlmodelc"))

    def convolutions(function):
        ops = (op for op in function.ops if op.type == "conv")
        return [(function.types[op.inputs["weight"][0]], op.outputs[0].type) for op in ops]

    blobs = source.producers.keys() & built.producers.keys()
    shared = [blob for blob in blobs if not source.producers[blob].is_constant]
    assert convolutions(source) == convolutions(built)
    assert len(shared) > 30
    assert [source.types[blob].size for blob in shared] == [
        built.types[blob].size for blob in shared
    ]
