"""The `fix` verb: the smallest repair that experiment bears out, written as a package."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from anescope.diagnosis.accuracy import Truth
from anescope.diagnosis.check import DEFAULT_TOLERANCE, narrow_numerics, require_tolerance
from anescope.diagnosis.expected import Expectations, fitted, read_truths
from anescope.diagnosis.invalid import spoiled_outputs
from anescope.diagnosis.picks import with_picks
from anescope.diagnosis.repair.bench import Bench, Case, Edit, Repair
from anescope.diagnosis.repair.hardening import harden
from anescope.diagnosis.repair.mending import is_sound, mend
from anescope.diagnosis.repair.search import fp32_allowance, heal
from anescope.diagnosis.repair.verification import (
    Role,
    Verification,
    regressed,
    verify,
    written_names,
)
from anescope.diagnosis.repair.widening import calculating_ops, fp32_ops
from anescope.diagnosis.trial import Trial
from anescope.edit.destination import package_path
from anescope.engine.chips import Target
from anescope.errors import listed
from anescope.files import StrPath, creating, require_writable
from anescope.formats import as_model, load, write_package
from anescope.formats.inputs import Inputs, bind_state, read_samples
from anescope.graph import Function, Model
from anescope.interpreter.numerics import FP32
from anescope.interpreter.values import Array
from anescope.phrases import percent
from anescope.profiling.summary import PlacementSummary, placement_summary

Outcome = Literal["fine", "healed", "partly_healed", "not_healed"]
_PRIOR_FAULT = (
    "The model is wrong even in fp32, and no finite mask or added guard heals it, so it has to be "
    "converted again; `anescope check --against` can find where it departs."
)


@dataclass(frozen=True)
class Cost:
    """What a version of the function takes to run. The placement is predicted."""

    ops: int
    fp32_ops: int
    placement: PlacementSummary


@dataclass(frozen=True)
class Fix:
    """The result of `fix`."""

    model: Model = field(repr=False)
    function: str
    target: Target = field(repr=False)
    tolerance: float
    outcome: Outcome
    """`partly_healed` is right in IEEE fp16, but still wrong on the Neural Engine."""
    path: Path | None
    """The package written. None if the model was fine, or could not be healed."""
    reference: str
    edits: tuple[Edit, ...]
    verifications: tuple[Verification, ...]
    before: Cost
    after: Cost | None
    obstacle: str | None
    """Why it is not healed in full, as a sentence."""
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.outcome in ("fine", "healed")


def fix(
    model: Model | StrPath,
    inputs: Inputs = None,
    output: StrPath | None = None,
    *,
    numerics: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    expect: Expectations = None,
    function: str | None = None,
    state: Mapping[str, Array] | StrPath | None = None,
    chip: str = "m4",
    os: str = "macos27",
    force: bool = False,
) -> Fix:
    """Repair a model that `check` finds faulty, and write it to `output` once it is verified.

    Rewrites that stay on the Neural Engine are tried first, and then the fewest ops in fp32. The
    default `output` is `MODEL_fixed.mlpackage` beside the model. Nothing is written if the model
    is fine or cannot be healed. The other arguments are those of `check`.
    """
    judged = narrow_numerics(numerics) or ("fp32",)
    require_tolerance(tolerance)
    model = as_model(model)
    graph, target = model.function(function), Target.named(chip, os)
    path = require_writable(package_path(model.path, output, "fixed"), force=force)
    trials = Trial.each(graph, read_samples(graph, inputs), bind_state(graph, state))
    job = _Job(model, trials, read_truths(trials, expect), Bench(target, tolerance), judged)
    return job.run(path, force)


class _Refuted(Exception):
    """The written package failed its verification, and must not be kept."""


class _Job:
    def __init__(
        self,
        model: Model,
        trials: Sequence[Trial],
        expected: Sequence[Truth | None],
        bench: Bench,
        numerics: Sequence[str],
    ) -> None:
        self._model, self._trials, self._expected = model, trials, expected
        self._bench, self._numerics, self._original = bench, numerics, trials[0].function
        self._cases: dict[Case, Role] = {}
        self._notes = [note for trial in trials for call in trial.calls for note in call.notes]

    def run(self, path: Path, force: bool) -> Fix:
        bench, original = self._bench, self._original
        if (mended := self._mend()) is None:
            return self._unwritten(_PRIOR_FAULT)
        if not mended.edits and self._are_right(original, self._numerics):
            return self._unwritten(None)
        attempt = heal(bench, mended, [*self._cases], self._numerics, fp32_allowance(original))
        healed = [n for n in self._numerics if self._are_right(attempt.repair.function, [n])]
        if attempt.obstacle and self._are_right(original, healed):
            return self._unwritten(attempt.obstacle)
        repair = self._harden(attempt.repair, mended, healed)
        try:
            with creating(path, force=force) as draft:
                result = self._written(repair, draft, attempt.obstacle)
                self._require_verified(v for v in result.verifications if v.numerics in healed)
        except _Refuted as refutation:
            return self._unwritten(str(refutation))
        return replace(result, path=path)

    def _are_right(self, function: Function, numerics: Sequence[str]) -> bool:
        return self._bench.worst(function, self._cases, numerics) <= self._bench.tolerance

    def _mend(self) -> Repair | None:
        """Make the function right in fp32, and settle the truth for each given input."""
        repair: Repair | None = Repair(self._original, self._original)
        tolerance = self._bench.tolerance
        for trial, expected in zip(self._trials, self._expected, strict=True):
            wide = trial.outputs(FP32, "Running in fp32")
            truth = None if expected is None else fitted(self._original, expected, wide)
            lenient = truth and with_picks(trial, truth)
            if repair and not is_sound(self._original, wide, lenient, tolerance):
                repair = mend(repair, trial, lenient, tolerance)
                wide = replace(trial, function=repair.function).outputs(FP32) if repair else wide
            self._cases[Case(trial, truth or wide)] = "given"
        return repair

    def _harden(self, repair: Repair, mended: Repair, numerics: Sequence[str]) -> Repair:
        hardened = harden(self._bench, repair, [*self._cases], mended, numerics)
        self._cases |= dict.fromkeys(hardened.tuned, "tuned")
        self._cases |= dict.fromkeys(hardened.held_out, "held_out")
        if hardened.skipped:
            names = listed(hardened.skipped)
            self._notes.append(f"Not judged, since even fp32 fails on them: {names}.")
        return hardened.repair

    def _written(self, repair: Repair, draft: Path, obstacle: str | None) -> Fix:
        name = self._original.name
        functions = {**self._model.functions, name: repair.function}
        reread = load(write_package(replace(self._model, functions=functions), draft))
        written = reread.function(name if name in reread.functions else None)
        for old, new in written_names(self._original, written).items():
            self._notes.append(f"An ML Program cannot have the name {old!r}, so it is now {new!r}.")
        if others := [other for other in reread.functions if other != written.name]:
            self._notes.append(f"Only {name!r} was repaired; {listed(others)} is copied as it was.")
        result = self._result("partly_healed" if obstacle else "healed", written, obstacle)
        return replace(result, edits=repair.edits, after=self._cost(repair.function))

    def _require_verified(self, verifications: Iterable[Verification]) -> None:
        tolerance = self._bench.tolerance
        for v in verifications:
            after = v.after or 0
            if regressed(v.before, after, tolerance) or (
                v.role != "held_out" and after > tolerance
            ):
                raise _Refuted(
                    f"The repair that was found takes the error on {v.sample!r} from "
                    f"{percent(v.before)} to {percent(v.after)} in {v.numerics} numerics."
                )

    def _unwritten(self, obstacle: str | None) -> Fix:
        self._cases = {case: role for case, role in self._cases.items() if role == "given"}
        return self._result("not_healed" if obstacle else "fine", None, obstacle)

    def _result(self, outcome: Outcome, written: Function | None, obstacle: str | None) -> Fix:
        bench, original = self._bench, self._original
        verifications = [
            # Against its own fp32 run, an output that is NaN in both would seem to be right.
            replace(v, before=math.inf) if self._lacks_truth(case) else v
            for case, role in self._cases.items()
            for v in verify(bench, original, written, case, role, self._numerics)
        ]
        return Fix(
            model=self._model,
            function=original.name,
            target=bench.target,
            tolerance=bench.tolerance,
            outcome=outcome,
            path=None,
            reference="fp32" if self._expected[0] is None else "the expected outputs",
            edits=(),
            verifications=tuple(verifications),
            before=self._cost(original),
            after=None,
            obstacle=obstacle,
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def _lacks_truth(self, case: Case) -> bool:
        return self._expected[0] is None and bool(spoiled_outputs(case.truth))

    def _cost(self, function: Function) -> Cost:
        shapes = {name: value.shape for name, value in self._trials[0].calls[-1].tensors.items()}
        placement = placement_summary(function, self._bench.target, shapes)
        return Cost(len(calculating_ops(function)), fp32_ops(function), placement)
