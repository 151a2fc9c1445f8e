"""A plan from the graph alone: what the engine supports, what Core ML picks, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from anescope.engine import cost
from anescope.engine.chips import Target
from anescope.engine.demand import Demand, demand_of, fuses_into
from anescope.engine.estimates import Estimate, estimate
from anescope.engine.plan import ComputeUnits, Device, Placement, Plan
from anescope.engine.segmenter import LAUNCH_MS, SWITCH_MS, cheapest_path
from anescope.engine.site import Site
from anescope.engine.support import Refusal, refusal_at
from anescope.engine.work import Work, work_of
from anescope.errors import InputError
from anescope.graph.model import Block, Function, Op
from anescope.phrases import count

NO_GPU_RULE = (
    "No validated rule predicts what Core ML gives the GPU, so this is the plan for the CPU and "
    "the Neural Engine; the GPU may take any op."
)


@dataclass(frozen=True, slots=True)
class Forecast:
    """All that the rules say of one op. Its figures are None if one of its shapes is unknown."""

    site: Site
    index: int
    """Its place among all the function's ops, constants and nested ones included."""
    depth: int
    device: Device
    refusal: Refusal | None
    work: Work | None
    demand: Demand
    ane_ms: float | None
    ane_bound: cost.Bound

    def ms(self, device: Device | None) -> float | None:
        if device == "CPU" and self.work:
            return cost.cpu_ms(self.work)
        return self.ane_ms if device == "ANE" else None

    def bound(self, device: Device | None) -> cost.Bound | None:
        if self.work is None or device not in ("ANE", "CPU"):
            return None
        return self.ane_bound if device == "ANE" else cost.cpu_bound(self.work)


def forecast(function: Function, target: Target, *, use_ane: bool = True) -> list[Forecast]:
    """A forecast for each op but the constants, in program order."""
    indices = {op: index for index, op in enumerate(function.ops) if not op.is_constant}
    sites = {op: Site(function, op) for op in indices}
    refusals = {op: refusal_at(site, target) for op, site in sites.items()}
    works = {op: work_of(site) for op, site in sites.items()}
    places: dict[Op, tuple[int, bool]] = {}
    for depth, ops in _sequences(function.body):
        priced = [_estimate(sites[op], works[op], use_ane and not refusals[op]) for op in ops]
        places.update(zip(ops, ((depth, ane) for ane in cheapest_path(priced)), strict=True))
    demands = []
    hosts: set[str] = set()
    for op, site in sites.items():
        work = works[op]
        fused = places[op][1] and fuses_into(site, hosts)
        demands.append(demand_of(site, work, target.chip) if work and not fused else Demand())
    table = cost.tabulated(demands)
    timed = zip(indices, demands, cost.ane_ms(table), cost.ane_bounds(table), strict=True)
    return [
        Forecast(
            site=sites[op],
            index=indices[op],
            depth=places[op][0],
            device="ANE" if places[op][1] else "CPU",
            refusal=refusals[op],
            work=works[op],
            demand=demand,
            ane_ms=float(ms) if works[op] else None,
            ane_bound=bound,
        )
        for op, demand, ms, bound in timed
    ]


def predict_plan(function: Function, target: Target, compute_units: ComputeUnits = "ane") -> Plan:
    require_predictable(compute_units)
    forecasts = forecast(function, target, use_ane=compute_units != "cpu")
    return plan_of(forecasts, function, target, compute_units)


def require_predictable(compute_units: ComputeUnits) -> None:
    if compute_units == "gpu":
        raise InputError("No rule predicts placement on the GPU; profile on a Mac to see it.")


def plan_of(
    forecasts: Sequence[Forecast], function: Function, target: Target, compute_units: ComputeUnits
) -> Plan:
    total_ms = sum(one.ms(one.device) or 0 for one in forecasts)
    return Plan(
        function.name,
        tuple(_placement(one, total_ms) for one in forecasts),
        basis="predicted",
        source=f"rules for {target.label}",
        compute_units=compute_units,
        notes=(*([NO_GPU_RULE] if compute_units == "all" else []), *caveats(forecasts, target)),
    )


def _sequences(block: Block, depth: int = 0) -> Iterator[tuple[int, list[Op]]]:
    """The ops of each block. A segment cannot reach across a branch or a loop."""
    yield depth, [op for op in block.ops if not op.is_constant]
    for op in block.ops:
        for nested in op.blocks:
            yield from _sequences(nested, depth + 1)


def _estimate(site: Site, work: Work | None, allowed: bool) -> Estimate:
    # Nothing says that an op of unknown size is too small for the engine.
    found = estimate(site, work) if work else Estimate(0.0, LAUNCH_MS + 2 * SWITCH_MS)
    return found if allowed else found._replace(ane_ms=math.inf)


def _placement(one: Forecast, total_ms: float) -> Placement:
    supported: tuple[Device, ...] = ("CPU",) if one.refusal else ("ANE", "CPU")
    own_ms = one.ms(one.device)
    return Placement(
        one.site.op.name,
        one.site.op.type,
        one.device,
        frozenset(supported),
        runtime_ms={device: ms for device in supported if (ms := one.ms(device)) is not None},
        cost=own_ms / total_ms if own_ms is not None and total_ms else None,
        reasons=(one.refusal.reason,) if one.refusal else (),
        rule=one.refusal.rule if one.refusal else None,
    )


def caveats(forecasts: Sequence[Forecast], target: Target) -> Iterator[str]:
    """What limits the forecasts, as sentences for the user."""
    if unsized := sum(one.work is None for one in forecasts):
        yield f"Predicted times leave out {count(unsized, 'op')} whose shapes are not known."
    if any(one.depth for one in forecasts):
        yield "Times count every branch once, and one turn of each loop."
    if target.chip.proxy:
        proxy = Target.named(target.chip.proxy).chip.label
        yield f"The {target.chip.label} has no published rates, so it borrows the {proxy}'s."
