"""Layers that make a tensor: constants, fills, ranges, shapes and random numbers."""

from __future__ import annotations

from anescope.formats.legacy.network import Layer, lowers
from anescope.formats.schema import Message

_FORMS = ("Dynamic", "Like", "Static")
_DISTRIBUTIONS = {
    "randomBernoulli": ("random_bernoulli", {"prob": "prob"}),
    "randomNormal": ("random_normal", {"mean": "mean", "stddev": "stdDev"}),
    "randomUniform": ("random_uniform", {"low": "minVal", "high": "maxVal"}),
}


@lowers("loadConstant loadConstantND")
def load_constant(layer: Layer, p: Message) -> str:
    leading = [] if layer.kind == "loadConstantND" else [1] if layer.network.rank5 else [1, 1]
    return layer.floats(layer.weight(p.data, *leading, *p.shape))


@lowers("getShape")
def get_shape(layer: Layer, p: Message) -> str:
    return layer.op("shape", x=layer.reference(0))


def _target(layer: Layer, p: Message) -> list[int] | str:
    """The shape to make, which each of the three forms of a layer gives in its own way."""
    if layer.kind.endswith("Static"):
        return list(p.targetShape if layer.kind == "fillStatic" else p.outputShape) or [1]
    if layer.kind.endswith("Like"):
        return layer.vector(layer.sizes(layer.reference(0)))
    return layer.counts(0)


@lowers(f"fill{form}" for form in _FORMS)
def fill(layer: Layer, p: Message) -> str:
    return layer.op("fill", shape=_target(layer, p), value=p.value)


def _seed(p: Message) -> int:
    return -1 if p.seed < 0 else int(p.seed % 2**31)


@lowers(name + form for name in _DISTRIBUTIONS for form in _FORMS)
def random(layer: Layer, p: Message) -> str:
    type, fields = next(v for name, v in _DISTRIBUTIONS.items() if layer.kind.startswith(name))
    given = {name: getattr(p, field) for name, field in fields.items()}
    return layer.op(type, shape=_target(layer, p), seed=_seed(p), **given)


@lowers("categoricalDistribution")
def categorical(layer: Layer, p: Message) -> str:
    logits = layer.x if p.isLogits else layer.op("log", x=layer.x, epsilon=p.eps or 1e-10)
    logits = layer.affine(logits, 1 / (p.temperature or 1))
    return layer.op("random_categorical", x=logits, size=p.numSamples, seed=_seed(p))


@lowers("rangeDynamic rangeStatic")
def arange(layer: Layer, p: Message) -> str:
    # The length must not depend on rounding, so the range is counted in fp32.
    wide = layer.widened()
    stored = getattr(p, "endValue", 0.0), p.startValue, p.stepSizeValue
    given = [wide.scalar(x) for x in wide.inputs()]
    end, start, step = (given[i] if i < len(given) else value for i, value in enumerate(stored))
    return layer.cast(wide.op("range_1d", start=start, end=end, step=step), layer.dtype)
