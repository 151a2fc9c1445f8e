"""Which of many inputs `check` diagnoses: the worst of those given and of their variations."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from anescope.diagnosis.accuracy import Truth
from anescope.diagnosis.screening import SampleScore, screen
from anescope.diagnosis.source.reference import Reference
from anescope.diagnosis.stress import stress_trials
from anescope.diagnosis.trial import Trial
from anescope.engine.chips import Target
from anescope.errors import InputError
from anescope.files import StrPath, creating
from anescope.formats.inputs import present_inputs, write_arrays
from anescope.graph import Model


@dataclass(frozen=True)
class Selection:
    trial: Trial
    truth: Truth | None
    scores: tuple[SampleScore, ...] = ()
    """The worst first."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Selector:
    model: Model
    numerics: Sequence[str]
    target: Target
    tolerance: float
    reference: Reference | None
    executor: Executor | None

    def worst(
        self,
        given: Sequence[Trial],
        truths: Sequence[Truth | None],
        *,
        stress: bool,
        failures: StrPath | None,
    ) -> Selection:
        if self.reference:
            truths = [self.reference.outputs(trial) for trial in given]
        varied = [v for trial in given for v in stress_trials(self.model, trial)] if stress else []
        trials, truths = [*given, *varied], [*truths, *map(self._truth_if_any, varied)]
        notes = ["No variation applies to these inputs."] if stress and not varied else []
        if len(trials) == 1:
            return Selection(trials[0], truths[0], notes=tuple(notes))
        scores = screen(
            self.model, trials, truths, self.numerics, self.target, self.executor, len(given)
        )
        failing = [i for i in range(len(given), len(trials)) if scores[i].worst > self.tolerance]
        if failing and failures is not None:
            paths = _save([trials[index] for index in failing], Path(failures))
            for index, path in zip(failing, paths, strict=True):
                scores[index] = replace(scores[index], saved=path)
            notes.append(f"The inputs that fail are saved in {paths[0].parent}.")
        notes += [
            f"The model cannot take {s.name}, so it was left out." for s in scores if not s.errors
        ]
        order = sorted(
            (i for i, s in enumerate(scores) if s.errors or i < len(given)),
            key=lambda i: -scores[i].worst,
        )
        ranked = tuple(scores[index] for index in order)
        return Selection(trials[order[0]], truths[order[0]], ranked, tuple(notes))

    def _truth_if_any(self, variation: Trial) -> Truth | None:
        """A reference may be fixed to one shape, or lack a function. Then fp32 is the truth."""
        try:
            return self.reference.outputs(variation) if self.reference else None
        except InputError:
            return None


def _save(trials: Sequence[Trial], folder: Path) -> list[Path]:
    """In a new folder, numbered if need be: an earlier run's findings may still be wanted."""
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    folder = next(path for path in itertools.chain([folder], numbered) if not path.exists())
    names = [
        f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', trial.calls[-1].name).strip('-')[-80:]}.npz"
        for number, trial in enumerate(trials, 1)
    ]
    with creating(folder) as draft:
        draft.mkdir()
        for name, trial in zip(names, trials, strict=True):
            write_arrays(draft / name, present_inputs(trial.function, trial.calls[-1]))
    return [folder / name for name in names]
