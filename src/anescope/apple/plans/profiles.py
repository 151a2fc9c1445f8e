"""The JSON that `anescope profile` saves, and anemll-profile's, whose keys are a subset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anescope.apple.plans.backends import is_work
from anescope.apple.plans.matching import PlanError
from anescope.apple.plans.reports import DEVICES
from anescope.engine.plan import Device, Placement, Plan
from anescope.graph import Function

Json = Mapping[str, Any]

NEWEST_SCHEMA = 1


def parse(report: Json, function: Function | None) -> Plan:
    if report.get("schema", 0) > NEWEST_SCHEMA:
        raise PlanError(f"was saved by a newer anescope ({report['version']}); upgrade to read it")
    fallbacks = {op["name"]: op for op in report.get("fallback_ops", ())}
    rows = [row for row in report["ordered_placements"] if is_work(row["type"])]
    placements = tuple(_placement(row, fallbacks.get(row["name"], {})) for row in rows)
    name = rows[0]["function"] if rows else None
    units = "all" if report["compute"]["compute_units_all"] else "ane"
    return Plan(name, placements, "apple_estimate", f"a profile by {report['tool']}", units)


def _placement(row: Json, fallback: Json) -> Placement:
    device = DEVICES.get(str(row["device"]).lower())
    supported: set[Device] = {"CPU", device or "CPU"}
    if row["ane_supported"]:
        supported.add("ANE")
    reason = "" if row["ane_supported"] else fallback.get("reason") or ""
    reasons = tuple(filter(None, reason.removeprefix("ane: ").split("; ")))
    return Placement(
        row["name"], row["type"], device, frozenset(supported), {}, row["cost"], reasons
    )
