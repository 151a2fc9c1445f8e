from dataclasses import replace

import numpy as np
import pytest

from anescope.errors import InputError, ModelError
from anescope.formats import load
from anescope.graph import TensorType
from anescope.graph.builder import Builder
from anescope.graph.inference import Scope, with_shapes
from anescope.graph.inference.site import RULES
from anescope.interpreter import kernels  # noqa: F401  (importing them registers them)
from anescope.interpreter.executor import Interpreter
from anescope.interpreter.registry import op_types

WEIGHT = np.ones((4, 2, 3, 3))
CASES = [
    ("conv", (1, 2, 9, 8), {"weight": WEIGHT, "strides": [2, 3], "dilations": [2, 1]}),
    ("conv", (1, 4, 9, 8), {"weight": WEIGHT, "groups": 2, "strides": [2, 2], "pad_type": "same"}),
    ("conv_transpose", (1, 4, 3, 5), {"weight": WEIGHT, "strides": [2, 2], "groups": 2}),
    (
        "max_pool",
        (1, 1, 5, 6),
        {"kernel_sizes": [2, 3], "strides": [2, 2], "ceil_mode": True}
        | {"pad_type": "custom", "pad": [1, 1, 1, 1]},
    ),
    ("matmul", (5, 3, 2), {"y": np.ones((4, 1, 3, 6)), "transpose_x": True}),
    ("matmul", (3,), {"y": np.ones((2, 3, 4))}),
    ("reshape", (2, 3, 4), {"shape": [0, -1, 2]}),
    ("slice_by_index", (5, 6), {"begin": [-1, 4], "end": [0, 0], "stride": [1, -3]}),
    ("slice_by_size", (5, 6), {"begin": [2, 1], "size": [-1, 2]}),
    ("gather", (2, 5, 3), {"indices": [[0, 1], [1, 2]], "axis": 1, "batch_dims": 1}),
    ("gather_nd", (2, 5, 3), {"indices": [[0, 1]]}),
    ("expand_dims", (2, 3), {"axes": [-1, 0]}),
    ("reduce_mean", (2, 3, 4), {"axes": [-1, 0], "keep_dims": True}),
    ("split", (2, 6), {"split_sizes": [1, 5], "axis": -1}),
    ("topk", (4, 6), {"k": 2, "axis": 0}),
    ("pad", (2, 3, 4), {"pad": [1, 2, 0, 3]}),
    ("pixel_shuffle", (1, 8, 2, 3), {"upscale_factor": 2}),
    ("sliding_windows", (2, 9), {"axis": 1, "size": 3, "stride": 2}),
    ("upsample_bilinear", (1, 1, 5, 4), {"scale_factor_height": 1.5, "scale_factor_width": 2.0}),
]


@pytest.mark.parametrize(("type", "shape", "given"), CASES)
def test_inferred_shapes_are_those_of_the_results(type, shape, given):
    b = Builder()
    outputs = b.ops(type, x=b.input("x", "fp32", shape), **given)

    results = Interpreter(b.function(outputs)).run({"x": np.ones(shape, np.float32)})

    assert [b.shape(name) for name in outputs] == [results[name].shape for name in outputs]


def test_every_op_that_runs_has_a_rule():
    assert op_types() <= RULES.keys()


def flexible():
    b = Builder()
    x = b.input("x", "fp16", (1, None, 8))
    length = b.op("gather", x=b.op("shape", x=x), indices=[1])
    target = b.op("concat", values=[b.op("mul", x=length, y=2), [4]], axis=0)
    b.op("reshape", "heads", x=x, shape=target)
    b.op("range_1d", "positions", start=0, end=b.op("squeeze", x=length), step=1)
    b.op("non_zero", "found", x=x)
    return b


def test_sizes_are_followed_through_computed_shapes():
    b = flexible()
    function = b.function(["heads", "positions", "found"])

    concrete = with_shapes(function, {"x": (1, 5, 8)})

    def shapes(f):
        return [f.types[name].shape for name in f.body.outputs]

    assert shapes(function) == [(None, 4), (None,), (None, 3)]
    assert shapes(concrete) == [(10, 4), (5,), (None, 3)]


def test_a_loop_keeps_only_the_sizes_that_its_body_keeps():
    b = Builder()
    x = b.input("x", "fp16", (None, 2))
    outputs = b.while_loop(
        [x, x],
        lambda same, growing: b.const(False),
        lambda same, growing: (b.op("relu", x=same), b.op("concat", values=[growing, x], axis=0)),
    )

    concrete = with_shapes(b.function(outputs), {"x": (3, 2)})

    assert [concrete.types[name].shape for name in outputs] == [(3, 2), (None, 2)]


def test_shapes_that_the_function_cannot_take_are_refused():
    b = flexible()
    function = b.function(b.op("add", "baked", x="x", y=np.ones((1, 4, 8))))

    with pytest.raises(ModelError, match="'baked' does not fit"):
        with_shapes(function, {"x": (1, 5, 8)})
    with pytest.raises(InputError, match="no input 'z'"):
        with_shapes(function, {"z": (1,)})


def compatible(inferred, declared):
    """As declared, or knowing more. Some files declare fp16 where their operands are fp32."""
    if not isinstance(declared, TensorType):
        return type(inferred) is type(declared)
    if declared.dtype.is_float and inferred.dtype.is_float:
        inferred = replace(inferred, dtype=declared.dtype)
    pairs = zip(inferred.shape or (), declared.shape or (), strict=True)
    return inferred.dtype is declared.dtype and all(b in (a, None) for a, b in pairs)


def test_inference_agrees_with_the_types_that_coremltools_declares(unpacked):
    wrong, checked = [], 0
    for path in sorted(unpacked("ops").glob("*/model.mlmodel")):
        function = load(path).function()
        scope = Scope(function.opset)
        scope.types.update(function.types)
        for op in function.ops:
            inputs = {**{name: (value,) for name, value in op.attributes.items()}, **op.inputs}
            inferred = scope.infer(op.type, op.name, inputs, op.blocks) or []
            declared = [var.type for var in op.outputs]
            if len(inferred) != len(declared) or not all(map(compatible, inferred, declared)):
                wrong.append((path.parent.name, op.name))
            scope.add(op)
            checked += 1

    assert checked > 2000
    assert wrong == []
