"""Whether a departure is due to a constant that the reference still holds unrounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from anescope.diagnosis.healing import Experiments
from anescope.diagnosis.restoration import LEAST, Restoring, half_constants, restored_finding
from anescope.diagnosis.source.alignment import stem
from anescope.diagnosis.source.reference import Weight
from anescope.diagnosis.wiring import Wiring
from anescope.findings import Finding
from anescope.graph import Function, Op
from anescope.interpreter import half
from anescope.interpreter.values import Array, held

_REACH = 3
"""A wrong epsilon hardly changes its own sum. It shows a few ops later, at a root or a log."""


def rounded_constant(
    departure: Op,
    weights: Iterable[Weight],
    experiments: Experiments,
    error: float,
    tolerance: float,
) -> Finding | None:
    """The op at or just before the departure whose constants, unrounded, heal the output."""
    function = experiments.trial.function
    wiring, near = Wiring(function), [departure]
    for _ in range(_REACH):
        near = list(dict.fromkeys([*near, *(f for op in near for f in wiring.feeders(op))]))
    sources = {stem(weight.name): weight for weight in weights}
    for op in near:
        constants = [] if op.is_constant else list(_unrounded(function, op, sources))
        choices = [[constant] for constant in constants] + [constants] * (len(constants) > 1)
        for restored in ({op: dict(choice)} for choice in choices):
            if (healed := experiments.error_with({op}, Restoring(restored))) <= tolerance:
                return restored_finding(function, restored, error, healed)
    return None


def _unrounded(
    function: Function, op: Op, sources: dict[str, Weight]
) -> Iterator[tuple[str, Array]]:
    """The reference's constants that have the same name as the op's, and round to them."""
    for parameter, name, ours in half_constants(function, op):
        weight = sources.get(stem(name or ""))
        if weight and weight.size == ours.size:
            theirs = held(weight.read()).reshape(ours.shape)
            rounds = np.isclose(half.rounded(theirs), held(ours), rtol=0, atol=LEAST).all()
            if rounds and not np.array_equal(theirs, ours):
                yield parameter, theirs
