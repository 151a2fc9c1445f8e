"""Bounds on what a file may ask for, so that a damaged one is refused quickly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from anescope.errors import ModelError, unknown


@dataclass
class Limit:
    name: str
    default: int
    _override: ContextVar[int] = field(init=False, default_factory=lambda: ContextVar("limit"))

    @property
    def value(self) -> int:
        return self._override.get(self.default)

    def check(self, amount: int, what: str) -> None:
        """Refuse `amount` if it is too much. `what` is a noun phrase: "The size of 'x'"."""
        if amount > self.value:
            raise ModelError(
                f"{what} is {amount:,}, above the limit of {self.value:,}; "
                f"if that is intended, raise it with --limit {self.name}=N."
            )


NESTING = Limit("nesting", 64)
TENSOR_BYTES = Limit("tensor_bytes", 8 << 30)
UNPACKED_BYTES = Limit("unpacked_bytes", 32 << 30)
LOOP_ITERATIONS = Limit("loop_iterations", 100_000)
LIMITS = {limit.name: limit for limit in (NESTING, TENSOR_BYTES, UNPACKED_BYTES, LOOP_ITERATIONS)}


@contextmanager
def override_limits(**values: int) -> Iterator[None]:
    """Change limits, by name, inside a `with` block."""
    for name in values:
        if name not in LIMITS:
            raise unknown("limit", name, LIMITS)
    tokens = [LIMITS[name]._override.set(value) for name, value in values.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
