"""What a rewrite is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anescope.edit.surgery import Patch
from anescope.findings import Rule
from anescope.graph import Argument, DType, Function, Op
from anescope.interpreter.values import Array


class Observed(Protocol):
    """A tensor's finite values in an fp32 run."""

    @property
    def min(self) -> float | None: ...
    @property
    def peak(self) -> float: ...
    @property
    def sample(self) -> Array: ...


@dataclass(frozen=True)
class Evidence:
    """A function, the ops that are to blame in it, and the means to match patterns around them."""

    function: Function
    blamed: Set[str]
    tensors: Mapping[str, Observed]

    def blames(self, ops: Iterable[Op]) -> bool:
        return any(op.name in self.blamed for op in ops)

    def ops(self, *types: str) -> list[Op]:
        """Those of these types whose result is fp16."""
        return [op for op in self.float_ops(*types) if self.is_half(op.name)]

    def float_ops(self, *types: str) -> list[Op]:
        ops = (op for op in self.function.ops if op.type in types)
        return [op for op in ops if (t := self.function.tensor_type(op.name)) and t.dtype.is_float]

    def is_half(self, argument: Argument) -> bool:
        known = not isinstance(argument, str) or argument in self.function.types
        type = self.function.tensor_type(argument) if known else None
        return type is not None and type.dtype is DType.FP16

    def peak(self, argument: Argument) -> float:
        """The largest finite magnitude; 0 for a tensor that was never computed."""
        if constant := self.function.constant(argument):
            values = np.abs(constant.read().astype(np.float32))
            return float(values.max(initial=0, where=np.isfinite(values)))
        seen = self.tensors.get(str(argument))
        return seen.peak if seen else 0.0

    def producer(self, argument: Argument | None, *types: str) -> Op | None:
        op = self.function.producers.get(argument) if isinstance(argument, str) else None
        return op if op and (not types or op.type in types) else None

    def users(self, op: Op) -> tuple[Op, ...]:
        return self.function.consumers.get(op.name, ())

    def scalar(self, argument: Argument) -> float | None:
        """The value of a constant that has just one."""
        constant, type = self.function.constant(argument), self.function.tensor_type(argument)
        single = constant and type and type.size == 1 and type.dtype is not DType.STRING
        return float(constant.read().item()) if constant and single else None

    def with_scalar(self, op: Op) -> tuple[Argument, float] | None:
        """For an op whose `x` and `y` commute and include a scalar: the other, and the scalar."""
        for variable, constant in ("x", "y"), ("y", "x"):
            if (value := self.scalar(operand(op, constant))) is not None:
                return operand(op, variable), value
        return None

    def squared(self, op: Op | None) -> Argument | None:
        """What the op squares, however it is spelled."""
        if op is None or op.type not in ("square", "pow", "mul"):
            return None
        x = operand(op)
        if op.type == "pow":
            return x if self.scalar(operand(op, "y")) == 2 else None
        return x if op.type == "square" or x == operand(op, "y") else None

    def rank(self, argument: Argument) -> int:
        type = self.function.tensor_type(argument)
        return len(type.shape or ()) if type else 0

    def axes(self, reduction: Op) -> list[int]:
        """Counted from the front, in order."""
        rank = self.rank(operand(reduction))
        return sorted(
            axis % rank for axis in self.function.parameter(reduction, "axes", range(rank))
        )

    def keeps_dims(self, reduction: Op) -> bool:
        return bool(self.function.parameter(reduction, "keep_dims", False))


def operand(op: Op, parameter: str = "x") -> Argument:
    return op.inputs[parameter][0]


@dataclass(frozen=True)
class Place:
    """One occurrence of a pattern."""

    ops: tuple[Op, ...]
    """Those whose trouble the rewrite takes away, led by the one by which to name the place."""
    detail: str = ""


@dataclass(frozen=True)
class Proposal:
    function: Function
    places: tuple[Place, ...]
    origins: Mapping[str, str]
    """For each new op, the one in whose place it stands."""


@dataclass(frozen=True)
class Rewrite:
    rule: Rule
    """Its remedy is the same edit in the source model."""
    propose: Callable[[Evidence], Proposal | None]
    engine_only: bool = False
    """Whether it can help only on the Neural Engine. Elsewhere, any gain is luck."""


def patching(
    rewrite: Callable[[Evidence, Patch], Iterable[Place]],
) -> Callable[[Evidence], Proposal | None]:
    """Adapt a generator that replaces ops in a patch, and yields each place where it did."""

    def propose(evidence: Evidence) -> Proposal | None:
        patch = Patch(evidence.function)
        places = tuple(rewrite(evidence, patch))
        return Proposal(patch.applied(), places, patch.origins) if places else None

    return propose
