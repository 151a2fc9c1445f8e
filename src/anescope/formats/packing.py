"""Tensors as Core ML stores them: little-endian, with sub-byte values packed from the low bit."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anescope.errors import ModelError
from anescope.graph import DType, TensorType, Type
from anescope.limits import TENSOR_BYTES

Array = NDArray[Any]

_MAX_RANK = 32
_FP8_MANTISSA_BITS = {DType.FP8E4M3FN: 3, DType.FP8E5M2: 2}


def checked(type: TensorType) -> TensorType:
    """A type that a file declares, unless no real tensor could have it."""
    if len(type.shape or ()) > _MAX_RANK:
        raise ModelError(f"A tensor has {len(type.shape or ())} axes; at most {_MAX_RANK} work.")
    if (nbytes := type.nbytes) and nbytes > TENSOR_BYTES.value:
        TENSOR_BYTES.check(nbytes, f"The size in bytes of a {type} tensor")
    return type


def static(type: Type) -> tuple[TensorType, int]:
    """The type of a stored tensor, and the number of its elements."""
    if not isinstance(type, TensorType) or type.size is None:
        raise ModelError(
            f"A stored constant has the type {type}; expected a tensor of fixed shape."
        )
    return type, type.size


def shaped(values: Any, type: TensorType) -> Array:
    """Flat values as a read-only array of this type. One unknown axis is worked out."""
    shape = (-1,) if type.shape is None else [-1 if dim is None else dim for dim in type.shape]
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.asarray(values, type.dtype.numpy).reshape(shape)
    except (ValueError, OverflowError, TypeError):
        raise ModelError(
            f"A constant of type {type} holds {len(values):,} values that do not fit that type."
        ) from None
    array.flags.writeable = False
    return array


def unpack(data: Array, type: Type) -> Array:
    """Decode stored bytes. Types that NumPy has come back as views of `data`."""
    type, size = static(type)
    dtype = type.dtype
    if dtype is DType.STRING or data.size != type.nbytes:
        raise ModelError(f"A constant of type {type} cannot be read from {data.size:,} bytes.")
    if dtype.bits < 8:
        values = _unpack_bits(data, dtype)[:size]
    elif dtype is DType.BF16:
        values = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    elif dtype in _FP8_MANTISSA_BITS:
        values = _fp8_values(dtype)[data]
    else:
        values = data.view(dtype.numpy)
    return shaped(values, type)


def pack(array: Array, dtype: DType) -> Array:
    """The bytes that `unpack` reads back, as a flat uint8 array."""
    flat = np.ascontiguousarray(array, dtype.numpy).reshape(-1)
    if dtype.bits < 8:
        bits = np.unpackbits(flat.view(np.uint8)[:, None], 1, dtype.bits, bitorder="little")
        return np.packbits(bits, bitorder="little")
    if dtype is DType.BF16:
        word = flat.view(np.uint32)
        rounded = (word + 0x7FFF + (word >> 16 & 1)) >> 16
        return np.where(np.isnan(flat), 0x7FC0, rounded).astype(np.uint16).view(np.uint8)
    if dtype in _FP8_MANTISSA_BITS:
        return _pack_fp8(flat, dtype)
    return flat.view(np.uint8)


def _unpack_bits(data: Array, dtype: DType) -> Array:
    bits = dtype.bits
    if bits == 1:
        return np.unpackbits(data, bitorder="little")
    if 8 % bits == 0:
        words, per_word = data, 8 // bits
    else:
        # Three bytes hold a whole number of 3-bit or 6-bit values.
        triples = np.pad(data, (0, -data.size % 3)).reshape(-1, 3)
        words, per_word = np.pad(triples, ((0, 0), (0, 1))).view(np.uint32)[:, 0], 24 // bits
    values = np.empty((words.size, per_word), np.uint8)
    for index in range(per_word):
        values[:, index] = words >> (index * bits) & (1 << bits) - 1
    if dtype is DType.INT4:
        return (values << 4).view(np.int8).reshape(-1) >> 4
    return values.reshape(-1)


@functools.cache
def _fp8_values(dtype: DType) -> Array:
    """What each of the 256 codes means."""
    bits = _FP8_MANTISSA_BITS[dtype]
    exponent, mantissa = np.divmod(np.arange(128), 1 << bits)
    bias = (1 << 6 - bits) - 1
    values = ((exponent > 0) + mantissa / (1 << bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if dtype is DType.FP8E5M2:
        values[124:] = np.inf, np.nan, np.nan, np.nan
    else:
        values[127] = np.nan
    return np.concatenate([values, -values]).astype(np.float32)


def _pack_fp8(flat: Array, dtype: DType) -> Array:
    magnitudes = _fp8_values(dtype)[:128]
    magnitudes = magnitudes[~np.isnan(magnitudes)]
    codes = np.searchsorted((magnitudes[:-1] + magnitudes[1:]) / 2, np.abs(flat), side="right")
    return (np.where(np.isnan(flat), 127, codes) | np.signbit(flat) << 7).astype(np.uint8)
