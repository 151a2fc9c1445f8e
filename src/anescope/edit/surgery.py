"""Replaces ops of a function with others, wherever they are nested."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from anescope.graph import Argument, Block, Constant, Function, Op, Var
from anescope.graph.builder import Builder


@dataclass(frozen=True)
class Draft:
    """Writes the ops that take the place of `old`, and names them after it."""

    builder: Builder
    old: Op

    def op(self, type: str, **inputs: Any) -> str:
        return self.builder.op(type, self.builder.unique(f"{self.old.name}_{type}"), **inputs)

    def result(self, type: str, **inputs: Any) -> str:
        """The op that takes over the old one's name, and with it all its readers."""
        return self.builder.op(type, self.old.name, types=self.old.outputs[0].type, **inputs)

    def copy(self, op: Op, suffix: str = "", **changed: Argument | tuple[Argument, ...]) -> Op:
        """An op with some arguments changed. A suffix gives its outputs new names."""
        inputs = dict(op.inputs)
        for parameter, given in changed.items():
            items = given if isinstance(given, tuple) else (given,)
            inputs[parameter] = tuple(self._named(op, parameter, item) for item in items)
        made = replace(op, inputs=inputs)
        if suffix:
            unique = self.builder.unique
            outputs = tuple(Var(unique(f"{var.name}_{suffix}"), var.type) for var in op.outputs)
            attributes = {**op.attributes, "name": Constant.of(outputs[0].name)}
            made = replace(made, outputs=outputs, attributes=attributes)
        self.builder.append(made)
        return made

    def _named(self, op: Op, parameter: str, argument: Argument) -> str:
        if isinstance(argument, str):
            return argument
        return self.builder.const(argument, name=self.builder.unique(f"{op.name}_{parameter}"))


class Patch:
    """Replacements, collected one op at a time and made together."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._builder = Builder.extending(function)
        self._replacements: dict[Op, tuple[Op, ...]] = {}

    def __contains__(self, op: Op) -> bool:
        return op in self._replacements

    @contextmanager
    def replacing(self, op: Op) -> Iterator[Draft]:
        yield Draft(self._builder, op)
        self._replacements[op] = self._builder.take()

    @property
    def origins(self) -> Mapping[str, str]:
        """For each new op, the name of the one in whose place it stands."""
        return {new.name: old.name for old, ops in self._replacements.items() for new in ops}

    def applied(self) -> Function:
        return replace(self.function, body=pruned(self._spliced(self.function.body)))

    def _spliced(self, block: Block) -> Block:
        ops: list[Op] = []
        for old in block.ops:
            for op in self._replacements.get(old, (old,)):
                blocks = tuple(map(self._spliced, op.blocks))
                ops.append(replace(op, blocks=blocks) if blocks else op)
        return replace(block, ops=tuple(ops))


def pruned(block: Block) -> Block:
    """The block without the ops that affect neither a result nor a state."""
    needed, kept = set(block.outputs), []
    for op in reversed(block.ops):
        if changes_state(op) or any(var.name in needed for var in op.outputs):
            kept.append(replace(op, blocks=tuple(map(pruned, op.blocks))) if op.blocks else op)
            needed.update(kept[-1].needs())
    return replace(block, ops=tuple(reversed(kept)))


def changes_state(op: Op) -> bool:
    nested = (inner for block in op.blocks for inner in block.ops)
    return op.type in ("write_state", "coreml_update_state") or any(map(changes_state, nested))


def blocks_of(function: Function) -> list[Block]:
    """The body, and every block nested in it."""
    return [function.body, *(block for op in function.ops for block in op.blocks)]
