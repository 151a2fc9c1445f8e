"""The exceptions that reach a user. Each message is one sentence that names the cause."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class AnescopeError(Exception):
    """The base of every error that anescope raises on purpose."""

    exit_status = 2
    kind = "input"
    """What `--json` calls it."""


class InputError(AnescopeError):
    """An argument, an input tensor or a file is not what was expected."""


class ModelError(InputError):
    """The model is damaged, incomplete, or uses something that anescope cannot handle."""


class UnavailableError(AnescopeError):
    """The job needs hardware or a program that this machine lacks."""

    exit_status = 3
    kind = "unavailable"


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the names that the user may have meant."""
    names = list(known)
    if not names:
        return InputError(f"There is no {kind} {name!r}, nor any other.")
    if len(names) <= 8:
        return InputError(f"There is no {kind} {name!r}; expected {listed(names, 'or')}.")
    close = difflib.get_close_matches(name, names, n=4) or [n for n in names if name in n][:4]
    hint = f"did you mean {listed(close, 'or')}?" if close else f"they include {listed(names[:6])}."
    return InputError(f"There is no {kind} {name!r}; {hint}")


def listed(names: Iterable[str], joiner: str = "and") -> str:
    """`'a', 'b' and 'c'`."""
    *others, last = [repr(name) for name in names]
    return f"{', '.join(others)} {joiner} {last}" if others else last
