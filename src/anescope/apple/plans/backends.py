"""Core ML's partitioner speaks of backends; a plan speaks of the devices that they run on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from anescope.engine.plan import ComputeUnits, Device, Placement

BACKENDS: Mapping[str, Device] = {
    "ane": "ANE",
    "mps_graph": "GPU",
    "bnns": "CPU",
    "classic_cpu": "CPU",
    "e5_minimal_cpu": "CPU",
    "jit_call": "CPU",
}
# The partitioner wraps a function's inputs and outputs in ops of its own, and marks the variables
# on the inside of them with "MEM_OPT" in hexadecimal.
BOUNDARY_TYPES = ("tensor_buffer_to_tensor", "tensor_to_tensor_buffer")
BOUNDARY_MARK = "_4D454D5F4F5054"


def bare(op_type: str) -> str:
    """`conv` for `ios17.conv`."""
    return op_type.rpartition(".")[2]


def is_work(op_type: str) -> bool:
    """Whether a plan lists ops of this type: the model's own, and not constants."""
    op_type = bare(op_type)
    return op_type not in ("const", *BOUNDARY_TYPES) and not op_type.startswith("constexpr_")


def placement(
    name: str,
    op_type: str,
    selected: str,
    supported: Iterable[str],
    estimates_ms: Mapping[str, float],
    refusal: str | None,
) -> Placement:
    """An op as the partitioner saw it. A device's time is its chosen backend's, or its best."""
    selected = selected.strip('"')
    runtime_ms: dict[Device, float] = {}
    for backend in sorted(estimates_ms, key=lambda b: (b != selected, estimates_ms[b])):
        if backend in BACKENDS:
            runtime_ms.setdefault(BACKENDS[backend], estimates_ms[backend])
    return Placement(
        name.removesuffix(BOUNDARY_MARK),
        op_type,
        BACKENDS.get(selected),
        frozenset(BACKENDS[backend] for backend in supported if backend in BACKENDS) or None,
        runtime_ms,
        reasons=(refusal,) if refusal else (),
    )


def with_shares(placements: Iterable[Placement]) -> tuple[Placement, ...]:
    """Give each op its share of the total time on the chosen devices."""
    timed = [(p, p.runtime_ms.get(p.device) if p.device else None) for p in placements]
    total_ms = sum(ms or 0.0 for _, ms in timed)
    return tuple(
        p if ms is None or not total_ms else replace(p, cost=ms / total_ms) for p, ms in timed
    )


def units_seen(placements: Iterable[Placement]) -> ComputeUnits:
    """The compute units of a plan that does not state them: it mentions the GPU only if allowed."""
    gpu = any(p.device == "GPU" or "GPU" in (p.supported or ()) for p in placements)
    return "all" if gpu else "ane"
