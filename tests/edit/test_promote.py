from dataclasses import replace

import numpy as np
import pytest

import anescope
from anescope.edit.promote import Flow, promote
from anescope.formats import write_package
from anescope.graph.builder import Builder
from tests.formats.samples import load_in_coremltools
from tests.planted import ROWS, WIDTH, X, dense


def promoted(model, names, **options):
    return replace(model, functions={"main": promote(model.function(), names, **options)})


def detour(opset=18):
    b = Builder(opset)
    x = b.op("cast", x=b.input("x", "fp32", (1, ROWS, WIDTH)), dtype="fp16")
    loud = b.op("mul", "loud", x=dense(b, x, name="layer"), y=60000.0)
    moved = b.op("transpose", "moved", x=loud, perm=[0, 2, 1])
    quiet = b.op("real_div", "quiet", x=moved, y=60000.0)
    return b.model([b.op("cast", "y", x=b.op("relu", "after", x=quiet), dtype="fp32")])


def test_readers_are_found_through_ops_that_only_move_data():
    flow = Flow(detour().function())

    assert [op.name for op in flow.readers(["loud"])] == ["quiet"]
    assert flow.joined(["loud", "quiet"]) == {"loud", "moved", "quiet"}
    assert flow.joined(["loud"]) == {"loud"}


@pytest.mark.parametrize("opset", [15, 18])
def test_the_casts_are_real(opset, tmp_path):
    model = detour(opset)
    alone = promoted(model, ["loud"])
    with_readers = promoted(model, ["layer", "loud", "moved", "quiet"])

    assert np.isinf(anescope.run(alone, {"x": X}, numerics="fp16")["y"]).any()
    path = write_package(with_readers, tmp_path / "wide.mlpackage")
    actual = anescope.run(path, {"x": X}, numerics="fp16")["y"]
    np.testing.assert_allclose(actual, anescope.run(model, {"x": X})["y"], atol=2e-3)
    assert str(with_readers.function().types["after"].dtype) == "fp16"
    load_in_coremltools(path)


@pytest.mark.parametrize(("outputs", "dtype"), [([], "fp16"), (["y"], "fp32")])
def test_an_output_keeps_its_name_and_its_type_unless_told(outputs, dtype, tmp_path):
    b = Builder()
    y = b.op("exp", "y", x=b.input("x", "fp16", (1, ROWS, WIDTH)))
    model = promoted(b.model([y, b.op("log", "z", x=y)]), ["y", "z"], outputs=outputs)

    path = write_package(model, tmp_path / "wide.mlpackage")

    features = anescope.load(path).function().signature.outputs
    assert [(f.name, str(f.dtype)) for f in features] == [("y", dtype), ("z", "fp16")]
    results = anescope.run(path, {"x": X * 8}, numerics="fp16")
    assert np.isinf(results["y"]).any() == (dtype == "fp16")
    np.testing.assert_allclose(results["z"], X * 8, atol=1e-5)
