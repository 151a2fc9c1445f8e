"""The MIL op that stands for each Espresso layer, with the settings that decide support and cost.

The numbers of activations and element-wise operations were read off models that ship with both
their `.mlmodel` and its compiled form. Any other number becomes the nearest op, and is counted.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anescope.errors import ModelError
from anescope.formats.packing import checked
from anescope.graph import Constant, DType, TensorType, Type
from anescope.graph.builder import Builder


@dataclass(frozen=True, slots=True, eq=False)
class Unreadable:
    """The source of a weight of which only the shape is known."""

    reason: str

    @property
    def external(self) -> bool:
        return True

    def read(self, type: Type) -> Any:
        raise ModelError(self.reason)


@dataclass(frozen=True)
class Layer:
    builder: Builder
    entry: Mapping[str, Any]
    stem: str
    inputs: Sequence[str]
    types: Sequence[TensorType]
    obstacle: str
    guesses: Counter[str]

    def number(self, key: str, default: int = 0) -> int:
        return int(self.entry.get(key, default))

    def weight(self, *shape: int | None) -> Constant:
        type = checked(TensorType(DType.FP16, tuple(dim or 1 for dim in shape)))
        return Constant(type, Unreadable(self.obstacle))

    def operands(self, *names: str) -> dict[str, Any]:
        """The inputs under these parameters' names. What is lacking was folded into the layer."""
        return {
            n: self.inputs[i] if i < len(self.inputs) else self.weight()
            for i, n in enumerate(names)
        }

    def shape(self, rank: int = 4) -> tuple[int | None, ...]:
        """The last axes of the first input."""
        return ((1,) * rank + self.builder.shape(self.inputs[0]))[-rank:]

    def ops(self, type: str, **inputs: Any) -> Sequence[str]:
        name = self.builder.unique(f"{self.stem}_{type}")
        return self.builder.ops(type, name, types=self.types, **inputs)

    def coded(self, key: str, known: Mapping[int, str], nearest: str) -> str:
        if (code := self.number(key)) not in known:
            self.guesses[f"{self.entry['type']} {key} {code} as {nearest}"] += 1
        return known.get(code, nearest)


_ACTIVATIONS = {0: "relu", 3: "sigmoid", 6: "linear_activation", 7: "sigmoid_hard"}
_OPERATIONS = {0: "add", 1: "mul", 10: "inverse", 25: "threshold", 27: "exp", 33: "sub"}
_FUSED = {
    "has_batch_norm": "batch_norm",
    "fused_relu": "relu",
    "has_relu": "relu",
    "has_prelu": "prelu",
    "fused_tanh": "tanh",
    "has_tanh": "tanh",
}
# Layers whose op needs nothing but its operands: the op's type, then their parameters.
_PLAIN = {
    kind: op.split()
    for kinds, op in {
        "batchnorm": "batch_norm x",
        "copy": "identity x",
        "crop general_slice slice": "slice_by_index x",
        "cumsum": "cumsum x",
        "expand_dims": "expand_dims x",
        "flatten reshape": "reshape x",
        "gather_nd": "gather_nd x indices",
        "gather": "gather x indices",
        "general_padding tensor_zero_pad": "pad x",
        "get_shape": "shape x",
        "instancenorm instancenorm_1d": "instance_norm x",
        "l2_normalize": "l2_norm x",
        "lrn": "local_response_norm x",
        "pixel_shuffle space_to_depth": "pixel_shuffle x",
        "scatter_nd": "scatter_nd data indices updates",
        "softmax softmax_nd": "softmax x",
        "split split_nd": "split x",
        "squeeze": "squeeze x",
        "tile": "tile x",
        "topk": "topk x",
        "transpose": "transpose x",
    }.items()
    for kind in kinds.split()
}
_JOINS = {
    **dict.fromkeys(["concat", "general_concat", "sequence_concat"], "concat"),
    "stack_nd": "stack",
}


def _window(layer: Layer) -> dict[str, Any]:
    pad = [layer.number(f"pad_{side}") for side in "tblr"]
    strides = [layer.number(f"stride_{axis}", 1) for axis in "yx"]
    return {"x": layer.inputs[0], "strides": strides, "pad_type": "custom", "pad": pad}


