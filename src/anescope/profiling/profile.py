"""`anescope.profile`: where each op runs, why, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

from anescope.engine.chips import CHIPS, Target
from anescope.engine.plan import ComputeUnits, Device, Plan
from anescope.engine.planner import require_predictable
from anescope.engine.segmenter import SWITCH_MS
from anescope.errors import InputError, unknown
from anescope.files import StrPath
from anescope.formats import as_model
from anescope.graph.model import Model
from anescope.profiling.analysis import Analysis, analyse
from anescope.profiling.breakdown import Measurement, Totals, by_type
from anescope.profiling.shapes import Shapes, specialised

LEGACY = (
    "Core ML places a legacy network with an older planner, of which there is no recording; its "
    "layers are judged as the ML Program ops that they equal."
)


@dataclass(frozen=True)
class Profile(Analysis):
    """`target.chip` holds the roofline's constants, `peak_tflops` and `weight_gbps`."""

    path: Path
    format: str
    size_bytes: int | None
    """On disk; None for a model that exists only in memory."""
    function: str
    const_ops: int
    target: Target
    shapes: Shapes
    """At which the flexible inputs were taken."""

    @cached_property
    def totals(self) -> Totals:
        return Totals.of(self.ops)

    @cached_property
    def types(self) -> Mapping[str, Totals]:
        """By op type, the slowest first."""
        return by_type(self.ops)

    @cached_property
    def measurement(self) -> Measurement | None:
        return Measurement.of(self.plan.timing, self.totals)

    def on(self, device: Device) -> Totals:
        return Totals.of(op for op in self.ops if op.device == device)


def profile(
    model: Model | StrPath,
    *,
    function: str | None = None,
    chip: str | None = None,
    os: str | None = None,
    plan: Plan | StrPath | None = None,
    predict: bool = False,
    compute_units: ComputeUnits = "ane",
    shapes: Mapping[str, Sequence[int]] | None = None,
    interrupt_ms: float = SWITCH_MS,
) -> Profile:
    """Profile one function of a model. No weight is read, unless Core ML runs it.

    The plan is the recorded one in `plan`, if given. Otherwise, on macOS 14.4 or later, it is Core
    ML's own, with timed predictions, unless `predict` is set, or `os` or another `chip` is
    named. Otherwise the rules predict it, by default for an M4 on
    macOS 27. `compute_units` is `ane`, or `all` to allow the GPU too. `interrupt_ms` is the
    penalty for each change of device, by which interruptions are ranked.
    """
    if not (math.isfinite(interrupt_ms) and interrupt_ms >= 0):
        raise InputError(f"The interruption penalty must be 0 ms or more, not {interrupt_ms}.")
    if compute_units not in get_args(ComputeUnits):
        raise unknown("choice of compute units", compute_units, get_args(ComputeUnits))
    if predict and plan is not None:
        raise InputError("--predict and --plan are two sources of a plan; choose one.")
    target = Target.named("m4" if chip is None else chip, "macos27" if os is None else os)
    loaded = as_model(model)
    declared = loaded.function(function)
    sized, chosen = specialised(declared, shapes)
    here = None if predict or plan is not None or os else _this_mac(target, chip)
    if here:
        from anescope.apple.live import measure_plan

        target, plan = here, measure_plan(loaded, declared, compute_units, shapes=chosen or None)
    elif plan is None:
        require_predictable(compute_units)
    elif not isinstance(plan, Plan):
        from anescope.apple.plans import read_plan

        plan = read_plan(plan, declared)
    found = analyse(sized, target, plan, compute_units=compute_units, boundary_ms=interrupt_ms)
    if loaded.kind.startswith("neural_network") and found.placement_basis == "predicted":
        found = replace(found, notes=(*found.notes, LEGACY))
    return Profile(
        **vars(found),
        path=loaded.path,
        format=loaded.format,
        size_bytes=_size_on_disk(loaded.path),
        function=declared.name,
        const_ops=len(declared.ops) - len(found.ops),
        target=target,
        shapes=chosen,
    )


def _this_mac(target: Target, wanted_chip: str | None) -> Target | None:
    """This machine, if it can make a plan and is the one that was asked about."""
    from anescope.apple import host

    if (version := host.macos_version()) is None:
        return None
    from anescope.apple.live import is_available

    chip = host.chip()
    if not is_available() or chip is None or (wanted_chip and target.chip.name != chip):
        return None
    # A Mac that is newer than the table is compared with the newest chip in it.
    return Target.named(chip if chip in CHIPS else "m6", f"macos{version[0]}.{version[1]}")


def _size_on_disk(path: Path) -> int | None:
    if not path.exists():
        return None
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
