"""The time of one prediction: the ops, the calls into the engine, and the copies between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from anescope.engine.chips import Chip
from anescope.engine.plan import Device
from anescope.engine.planner import Forecast
from anescope.graph.model import Function, Op
from anescope.graph.types import TensorType

SEGMENT_MS = 0.25
"""For each segment after the first. Measurements lie between 0.1 and 0.4 ms
(751K/Apple-Neural-Engine-Microarchitecture-Study-M6, M6; john-rocky/CoreML-LLM, A19 Pro)."""
RANGE_FACTOR = 1.73
"""The range reaches this far to either side, which makes it 3 to 1."""


@dataclass(frozen=True)
class Latency:
    low_ms: float
    ms: float
    high_ms: float
    ane_ms: float
    cpu_ms: float
    call_ms: float
    """Entering the engine, once for each segment."""
    copy_ms: float
    """Moving tensors into and out of the engine."""


def predict_latency(
    function: Function,
    forecasts: Sequence[Forecast],
    chip: Chip,
    devices: Sequence[Device] | None = None,
) -> Latency | None:
    """`devices` overrides where each op runs. None if a heavy op's time is not known."""
    placed = list(zip(forecasts, devices or [one.device for one in forecasts], strict=True))
    untimed = [one for one, device in placed if one.ms(device) is None]
    if len(untimed) == len(placed) or any(one.site.is_heavy for one in untimed):
        return None
    ane_ms, cpu_ms = (
        sum(one.ms(device) or 0.0 for one, device in placed if device == side)
        for side in ("ANE", "CPU")
    )
    on_engine = {one.site.op for one, device in placed if device == "ANE"}
    entered = sum(device == "ANE" for device, _ in groupby(device for _, device in placed))
    call_ms = chip.call_ms + (entered - 1) * SEGMENT_MS if entered else 0.0
    copy_ms = _crossing_bytes(function, on_engine) / chip.activation_gbps / 1e6
    ms = ane_ms + cpu_ms + call_ms + copy_ms
    return Latency(ms / RANGE_FACTOR, ms, ms * RANGE_FACTOR, ane_ms, cpu_ms, call_ms, copy_ms)


def _crossing_bytes(function: Function, on_engine: set[Op]) -> int:
    """The bytes that pass between the engine and the CPU or the app."""
    total = 0
    returned = set(function.body.outputs)
    for name, type in function.types.items():
        producer = function.producers.get(name)
        if not isinstance(type, TensorType) or (producer and producer.is_constant):
            continue
        sides = {reader in on_engine for reader in function.consumers.get(name, ())}
        sides.add(producer in on_engine)
        if len(sides) == 2 or (name in returned and True in sides):
            total += type.nbytes or 0
    return total
