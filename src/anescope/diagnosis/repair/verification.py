"""Judges a repair as it is on disk: written, and read back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from anescope.diagnosis.repair.bench import Bench, Case
from anescope.formats.writer import portable_names
from anescope.graph import Function

T = TypeVar("T")
Role = Literal["given", "tuned", "held_out"]


@dataclass(frozen=True)
class Verification:
    """The worst output's relative L2 error on one input, emulated."""

    sample: str
    role: Role
    """`tuned` is an input that was made up, failed, and was then repaired too."""
    numerics: str
    before: float
    after: float | None
    """None if there was nothing to repair, or no repair."""


def regressed(before: float, after: float, tolerance: float) -> bool:
    """Whether an input that worked no longer does, by more than the luck of rounding."""
    return before <= tolerance and after > max(tolerance, 2 * before)


def verify(
    bench: Bench,
    original: Function,
    written: Function | None,
    case: Case,
    role: Role,
    numerics: Sequence[str],
) -> list[Verification]:
    rewritten = _respelled(case, original, written) if written else case
    return [
        Verification(
            case.trial.name,
            role,
            name,
            bench.error(original, case, name),
            bench.error(written, rewritten, name) if written else None,
        )
        for name in numerics
    ]


def written_names(original: Function, written: Function) -> Mapping[str, str]:
    """The inputs and outputs of an older network that an ML Program has to spell differently."""
    features = (*(var.name for var in original.body.inputs), *original.body.outputs)
    names = portable_names(original)
    return {name: names[name] for name in features if name in names and name not in written.types}


def _respelled(case: Case, original: Function, written: Function) -> Case:
    names = written_names(original, written)

    def respell(values: Mapping[str, T]) -> dict[str, T]:
        return {names.get(name, name): value for name, value in values.items()}

    calls = tuple(replace(call, tensors=respell(call.tensors)) for call in case.trial.calls)
    trial = replace(case.trial, function=written, calls=calls)
    return Case(trial, [respell(outputs) for outputs in case.truth])
