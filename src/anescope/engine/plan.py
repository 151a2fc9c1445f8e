"""Where each op runs and what it costs: one type for predicted, recorded and live plans."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from anescope.engine.chips import Target
from anescope.findings import Basis, Rule

Device = Literal["ANE", "GPU", "CPU"]
ComputeUnits = Literal["cpu", "gpu", "ane", "all"]
"""What Core ML may use. The CPU is always among them."""
COMPUTE_UNITS: tuple[ComputeUnits, ...] = ("cpu", "gpu", "all", "ane")
"""By `MLComputeUnits`' raw value, which is also how much they favour the Neural Engine."""
NO_REASON = "Not supported on ANE"
"""What a report says of a refused op if nothing says why, in anemll-profile's words."""


@dataclass(frozen=True)
class Placement:
    """One op of a plan. What the plan's source does not say is None or empty, never zero."""

    name: str
    type: str
    """As the source spells it, perhaps with an opset prefix: `ios17.conv`."""
    device: Device | None
    supported: frozenset[Device] | None = None
    runtime_ms: Mapping[Device, float] = field(default_factory=dict)
    """The op's time on each device for which there is an estimate."""
    cost: float | None = None
    """The op's share of the function's total cost, from 0 to 1."""
    reasons: tuple[str, ...] = ()
    """Why the Neural Engine cannot run it, in the compiler's words."""
    rule: Rule | None = None
    """The support rule that refused it."""
    features: Mapping[str, float | str] = field(default_factory=dict)
    """Figures from Apple's cost model, under Apple's keys: `gFlopCnt`, `totalMB`, ..."""


@dataclass(frozen=True)
class Timing:
    """Real predictions, timed on hardware."""

    status: str
    """`ok`, `load_error`, `prediction_failed`, `unsupported_inputs` or
    `ane_compile_fallback_detected`."""
    predictions_ms: tuple[float, ...] = ()
    compile_ms: float | None = None
    cold_load_ms: float | None = None
    warm_load_ms: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Plan:
    function: str | None
    """None if the source does not say."""
    placements: tuple[Placement, ...]
    """In program order, nested ops included, constants left out."""
    basis: Basis
    source: str
    """Where it came from, for a reader: `analytics.mil`, `MLComputePlan`, `rules for m4`."""
    compute_units: ComputeUnits = "ane"
    timing: Timing | None = None
    log_masked: bool = False
    notes: tuple[str, ...] = ()
    """What the source lacks, as sentences for the user."""
    target: Target | None = None
    """Where it was recorded, if the source says so and anescope has rules for that."""
