"""Writes MIL ops in one working precision, on tensors whose sizes may not be known yet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anescope.formats.legacy.weights import deferred
from anescope.graph import Constant, DType, Shape, TensorType
from anescope.graph.builder import Builder
from anescope.graph.parameters import is_data

OPSET = 16
"""The first with `same_lower` padding, and the last whose gathers take negative indices."""


@dataclass(frozen=True)
class Axis:
    """The size of an axis, where that is known only when the model runs."""

    tensor: str
    index: int


Size = int | Axis


@dataclass
class Emitter:
    builder: Builder
    stem: str
    """What the names of the new variables start with."""
    dtype: DType

    def op(self, type: str, **inputs: Any) -> str:
        return self.ops(type, **inputs)[0]

    def ops(self, type: str, **inputs: Any) -> tuple[str, ...]:
        """As `Builder.ops`, but float arguments keep the precision that the file gave them."""
        name = self.builder.unique(f"{self.stem}_{type}")
        for key, value in inputs.items():
            if is_data(type, key) and _is_float(value):
                inputs[key] = self.floats(value, f"{self.stem}_{key}")
        return self.builder.ops(type, name, **inputs)

    def floats(self, value: Constant | float | np.ndarray[Any, Any], stem: str = "") -> str:
        """A constant in the working precision.

        What fp16 cannot hold stays in fp32 behind a `constexpr_cast`, so that the numerics policy
        decides whether it is rounded.
        """
        name = self.builder.unique(stem or f"{self.stem}_const")
        if not isinstance(value, Constant):
            wide = np.asarray(value, np.float32)
            with np.errstate(over="ignore"):
                fits = np.array_equal(wide.astype(np.float16), wide)
            value = Constant.of(wide, self.dtype if fits else DType.FP32)
        type = self.builder.tensor_type(value)
        if type.dtype is DType.FP32 and self.dtype is DType.FP16:
            return self.builder.op("constexpr_cast", name, source_val=value, output_dtype="fp16")
        if type.dtype is not self.dtype:
            value = deferred(type.shape or (), self.dtype, value.read)
        return self.builder.const(value, name=name)

    def cast(self, x: str, dtype: DType) -> str:
        if self.builder.tensor_type(x).dtype is dtype:
            return x
        return self.builder.op("cast", self.builder.unique(f"{x}_to_{dtype}"), x=x, dtype=dtype)

    def shape(self, x: str) -> Shape:
        return self.builder.shape(x)

    def rank(self, x: str) -> int:
        return len(self.shape(x))

    def sizes(self, x: str) -> list[Size]:
        return [Axis(x, i) if dim is None else dim for i, dim in enumerate(self.shape(x))]

    def vector(self, sizes: Sequence[Size | str]) -> list[int] | str:
        """Sizes, or int32 variables of one element, as the argument of a shape parameter."""
        if all(isinstance(size, int) for size in sizes):
            return [size for size in sizes if isinstance(size, int)]

        def part(size: Size | str) -> Any:
            if isinstance(size, Axis):
                return self.op("gather", x=self.op("shape", x=size.tensor), indices=[size.index])
            return [size] if isinstance(size, int) else size

        return self.op("concat", values=[part(size) for size in sizes], axis=0)

    def reshape(self, x: str, sizes: Sequence[Size]) -> str:
        if list(sizes) == self.sizes(x):
            return x
        if sum(isinstance(size, Axis) or size == -1 for size in sizes) == 1:
            sizes = [-1 if isinstance(size, Axis) else size for size in sizes]
        return self.op("reshape", x=x, shape=self.vector(sizes))

    def ranked(self, x: str, rank: int) -> str:
        """With leading axes of size one added, or leading axes merged."""
        shape = self.shape(x)
        surplus = len(shape) - rank
        if surplus < 0:
            return self.op("expand_dims", x=x, axes=list(range(-surplus)))
        if surplus > 0 and set(shape[:surplus]) == {1}:
            return self.op("squeeze", x=x, axes=list(range(surplus)))
        return self.reshape(x, [-1, *self.sizes(x)[surplus + 1 :]]) if surplus else x

    def batched(self, x: str, apply: Callable[[str], str]) -> str:
        """Apply an op that needs [N, C, H, W] to a tensor with any number of leading axes."""
        y = apply(self.ranked(x, 4))
        if self.rank(x) <= 4 or self.shape(x)[0] == 1:
            return self.ranked(y, self.rank(x))
        return self.reshape(y, [*self.sizes(x)[:-3], *self.sizes(y)[1:]])

    def scalar(self, x: str) -> str:
        return self.op("squeeze", x=x, axes=list(range(self.rank(x)))) if self.rank(x) else x

    def fill(self, sizes: Sequence[Size], value: float) -> str:
        return self.op("fill", shape=self.vector(sizes), value=float(value))

    def zeros(self, type: TensorType) -> str:
        return self.builder.const(np.zeros([dim or 1 for dim in type.shape or ()]), type.dtype)

    def slice(self, x: str, bounds: dict[int, slice]) -> str:
        """`x[...]`, with a Python slice for some of its axes."""
        rank = self.rank(x)
        picks = [bounds.get(axis, bounds.get(axis - rank, slice(None))) for axis in range(rank)]
        return self.op(
            "slice_by_index",
            x=x,
            begin=[pick.start or 0 for pick in picks],
            end=[pick.stop or 0 for pick in picks],
            stride=[pick.step or 1 for pick in picks],
            begin_mask=[pick.start is None for pick in picks],
            end_mask=[pick.stop is None for pick in picks],
            squeeze_mask=[False] * rank,
        )

    def affine(self, x: str, scale: Any = 1.0, shift: Any = 0.0) -> str:
        """`x * scale + shift`, leaving out what changes nothing."""
        if isinstance(scale, Constant) or np.any(np.not_equal(scale, 1)):
            x = self.op("mul", x=x, y=scale)
        if isinstance(shift, Constant) or np.any(shift):
            x = self.op("add", x=x, y=shift)
        return x


def _is_float(value: Any) -> bool:
    if isinstance(value, Constant):
        return isinstance(value.type, TensorType) and value.type.dtype.is_float
    return isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
