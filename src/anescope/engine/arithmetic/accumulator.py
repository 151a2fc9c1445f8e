"""The multiply-accumulate unit, which is fixed point.

1. Both factors are fp16, with no special values: the bits of infinity simply mean 65536.
2. The sum is Q15.16, and starts at the bias rounded to a step of 2^-16.
3. A product whose factors' exponents sum to -17 or less is dropped. Any other is rounded to a step.
4. A sum that reaches 32768 becomes infinite, and stays so.
5. The total is rounded to fp16.

Ties always go away from zero. Measured on M4 and M6 (751K's M6 study, notes/numerics.md); the same
rules give the errors that sbryngelson/ANEForge recorded on M1, M2 and M5.
"""

from __future__ import annotations

import ctypes
import math
import os

import numpy as np

from anescope import native
from anescope.engine.arithmetic.datapath import store_exactly
from anescope.interpreter.values import Array

STEP = 2.0**-16
LIMIT = 32768.0
INTEGER_LIMIT = 2.0**31
"""int8 by int8 accumulates in int32, and overflows to infinity too (the same study; M6)."""
LEAST_EXPONENT_SUM = -16

_TILE_ROWS, _TILE_COLUMNS = 4, 16
_TERMS_AT_ONCE = 64
_PRODUCTS_PER_THREAD = 1 << 20
_THREAD_SETTINGS = (
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
)

_C = native.library("anescope.engine.arithmetic._accumulator")


def kernel_note() -> str | None:
    """What to tell the user if the install had no compiler."""
    if _C is not None:
        return None
    return (
        "The C kernel is not built, so ane numerics use NumPy, which gives the same results "
        "far more slowly; reinstall anescope where a C compiler is present."
    )


def thread_count() -> int:
    """As many as BLAS would use: its setting, within the cores that this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    settings = (os.environ.get(name, "") for name in _THREAD_SETTINGS)
    return min(cores, next((int(s) for s in settings if s.isdecimal() and int(s)), cores))


def accumulate(a: Array, b: Array, initial: Array | None = None) -> Array:
    """`initial + a @ b` as the engine computes it: a `Contraction`."""
    shape = _result_shape(a, b)
    if initial is not None:
        initial = np.broadcast_to(np.asarray(initial, np.float32), shape)
    if _C is None:
        return _in_numpy(a, b, np.zeros(shape, np.float32) if initial is None else initial)
    out = np.empty(shape, np.float32)
    if b.ndim == 2 and a.ndim > 2 and a.size and out.size:  # one tall matrix fills tiles better
        tall = (-1, shape[-1])
        start = None if initial is None else initial.reshape(tall)
        _in_c(_C, a.reshape(-1, a.shape[-1]), b, start, out.reshape(tall))
    else:
        _in_c(_C, a, b, initial, out)
    return out


def accumulate_integers(a: Array, b: Array, initial: Array | None = None) -> Array:
    """`initial + a @ b` for whole numbers, on the int32 accumulator."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    total = np.zeros(_result_shape(a, b)) + (0 if initial is None else initial)
    largest_term = np.abs(a).max(initial=1) * np.abs(b).max(initial=1)
    k = 0
    while k < a.shape[-1]:
        room = INTEGER_LIMIT - 1 - np.abs(total).max(initial=0, where=np.isfinite(total))
        end = k + max(int(room // largest_term), 1)  # no sum can overflow before the last term
        total = _checked(total + a[..., k:end] @ b[..., k:end, :], INTEGER_LIMIT)
        k = end
    # Cut to float32's 24 bits, not rounded, which could make a tie that the true total is not.
    return (total.view(np.uint64) >> 29 << 29).view(np.float64).astype(np.float32)


def decoded(x: Array) -> Array:
    """The numbers that the multiplier reads, in float64."""
    with np.errstate(all="ignore"):
        halves = x.astype(np.float16)
    bits = halves.view(np.uint16)
    # Any conversion, the one that makes the engine's input included, sets a NaN's top bit.
    fraction = bits & 0x3FF | np.isnan(halves) * 0x200
    beyond = np.where(bits >> 15, -64.0, 64.0) * (1024 + fraction)
    return np.where(np.isfinite(halves), halves, beyond)


def exponents(x: Array) -> Array:
    """fp16 exponents, with that of subnormals and zero taken as -14."""
    return np.frexp(np.maximum(np.abs(x), 2.0**-14))[1] - 1


def _result_shape(a: Array, b: Array) -> tuple[int, ...]:
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _whole(steps: Array) -> Array:
    return np.trunc(steps + np.copysign(0.5, steps))


def _checked(total: Array, limit: float) -> Array:
    return np.where(np.abs(total) < limit, total, np.copysign(np.inf, total))


def _in_numpy(a: Array, b: Array, initial: Array) -> Array:
    total = _checked(_whole(decoded(initial) / STEP), LIMIT / STEP)
    for start in range(0, a.shape[-1], _TERMS_AT_ONCE):
        terms = np.s_[start : start + _TERMS_AT_ONCE]
        left, right = decoded(a[..., terms, None]), decoded(b[..., None, terms, :])
        given, needed = exponents(left), LEAST_EXPONENT_SUM - exponents(right)
        for k in range(left.shape[-2]):
            steps = _whole(left[..., k, :] / STEP * right[..., k, :])
            total = _checked(total + steps * (given[..., k, :] >= needed[..., k, :]), LIMIT / STEP)
    return store_exactly(total * STEP)


class _Matrices(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("data", "offsets")),
        *((name, ctypes.c_int64) for name in ("row_stride", "column_stride", "is_half")),
    )

    @classmethod
    def of(cls, x: Array | None, batch: tuple[int, ...]) -> _Matrices:
        if x is None:
            return cls()
        if x.dtype not in (np.float16, np.float32) or not x.flags.aligned:
            x = x.astype(np.float32)
        if x.shape[:-2] != batch:
            x = np.broadcast_to(x, batch + x.shape[-2:])
        *outer, row_stride, column_stride = (stride // x.itemsize for stride in x.strides)
        offsets = np.zeros((), np.int64)
        for length, stride in zip(batch, outer, strict=True):
            offsets = np.add.outer(offsets, np.arange(length) * stride)
        is_half = x.dtype == np.float16
        matrices = cls(x.ctypes.data, offsets.ctypes.data, row_stride, column_stride, is_half)
        matrices.arrays = x, offsets  # kept alive for as long as their addresses are
        return matrices


class _Product(ctypes.Structure):
    _fields_ = (
        *((name, _Matrices) for name in ("a", "b", "initial", "out")),
        *((name, ctypes.c_int64) for name in ("batches", "rows", "depth", "columns")),
    )


def _tiles(rows: int, columns: int) -> int:
    return math.ceil(rows / _TILE_ROWS) * math.ceil(columns / _TILE_COLUMNS)


def _in_c(library: ctypes.CDLL, a: Array, b: Array, initial: Array | None, out: Array) -> None:
    rows, columns = out.shape[-2:]
    if 2 * _tiles(columns, rows) <= _tiles(rows, columns):  # the rules treat both factors alike
        a, b, initial, out = b.mT, a.mT, None if initial is None else initial.mT, out.mT
    batch, depth = out.shape[:-2], a.shape[-1]
    operands = [_Matrices.of(x, batch) for x in (a, b, initial, out)]
    product = _Product(*operands, math.prod(batch), out.shape[-2], depth, out.shape[-1])
    threads = min(thread_count(), 1 + out.size * depth // _PRODUCTS_PER_THREAD)
    if library.accumulate(ctypes.byref(product), threads):
        raise MemoryError
