"""A network's `WeightParams` as constants that are decoded only when they are read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anescope.errors import ModelError
from anescope.formats.packing import Array, checked
from anescope.formats.schema import Message
from anescope.graph import Constant, DType, TensorType, Type


@dataclass(frozen=True, slots=True, eq=False)
class Deferred:
    """The source of a constant that is worked out on demand."""

    compute: Callable[[], Any]

    @property
    def external(self) -> bool:
        return False

    def read(self, type: Type) -> Array:
        assert isinstance(type, TensorType)
        with np.errstate(all="ignore"):
            values = np.asarray(self.compute(), type.dtype.numpy)
        return values.reshape([dim or 0 for dim in type.shape or ()])


def deferred(shape: Sequence[int | None], dtype: DType, compute: Callable[[], Any]) -> Constant:
    return Constant(checked(TensorType(dtype, tuple(shape))), Deferred(compute))


def stored(params: Message, shape: Sequence[int], layer: str, channel_axis: int = 0) -> Constant:
    """Weights of this shape. Quantized ones have a scale for each index along `channel_axis`."""
    dtype = DType.FP16 if not params.floatValue and params.float16Value else DType.FP32

    def decode() -> Array:
        try:
            return _decoded(params, tuple(shape), channel_axis)
        except (ValueError, IndexError):
            raise ModelError(
                f"The weights of layer {layer!r} are missing or damaged; "
                f"expected {math.prod(shape):,} values."
            ) from None

    return deferred(shape, dtype, decode)


def weight_count(params: Message) -> int:
    """How many values there are, for the few layers that do not say."""
    if params.floatValue or params.float16Value:
        return len(params.floatValue) or len(params.float16Value) // 2
    return len(params.rawValue) * 8 // (params.quantization.numberOfBits or 8)


def _decoded(params: Message, shape: tuple[int, ...], channel_axis: int) -> Array:
    if count := len(params.floatValue):
        # The packed field comes first in the message. Viewing its bytes is far faster than
        # iterating over it: one byte of tag, then the length in groups of seven bits.
        header = 1 + -(-(4 * count).bit_length() // 7)
        return np.frombuffer(params.SerializeToString(), "<f4", count, header).reshape(shape)
    if halves := params.float16Value:
        return np.frombuffer(halves, "<f2").reshape(shape)
    codes = _codes(params, math.prod(shape)).reshape(shape)
    if params.quantization.HasField("lookupTableQuantization"):
        return np.array(params.quantization.lookupTableQuantization.floatValue, np.float32)[codes]
    linear = params.quantization.linearQuantization
    along = [-1 if axis == channel_axis else 1 for axis in range(len(shape))]
    scale, bias = (
        np.array(v, np.float32).reshape(along) for v in (linear.scale, linear.bias or [0])
    )
    return (codes * scale + bias).reshape(shape)


def _codes(params: Message, count: int) -> Array:
    """Unlike an ML Program's, these are packed from the high bit."""
    if signed := params.int8RawValue:
        return np.frombuffer(signed, np.int8)
    data, bits = np.frombuffer(params.rawValue, np.uint8), params.quantization.numberOfBits
    if bits == 8:
        return data
    rows = np.unpackbits(data)[: count * bits].reshape(count, bits)
    return np.packbits(rows, axis=1)[:, 0] >> (8 - bits)
