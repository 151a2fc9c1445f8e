"""The ops to blame for one case's error, found by the experiments that `check` makes."""

from __future__ import annotations

from dataclasses import dataclass

from anescope.diagnosis.healing import Experiments
from anescope.diagnosis.precision import Fault, cure_for, rounding_ops
from anescope.diagnosis.repair.bench import Bench, Case
from anescope.diagnosis.survey import Survey, survey
from anescope.graph import Function
from anescope.interpreter.numerics import FP32


@dataclass(frozen=True)
class Suspicion:
    """With the `names` left unrounded, the case's error is `error`."""

    case: Case
    numerics: str
    survey: Survey
    names: frozenset[str]
    error: float


def suspect(
    bench: Bench, function: Function, case: Case, numerics: str, goal: float | None = None
) -> Suspicion:
    """A minimal set of ops that brings the error within the goal, or else within tolerance."""
    trial, policy = case.on(function), bench.policy(function, numerics)
    surveyed = survey(trial, {numerics: policy})
    error = bench.error(function, case, numerics)
    fault = Fault(trial, case.lenient, surveyed, error, goal or bench.tolerance)
    ops = {*rounding_ops(fault)}
    if emulation := getattr(policy, "emulation", None):
        ops.update(filter(emulation, fault.ops))
    candidates = [op for op in fault.ops if op in ops and not op.is_constant]
    cure = cure_for(fault, Experiments(trial, case.lenient, policy, FP32), candidates, numerics)
    return Suspicion(case, numerics, surveyed, frozenset(op.name for op in cure.ops), cure.error)
