"""Reductions, running sums and ordering."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from anescope.interpreter.registry import Ints, kernel
from anescope.interpreter.values import Array

Reduction = Callable[[Array, Ints | None], Array]
"""Keeps the reduced axes. None is all of them."""


def _sum(x: Array, axes: Ints | None) -> Array:
    return np.sum(x, axes, keepdims=True)


def _log_sum_exp(x: Array, axes: Ints | None) -> Array:
    peak = x.max(axes, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return peak + np.log(_sum(np.exp(x - peak), axes))


def _mean(x: Array, axes: Ints | None) -> Array:
    total = _sum(x, axes)
    return total / (x.size // max(total.size, 1))


REDUCTIONS: Mapping[str, Reduction] = {
    "reduce_l1_norm": lambda x, axes: _sum(np.abs(x), axes),
    "reduce_l2_norm": lambda x, axes: np.sqrt(_sum(np.square(x), axes)),
    "reduce_log_sum": lambda x, axes: np.log(_sum(x, axes)),
    "reduce_log_sum_exp": _log_sum_exp,
    "reduce_max": lambda x, axes: x.max(axes, keepdims=True),
    "reduce_mean": _mean,
    "reduce_min": lambda x, axes: x.min(axes, keepdims=True),
    "reduce_prod": lambda x, axes: x.prod(axes, keepdims=True),
    "reduce_sum": _sum,
    "reduce_sum_square": lambda x, axes: _sum(np.square(x), axes),
}


def _register(op_type: str, reduction: Reduction) -> None:
    @kernel(op_type)
    def reduce(x: Array, axes: Ints | None = None, keep_dims: bool = False) -> Array:
        result = reduction(x, axes)
        return result if keep_dims else result.squeeze(axes)


for _op_type, _reduction in REDUCTIONS.items():
    _register(_op_type, _reduction)


@kernel("reduce_argmax")
def reduce_argmax(
    x: Array, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Array:
    return np.argmax(x, axis, keepdims=keep_dims).astype(np.int32)


@kernel("reduce_argmin")
def reduce_argmin(
    x: Array, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Array:
    return np.argmin(x, axis, keepdims=keep_dims).astype(np.int32)


@kernel("cumsum")
def cumsum(x: Array, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    sums = np.cumsum(x.swapaxes(axis, -1)[..., order], -1)
    if exclusive:
        sums = np.roll(sums, 1, -1)
        sums[..., :1] = 0
    return sums[..., order].swapaxes(axis, -1)


@kernel("argsort")
def argsort(x: Array, axis: int = -1, ascending: bool = False) -> Array:
    """Equal elements keep their order in both directions."""
    # Unlike negation, the complement reverses unsigned and most negative integers too.
    keys = x if ascending else -x if x.dtype.kind == "f" else ~x
    return np.argsort(keys, axis, kind="stable").astype(np.int32)


@kernel("topk")
def topk(
    x: Array,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> Array | tuple[Array, Array]:
    size = x.shape[axis]
    if not -1 <= k <= size:
        raise ValueError(f"k is {k}, but the axis has size {size}")
    indices = argsort(x, axis, ascending).take(np.arange(size if k == -1 else k), axis)
    values = np.take_along_axis(x, indices, axis)
    return (values, indices) if return_indices else values
