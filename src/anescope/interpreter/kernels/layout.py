"""Lining tensors up: parameters with an axis, and windows with the input that they slide over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anescope.interpreter.kernels.checks import choose, require_room
from anescope.interpreter.registry import Ints
from anescope.interpreter.values import Array

Margins = Sequence[tuple[int, int]]
"""Elements to add before and after each of the last axes. A negative amount crops."""


def along(vector: Array, axis: int, rank: int) -> Array:
    """A scalar or a vector, shaped to broadcast along one axis."""
    shape = [1] * rank
    if vector.size != 1:
        shape[axis] = -1
    return vector.reshape(shape)


def pairs(flat: Ints) -> Margins:
    return list(zip(flat[::2], flat[1::2], strict=True))


def padded(x: Array, margins: Margins, value: Array | float = 0) -> Array:
    """`x` with constant margins; a view if nothing is added."""
    margins = [(0, 0)] * (x.ndim - len(margins)) + list(margins)
    shape, source, target = [], [], []
    for size, (before, after) in zip(x.shape, margins, strict=True):
        start = max(-before, 0)
        kept = max(size - start - max(-after, 0), 0)
        shape.append(before + size + after)
        source.append(slice(start, start + kept))
        target.append(slice(max(before, 0), max(before, 0) + kept))
    inner = x[tuple(source)]
    if list(inner.shape) == shape:
        return inner
    require_room(shape)
    result = np.full(shape, value, x.dtype)
    result[tuple(target)] = inner
    return result


def spans(kernel_sizes: Ints, dilations: Ints) -> Ints:
    """How much of the input a dilated kernel covers."""
    return tuple((k - 1) * d + 1 for k, d in zip(kernel_sizes, dilations, strict=True))


def margins_for(pad_type: str, pad: Ints, sizes: Ints, window: Ints, strides: Ints) -> Margins:
    """What a convolution's or a pool's `pad_type` comes to."""
    same = [
        max(span - (size % stride or stride), 0)
        for size, span, stride in zip(sizes, window, strides, strict=True)
    ]
    none = [(0, 0)] * len(sizes)
    options: dict[str, Margins] = {
        "valid": none,
        "custom": pairs(pad) or none,
        "same": [(total // 2, total - total // 2) for total in same],
        "same_lower": [(total - total // 2, total // 2) for total in same],
    }
    return choose(options, "pad_type", pad_type)


def windows(x: Array, kernel_sizes: Ints, strides: Ints, dilations: Ints) -> Array:
    """A view of [N, C, *sizes] as [N, C, *positions, *kernel_sizes]."""
    window = spans(kernel_sizes, dilations)
    if any(span > size for span, size in zip(window, x.shape[2:], strict=True)):
        raise ValueError(f"the window {list(window)} does not fit the input {list(x.shape[2:])}")
    view: Any = sliding_window_view(x, window, tuple(range(2, x.ndim)))
    return view[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
