"""Fuzz one parser with atheris (`pip install atheris`). Any error but anescope's own is a finding.

python scripts/fuzz.py mil --seconds 600
python scripts/fuzz.py xml --seconds 600 --seeds my-exports/
python scripts/fuzz.py mil --replay build/fuzz/mil/crash-1234
"""

import argparse
import contextlib
import json
import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["anescope"]):
    from anescope.apple.plans import read_plan
    from anescope.apple.trace.summary import read_trace
    from anescope.errors import AnescopeError
    from anescope.formats import format_program, load, parse_program, write_package
    from anescope.formats.blob import DTYPE_CODES, WeightFile
    from anescope.formats.manifest import MANIFEST, SPEC_PATH
    from anescope.formats.packing import pack, unpack
    from anescope.formats.weight_store import constants_of
    from anescope.graph import TensorType

PROGRAM = """program(1.3) [buildInfo = dict<string, string>({{"a", "b"}})] {
func main<ios18>(tensor<fp16, [?, 2]> x, state<tensor<fp16, [2]>> s, bool p)
[FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>,
tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>((("DefaultShapes", {{"x", [1, 2]}}),
("RangeDims", {{"x", [[1, 4], [2, 2]]}})))] {
tensor<fp16, [2]> c = const()[name = string("c\\""), val = tensor<fp16, [2]>([0x1p-1, -inf])];
tensor<uint4, [2]> w = const()[val = tensor<uint4, [2]>(
BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64)))];
write_state(data = c, input = s);
tensor<fp16, [?, 2]> y = cond(pred = p) { } -> (x)
{ tensor<fp16, [?, 2]> y = concat(axis = int32(0), values = (x, x)); } -> (y);
bool z = while_loop(loop_vars = p) (bool a) { } -> (a) (bool a) { } -> (a);
} -> (y, z); }"""
SMALL_PROGRAM = """program(1.3) { func main<ios18>(tensor<fp32, [2]> x) {
tensor<fp32, [2]> y = add(x = x, y = fp32(1)); } -> (y); }"""
DTYPES = list(DTYPE_CODES)


def read_everything(model):
    for function in model.functions.values():
        for constant in (constant for op in function.ops for constant in constants_of(op)):
            with contextlib.suppress(AnescopeError):
                constant.read()


def mil(data, scratch):
    model = parse_program(data.decode(errors="replace"))
    read_everything(model)
    text = format_program(model)
    try:
        parse_program(text)
    except AnescopeError as error:
        raise AssertionError("the parser refuses what the writer wrote") from error


def blob(data, scratch):
    """Four bytes say which tensor the program asks for; the rest is the weight file."""
    dtype, offset, rows, columns = data[:4].ljust(4, b"\0")
    type = TensorType(DTYPES[dtype % len(DTYPES)], (rows, columns))
    (scratch / "weight.bin").write_bytes(data[4:])
    array = unpack(WeightFile("weight.bin", scratch / "weight.bin").data(offset, type), type)
    assert array.shape == type.shape
    assert pack(array, type.dtype).size == type.nbytes


def manifest(data, scratch):
    (scratch / "model.mlpackage" / MANIFEST).write_bytes(data)
    load(scratch / "model.mlpackage")


def spec(data, scratch):
    (scratch / "model.mlmodel").write_bytes(data)
    read_everything(load(scratch / "model.mlmodel"))


def log(data, scratch):
    (scratch / "plan.txt").write_bytes(data)
    read_plan(scratch / "plan.txt")


def xml(data, scratch):
    (scratch / "export.xml").write_bytes(data)
    read_trace([scratch / "export.xml"])


TARGETS = {target.__name__: target for target in (mil, blob, manifest, spec, log, xml)}


def own_seeds(target, scratch):
    package = write_package(parse_program(SMALL_PROGRAM), scratch / "model.mlpackage")
    blobs = [
        bytes([index, 64, 2, 4])
        + struct.pack("<II56xIIQQ40x", 1, 2, 0xDEADBEEF, code, dtype.bits, 128)
        + bytes(range(dtype.bits))
        for index, (dtype, code) in enumerate(DTYPE_CODES.items())
    ]
    return {
        "mil": [PROGRAM.encode(), SMALL_PROGRAM.encode()],
        "blob": blobs,
        "manifest": [json.dumps(json.loads((package / MANIFEST).read_bytes())).encode()],
        "spec": [(package / SPEC_PATH).read_bytes()],
    }.get(target, [])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--seeds", type=Path, nargs="*", default=[], help="folders of real files")
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"), help="for findings")
    parser.add_argument("--replay", type=Path, help="run one saved input")
    options = parser.parse_args()

    # libFuzzer ends the process itself, so nothing could remove a temporary folder elsewhere.
    output = options.output / options.target
    (corpus := output / "corpus").mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=output))
    for index, seed in enumerate(own_seeds(options.target, scratch)):
        (corpus / f"seed-{index}").write_bytes(seed)

    def attempt(data):
        with contextlib.suppress(AnescopeError):
            TARGETS[options.target](data, scratch)

    inputs = [options.replay] if options.replay else [corpus, *options.seeds]
    flags = [f"-max_total_time={options.seconds}", f"-artifact_prefix={output}/", "-max_len=8192"]
    atheris.Setup([sys.argv[0], *flags, "-timeout=60", *map(str, inputs)], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
