"""Our own JSON: a saved profile, whose keys include anemll-profile's, and device results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anescope.apple.device import results as device
from anescope.apple.device.records import decode, too_new
from anescope.apple.plans.backends import is_work
from anescope.apple.plans.matching import PlanError, matched
from anescope.apple.plans.reports import DEVICES
from anescope.apple.plans.structures import in_our_terms
from anescope.engine.chips import Target
from anescope.engine.plan import NO_REASON, ComputeUnits, Device, Placement, Plan
from anescope.graph import Function
from anescope.version import SCHEMA_VERSION

Json = Mapping[str, Any]

_MODES: Mapping[str, ComputeUnits] = {"CPU+GPU": "gpu", "CPU": "cpu"}


def parse(document: Json, function: Function | None) -> Plan:
    if problem := too_new(document.get("schema"), SCHEMA_VERSION):
        raise PlanError(problem)
    reports = [document, *document.get("other_profiles", ())]
    wanted = (each for each in reports if function and each.get("function") == function.name)
    report = next(wanted, document)
    # anemll-profile states no basis: its placement is Apple's, and its times may be the CPU's.
    basis = report.get("basis", {"placement": "apple_estimate"})
    fallbacks = {op["name"]: op for op in report.get("fallback_ops", ())}
    rows = [row for row in report["ordered_placements"] if is_work(row["type"])]
    placements = tuple(_placement(row, fallbacks.get(row["name"], {}), basis) for row in rows)
    compute, target = report["compute"], report.get("target", {})
    return Plan(
        rows[0]["function"] if rows else None,
        placements,
        "predicted" if basis["placement"] == "predicted" else "apple_estimate",
        f"a saved profile ({basis.get('source', document['tool'])})",
        "all" if compute["compute_units_all"] else _MODES.get(compute["mode"], "ane"),
        log_masked=bool(report.get("status", {}).get("log_data_masked")),
        target=Target.recognised(target.get("chip"), target.get("os", "")),
    )


def _placement(row: Json, fallback: Json, basis: Json) -> Placement:
    """A plan has one basis, so times and reasons that had another are left to be derived again."""
    on = DEVICES.get(str(row["device"]).lower())
    named = (DEVICES.get(name.strip().lower()) for name in fallback.get("supported", "").split(","))
    supported: set[Device] = {"CPU", *filter(None, (on, *named))}
    if row["ane_supported"]:
        supported.add("ANE")
    own_reason = fallback.get("reason_basis", basis["placement"]) == basis["placement"]
    reason = fallback.get("reason") if own_reason and not row["ane_supported"] else None
    reasons = reason.removeprefix("ane: ").split("; ") if reason not in (None, NO_REASON) else ()
    ms = row.get("runtime_ms") if basis.get("op_times") == basis["placement"] else None
    return Placement(
        row["name"],
        row["type"],
        on,
        None if row["ane_supported"] is None else frozenset(supported),
        {on: float(ms)} if on and ms is not None else {},
        None if row["cost"] is None else float(row["cost"]),
        tuple(reasons),
    )


def parse_device_results(
    document: Json,
    function: Function | None,
    compute_units: ComputeUnits = "ane",
    case_name: str | None = None,
) -> Plan:
    """The first case that fits; on `compute_units`, or else those that favour the engine most."""
    if problem := too_new(document.get("format_version"), device.FORMAT_VERSION):
        raise PlanError(problem)
    results = decode(device.Results, document)
    cases = results.cases_of(function.name if function else None, case_name)
    if function and results.cases and not cases:
        raise PlanError(f"has no case that ran the function {function.name!r}")
    fitting: dict[str, Plan] = {}
    refusal = PlanError("holds no compute plan, which needs iOS 17.4 or later")
    for case in cases:
        runs = (case.run(compute_units), *case.runs_by_preference)
        if run := next((run for run in runs if run and run.plan), None):
            try:
                fitting[case.name] = _fitted(results.plan(case, run), function)
            except PlanError as error:
                refusal = error
    if not fitting:
        raise refusal
    (name, plan), *others = fitting.items()
    note = f"{len(fitting)} cases fit this model; this is {name!r}, and --case chooses another."
    return replace(plan, notes=(*plan.notes, note)) if others else plan


def _fitted(plan: Plan, function: Function | None) -> Plan:
    """Raises PlanError if it is the plan of another model."""
    plan = replace(plan, placements=tuple(p for p in plan.placements if is_work(p.type)))
    if function:
        matched(plan := in_our_terms(plan, function), function)
    return plan
