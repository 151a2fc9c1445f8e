"""MLComputePlan's view of legacy networks and pipelines, which anescope reads as one function."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from anescope.apple.plans.matching import work
from anescope.engine.plan import Placement, Plan
from anescope.graph import Function, Op

LAYER = "layer"
"""The type given to a legacy network's layers, here and in the device app's `PlanReader.swift`."""

_NO_COSTS = "Core ML gives devices for the layers of a legacy network, but no costs."


def in_our_terms(plan: Plan, function: Function) -> Plan:
    """The plan under the function's names, with each layer replaced by the ops that equal it."""
    placements = _told_apart(plan.placements, function)
    if all(placement.type != LAYER for placement in placements):
        return replace(plan, placements=placements)
    lowered = tuple(_lowered(placements, function))
    return replace(plan, placements=lowered, notes=(*plan.notes, _NO_COSTS))


def _told_apart(placements: Sequence[Placement], function: Function) -> tuple[Placement, ...]:
    """Where a pipeline's stages share a name, the function puts a stage's name in front of it."""
    uses = Counter(placement.name for placement in placements)
    bearers: defaultdict[str, list[str]] = defaultdict(list)
    for op in work(function):
        parts = op.name.split("_")
        endings = ("_".join(parts[start:]) for start in range(len(parts)))
        if name := next((ending for ending in endings if ending in uses), None):
            bearers[name].append(op.name)
    ours = {name: iter(found) for name, found in bearers.items() if len(found) == uses[name] > 1}
    return tuple(replace(p, name=next(ours[p.name])) if p.name in ours else p for p in placements)


def _lowered(placements: Sequence[Placement], function: Function) -> Iterator[Placement]:
    """A layer becomes a run of ops, the last of which has its output's name."""
    by_name = {placement.name: placement for placement in placements}
    run: list[Op] = []
    for op in work(function):
        run.append(op)
        if placement := by_name.get(op.name):
            if placement.type == LAYER:
                yield from (replace(placement, name=each.name, type=each.type) for each in run)
            run.clear()
    yield from (p for p in placements if p.type != LAYER)
    # Layers that the function lacks stay in, so that the plan of another model is still refused.
    yield from (p for p in placements if p.type == LAYER and p.name not in function.producers)
