"""Numerics policies: the one place that decides how an op's result is rounded."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anescope.graph import DType, Op, TensorType, Type
from anescope.interpreter import half
from anescope.interpreter.call import Call
from anescope.interpreter.values import Value

SHORT_INTEGERS = (DType.INT16, DType.UINT16)


class Numerics(Protocol):
    def compute(self, call: Call) -> tuple[Value, ...]:
        """The op's outputs, as this arithmetic gives them."""


def as_wide(value: Value, type: Type) -> Value:
    """A result in its declared type, but with 16-bit types held in 32 bits."""
    if not isinstance(type, TensorType) or type.dtype is DType.STRING:
        return value
    if type.dtype.is_float:
        return value.astype(np.float32, copy=False)
    return value.astype(np.int32 if type.dtype in SHORT_INTEGERS else type.dtype.numpy, copy=False)


def as_declared(value: Value, type: Type) -> Value:
    """A result as its declared type would store it, with IEEE rounding."""
    value = as_wide(value, type)
    if not isinstance(type, TensorType):
        return value
    if type.dtype is DType.FP16:
        return half.rounded(value)
    return value.astype(type.dtype.numpy) if type.dtype in SHORT_INTEGERS else value


class _Fp32:
    def compute(self, call: Call) -> tuple[Value, ...]:
        results = zip(call.calculate(), call.op.outputs, strict=False)
        return tuple(as_wide(value, var.type) for value, var in results)


class _Fp16:
    def compute(self, call: Call) -> tuple[Value, ...]:
        store = as_wide if call.kernel.moves_data else as_declared
        results = zip(call.calculate(), call.op.outputs, strict=False)
        return tuple(store(value, var.type) for value, var in results)


FP32: Numerics = _Fp32()
"""Every 16-bit type, float or integer, is held in 32 bits."""
FP16: Numerics = _Fp16()
"""Each op computes in fp32, and its result is stored in its declared type, ties to even."""


@dataclass(frozen=True)
class Mixed:
    """One policy for the chosen ops and another for the rest: how experiments are made."""

    chosen: Container[Op]
    inside: Numerics
    outside: Numerics

    def compute(self, call: Call) -> tuple[Value, ...]:
        return (self.inside if call.op in self.chosen else self.outside).compute(call)
