"""Decides which story one trial tells, and gathers the findings that go with it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from anescope.diagnosis import constant_rules, rules
from anescope.diagnosis.accuracy import OutputError, Truth, judge
from anescope.diagnosis.constants import check_constants
from anescope.diagnosis.expected import fitted
from anescope.diagnosis.headroom import Headroom, WatchedEngine, advisories, tightest
from anescope.diagnosis.healing import Experiments
from anescope.diagnosis.invalid import spoiled, spoiled_outputs, trace_invalid
from anescope.diagnosis.picks import with_picks
from anescope.diagnosis.precision import Fault, diagnose_engine, diagnose_fp16
from anescope.diagnosis.preprocessing import find_slip
from anescope.diagnosis.restoration import raised_epsilon
from anescope.diagnosis.survey import Survey, survey
from anescope.diagnosis.trial import Trial
from anescope.engine.arithmetic import AneNumerics
from anescope.engine.chips import Target
from anescope.findings import Finding
from anescope.interpreter.numerics import FP16, FP32, Numerics
from anescope.phrases import count, percent

Story = Literal["fine", "wrong_in_fp16", "wrong_on_ane", "wrong_in_fp32", "wrong_on_hardware"]


@dataclass(frozen=True)
class Examination:
    story: Story
    outputs: tuple[OutputError, ...]
    findings: tuple[Finding, ...]
    headroom: tuple[Headroom, ...]
    survey: Survey
    truth: Truth


def examine(
    trial: Trial, expected: Truth | None, numerics: Sequence[str], target: Target, tolerance: float
) -> Examination:
    """Judge each of the narrow `numerics` against `expected`, or against fp32 without it."""
    function = trial.function
    engine = AneNumerics(function, target)
    watched = WatchedEngine(engine, function)
    policies: dict[str, Numerics] = {"fp16": FP16, "ane": watched}
    surveyed = survey(trial, {name: policies[name] for name in numerics})
    finite = {name for name, stats in surveyed.tensors.items() if not stats.nonfinite["fp32"]}
    warnings = check_constants(function, finite)
    truth = with_picks(trial, fitted(function, expected, surveyed.wide))
    outputs = _judged(trial, truth, surveyed, outside=expected is not None)

    def error(name: str) -> float:
        return max((output.error for output in outputs if output.numerics == name), default=0.0)

    def fault(name: str) -> Fault:
        return Fault(trial, truth, surveyed, error(name), tolerance)

    if error("ane") > tolerance >= error("fp32") and "fp16" not in numerics:
        # Only IEEE fp16 can tell whether the engine is to blame.
        surveyed = survey(trial, policies)
        outputs = _judged(trial, truth, surveyed, outside=expected is not None)

    story: Story
    findings: tuple[Finding, ...]
    limits: list[Headroom] = []
    if error("fp32") > tolerance:
        story, findings = "wrong_in_fp32", (_prior_fault(fault("fp32"), expected, warnings),)
    elif error("fp16") > tolerance:
        story, findings = "wrong_in_fp16", diagnose_fp16(fault("fp16"))
    elif error("ane") > tolerance:
        story, findings = "wrong_on_ane", diagnose_engine(fault("ane"), engine)
    else:
        limits = tightest(function, surveyed, watched.tightest)
        story, findings = "fine", (*advisories(function, surveyed, limits), *_states(surveyed))
    told = {finding.rule for finding in findings}
    findings += tuple(warning for warning in warnings if warning.rule not in told)
    return Examination(story, outputs, findings, tuple(limits), surveyed, truth)


def _judged(
    trial: Trial, truth: Truth, surveyed: Survey, *, outside: bool
) -> tuple[OutputError, ...]:
    function = trial.function
    wide = judge(function, "fp32", truth, surveyed.wide)
    if not outside:  # measured against itself, it can be wrong only by not being finite
        wide = [
            replace(output, error=math.inf, top_choice=None)
            for output in wide
            if spoiled(call[output.name] for call in truth)
        ]
        if wide:
            return tuple(wide)
    narrow = (judge(function, name, truth, outputs) for name, outputs in surveyed.narrow.items())
    return (*wide, *(output for outputs in narrow for output in outputs))


def _prior_fault(fault: Fault, expected: Truth | None, warnings: list[Finding]) -> Finding:
    if expected and (slip := find_slip(fault.trial, fault.truth, fault.error, fault.tolerance)):
        return slip
    if math.isinf(fault.error) and spoiled_outputs(fault.survey.wide):
        truth = None if expected is None else fault.truth
        return trace_invalid(fault.trial, fault.survey, warnings, truth)
    gap = f"is still {percent(fault.error)} from what was expected"
    if math.isinf(fault.error):
        gap = "and what was expected differ in where they are finite"
    message = f"With no rounding at all, the output {gap}, so precision is not the cause."
    for warning in warnings:
        if warning.rule is constant_rules.INFINITE_WEIGHT:
            return replace(warning, severity="error", message=f"{warning.message} {message}")
    experiments = Experiments(fault.trial, fault.truth, FP32, FP32)
    return raised_epsilon(experiments, fault.error, fault.tolerance) or Finding(
        rules.WRONG_AT_FP32, "error", message, "emulated", evidence={"error": fault.error}
    )


def _states(surveyed: Survey) -> Iterator[Finding]:
    for name, places in surveyed.damaged_states.items():
        message = f"After the last call, {name!r} is not finite in {count(places, 'place')}."
        yield Finding(rules.DAMAGED_STATE, "warning", message, "emulated")
