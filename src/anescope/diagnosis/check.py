"""The `check` verb: is the model right on the Neural Engine, and if not, which op is at fault?"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from anescope.diagnosis.accuracy import OutputError
from anescope.diagnosis.examination import Story, examine
from anescope.diagnosis.expected import Expectations, read_truths
from anescope.diagnosis.headroom import Headroom
from anescope.diagnosis.measuring import Source, measure
from anescope.diagnosis.screening import SampleScore, screen
from anescope.diagnosis.survey import TensorStats
from anescope.diagnosis.trial import Trial
from anescope.engine.arithmetic import kernel_note
from anescope.engine.chips import Target
from anescope.engine.plan import ComputeUnits
from anescope.engine.policies import NUMERICS
from anescope.errors import InputError, unknown
from anescope.files import StrPath
from anescope.findings import SEVERITIES, Finding
from anescope.formats import as_model
from anescope.formats.inputs import Inputs
from anescope.graph import Model
from anescope.interpreter.values import Array
from anescope.profiling.summary import PlacementSummary, placement_summary

if TYPE_CHECKING:
    from anescope.diagnosis.hardware import HardwareCheck

DEFAULT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Check:
    """The result of `check`. With several samples, all but `samples` describes the worst."""

    model: Model = field(repr=False)
    function: str
    target: Target = field(repr=False)
    tolerance: float
    story: Story
    reference: str
    """What the outputs were judged against: `fp32`, or `the expected outputs`."""
    sample: str
    generated_inputs: bool
    outputs: tuple[OutputError, ...]
    findings: tuple[Finding, ...]
    """The most important first."""
    headroom: tuple[Headroom, ...]
    """For a model that works, the op that comes closest to each limit."""
    placement: PlacementSummary
    samples: tuple[SampleScore, ...]
    """The worst first. Empty if there was just one."""
    tensors: Mapping[str, TensorStats] = field(repr=False)
    notes: tuple[str, ...]
    hardware: HardwareCheck | None = None
    """What Core ML or a device measured, if either was asked for."""

    @property
    def verdict(self) -> Literal["ok", "faulty"]:
        return "faulty" if any(finding.severity == "error" for finding in self.findings) else "ok"


def check(
    model: Model | StrPath,
    inputs: Inputs = None,
    *,
    numerics: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    expect: Expectations = None,
    function: str | None = None,
    state: Mapping[str, Array] | StrPath | None = None,
    chip: str = "m4",
    os: str = "macos27",
    executor: Executor | None = None,
    on: str = "interpreter",
    compute_units: ComputeUnits | None = None,
    save: StrPath | None = None,
    force: bool = False,
    timeout_s: float | None = None,
    recording: StrPath | None = None,
    case: str | None = None,
) -> Check:
    """Judge a model's accuracy, and name the op at fault, with proof.

    `fp16` and `ane` numerics are judged against `fp32`, unless `numerics` picks one or `expect`
    supplies the right outputs. A model is faulty if an output's relative L2 error passes
    `tolerance`. Several `inputs` are screened, through `executor` if there is one, and the worst
    is diagnosed; for a model with a state they are consecutive steps.

    `on="coreml"` also judges real Core ML, on a Mac, and `save` records what it computed.
    `recording` judges such a file, or device results, on any machine.
    """
    narrow = narrow_numerics(numerics)
    require_tolerance(tolerance)
    model = as_model(model)
    graph, target = model.function(function), Target.named(chip, os)
    source = Source(on, compute_units, save, force, timeout_s, recording, case)
    measured = measure(model, graph, inputs, state, source, target, tolerance)
    trials = Trial.each(graph, measured.samples, measured.state)
    truths = read_truths(trials, expect)
    scores = screen(model, trials, truths, narrow, target, executor) if len(trials) > 1 else []
    worst = max(range(len(scores)), key=lambda index: scores[index].worst, default=0)
    trial = trials[worst]
    examined = examine(trial, truths[worst], narrow, target, tolerance)
    shapes = {name: tensor.shape for name, tensor in trial.calls[-1].tensors.items()}
    placement = placement_summary(graph, target, shapes)
    findings = (*examined.findings, *measured.findings, *placement.findings)
    notes = [note for call in trial.calls for note in call.notes]
    notes += filter(None, [kernel_note() if "ane" in narrow else None])
    return Check(
        model=model,
        function=graph.name,
        target=target,
        tolerance=tolerance,
        story="wrong_on_hardware"
        if examined.story == "fine" and measured.wrong
        else examined.story,
        reference="fp32" if truths[worst] is None else "the expected outputs",
        sample=trial.name,
        generated_inputs=trial.calls[0].generated,
        outputs=examined.outputs,
        findings=tuple(sorted(findings, key=lambda f: SEVERITIES.index(f.severity))),
        headroom=examined.headroom,
        placement=placement,
        samples=tuple(sorted(scores, key=lambda score: -score.worst)),
        tensors=examined.survey.tensors,
        notes=tuple(dict.fromkeys(notes)),
        hardware=measured.hardware,
    )


def narrow_numerics(numerics: str | None) -> tuple[str, ...]:
    """The numerics to judge. `fp32` leaves none: it asks only whether the file itself is right."""
    if numerics is not None and numerics not in NUMERICS:
        raise unknown("numerics", numerics, NUMERICS)
    return tuple(name for name in ("fp16", "ane") if numerics in (None, name))


def require_tolerance(tolerance: float) -> None:
    if not 0 < tolerance < float("inf"):
        raise InputError(
            f"The tolerance is a relative error above 0, such as 0.02, not {tolerance}."
        )
