"""MIL's types. `str()` spells each as a user reads it: `fp16[1, ?, 8]`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any, cast

import numpy as np

Shape = tuple[int | None, ...]
"""None is a dimension that is not known until the model runs."""


class DType(Enum):
    """An element type: its MIL name, its stored width, and the NumPy type that it is read into."""

    BOOL = "bool", 8, "bool"
    STRING = "string", 0, "str"
    FP8E4M3FN = "fp8e4m3fn", 8, "float32"
    FP8E5M2 = "fp8e5m2", 8, "float32"
    BF16 = "bf16", 16, "float32"
    FP16 = "fp16", 16, "float16"
    FP32 = "fp32", 32, "float32"
    FP64 = "fp64", 64, "float64"
    INT4 = "int4", 4, "int8"
    INT8 = "int8", 8, "int8"
    INT16 = "int16", 16, "int16"
    INT32 = "int32", 32, "int32"
    INT64 = "int64", 64, "int64"
    UINT1 = "uint1", 1, "uint8"
    UINT2 = "uint2", 2, "uint8"
    UINT3 = "uint3", 3, "uint8"
    UINT4 = "uint4", 4, "uint8"
    UINT6 = "uint6", 6, "uint8"
    UINT8 = "uint8", 8, "uint8"
    UINT16 = "uint16", 16, "uint16"
    UINT32 = "uint32", 32, "uint32"
    UINT64 = "uint64", 64, "uint64"

    bits: int
    numpy: np.dtype[Any]

    def __new__(cls, spelling: str, bits: int = 0, numpy: str = "") -> DType:
        member = object.__new__(cls)
        member._value_, member.bits, member.numpy = spelling, bits, np.dtype(numpy)
        return member

    def __str__(self) -> str:
        return str(self.value)

    @property
    def is_float(self) -> bool:
        return self.numpy.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @classmethod
    def named(cls, spelling: str) -> DType:
        """The type that MIL spells so. Raises KeyError for any other spelling."""
        return cls[spelling.upper()]

    @classmethod
    def of(cls, array: np.ndarray[Any, Any]) -> DType:
        if array.dtype.kind in "US":
            return cls.STRING
        return cls.named(array.dtype.name.replace("float", "fp"))


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape | None = ()
    """None when even the rank is unknown."""

    @property
    def size(self) -> int | None:
        """The number of elements, if the shape is static."""
        if self.shape is None or None in self.shape:
            return None
        return math.prod(cast("tuple[int, ...]", self.shape))

    @property
    def nbytes(self) -> int | None:
        """Bytes as stored, with sub-byte types packed."""
        return None if (size := self.size) is None else (size * self.dtype.bits + 7) // 8

    def __str__(self) -> str:
        return f"{self.dtype}{spell_shape(self.shape)}" if self.shape != () else str(self.dtype)


@dataclass(frozen=True, slots=True)
class StateType:
    wrapped: TensorType

    def __str__(self) -> str:
        return f"state<{self.wrapped}>"


@dataclass(frozen=True, slots=True)
class ListType:
    element: Type
    length: int | None = None

    def __str__(self) -> str:
        return f"list<{self.element}>"


@dataclass(frozen=True, slots=True)
class DictType:
    key: Type
    value: Type

    def __str__(self) -> str:
        return f"dict<{self.key}, {self.value}>"


@dataclass(frozen=True, slots=True)
class TupleType:
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.elements))}>"


Type = TensorType | StateType | ListType | DictType | TupleType


def spell_shape(shape: Shape | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
