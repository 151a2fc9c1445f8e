"""Which op feeds which, looking through those that only move data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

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
