"""Repeats diagnosis and repair until the cases are healed, since faults hide behind one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anescope.diagnosis.repair.bench import Bench, Case, Repair
from anescope.diagnosis.repair.rewriting import rewritten
from anescope.diagnosis.repair.suspicion import Suspicion, suspect
from anescope.diagnosis.repair.widening import calculating_ops, fp32_ops, widened
from anescope.graph import Function
from anescope.interpreter import half
from anescope.phrases import count, number

_ROUNDS = 8
_FEW_OPS = 16
_MOST_IN_FP32 = 0.3
"""Beyond a few ops, and this share of them, it is no longer a repair but another conversion."""


@dataclass(frozen=True)
class Attempt:
    repair: Repair
    obstacle: str | None
    """Why some case is still wrong, as a sentence. None if all are healed."""


def heal(
    bench: Bench, repair: Repair, cases: Sequence[Case], numerics: Sequence[str], most_fp32: int
) -> Attempt:
    """Heal each numerics in turn. Where one cannot be, those before it stay healed."""
    for index, name in enumerate(numerics):
        attempt = _heal(bench, repair, cases, name, most_fp32)
        earlier = numerics[:index]
        if bench.worst(attempt.repair.function, cases, earlier) > bench.tolerance:
            return Attempt(repair, f"The edits that help {name} numerics harm {earlier[0]}.")
        if attempt.obstacle:
            return attempt
        repair = attempt.repair
    return Attempt(repair, None)


def fp32_allowance(function: Function) -> int:
    """How many ops a repair may move to fp32."""
    return max(_FEW_OPS, int(_MOST_IN_FP32 * len(calculating_ops(function))))


def _heal(
    bench: Bench, repair: Repair, cases: Sequence[Case], numerics: str, most_fp32: int
) -> Attempt:
    # The repair as it was before the first rewrite that only helped, and did not cure its ops.
    proven: Repair | None = None
    for _ in range(_ROUNDS):
        errors = {case: bench.error(repair.function, case, numerics) for case in cases}
        case = max(errors, key=errors.__getitem__)
        if errors[case] <= bench.tolerance:
            return Attempt(repair, None)
        suspicion, before = suspect(bench, repair.function, case, numerics), repair
        for step, error in rewritten(bench, repair, suspicion, cases):
            proven = proven or (repair if error > bench.tolerance else None)
            repair = step
        if repair is before:
            attempt = _widen(bench, repair, suspicion, proven, most_fp32)
            if attempt.obstacle:
                return attempt
            repair, proven = attempt.repair, None
    if bench.worst(repair.function, cases, [numerics]) <= bench.tolerance:
        return Attempt(repair, None)
    return Attempt(repair, f"In {numerics} numerics, {_ROUNDS} rounds of edits were not enough.")


def _widen(
    bench: Bench, repair: Repair, suspicion: Suspicion, proven: Repair | None, most_fp32: int
) -> Attempt:
    """If fp32 is needed after all, rewrites that only helped stay only if they save some of it."""
    numerics = suspicion.numerics
    hopeless = Attempt(repair, f"In {numerics} numerics, neither a rewrite nor fp32 ops heal it.")
    too_many = Attempt(
        repair,
        f"In {numerics} numerics the error is spread so thin that more than "
        f"{count(most_fp32, 'op')} would have to be fp32, and so leave the Neural Engine.",
    )
    if suspicion.error > bench.tolerance:
        return hopeless
    if len(suspicion.names) > 2 * most_fp32:  # some are casts, and in a large model some needless
        return too_many
    options = [widened(bench, repair, suspicion)]
    if proven:
        plain = suspect(bench, proven.function, suspicion.case, numerics)
        options.insert(0, widened(bench, proven, plain))
    best = min(filter(None, options), key=lambda option: fp32_ops(option.function), default=None)
    if best is None:
        return Attempt(repair, _state_obstacle(repair.function, suspicion) or hopeless.obstacle)
    moved = fp32_ops(best.function) - fp32_ops(repair.original)
    return too_many if moved > most_fp32 else Attempt(best, None)


def _state_obstacle(function: Function, suspicion: Suspicion) -> str | None:
    for op in function.ops:
        if op.type in ("write_state", "coreml_update_state"):
            state, *_ = op.inputs.get("input") or op.inputs["state"]
            seen = (suspicion.survey.tensors.get(name) for name in op.reads())
            if (peak := max((stats.peak for stats in seen if stats), default=0)) > half.MAX:
                return (
                    f"The state {state!r} would have to hold {number(peak)}, and a state can only "
                    "be fp16; scale down what it holds, in the source."
                )
    return None
