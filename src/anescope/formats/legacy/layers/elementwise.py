"""Activations, arithmetic, comparisons and reductions."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from anescope.formats.legacy.network import Layer, enum_name, lowers
from anescope.formats.legacy.weights import deferred, weight_count
from anescope.formats.schema import Message
from anescope.graph import Constant, DType
from anescope.graph.inference.site import broadcast

DEFAULT_EPSILON = 1e-6

ACTIVATIONS = {
    "ELU": "elu",
    "ReLU": "relu",
    "leakyReLU": "leaky_relu",
    "linear": "linear_activation",
    "scaledTanh": "scaled_tanh",
    "sigmoid": "sigmoid",
    "sigmoidHard": "sigmoid_hard",
    "softplus": "softplus",
    "softsign": "softsign",
    "tanh": "tanh",
    "thresholdedReLU": "thresholded_relu",
}
_PER_CHANNEL = {"PReLU": "prelu", "parametricSoftplus": "softplus_parametric"}


@lowers("activation")
def activation(layer: Layer, p: Message) -> str:
    kind = p.WhichOneof("NonlinearityType")
    if kind is None:
        raise ValueError("it names no function")
    params = getattr(p, kind)
    given = {field.name: getattr(params, field.name) for field in params.DESCRIPTOR.fields}
    if kind == "linear" and given == {"alpha": 1, "beta": 0}:
        return layer.x
    if kind in ACTIVATIONS:
        return layer.op(ACTIVATIONS[kind], x=layer.x, **given)
    if kind == "PReLU" and weight_count(params.alpha) == 1:
        return layer.op("leaky_relu", x=layer.x, alpha=layer.weight(params.alpha))

    def apply(x: str) -> str:
        weights = {k: _per_channel(layer, v, layer.shape(x)[1] or 1) for k, v in given.items()}
        return layer.op(_PER_CHANNEL[kind], x=x, **weights)

    return layer.batched(layer.x, apply)


def _per_channel(layer: Layer, params: Message, channels: int) -> Constant:
    weight = layer.weight(params, channels if weight_count(params) > 1 else 1)
    return deferred([channels], DType.FP32, lambda: np.broadcast_to(weight.read(), channels))


@lowers("unary")
def unary(layer: Layer, p: Message) -> str:
    x = layer.affine(layer.x, p.scale or 1.0, p.shift)
    match function := enum_name(p, "type").lower():
        case "power":
            return layer.op("pow", x=x, y=p.alpha)
        case "threshold":
            return layer.op("threshold", x=x, alpha=p.alpha)
        case "inverse" | "log" | "rsqrt":
            return layer.op(function, x=x, epsilon=p.epsilon or DEFAULT_EPSILON)
    return layer.op(function, x=x)


@lowers("acos asin atan atanh ceil cos cosh erf exp2 floor round sign sin sinh tan tanh")
def same_name(layer: Layer, p: Message) -> str:
    return layer.op(layer.kind, x=layer.x)


@lowers("acosh asinh")
def inverse_hyperbolic(layer: Layer, p: Message) -> str:
    odd = layer.kind == "asinh"
    x = layer.op("abs", x=layer.x) if odd else layer.x
    root = layer.op("sqrt", x=layer.op("add", x=layer.op("square", x=x), y=1.0 if odd else -1.0))
    y = layer.op("log", x=layer.op("add", x=x, y=root), epsilon=0.0)
    return layer.op("mul", x=y, y=layer.op("sign", x=layer.x)) if odd else y


@lowers("copy")
def copy(layer: Layer, p: Message) -> str:
    return layer.x


@lowers("gelu")
def gelu(layer: Layer, p: Message) -> str:
    return layer.op("gelu", x=layer.x, mode=enum_name(p, "mode"))


@lowers("clampedReLU")
def clamped_relu(layer: Layer, p: Message) -> str:
    return layer.op("clamped_relu", x=layer.x, alpha=p.alpha, beta=p.beta)


@lowers("clip")
def clip(layer: Layer, p: Message) -> str:
    # The largest float stands for no bound, and is not a value that overflows.
    low, high = (v if abs(v) < 3.4e38 else math.copysign(math.inf, v) for v in (p.minVal, p.maxVal))
    return layer.op("clip", x=layer.x, alpha=low, beta=high)


_ARITHMETIC = {
    "add": "add",
    "addBroadcastable": "add",
    "divideBroadcastable": "real_div",
    "equal": "equal",
    "floorDivBroadcastable": "floor_div",
    "greaterEqual": "greater_equal",
    "greaterThan": "greater",
    "lessEqual": "less_equal",
    "lessThan": "less",
    "max": "maximum",
    "maxBroadcastable": "maximum",
    "min": "minimum",
    "minBroadcastable": "minimum",
    "modBroadcastable": "mod",
    "multiply": "mul",
    "multiplyBroadcastable": "mul",
    "notEqual": "not_equal",
    "powBroadcastable": "pow",
    "subtractBroadcastable": "sub",
}


@lowers(_ARITHMETIC)
def arithmetic(layer: Layer, p: Message) -> str:
    if layer.arity == 1 and hasattr(p, "alpha"):
        return layer.op(_ARITHMETIC[layer.kind], x=layer.x, y=p.alpha)
    others = layer.inputs()[1:]
    return reduce(lambda x, y: layer.op(_ARITHMETIC[layer.kind], x=x, y=y), others, layer.x)


@lowers("average")
def average(layer: Layer, p: Message) -> str:
    total = reduce(lambda x, y: layer.op("add", x=x, y=y), layer.inputs()[1:], layer.x)
    return layer.affine(total, 1 / layer.arity)


@lowers("logicalAnd logicalNot logicalOr logicalXor")
def logical(layer: Layer, p: Message) -> str:
    y = None if layer.kind == "logicalNot" else layer.mask(1)
    return layer.op(layer.kind.lower().replace("logical", "logical_"), x=layer.mask(0), y=y)


@lowers("whereBroadcastable")
def where(layer: Layer, p: Message) -> str:
    cond, a, b = layer.mask(0), layer.input(1), layer.input(2)
    values = broadcast(layer.shape(a), layer.shape(b))
    if broadcast(layer.shape(cond), values) != values:
        # coremltools takes the shape of a `select` from its values alone.
        a = layer.op("add", x=a, y=layer.fill(layer.sizes(cond), 0))
    return layer.op("select", cond=cond, a=a, b=b)


def _over_chw(layer: Layer, params: Message, shape: list[int]) -> Constant:
    """A scale or a bias, which is [C, H, W], or [C] for one value a channel."""
    return layer.weight(params, *shape, *[1, 1] * (len(shape) == 1 and shape != [1]))


@lowers("scale")
def scale(layer: Layer, p: Message) -> str:
    shift = _over_chw(layer, p.bias, list(p.shapeBias)) if p.hasBias else 0.0
    return layer.affine(layer.x, _over_chw(layer, p.scale, list(p.shapeScale)), shift)


@lowers("bias")
def bias(layer: Layer, p: Message) -> str:
    return layer.affine(layer.x, shift=_over_chw(layer, p.bias, list(p.shape)))


_REDUCTIONS = {
    "reduceL1": "reduce_l1_norm",
    "reduceL2": "reduce_l2_norm",
    "reduceLogSum": "reduce_log_sum",
    "reduceLogSumExp": "reduce_log_sum_exp",
    "reduceMax": "reduce_max",
    "reduceMean": "reduce_mean",
    "reduceMin": "reduce_min",
    "reduceProd": "reduce_prod",
    "reduceSum": "reduce_sum",
    "reduceSumSquare": "reduce_sum_square",
}
_MODES = {"AVG": "mean", "L1": "l1_norm", "L2": "l2_norm", "SUMSQUARE": "sum_square"}


@lowers(_REDUCTIONS)
def reduction(layer: Layer, p: Message) -> str:
    axes = range(layer.rank(layer.x)) if p.reduceAll or not p.axes else p.axes
    return layer.op(_REDUCTIONS[layer.kind], x=layer.x, axes=list(axes), keep_dims=p.keepDims)


@lowers("reduce")
def reduce_chw(layer: Layer, p: Message) -> str:
    x, mode = layer.x, enum_name(p, "mode")
    axes = ["CHW".index(letter) - 3 for letter in enum_name(p, "axis")]
    if mode == "ARGMAX":
        return layer.op("reduce_argmax", x=x, axis=axes[0], keep_dims=True)
    if mode == "LOGSUM":
        x, mode = layer.op("log", x=x, epsilon=p.epsilon or DEFAULT_EPSILON), "SUM"
    return layer.op(f"reduce_{_MODES.get(mode, mode.lower())}", x=x, axes=axes, keep_dims=True)


@lowers("argMax argMin")
def arg_reduction(layer: Layer, p: Message) -> str:
    return layer.op(
        f"reduce_{layer.kind.lower()}", x=layer.x, axis=p.axis, keep_dims=not p.removeDim
    )


@lowers("cumSum")
def cumulative_sum(layer: Layer, p: Message) -> str:
    axis = layer.scalar(layer.indices(1)) if layer.arity > 1 else p.axis
    return layer.op("cumsum", x=layer.x, axis=axis, exclusive=p.excludeFinalSum, reverse=p.reverse)
