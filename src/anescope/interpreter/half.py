"""Half precision at the speed of memory. NumPy's own conversions are 20 to 250 times slower."""

from __future__ import annotations

import ctypes
import math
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

_FAINT = 1e-24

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


def compare(a: Array, b: Array) -> tuple[float, float, float, float, int, int, int]:
    """Seven figures on two arrays of one shape.

    The least and greatest finite value of `a`; the sums of `a**2` and of `(a - b)**2` where both
    are finite; how many of `a` and of `b` are not finite; and how many pairs differ in that way.
    """
    if _C is not None and a.dtype == b.dtype == np.float32:
        if a.strides != b.strides or not _is_dense(a):
            a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
        figures = (ctypes.c_double * 7)()
        _C.half_compare(a.ctypes.data, b.ctypes.data, a.size, figures)
        low, high, signal, noise, lost_a, lost_b, unlike = figures
        # It squares in single precision, which very large or very small values defeat.
        if math.isfinite(signal + noise) and (signal > _FAINT or low == high == 0):
            return low, high, signal, noise, int(lost_a), int(lost_b), int(unlike)
    return _compare_in_numpy(a, b)


@np.errstate(all="ignore")
def _compare_in_numpy(a: Array, b: Array) -> tuple[float, float, float, float, int, int, int]:
    known, finite = np.isfinite(a), np.isfinite(b)
    both = known & finite
    alike = both | (a == b) | (np.isnan(a) & np.isnan(b))
    values = np.where(both, a, 0).astype(np.float64).ravel()
    misses = values - np.where(both, b, 0).ravel()
    ranged = a[known].astype(np.float64)
    low, high = float(ranged.min(initial=math.inf)), float(ranged.max(initial=-math.inf))
    lost_a, lost_b, unlike = (m.size - int(np.count_nonzero(m)) for m in (known, finite, alike))
    return low, high, float(values @ values), float(misses @ misses), lost_a, lost_b, unlike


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
