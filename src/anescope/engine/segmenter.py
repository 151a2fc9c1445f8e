"""Core ML's choice of devices: the cheapest path through the ops, in program order.

With Apple's own estimates, this path matched or tied 481 of 482 recorded placements
(751K/Apple-Neural-Engine-Microarchitecture-Study-M6, notes/coreml_dispatch.md; M4).
"""

from __future__ import annotations

from collections.abc import Sequence

from anescope.engine.estimates import Estimate

LAUNCH_MS = 0.125
"""For opening a Neural Engine segment."""
SWITCH_MS = 0.125
"""For each change of device, and for ending on the Neural Engine."""

_TIE_MS = 1e-9


def cheapest_path(estimates: Sequence[Estimate]) -> list[bool]:
    """Whether each op goes to the Neural Engine. An unsupported op has an infinite `ane_ms`.

    Where leaving the engine costs the same before an op as after it, the op stays on the engine.
    """
    ane, cpu = LAUNCH_MS, 0.0
    switched: list[tuple[bool, bool]] = []
    for estimate in estimates:
        entering, leaving = cpu + SWITCH_MS + LAUNCH_MS, ane + SWITCH_MS
        switched.append((leaving < cpu + _TIE_MS, entering < ane - _TIE_MS))
        ane, cpu = min(ane, entering) + estimate.ane_ms, min(cpu, leaving) + estimate.cpu_ms
    on_ane = ane + SWITCH_MS < cpu + _TIE_MS
    path = []
    for switches in reversed(switched):
        path.append(on_ane)
        on_ane ^= switches[on_ane]
    return path[::-1]
