"""Finds, by experiment, the fewest ops that must be computed wide for the output to be right."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from anescope.diagnosis.accuracy import Truth, worst_error
from anescope.diagnosis.suspects import Group
from anescope.diagnosis.trial import Run, Trial
from anescope.graph import Op
from anescope.interpreter.call import OpFailure
from anescope.interpreter.numerics import Mixed, Numerics
from anescope.interpreter.schedule import schedule


class Experiments:
    """Runs a trial with some ops treated differently, resuming where the first of them comes."""

    def __init__(self, trial: Trial, truth: Truth, narrow: Numerics, wide: Numerics) -> None:
        self.trial, self.truth, self.narrow, self.wide = trial, truth, narrow, wide
        self.count = 0
        self._errors: dict[frozenset[Op], float] = {}
        self._prefixes = {0: Run(trial, narrow)}
        self._step_of = {
            op: index
            for index, step in enumerate(schedule(trial.function).steps)
            for op in chain([step.op], *(block.walk() for block in step.op.blocks))
        }

    def error(self, kept: Collection[Op]) -> float:
        """The output's error with these ops wide."""
        if (key := frozenset(kept)) not in self._errors:
            self._errors[key] = self.error_with(key, self.wide)
        return self._errors[key]

    def known_error(self, kept: Collection[Op]) -> float | None:
        """The same, if that experiment has been made."""
        return self._errors.get(frozenset(kept))

    def error_with(self, ops: Collection[Op], treatment: Numerics) -> float:
        self.count += 1
        start = min((self._step_of[op] for op in ops), default=0)
        try:
            run = self._prefix(start).fork(Mixed(ops, treatment, self.narrow))
            outputs = run.finish(f"Experiment {self.count}, with {len(ops)} ops kept wide")
        except OpFailure:
            return math.inf
        return worst_error(self.trial.function, self.truth, outputs)

    def _prefix(self, start: int) -> Run:
        if start not in self._prefixes:
            nearest = max(index for index in self._prefixes if index < start)
            run = self._prefixes[nearest].fork(self.narrow)
            run.execution.advance(start, "Preparing an experiment")
            # Only three are kept, since each holds its live tensors.
            self._prefixes = {0: self._prefixes[0], nearest: self._prefixes[nearest], start: run}
        return self._prefixes[start]


@dataclass(frozen=True)
class Cure:
    ops: tuple[Op, ...]
    error: float


def find_cure(
    experiments: Experiments,
    groups: Sequence[Group],
    *,
    first_guess: int,
    tolerance: float,
    op_by_op: bool,
) -> Cure:
    """Take ever more of the ranked groups until they heal, then drop whatever can be dropped.

    `op_by_op` goes on to drop single ops, which is worth its time only in a small model. In a
    large one the search is bounded, and a fault that is spread thin may keep needless groups.
    """
    budget = experiments.count + (1000 if op_by_op else 32)

    def heals(kept: Sequence[Group]) -> bool:
        return bool(kept) and experiments.error([*chain(*kept)]) <= tolerance

    def affordable(kept: Sequence[Group]) -> bool:
        return experiments.count < budget and heals(kept)

    size = max(first_guess, 1)
    while size < len(groups) and not heals(groups[:size]):
        size *= 2
    kept = _minimal(list(groups[:size]), affordable)
    if op_by_op:
        kept = _minimal([(op,) for op in chain(*kept)], affordable)
    ops = tuple(chain(*kept))
    return Cure(ops, experiments.error(ops))


def _minimal(groups: list[Group], heals: Callable[[Sequence[Group]], bool]) -> list[Group]:
    """Drop from the least suspect end, in strides that double on success and halve on failure."""
    end, stride = len(groups), len(groups) // 4
    while end:
        stride = min(max(stride, 1), end)
        rest = groups[: end - stride] + groups[end:]
        if heals(rest):
            groups, end, stride = rest, end - stride, 2 * stride
        elif stride == 1:
            end -= 1
        else:
            stride //= 2
    return groups
