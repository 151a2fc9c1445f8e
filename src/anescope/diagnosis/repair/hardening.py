"""Tries a repair on other inputs, extends it to those that fail, and then draws new ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from anescope.diagnosis.invalid import spoiled_outputs
from anescope.diagnosis.repair.bench import Bench, Case, Repair, attempt
from anescope.diagnosis.repair.rehearsal import other_trials
from anescope.diagnosis.repair.search import fp32_allowance, heal
from anescope.diagnosis.repair.verification import regressed
from anescope.diagnosis.repair.widening import calculating_ops, fp32_ops
from anescope.diagnosis.trial import Trial
from anescope.graph import Function
from anescope.interpreter.numerics import FP32

_DRAWS = 4
_FEW_OPS = 4
"""A made-up input that never worked justifies rewrites, but only this many more ops in fp32."""
_SMALL_MODEL_OPS = 200
_GROSS = 3
"""In a larger model, an error within this many tolerances is reported but not chased. That would
take minutes, and inputs that no model was trained on magnify ordinary rounding."""


@dataclass(frozen=True)
class Hardened:
    repair: Repair
    tuned: Sequence[Case]
    held_out: Sequence[Case]
    """No edit was made after these were drawn."""
    skipped: Sequence[str]
    """The names of those for which there is no truth."""


def harden(
    bench: Bench,
    repair: Repair,
    given: Sequence[Case],
    mended: Repair,
    numerics: Sequence[str],
) -> Hardened:
    """`mended` is where the repair started. In fp32 it gives the truth for other inputs."""
    original = repair.original
    hardest = max(given, key=lambda case: bench.worst(original, [case], numerics))
    moved = fp32_ops(repair.function) - fp32_ops(original)
    thrifty = max(moved, min(moved + _FEW_OPS, len(calculating_ops(original)) // 4))
    tuned: list[Case] = []
    for seed in range(1, _DRAWS + 1):
        others, skipped = _judged(mended.function, other_trials(hardest.trial, seed))
        before = repair
        for case in others if seed < _DRAWS else ():
            harmed = _is_harmed(bench, repair, case, numerics)
            if harmed or (seed == 1 and _is_worth_chasing(bench, repair, case, numerics)):
                most_fp32 = fp32_allowance(original) if harmed else thrifty
                cases = [*given, *tuned, case]
                extended = heal(bench, repair, cases, numerics, most_fp32)
                if extended.obstacle and harmed:  # an edit was tuned too closely, so start again
                    extended = heal(bench, mended, cases, numerics, most_fp32)
                if not extended.obstacle:
                    repair, tuned = extended.repair, [*tuned, case]
        if repair is before:
            break
    return Hardened(repair, tuned, others, skipped)


def _is_harmed(bench: Bench, repair: Repair, case: Case, numerics: Sequence[str]) -> bool:
    versions = repair.original, repair.function
    errors = ([bench.error(function, case, name) for function in versions] for name in numerics)
    return any(regressed(before, after, bench.tolerance) for before, after in errors)


def _is_worth_chasing(bench: Bench, repair: Repair, case: Case, numerics: Sequence[str]) -> bool:
    slack = 1 if len(calculating_ops(repair.original)) <= _SMALL_MODEL_OPS else _GROSS
    return bench.worst(repair.function, [case], numerics) > slack * bench.tolerance


def _judged(reference: Function, trials: Iterable[Trial]) -> tuple[list[Case], list[str]]:
    cases, skipped = [], []
    for trial in trials:
        outputs = attempt(replace(trial, function=reference), FP32, "Trying other inputs")
        if outputs is None or spoiled_outputs(outputs):
            skipped.append(trial.name)
        else:
            cases.append(Case(trial, outputs))
    return cases, skipped
