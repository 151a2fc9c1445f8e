"""The `check` verb: is the model right on the Neural Engine, and if not, which op is at fault?"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from anescope.diagnosis.accuracy import OutputError
from anescope.diagnosis.examination import Story, examine
from anescope.diagnosis.expected import Expectations, read_truths
from anescope.diagnosis.headroom import Headroom
from anescope.diagnosis.measuring import Source, measure
from anescope.diagnosis.rules import PREPROCESSING, WRONG_AT_FP32
from anescope.diagnosis.screening import SampleScore
from anescope.diagnosis.selection import Selector
from anescope.diagnosis.source.reference import open_reference
from anescope.diagnosis.source.rules import COMPRESSION
from anescope.diagnosis.source.verdict import SourceComparison, compare_with_source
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
    """What the outputs were judged against: `fp32`, `the expected outputs` or a model's name."""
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
    source: SourceComparison | None = None
    """How the model lines up with the one given as `against`."""

    @property
    def problem(self) -> Literal["precision", "conversion", "compression", "preprocessing"] | None:
        """The kind of fault, if there is one."""
        if self.story != "wrong_in_fp32":
            return None if self.verdict == "ok" else "precision"
        if self.findings[0].rule is PREPROCESSING:
            return "preprocessing"
        compressed = any(
            op.type.startswith(("constexpr_", "quantize")) and op.type != "constexpr_cast"
            for op in self.model.function(self.function).ops
        )
        # With outputs alone, compression cannot be told from conversion; it is the likelier.
        unplaced = compressed and self.findings[0].rule is WRONG_AT_FP32
        return "compression" if unplaced or self.findings[0].rule is COMPRESSION else "conversion"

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
    against: Any = None,
    stress: bool = False,
    failures: StrPath | None = None,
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
    supplies the right outputs. `tolerance` is the relative L2 error that each output may
    have. Several `inputs` are screened, through `executor` if there is one, and the worst
    is diagnosed; for a model with a state they are consecutive steps.

    `against` is the source to compare with: a Core ML model, a `.pt2` file or a PyTorch module.
    `stress` also tries variations of the inputs, and saves those that fail in a folder, `failures`.

    `on="coreml"` also judges real Core ML, on a Mac, and `save` records what it computed.
    `recording` judges such a file, or device results, on any machine.
    """
    narrow = narrow_numerics(numerics)
    require_tolerance(tolerance)
    if expect and against is not None:
        raise InputError("Give either expected outputs or a model to compare against, not both.")
    model = as_model(model)
    reference = None if against is None else open_reference(against)
    graph, target = model.function(function), Target.named(chip, os)
    source = Source(on, compute_units, save, force, timeout_s, recording, case)
    measured = measure(model, graph, inputs, state, source, target, tolerance)
    trials = Trial.each(graph, measured.samples, measured.state)
    selector = Selector(model, narrow, target, tolerance, reference, executor)
    chosen = selector.worst(trials, read_truths(trials, expect), stress=stress, failures=failures)
    trial = chosen.trial
    examined = examine(trial, chosen.truth, narrow, target, tolerance)
    compared, findings = None, examined.findings
    if reference and chosen.truth:
        compared, findings = compare_with_source(trial, examined, reference, tolerance)
    shapes = {name: tensor.shape for name, tensor in trial.calls[-1].tensors.items()}
    placement = placement_summary(trial.function, target, shapes)
    findings = (*findings, *measured.findings, *placement.findings)
    notes = [
        *(note for call in trials[0].calls + trial.calls for note in call.notes),
        *chosen.notes,
    ]
    notes += filter(None, [kernel_note() if "ane" in narrow else None])
    outside = reference.name if reference else "the expected outputs"
    return Check(
        model=model,
        function=trial.function.name,
        target=target,
        tolerance=tolerance,
        story="wrong_on_hardware"
        if examined.story == "fine" and measured.wrong
        else examined.story,
        reference=outside if chosen.truth else "fp32",
        sample=trial.name,
        generated_inputs=trial.calls[0].generated,
        outputs=examined.outputs,
        findings=tuple(sorted(findings, key=lambda f: SEVERITIES.index(f.severity))),
        headroom=examined.headroom,
        placement=placement,
        samples=chosen.scores,
        tensors=examined.survey.tensors,
        notes=tuple(dict.fromkeys(notes)),
        hardware=measured.hardware,
        source=compared,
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
