"""The matrix product, which is where a numerics policy decides how sums accumulate."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from anescope.interpreter.values import Array, held

_PANEL_ELEMENTS = 1 << 20
"""A larger weight is widened a panel at a time, so that the wide copy stays in the cache."""


class Contraction(Protocol):
    """`initial + a @ b` with matmul's broadcasting, summed in the order of the inner axis.

    `a` and `b` have at least two axes, and may be float16 or strided views. `initial` broadcasts
    to the result.
    """

    def __call__(self, a: Array, b: Array, initial: Array | None = None) -> Array: ...


def blas(a: Array, b: Array, initial: Array | None = None) -> Array:
    """The default contraction: IEEE single precision."""
    a = held(a)
    if b.ndim == 2 and a.size:
        product = _by_matrix(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    else:
        product = np.matmul(a, held(b))
    if initial is not None:
        product += held(initial)
    return product


def _by_matrix(a: Array, b: Array) -> Array:
    if b.dtype != np.float16 or b.size <= 2 * _PANEL_ELEMENTS:
        return np.matmul(a, held(b))
    product = np.empty((a.shape[0], b.shape[1]), np.float32)
    width = max(_PANEL_ELEMENTS // b.shape[0], 256)
    for start in range(0, b.shape[1], width):
        columns = np.s_[:, start : start + width]
        np.matmul(a, held(b[columns]), out=product[columns])
    return product