def _convolution(layer: Layer) -> Sequence[str]:
    groups, outputs, inputs = layer.number("n_groups", 1) or 1, layer.number("C"), layer.number("K")
    transposed = layer.entry["type"] == "deconvolution"
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    weight = layer.weight(*channels, layer.number("Ny"), layer.number("Nx"))
    return layer.ops(
        "conv_transpose" if transposed else "conv",
        weight=layer.inputs[1] if len(layer.inputs) > 1 else weight,
        bias=layer.weight(outputs) if layer.number("has_biases") else None,
        dilations=[layer.number(f"dilation_{axis}", 1) for axis in "yx"],
        groups=groups,
        **_window(layer),
    )


def _pool(layer: Layer) -> Sequence[str]:
    type = layer.coded("avg_or_max", {0: "avg_pool", 1: "max_pool"}, "l2_pool")
    if layer.number("is_global"):
        type = "reduce_max" if type == "max_pool" else "reduce_mean"
        return layer.ops(type, x=layer.inputs[0], axes=[-2, -1], keep_dims=True)
    sizes = [layer.number(f"size_{axis}", 1) for axis in "yx"]
    return layer.ops(type, kernel_sizes=sizes, **_window(layer))


def _inner_product(layer: Layer) -> Sequence[str]:
    x, inputs, outputs = layer.inputs[0], layer.number("nB"), layer.number("nC")
    if layer.number("is_lookup"):
        return layer.ops("gather", x=layer.weight(inputs, outputs), indices=x)
    if layer.shape()[-1] != inputs and (size := layer.builder.tensor_type(x).size):
        # It sums over the last three axes, where `linear` sums over one.
        flat = TensorType(DType.FP16, (max(size // inputs, 1), inputs))
        name = layer.builder.unique(f"{layer.stem}_flat")
        x = layer.builder.op("reshape", name, x=x, shape=flat.shape, types=flat)
    return layer.ops(
        "linear", x=x, weight=layer.weight(outputs, inputs), bias=layer.weight(outputs)
    )


def _matmul(layer: Layer) -> Sequence[str]:
    flags = {f"transpose_{side}": bool(layer.number(f"adj_{side}")) for side in "xy"}
    return layer.ops("matmul", **layer.operands("x", "y"), **flags)


def _elementwise(layer: Layer) -> Sequence[str]:
    type = layer.coded("operation", _OPERATIONS, "mul")
    return layer.ops(type, **layer.operands(*("xy" if type in ("add", "mul", "sub") else "x")))


def _upsample(layer: Layer) -> Sequence[str]:
    type = "upsample_bilinear" if layer.number("mode") else "upsample_nearest_neighbor"
    height, width = (layer.number(f"scaling_factor_{axis}", 1) for axis in "yx")
    return layer.ops(type, x=layer.inputs[0], scale_factor_height=height, scale_factor_width=width)


def _constant(layer: Layer) -> Sequence[str]:
    weight = layer.weight(*layer.types[0].shape or ())
    return [layer.builder.const(weight, name=layer.builder.unique(f"{layer.stem}_const"))]


def _coded(known: Mapping[int, str], nearest: str) -> Callable[[Layer], Sequence[str]]:
    return lambda layer: layer.ops(layer.coded("mode", known, nearest), x=layer.inputs[0])


_PARTICULAR: dict[str, Callable[[Layer], Sequence[str]]] = {
    "activation": _coded(_ACTIVATIONS, "leaky_relu"),
    "batch_matmul": _matmul,
    "convolution": _convolution,
    "deconvolution": _convolution,
    "elementwise": _elementwise,
    "inner_product": _inner_product,
    "load_constant": _constant,
    "pool": _pool,
    "reduce": _coded({0: "reduce_sum"}, "reduce_mean"),
    "upsample": _upsample,
}


def translate(layer: Layer) -> Sequence[str]:
    """Add the layer's ops, and give the variable for each of its outputs."""
    kind = layer.entry["type"]
    if kind in _PARTICULAR:
        results = _PARTICULAR[kind](layer)
    elif kind in _JOINS:
        results = layer.ops(_JOINS[kind], values=layer.inputs, axis=layer.number("axis", -3))
    elif kind in _PLAIN:
        results = layer.ops(_PLAIN[kind][0], **layer.operands(*_PLAIN[kind][1:]))
    else:
        results = layer.ops(f"espresso_{kind}", values=layer.inputs or None)
    for flag, type in _FUSED.items():
        if layer.number(flag) and len(results) == 1:
            results = layer.ops(type, x=results[0])
    return results
