"""Tries each rewrite on the ops to blame, and keeps those that experiment bears out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from anescope.diagnosis.accuracy import worst_error
from anescope.diagnosis.repair.bench import Bench, Case, Repair, attempt
from anescope.diagnosis.repair.suspicion import Suspicion
from anescope.diagnosis.survey import survey
from anescope.edit.rewrites import REWRITES, Evidence, Rewrite
from anescope.graph import Function
from anescope.interpreter.numerics import FP32
from anescope.progress import announce

_SAME_FUNCTION = 0.1
"""The share of the tolerance by which a rewrite may move the fp32 outputs. It is not 0 because new
constants are rounded to fp16."""
_WORTHWHILE = 0.9
"""A rewrite must leave at most this share of the error that it was aimed at."""
_PARTIAL = 5
"""Within this many tolerances, a rewrite that does not heal on its own may still be a step."""


def rewritten(
    bench: Bench, repair: Repair, suspicion: Suspicion, cases: Sequence[Case]
) -> Iterator[tuple[Repair, float]]:
    """The repair after each rewrite that is kept, and its error with the other suspects wide.

    One fault may hide another, so the output alone cannot show that a rewrite worked. Each is
    judged with the suspects that it does not treat left unrounded.
    """
    while suspicion.names:
        steps = (_tried(bench, repair, suspicion, rewrite, cases) for rewrite in REWRITES)
        if (step := next(filter(None, steps), None)) is None:
            return
        repair, suspicion = step
        yield repair, suspicion.error
        if bench.error(repair.function, suspicion.case, suspicion.numerics) <= bench.tolerance:
            return


def _tried(
    bench: Bench, repair: Repair, suspicion: Suspicion, rewrite: Rewrite, cases: Sequence[Case]
) -> tuple[Repair, Suspicion] | None:
    function, case, numerics = repair.function, suspicion.case, suspicion.numerics
    if rewrite.engine_only and numerics != "ane":
        return None
    proposal = rewrite.propose(Evidence(function, suspicion.names, suspicion.survey.tensors))
    if proposal is None:
        return None
    announce(f"Trying {rewrite.rule.id}")
    edited = proposal.function
    rest = suspicion.names - {op.name for place in proposal.places for op in place.ops}
    wide = {name for name in edited.types if proposal.origins.get(name, name) in rest}
    error = bench.error(edited, case, numerics, wide)
    if error > _PARTIAL * bench.tolerance:
        return None
    if not error < _WORTHWHILE * bench.error(function, case, numerics, rest):
        return None
    if not all(_agree(function, edited, each, bench.tolerance) for each in cases):
        return None
    surveyed = survey(case.on(edited), {})
    remaining = replace(suspicion, survey=surveyed, names=frozenset(wide), error=error)
    return repair.rewritten(rewrite.rule, proposal, numerics), remaining


def _agree(old: Function, new: Function, case: Case, tolerance: float) -> bool:
    """Whether they are the same function in fp32, as far as this case can tell."""
    before, after = (attempt(case.on(f), FP32, "Comparing in fp32") for f in (old, new))
    if before is None or after is None:
        return False
    return worst_error(old, before, after) <= _SAME_FUNCTION * tolerance
