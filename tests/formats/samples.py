"""Small models for the tests of files and edits."""

import shutil

import numpy as np

from anescope.formats import format_program, load, parse_program, write_package
from anescope.formats.manifest import SPEC_PATH
from anescope.graph.builder import Builder

WEIGHTS_PATH = "Data/com.apple.CoreML/weights/weight.bin"
FIRST = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float16)
SECOND = np.random.default_rng(1).normal(size=(64, 64)).astype(np.float16)


def two_layers():
    b = Builder()
    hidden = b.op("linear", "hidden", x=b.input("x", "fp16", (1, 64)), weight=FIRST)
    return b.model([b.op("linear", "y", x=b.op("relu", "active", x=hidden), weight=SECOND)])


def program(inputs, ops, outputs, opset=18):
    return parse_program(
        f"program(1.3) {{ func main<ios{opset}>({inputs}) {{ {ops} }} -> ({outputs}); }}"
    )


def compile_like_xcode(package, folder):
    """A compiled model's text and weights, without its optional description files."""
    folder.mkdir()
    (folder / "model.mil").write_text(format_program(load(package)), encoding="utf-8")
    if (weights := (package / WEIGHTS_PATH).parent).exists():
        shutil.copytree(weights, folder / "weights")
    return folder


def reloaded(model, folder):
    return load(write_package(model, folder / "written.mlpackage", force=True))


def edit_spec(package, change):
    spec = load(package).origin.spec
    change(spec)
    (package / SPEC_PATH).write_bytes(spec.SerializeToString())


def load_in_coremltools(package):
    """coremltools infers every type again, so this proves the package well formed."""
    import coremltools as ct
    from coremltools.converters.mil.frontend.milproto.load import load as load_program

    model = ct.models.MLModel(str(package), skip_model_load=True)
    spec = model.get_spec()
    return load_program(spec, spec.specificationVersion, model.weights_dir or "")
