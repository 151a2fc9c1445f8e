"""How long jobs say what they are doing, without knowing who listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, "float | None"], None]

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def announce(activity: str, fraction: float | None = None) -> None:
    """Say what is under way and, if known, how much of it is done. Cheap enough for every op."""
    if listener := _listener.get():
        listener(activity, fraction)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
