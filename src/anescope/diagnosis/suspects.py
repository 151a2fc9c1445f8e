"""Ranks the ops that might be at fault. A poor ranking only costs time: experiments decide."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from anescope.diagnosis.survey import Survey, TensorStats
from anescope.diagnosis.wiring import Wiring
from anescope.graph import DType, Op, TensorType, Type
from anescope.interpreter import half
from anescope.interpreter.numerics import SHORT_INTEGERS

Group = tuple[Op, ...]

AMPLIFYING = 8.0
"""An op that multiplies its inputs' relative error by this much is doing something unusual."""
_NOTICEABLE = 0.005
_REACH = 4
"""How many ops before an amplifier may have supplied the error that it magnifies."""


class Tier(IntEnum):
    OUT_OF_RANGE = 0
    FRAGILE = 1
    ORDINARY = 2


def rank(
    ops: Iterable[Op], wiring: Wiring, survey: Survey, numerics: str
) -> tuple[list[Group], int]:
    """Groups of ops with one role, most suspect first, and how many groups went out of range."""
    ops = list(ops)
    amplifiers = [op for op in ops if amplification(op, survey, numerics) > AMPLIFYING]
    fragile = _upstream(amplifiers, wiring)
    groups: dict[tuple[Tier, tuple[str, ...]], list[Op]] = {}
    for op in ops:
        tensors = [
            (var, survey.tensors[var.name]) for var in op.outputs if var.name in survey.tensors
        ]
        if births_nonfinite(op, survey, numerics) or any(
            out_of_range(var.type, stats) for var, stats in tensors
        ):
            tier = Tier.OUT_OF_RANGE
        elif op in fragile or any(_is_faint(stats) for _, stats in tensors):
            tier = Tier.FRAGILE
        else:
            tier = Tier.ORDINARY
        groups.setdefault((tier, wiring.role(op)), []).append(op)
    growth = {key: sum(_growth(op, survey, numerics) for op in g) for key, g in groups.items()}
    order = sorted(groups, key=lambda key: (key[0], -growth[key] if key[0] else 0))
    return [tuple(groups[key]) for key in order], sum(not tier for tier, _ in order)


def births_nonfinite(op: Op, survey: Survey, numerics: str) -> bool:
    before, after = _errors(op, survey, numerics)
    return math.isinf(after) and not math.isinf(before)


def amplification(op: Op, survey: Survey, numerics: str) -> float:
    before, after = _errors(op, survey, numerics)
    if after < _NOTICEABLE or math.isinf(before):
        return 1.0
    return after / max(before, 2.0**-12)


def _errors(op: Op, survey: Survey, numerics: str) -> tuple[float, float]:
    """The largest error among an op's inputs, and among its outputs."""

    def largest(names: Iterable[str]) -> float:
        known = (survey.tensors[name] for name in names if name in survey.tensors)
        return max((stats.error.get(numerics, 0.0) for stats in known), default=0.0)

    outputs = [var.name for var in op.outputs]
    return largest(name for name in op.reads() if name not in outputs), largest(outputs)


def _growth(op: Op, survey: Survey, numerics: str) -> float:
    before, after = (min(error, 1.0) for error in _errors(op, survey, numerics))
    return max(after**2 - before**2, 0.0)


def out_of_range(type: Type, stats: TensorStats) -> bool:
    if not isinstance(type, TensorType) or stats.min is None or stats.max is None:
        return False
    if type.dtype in SHORT_INTEGERS:
        bounds = np.iinfo(type.dtype.numpy)
        return stats.min < bounds.min or stats.max > bounds.max
    return type.dtype is DType.FP16 and stats.peak > half.MAX


def _is_faint(stats: TensorStats) -> bool:
    magnitudes = np.abs(stats.sample[stats.sample != 0])
    return bool(magnitudes.size) and bool(np.mean(magnitudes < half.MIN_NORMAL / 8) > 0.05)


def _upstream(ops: list[Op], wiring: Wiring) -> set[Op]:
    reached, frontier = set(ops), set(ops)
    for _ in range(_REACH):
        frontier = {feeder for op in frontier for feeder in wiring.feeders(op)} - reached
        reached |= frontier
    return reached
