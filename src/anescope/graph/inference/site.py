"""What a rule may ask about the op that it types, and the table of rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from anescope.graph.constants import Constant
from anescope.graph.model import Argument, Block
from anescope.graph.types import DType, ListType, Shape, StateType, TensorType, Type, spell_shape

Dim = int | None

Known = NDArray[np.float64]
"""A small tensor's value as far as it is known before the model runs: NaN where it is not."""


class Undetermined(Exception):
    """Even the rank of the result depends on something that is not known yet."""


class Facts(Protocol):
    opset: int

    def type_of(self, argument: Argument) -> Type: ...

    def constant(self, argument: Argument) -> Constant | None: ...

    def value(self, argument: Argument) -> Known | None: ...


@dataclass(frozen=True, slots=True)
class Site:
    """One op. A rule raises ValueError, with a clause as its message, if the arguments misfit."""

    op_type: str
    inputs: Mapping[str, tuple[Argument, ...]]
    blocks: tuple[Block, ...]
    facts: Facts

    def __contains__(self, name: str) -> bool:
        return name in self.inputs

    def arguments(self, name: str) -> tuple[Argument, ...]:
        if not self.inputs.get(name):
            raise ValueError(f"its parameter {name!r} is missing")
        return self.inputs[name]

    def type(self, name: str = "x") -> Type:
        return self.facts.type_of(self.arguments(name)[0])

    def tensors(self, name: str) -> list[TensorType]:
        found = []
        for argument in self.arguments(name):
            type = self.facts.type_of(argument)
            type = type.wrapped if isinstance(type, StateType) else type
            if not isinstance(type, TensorType):
                raise ValueError(f"its parameter {name!r} is a {type}, not a tensor")
            found.append(type)
        return found

    def dtype(self, name: str = "x") -> DType:
        return self.tensors(name)[0].dtype

    def shapes(self, name: str) -> list[Shape]:
        shapes = [tensor.shape for tensor in self.tensors(name)]
        if None in shapes:
            raise Undetermined
        return [shape for shape in shapes if shape is not None]

    def shape(self, name: str = "x") -> Shape:
        return self.shapes(name)[0]

    def like(self, shape: Iterable[Dim], name: str = "x") -> TensorType:
        """A tensor of `shape` with the element type of the parameter `name`."""
        return TensorType(self.dtype(name), tuple(shape))

    def value(self, name: str) -> Known | None:
        return self.facts.value(self.arguments(name)[0])

    def dims(self, name: str, default: Iterable[int] | None = None) -> list[Dim]:
        """A vector that may be computed, with None for each element that is unknown."""
        if default is not None and name not in self:
            return list(default)
        if (value := self.value(name)) is not None:
            return [int(item) if math.isfinite(item) else None for item in value.ravel()]
        if (size := self.tensors(name)[0].size) is None:
            raise Undetermined
        return [None] * size

    def dim(self, name: str, default: int | None = None) -> Dim:
        return self.dims(name, None if default is None else [default])[0]

    def ints(self, name: str, default: Iterable[int] | None = None) -> list[int]:
        """A vector of integers or flags that the result's rank or layout depends on."""
        dims = self.dims(name, default)
        if None in dims:
            raise Undetermined
        return [dim for dim in dims if dim is not None]

    def integer(self, name: str, default: int | None = None) -> int:
        return self.ints(name, None if default is None else [default])[0]

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def axis(self, rank: int, default: int | None = None) -> int:
        return wrap(self.integer("axis", default), rank)

    def text(self, name: str, default: str | None = None) -> str:
        if default is not None and name not in self:
            return default
        if (constant := self.facts.constant(self.arguments(name)[0])) is None:
            raise Undetermined
        return str(constant.read().item())


Rule = Callable[[Site], Type | list[Type]]
RULES: dict[str, Rule] = {}


def rule(op_types: str) -> Callable[[Rule], Rule]:
    """Register the rule for the op types, which are separated by white space."""

    def register(infer: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), infer))
        return infer

    return register


def wrap(axis: int, rank: int) -> int:
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % max(rank, 1)


def derive(formula: Callable[..., Any], *dims: Dim) -> Dim:
    """`formula(*dims)`, or None if any of them is unknown."""
    return None if None in dims else int(formula(*dims))


def product(dims: Iterable[Dim]) -> Dim:
    return derive(lambda *known: math.prod(known), *dims)


def total(dims: Iterable[Dim]) -> Dim:
    return derive(lambda *known: sum(known), *dims)


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def agreed(*dims: Dim) -> Dim:
    """The size of an axis that several tensors must share."""
    known = {dim for dim in dims if dim is not None}
    if len(known) > 1:
        raise ValueError(f"axes of sizes {' and '.join(map(str, sorted(known)))} should match")
    return known.pop() if known else None


def broadcast(*shapes: Shape) -> Shape:
    result: list[Dim] = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        wide = set(dims) - {1, None}
        if len(wide) > 1:
            raise ValueError(f"{' and '.join(map(spell_shape, shapes))} do not broadcast")
        result.append(wide.pop() if wide else None if None in dims else 1)
    return tuple(reversed(result))


def either(first: Type, second: Type) -> Type:
    """The type of a value that comes from one of two branches."""
    if isinstance(first, ListType) and isinstance(first.element, TensorType):
        # A list that nothing was written to has no items to disagree with the other's.
        return first if first.element.size is not None else second
    if not (isinstance(first, TensorType) and isinstance(second, TensorType)):
        return first
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return TensorType(first.dtype, None)
    dims = zip(first.shape, second.shape, strict=True)
    return TensorType(first.dtype, tuple(a if a == b else None for a, b in dims))
