"""Values that are part of the model. Reading one is put off until somebody asks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from anescope.graph.types import DType, TensorType, Type


class Source(Protocol):
    """Where a constant's data lies: in memory, in a protobuf message or in a mapped weight file."""

    @property
    def external(self) -> bool:
        """Whether reading touches a weight file."""

    def read(self, type: Type) -> Any:
        """Raises ModelError if the data is missing or damaged."""


@dataclass(frozen=True, slots=True, eq=False)
class Inline:
    value: Any

    @property
    def external(self) -> bool:
        return False

    def read(self, type: Type) -> Any:
        return self.value


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    type: Type
    source: Source

    @classmethod
    def of(cls, value: Any, dtype: DType | None = None) -> Constant:
        """A tensor constant. Python's numbers become int32 and fp32, as in MIL."""
        array = np.asarray(value)
        if dtype is None:
            dtype = DType.of(array)
            dtype = {DType.INT64: DType.INT32, DType.FP64: DType.FP32}.get(dtype, dtype)
        return cls(TensorType(dtype, array.shape), Inline(array.astype(dtype.numpy, copy=False)))

    def read(self) -> Any:
        """A tensor is an array of `dtype.numpy` that must not be written to; 0-d for a scalar.

        A list, dict or tuple is the Python one. Nothing is cached, so weights cost no memory
        once their reader lets go of them.
        """
        return self.source.read(self.type)
