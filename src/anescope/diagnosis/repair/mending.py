"""Repairs damage that is in the file at any precision: an infinite mask, or a missing guard."""

from __future__ import annotations

from collections.abc import Sequence

from anescope.diagnosis.accuracy import Truth, worst_error
from anescope.diagnosis.invalid import spoiled_outputs, tainted_tensors
from anescope.diagnosis.repair.bench import Case, Repair
from anescope.diagnosis.survey import Survey, survey
from anescope.diagnosis.trial import Outputs, Trial
from anescope.edit.rewrites import MENDS, Evidence
from anescope.graph import Function

_ROUNDS = 8
"""One NaN hides those that come after it, so several edits may be needed before any shows."""


def mend(repair: Repair, trial: Trial, expected: Truth | None, tolerance: float) -> Repair | None:
    """A repair whose fp32 outputs are finite, and within tolerance of those expected, if any."""
    case = Case(trial, expected or ())
    surveyed = survey(case.on(repair.function), {})
    for _ in range(_ROUNDS):
        if is_sound(repair.function, surveyed.wide, expected, tolerance):
            return repair
        if (step := _step(repair, case, surveyed)) is None:
            break
        repair, surveyed = step
    return None


def is_sound(
    function: Function, outputs: Sequence[Outputs], expected: Truth | None, tolerance: float
) -> bool:
    """Whether fp32 outputs are as expected or, with nothing to compare them to, at least finite."""
    if expected is None:
        return not spoiled_outputs(outputs)
    return worst_error(function, expected, outputs) <= tolerance


def _step(repair: Repair, case: Case, surveyed: Survey) -> tuple[Repair, Survey] | None:
    function = repair.function
    spoiled = spoiled_outputs(surveyed.wide)
    blamed = tainted_tensors(function, surveyed) if spoiled else set(function.producers)
    for rewrite in MENDS:
        if proposal := rewrite.propose(Evidence(function, blamed, surveyed.tensors)):
            after = survey(case.on(proposal.function), {})
            if spoiled:
                better = _damage(after) < _damage(surveyed)
            else:
                errors = [worst_error(function, case.truth, s.wide) for s in (after, surveyed)]
                better = errors[0] < errors[1] / 2
            if better:
                return repair.rewritten(rewrite.rule, proposal, "fp32"), after
    return None


def _damage(surveyed: Survey) -> int:
    return sum(stats.nonfinite["fp32"] for stats in surveyed.tensors.values())
