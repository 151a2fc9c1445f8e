"""What the shell offers after Tab. click completes verbs, options, choices and files itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import click

from anescope.errors import AnescopeError
from anescope.limits import LIMITS

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _offering(candidates: Callable[[click.Context], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            names = dict.fromkeys(candidates(context))
        except (AnescopeError, OSError):  # The command will say what is wrong, once it is run.
            return []
        # The shell reads one name a line, and a model's names may hold anything.
        return [name for name in names if name.startswith(typed) and name.isprintable()]

    return complete


@_offering
def chips(context: click.Context) -> Iterable[str]:
    from anescope.engine.chips import CHIPS

    return CHIPS


@_offering
def systems(context: click.Context) -> Iterable[str]:
    yield from (f"macos{version}" for version in (12, 13, 14, 15, 26, 27))
    yield from (f"ios{version}" for version in (15, 16, 17, 18, 26, 27))


@_offering
def limits(context: click.Context) -> Iterable[str]:
    return (f"{name}=" for name in LIMITS)


@_offering
def rules(context: click.Context) -> Iterable[str]:
    from anescope.report.rules import all_rules

    return all_rules()


@_offering
def functions(context: click.Context) -> Iterable[str]:
    from anescope.formats import load

    return load(path).functions if (path := _model(context)) else ()


@_offering
def tensors(context: click.Context) -> Iterable[str]:
    from anescope.formats.inspection import inspect

    if path := _model(context):
        for function in inspect(path, tensors=True).functions:
            yield from (tensor.name for tensor in function.tensors or ())


def _model(context: click.Context) -> str | None:
    """While an option lacks its value, click leaves the arguments unparsed."""
    return context.params.get("model") or next(iter(context.args), None)
