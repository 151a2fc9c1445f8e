"""Half precision at the speed of memory. NumPy's own conversions are 20 to 250 times slower."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anescope import native

Array = NDArray[Any]

MAX = 65504.0
"""The largest fp16 number."""
MIN_NORMAL = 2.0**-14
"""Below this, fp16 has fewer than its 11 significant bits."""
MIN_SUBNORMAL = 2.0**-24
EXACT_INTEGERS = 2048
"""Above this, fp16 skips whole numbers."""

# The single-precision rational fit on [-4, 4] that Eigen and XLA use; its error is about 4e-7.
_ERF_TERMS = np.array(
    [
        *(-2.72614225801306e-10, 2.77068142495902e-08, -2.10102402082508e-06),
        *(-5.69250639462346e-05, -7.34990630326855e-04, -2.95459980854025e-03),
        -1.60960333262415e-02,
        *(-1.45660718464996e-05, -2.13374055278905e-04, -1.68282697438203e-03),
        *(-7.37332916720468e-03, -1.42647390514189e-02),
    ],
    np.float32,
)


def _open() -> ctypes.CDLL | None:
    library = native.library("anescope.interpreter._half")
    if library is None or not library.half_supported():
        return None
    common: list[Any] = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
    library.half_widen.argtypes = library.half_round.argtypes = common
    library.half_erf.argtypes = library.half_compare.argtypes = [*common, ctypes.c_void_p]
    return library


_C = _open()


def widen(x: Array) -> Array:
    """float16 as float32, in the same memory order."""
    return x.astype(np.float32) if _C is None else _map(_C.half_widen, x)


def rounded(x: Array) -> Array:
    """float32 with each value rounded to the nearest fp16, ties to even."""
    if _C is None:
        with np.errstate(over="ignore"):
            return x.astype(np.float16).astype(np.float32)
    return _map(_C.half_round, x)


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks, in float32."""
    x = np.asarray(x, np.float32)
    if _C is not None:
        return _map(_C.half_erf, x, _ERF_TERMS.ctypes.data)
    x = np.clip(x, -4, 4)
    above, below = np.polyval(_ERF_TERMS[:7], x * x), np.polyval(_ERF_TERMS[7:], x * x)
    return np.asarray(np.clip(x * above / below, -1, 1))


def compare(a: Array, b: Array) -> tuple[float, float, float, float]:
    """The least and greatest of `a`, the sum of `a**2` and the sum of `(a - b)**2`.

    If either sum is not finite, the other figures mean nothing.
    """
    if _C is None or a.dtype != np.float32 or b.dtype != np.float32:
        a = a.astype(np.float64).ravel()
        miss = a - b.ravel()
        return float(a.min()), float(a.max()), float(a @ a), float(miss @ miss)
    if a.strides != b.strides or not _is_dense(a):
        a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    figures = (ctypes.c_double * 4)()
    _C.half_compare(a.ctypes.data, b.ctypes.data, a.size, figures)
    return figures[0], figures[1], figures[2], figures[3]


def _map(routine: Any, x: Array, *extra: int) -> Array:
    if not _is_dense(x):
        x = x.copy(order="K")
    out = np.empty_like(x, np.float32)
    routine(x.ctypes.data, out.ctypes.data, x.size, *extra)
    return out


def _is_dense(x: Array) -> bool:
    """Whether the elements fill one run of memory, in whatever order of axes."""
    if x.flags.forc:
        return x.flags.aligned
    return x.transpose(np.argsort(x.strides)).flags.f_contiguous and x.flags.aligned
