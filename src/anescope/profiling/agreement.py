"""Where the rules disagree with a plan that Core ML made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anescope.engine.plan import Device
from anescope.engine.planner import Forecast
from anescope.profiling.rows import OpRow


@dataclass(frozen=True)
class Difference:
    op: OpRow
    predicted_device: Device
    predicted_reason: str | None
    """Why the rules refuse it; None if they take it to be supported."""

    @property
    def on_support(self) -> bool:
        """Whether the rules are wrong about support, and not only about the planner's choice."""
        known = self.op.supported is not None or self.op.device == "ANE"
        return known and self.op.ane_supported == bool(self.predicted_reason)


@dataclass(frozen=True)
class Agreement:
    compared: int
    differences: tuple[Difference, ...]
    """Those on support first."""


def compare(rows: Sequence[OpRow], forecasts: Sequence[Forecast]) -> Agreement:
    """The rules say nothing of the GPU, so they are held only to "on the engine" or "off it"."""
    pairs = [
        Difference(row, one.device, one.refusal.reason if one.refusal else None)
        for row, one in zip(rows, forecasts, strict=True)
        if row.device
    ]
    differences = [
        pair
        for pair in pairs
        if pair.on_support or (pair.op.device == "ANE") != (pair.predicted_device == "ANE")
    ]
    return Agreement(len(pairs), tuple(sorted(differences, key=lambda pair: not pair.on_support)))
