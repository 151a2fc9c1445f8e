"""One op with its arguments in hand, ready for a numerics policy to compute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anescope.errors import ModelError
from anescope.graph import Op
from anescope.interpreter.contraction import Contraction, blas
from anescope.interpreter.registry import Kernel
from anescope.interpreter.values import Value, held


class OpFailure(ModelError):
    """An op cannot run on the values that reached it, such as an index that is out of range."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(f"Op {op.name!r} ({op.type}) cannot run: {reason.strip().rstrip('.')}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the message alone."""
        return ModelError, self.args


@dataclass(frozen=True, slots=True)
class Call:
    op: Op
    kernel: Kernel
    arguments: Mapping[str, Any]
    """By parameter, as the kernel's annotations ask. Those left to their defaults are absent."""

    def calculate(self, contraction: Contraction = blas, **replaced: Any) -> tuple[Value, ...]:
        """The kernel's results, one for each output, neither rounded nor narrowed."""
        arguments = {**self.arguments, **replaced}
        if parameter := self.kernel.contraction_parameter:
            arguments[parameter] = contraction
        result = self.kernel.calculate(**arguments)
        if not self.op.outputs:
            return ()
        return tuple(map(held, result)) if isinstance(result, tuple) else (held(result),)
