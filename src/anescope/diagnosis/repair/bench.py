"""A repair in the making, and the cases on which each version of it is tried."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from anescope.diagnosis.accuracy import Truth, worst_error
from anescope.diagnosis.picks import with_picks
from anescope.diagnosis.trial import Outputs, Trial
from anescope.edit.rewrites import Proposal
from anescope.engine.arithmetic import AneNumerics
from anescope.engine.chips import Target
from anescope.findings import OpRef, Rule
from anescope.graph import Function
from anescope.interpreter.call import OpFailure
from anescope.interpreter.numerics import FP16, FP32, Mixed, Numerics


@dataclass(frozen=True)
class Edit:
    rule: Rule
    ops: tuple[OpRef, ...]
    """Under their names in the original: one for each place rewritten, or each op widened."""
    numerics: str
    """The arithmetic in which the fault showed."""
    detail: str
    """What was chosen for this model, such as a factor. May be empty."""
    at_conversion: str
    """How to make the same change in the source."""


@dataclass(frozen=True)
class Repair:
    original: Function
    function: Function
    edits: tuple[Edit, ...] = ()
    origins: Mapping[str, str] = field(default_factory=dict)
    """For each op that an edit made, the original's op in whose place it stands."""

    def origin(self, name: str) -> OpRef:
        name = self.origins.get(name, name)
        op = self.original.producers.get(name)
        kind = op.type if op else "input" if name in self.original.types else "cast"
        return OpRef(name, kind, self.original.name)

    def rewritten(self, rule: Rule, proposal: Proposal, numerics: str) -> Repair:
        ops = dict.fromkeys(self.origin(place.ops[0].name) for place in proposal.places)
        details = dict.fromkeys(place.detail for place in proposal.places if place.detail)
        edit = Edit(rule, tuple(ops), numerics, ", ".join(details), rule.remedy)
        origins = {new: self.origins.get(old, old) for new, old in proposal.origins.items()}
        edits = (*self.edits, edit)
        return Repair(self.original, proposal.function, edits, {**self.origins, **origins})


@dataclass(frozen=True, eq=False)
class Case:
    trial: Trial
    truth: Truth

    @cached_property
    def lenient(self) -> Truth:
        """The truth, but for the order of near-equal scores."""
        return with_picks(self.trial, self.truth)

    def on(self, function: Function) -> Trial:
        return replace(self.trial, function=function)


class Bench:
    """Measures versions of a function, and remembers what it has measured."""

    def __init__(self, target: Target, tolerance: float) -> None:
        self.target, self.tolerance = target, tolerance
        self._errors: dict[tuple[Function, Case, str, frozenset[str]], float] = {}

    def policy(self, function: Function, numerics: str) -> Numerics:
        if numerics == "ane":
            return AneNumerics(function, self.target)
        return FP16 if numerics == "fp16" else FP32

    def error(
        self, function: Function, case: Case, numerics: str, wide: Collection[str] = ()
    ) -> float:
        """The output's error, with the results of the `wide` ops left unrounded."""
        if (key := (function, case, numerics, frozenset(wide))) not in self._errors:
            policy = self.policy(function, numerics)
            if wide:
                policy = Mixed(_Named(key[-1]), FP32, policy)
            outputs = attempt(case.on(function), policy, f"Running in {numerics}")
            error = math.inf if outputs is None else worst_error(function, case.lenient, outputs)
            self._errors[key] = error
        return self._errors[key]

    def worst(self, function: Function, cases: Iterable[Case], numerics: Iterable[str]) -> float:
        pairs = [(case, name) for case in cases for name in numerics]
        return max((self.error(function, *pair) for pair in pairs), default=0.0)


def attempt(trial: Trial, numerics: Numerics, activity: str) -> list[Outputs] | None:
    """A trial's outputs, or None if an op cannot run on the values that reach it."""
    try:
        return trial.outputs(numerics, activity)
    except OpFailure:
        return None


@dataclass(frozen=True)
class _Named:
    """Ops by name, which unlike identity outlives an edit."""

    names: frozenset[str]

    def __contains__(self, op: object) -> bool:
        return getattr(op, "name", None) in self.names
