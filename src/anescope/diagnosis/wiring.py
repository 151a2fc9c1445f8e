"""Which op feeds which, looking through those that only move data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from anescope.graph import Argument, Function, Op
from anescope.interpreter.registry import find_kernel


@dataclass(frozen=True)
class Wiring:
    function: Function
    arrivals: Mapping[str, Op] = field(default_factory=dict)
    """The interpreter's ops for the function's inputs, by name."""

    def moves_data(self, op: Op) -> bool:
        kernel = find_kernel(op.type, self.function.opset)
        return kernel is not None and kernel.moves_data

    def origins(self, argument: Argument) -> list[Op]:
        """The ops that computed the elements of a variable. Plain constants have none."""
        found, pending, seen = [], [argument], set()
        while pending:
            name = pending.pop()
            if not isinstance(name, str) or name in seen:
                continue
            seen.add(name)
            if (op := self.function.producers.get(name)) and self.moves_data(op):
                pending += op.reads()
            elif (op := op or self.arrivals.get(name)) and op.type != "const":
                found.append(op)
        return found

    def feeders(self, op: Op) -> list[Op]:
        origins = (origin for name in op.reads() for origin in self.origins(name))
        return [origin for origin in dict.fromkeys(origins) if origin is not op]

    def calculated_by(self, op: Op) -> set[Op]:
        """The ops whose results this one reads, looking also through casts, branches and loops."""
        found, pending, seen = set(), list(op.reads()), set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            source = self.function.producers.get(name)
            if name in self._carried:
                pending += self._carried[name]
            elif source and (source.type == "cast" or self.moves_data(source)):
                pending += source.reads()
            elif source and source.type != "const":
                found.add(source)
        return found

    @cached_property
    def _carried(self) -> dict[str, list[str]]:
        """For each variable that control flow defines, those whose value it can take."""
        carried: dict[str, list[str]] = {}
        for op in (op for op in self.function.ops if op.blocks):
            given = [block.outputs for block in op.blocks]
            if op.type == "while_loop":
                given[0] = tuple(map(str, op.inputs["loop_vars"]))
            for variables in (op.outputs, *(block.inputs for block in op.blocks)):
                for var, *names in zip(variables, *given, strict=False):
                    carried[var.name] = [name for name in names if name in self.function.types]
        return carried

    def layer_of(self, op: Op) -> Op:
        """The op itself or, for one that only prepares a weight, the op that uses the weight."""
        user = next(self.consumers(op), None) if op.is_constant else None
        return self.layer_of(user) if user else op

    def users(self, op: Op) -> list[Op]:
        found: list[Op] = []
        pending, seen = [op], {op}
        while pending:
            for user in self.consumers(pending.pop()):
                if user not in seen:
                    seen.add(user)
                    (pending if self.moves_data(user) else found).append(user)
        return found

    def consumers(self, op: Op) -> Iterator[Op]:
        for var in op.outputs:
            yield from self.function.consumers.get(var.name, ())

    def stored(self, argument: Argument) -> Argument | None:
        """The constant behind an argument, looking through casts."""
        producer = self.function.producers.get(argument) if isinstance(argument, str) else None
        if producer and producer.type == "cast":
            return self.stored(producer.inputs["x"][0])
        return argument if self.function.constant(argument) else None

    def role(self, op: Op) -> tuple[str, ...]:
        """Equal for ops that do the same job in different layers, such as each norm's square."""
        return op.type, *sorted({user.type for user in self.consumers(op)})
