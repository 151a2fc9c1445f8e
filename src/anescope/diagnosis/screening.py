"""Scores many trials by their outputs alone, so that only the worst is diagnosed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anescope.diagnosis.accuracy import Truth, worst_error
from anescope.diagnosis.expected import fitted
from anescope.diagnosis.invalid import spoiled_outputs
from anescope.diagnosis.picks import with_picks
from anescope.diagnosis.trial import Trial
from anescope.engine.chips import Target
from anescope.engine.policies import policy
from anescope.errors import ModelError
from anescope.formats import load
from anescope.formats.inputs import Sample
from anescope.graph import Model
from anescope.interpreter.call import OpFailure
from anescope.interpreter.numerics import FP32
from anescope.interpreter.values import Array
from anescope.limits import LIMITS, override_limits
from anescope.progress import announce, listening


@dataclass(frozen=True)
class SampleScore:
    name: str
    function: str
    errors: Mapping[str, float]
    """The worst output's error, by numerics. Empty if the model cannot take this input at all."""
    saved: Path | None = None
    """Where the input was saved, if it is a variation that failed."""

    @property
    def worst(self) -> float:
        return max(self.errors.values(), default=0.0)


@dataclass(frozen=True)
class _Shared:
    """A model that threads share, and that another process loads for itself."""

    model: Model

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.model.path.absolute(),)


def _reopen(path: Path) -> _Shared:
    return _Shared(load(path))


@dataclass(frozen=True)
class _Job:
    shared: _Shared
    function: str
    calls: tuple[Sample, ...]
    state: Mapping[str, Array]
    truth: Truth | None
    numerics: Sequence[str]
    target: Target
    limits: Mapping[str, int]
    optional: bool


def screen(
    model: Model,
    trials: Sequence[Trial],
    truths: Sequence[Truth | None],
    numerics: Sequence[str],
    target: Target,
    executor: Executor | None,
    required: int,
) -> list[SampleScore]:
    """The trials after the first `required` are variations, which the model is free to refuse."""
    shared, limits = _Shared(model), {name: limit.value for name, limit in LIMITS.items()}
    jobs = [
        _Job(
            shared,
            t.function.name,
            t.calls,
            t.state,
            truth,
            numerics,
            target,
            limits,
            i >= required,
        )
        for i, (t, truth) in enumerate(zip(trials, truths, strict=True))
    ]
    scores: list[SampleScore] = []
    announce(f"Running {len(jobs)} samples", 0)
    for score in executor.map(_score, jobs) if executor else map(_score, jobs):
        scores.append(score)
        announce(f"Running {len(jobs)} samples", len(scores) / len(jobs))
    return scores


def _score(job: _Job) -> SampleScore:
    function = job.shared.model.function(job.function)
    trial = Trial(function, job.calls, job.state)
    with override_limits(**job.limits), listening(lambda *_: None):
        try:
            wide = trial.outputs(FP32)
        except ModelError:
            if not job.optional:
                raise
            return SampleScore(trial.name, function.name, {})
        truth = with_picks(trial, fitted(function, job.truth, wide))
        errors = {} if job.truth is None else {"fp32": worst_error(function, truth, wide)}
        if job.truth is None and spoiled_outputs(wide):
            errors["fp32"] = math.inf
        for name in job.numerics:
            try:
                outputs = trial.outputs(policy(name, function, job.target))
                errors[name] = worst_error(function, truth, outputs)
            except OpFailure:
                errors[name] = math.inf
    return SampleScore(trial.name, function.name, errors)
