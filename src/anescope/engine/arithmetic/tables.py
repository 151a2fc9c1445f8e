"""The functions that the engine takes from tables of 33 fp16 points, joined by straight lines.

The grids, symmetries and range reductions were read from compiled programs (751K's M6 study,
notes/numerics.md). The points are worked out here from the functions themselves. Each curve
takes fp16 values as float64 and gives the result before it is stored; `tabulated` applies it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from anescope.engine.arithmetic import accumulator
from anescope.engine.arithmetic.datapath import look_up, store_exactly
from anescope.interpreter import half
from anescope.interpreter.values import Array

Curve = Callable[[Array], Array]

POINTS = 33
SIGMOID_FLOOR = -9.9375
"""At and below this, sigmoid is 0 (sbryngelson/ane-guide, chapter 3; M1, and the same on M6)."""
_INFINITY_AS_READ = 65536.0


def tabulated(curve: Curve, x: Array) -> Array:
    """The engine's result for each element. A curve is evaluated once, on every fp16 value."""
    return look_up(x, _all_results(curve))


@cache
def _all_results(curve: Curve) -> Array:
    with np.errstate(all="ignore"):
        return store_exactly(curve(_every_half()))


@cache
def _every_half() -> Array:
    """In the order of their bit patterns, with NaN as the engine reads it: +inf."""
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return np.where(np.isnan(values), np.inf, values).astype(np.float64)


def _halves(low: float, high: float) -> Array:
    """The normal fp16 values in a range, in no order."""
    x = _every_half()
    return x[(low <= x) & (x <= high) & (np.abs(x) >= half.MIN_NORMAL)]


def _constant(value: Array | float) -> Array:
    """As the compiler stores it."""
    return np.asarray(value).astype(np.float16).astype(np.float64)


def _stored(x: Array) -> Array:
    return store_exactly(x).astype(np.float64)


def _sampled(function: Curve, low: float, high: float, x: Array) -> Array:
    knots = np.linspace(low, high, POINTS)
    return np.interp(x, knots, _constant(function(knots)))


def _fitted(function: Curve, low: float, high: float, x: Array) -> Array:
    """The points that give the least squared error over the range's fp16 values.

    Half of those lie close to zero, which is why the error is small there and greatest one point
    away. The method is inferred: it gives the published gelu(0.25) and silu(0.5), and both tables'
    worst errors to four digits.
    """
    knots, samples = np.linspace(low, high, POINTS), _halves(low, high)
    shares = np.maximum(1 - np.abs(samples[:, None] - knots) / (knots[1] - knots[0]), 0)
    values = np.linalg.solve(shares.T @ shares, shares.T @ function(samples))
    return np.interp(x, knots, _constant(values))


def _line(function: Curve, low: float, high: float, x: Array) -> Array:
    """The straight line with the least worst error, for a function that bends one way.

    What the engine does beyond a table is unpublished, except that erf is no further off there
    than inside, and that tanh jumps at the table's end. This is the simplest form that does both.
    """
    ends, samples = np.array([low, high]), _halves(low, high)
    gaps = function(samples) - np.interp(samples, ends, function(ends))
    return np.interp(x, ends, function(ends)) + (gaps.min() + gaps.max()) / 2


def _up_to_one(function: Curve, low: float, high: float, x: Array) -> Array:
    """A table, then one line for as long as the function's fp16 value is below 1.

    For sigmoid that is up to 8.32, where the engine was measured to saturate (ane-guide; M1).
    """
    beyond = _halves(high, 2 * high)
    end = beyond[_constant(function(beyond)) == 1].min()
    tail = np.where(x < end, np.minimum(_line(function, high, end, x), 1), 1)
    return np.where(x <= high, _sampled(function, low, high, x), tail)


def _true_sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _true_erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.tolist()), np.float64, x.size)


def sigmoid(x: Array) -> Array:
    tail = np.where(x > SIGMOID_FLOOR, _line(_true_sigmoid, SIGMOID_FLOOR, -8, x), 0)
    return np.where(x < -8, tail, _up_to_one(_true_sigmoid, -8, 8, x))


def tanh(x: Array) -> Array:
    return np.copysign(_up_to_one(np.tanh, 0, 4, np.abs(x)), x)


def erf(x: Array) -> Array:
    return np.copysign(_up_to_one(_true_erf, 0, 2, np.abs(x)), x)


def _gated(gate: Curve, reach: float, x: Array) -> Array:
    """x * gate(x), which beyond its table is relu."""
    inside = _fitted(lambda x: x * gate(x), -reach, reach, x)
    return np.where(np.abs(x) <= reach, inside, np.maximum(x, 0))


def gelu(x: Array) -> Array:
    return _gated(lambda x: (1 + _true_erf(x / math.sqrt(2))) / 2, 4, x)


def sigmoid_gelu(x: Array) -> Array:
    """It has a table of its own (ane-guide, appendix C), taken here to be silu's, rescaled."""
    return _gated(lambda x: _true_sigmoid(1.702 * x), 8 / 1.702, x)


def silu(x: Array) -> Array:
    return _gated(_true_sigmoid, 8, x)


def sin(x: Array) -> Array:
    angle = np.arcsin(np.sin(x))  # folded into the quarter period either side of zero
    return np.copysign(_sampled(np.sin, 0, math.pi / 2, np.abs(angle)), angle)


def cos(x: Array) -> Array:
    return sin(x + math.pi / 2)


def exp2(x: Array) -> Array:
    x = np.clip(x, -64, 64)
    return _sampled(np.exp2, 0, 1, x - np.floor(x)) * np.exp2(np.floor(x))


def exp(x: Array) -> Array:
    """Nearly all of its error comes from scaling the argument in fp16."""
    return exp2(_stored(x * _constant(math.log2(math.e))))


def log(x: Array) -> Array:
    """The table's header sends 0 to -inf and +inf to 0, and the scaling reads -inf as -65536."""
    mantissa, exponent = np.frexp(x)
    log2 = _stored(_stored(_sampled(np.log2, 0.5, 1, mantissa)) + exponent)
    log2 = np.select([x == 0, (x > 0) & (x < np.inf)], [-_INFINITY_AS_READ, log2], 0)
    return log2 * _constant(math.log(2))


def inverse(x: Array) -> Array:
    mantissa, exponent = np.frexp(np.abs(x))
    magnitude = np.ldexp(_sampled(np.reciprocal, 0.5, 1, mantissa), -exponent)
    return np.select([x == 0, np.isinf(x)], [np.inf, 0], np.copysign(magnitude, x))


def _root(power: float, x: Array) -> Array:
    """x ** (1/2 or -1/2), from a mantissa between 0.5 and 2 and an even exponent."""
    exponent = np.frexp(x)[1] // 2 * 2
    root = _sampled(lambda m: m**power, 0.5, 2.5, np.ldexp(x, -exponent)) * 2 ** (exponent * power)
    return np.where((x > 0) & (x < np.inf), root, np.where(x < 0, 0, np.abs(x) ** power))


def sqrt(x: Array) -> Array:
    return _root(0.5, x)


def rsqrt(x: Array) -> Array:
    return _root(-0.5, x)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)) with the sum on the accumulator. Past 32768 it is log(inf), which is 0.

    That is the cliff at 10.4 of apple/coremltools#2687 (M4).
    """
    total = 1 + _stored(exp(x))
    return log(_stored(np.where(total < accumulator.LIMIT, total, np.inf)))
