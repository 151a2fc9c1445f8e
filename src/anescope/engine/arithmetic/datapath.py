"""How the elementwise unit reads and writes fp16.

It keeps the full range and subnormals, rounds ties away from zero (751K's M6 study,
notes/numerics.md; M4 and M6), reads NaN as +inf, and writes +0 where IEEE has NaN or -0
(sbryngelson/ane-guide, chapter 3; M1). Arrays are float32, as everywhere in the interpreter.
"""

from __future__ import annotations

import ctypes

import numpy as np

from anescope import native
from anescope.interpreter import half
from anescope.interpreter.values import Array

_C = native.library("anescope.engine.arithmetic._datapath")


def load(x: Array) -> Array:
    """An argument as the engine sees it. One that is not fp16 yet is first stored as IEEE does."""
    if _C is not None:
        return _run(_C.datapath_load, x)
    return np.where(np.isnan(x), np.float32(np.inf), half.rounded(np.asarray(x, np.float32)))


def store(x: Array) -> Array:
    """A result as the engine writes it: to 11 bits, then to the subnormal grid if it is tiny.

    One fp32 sum, product or quotient of fp16 numbers rounds as the exact result would.
    """
    return store_exactly(np.asarray(x, np.float32)) if _C is None else _run(_C.datapath_store, x)


def store_exactly(x: Array) -> Array:
    """`store` for float64, which must not be rounded to float32 on the way."""
    with np.errstate(all="ignore"):
        magnitude = np.abs(x, dtype=np.float64)
        step = np.ldexp(1.0, np.frexp(magnitude)[1] - 11)
        for grid in (step, half.MIN_SUBNORMAL):
            magnitude = np.floor(magnitude / grid + 0.5) * grid
        signed = np.copysign(np.where(magnitude > half.MAX, np.inf, magnitude), x)
        return np.where(magnitude > 0, signed, 0).astype(np.float32)


def shorten(x: Array) -> Array:
    """A value inside a reduction: 11 bits, ties to even, and no limit on its exponent."""
    if _C is not None:
        return _run(_C.datapath_shorten, x)
    bits = np.asarray(x, np.float32).view(np.uint32)
    with np.errstate(over="ignore"):
        rounded = (bits + np.uint32(0xFFF) + (bits >> 13 & 1)) >> 13 << 13
    return np.where(np.isnan(x), np.uint32(0), rounded).view(np.float32)


def look_up(x: Array, table: Array) -> Array:
    """The entries of a float32 `table`, one for each fp16 bit pattern, at `load(x)`."""
    if _C is not None:
        return _run(_C.datapath_look_up, x, table)
    return np.asarray(table[load(x).astype(np.float16).view(np.uint16)])


def _run(routine: ctypes._NamedFuncPointer, x: Array, table: Array | None = None) -> Array:
    x = np.asarray(x, np.float32)
    out = np.empty_like(x)
    if x.strides != out.strides or not x.flags.aligned:
        x = x.copy(order="K")
        out = np.empty_like(x)
    routine(_address(x), _address(out), ctypes.c_size_t(x.size), _address(table))
    return out


def _address(x: Array | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if x is None else x.ctypes.data)
