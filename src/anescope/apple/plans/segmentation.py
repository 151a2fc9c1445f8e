"""Segmentation analytics: what `analytics.mil` holds, as Core ML's private API returns it.

The dictionaries come live from the API, or as the text and the CSV that the tools of
freedomtan/coreml_modelc_profling print.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from anescope.apple.plans import backends
from anescope.apple.plans.matching import PlanError, named_by_order
from anescope.engine.plan import Placement, Plan
from anescope.graph import Function

SOURCE = "segmentation analytics"

_CSV_HEADER = re.compile(r'^"?DebugName"?\s*([,;\t])\s*"?OpType', re.MULTILINE)
_ENTRY = re.compile(r"\{(?=\s*BackendSupport\s*=)")
_TOKEN = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[{}()=;,]|[^\s{}()=;,"]+)')


def recognises_text(text: str) -> bool:
    return _ENTRY.search(text) is not None


def recognises_csv(text: str) -> bool:
    return _CSV_HEADER.search(text) is not None


def from_entries(entries: Iterable[Mapping[str, Any]], function: Function | None) -> Plan:
    by_function: dict[str | None, list[Placement]] = {}
    for entry in sorted(entries, key=lambda entry: int(entry["OpIndex"])):
        steps = entry.get("OpPath", ())
        owner = next((step["Name"] for step in steps if step.get("Type") == "Function"), None)
        outputs = [step["Output"] for step in steps if "Output" in step]
        if backends.is_work(entry["OpType"]):
            placement = backends.placement(
                outputs[-1] if outputs else "",
                entry["OpType"],
                entry.get("SelectedBackend", ""),
                (name for name, flag in entry.get("BackendSupport", {}).items() if int(flag)),
                {name: float(ms) for name, ms in entry.get("EstimatedRunTime", {}).items()},
                entry.get("ValidationMessages", {}).get("ane"),
            )
            by_function.setdefault(owner, []).append(placement)
    wanted = function.name if function else None
    name = wanted if wanted in by_function else next(iter(by_function), None)
    return _plan(name, by_function.get(name, []))


def parse_text(text: str, function: Function | None) -> Plan:
    return from_entries(entries_in(text), function)


def entries_in(text: str) -> list[dict[str, Any]]:
    entries = []
    for start in _ENTRY.finditer(text):
        tokens = _tokens(text, start.start())
        entries.append(_value(next(tokens), tokens))
    return entries


def parse_csv(text: str, function: Function | None) -> Plan:
    header = _CSV_HEADER.search(text)
    assert header is not None
    lines = text[header.start() :].splitlines()
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=header[1], skipinitialspace=True)
    ]
    slots = sum(column.startswith("backend_") for column in rows[0])
    # The rows have no output names, only the line of analytics.mil that each op was on.
    ops = sorted((row for row in rows[1:] if any(row)), key=lambda row: int(row[0].split(":")[1]))
    if short := next((row for row in ops if len(row) < len(rows[0])), None):
        raise PlanError(f"is cut short in the row of {short[0]}")
    placements = [_row(row, slots) for row in ops if backends.is_work(row[1])]
    return _plan(None, named_by_order(placements, function) if function else placements)


def _row(row: list[str], slots: int) -> Placement:
    name, op_type, selected, *cells = row
    supported, times = cells[:slots], cells[slots : 2 * slots]
    # The engine's message comes first, unquoted, so commas in it spill into further cells.
    messages = cells[2 * slots :]
    refusal = ", ".join(filter(None, messages[: max(1, len(messages) - slots + 1)]))
    estimates = {backend: float(ms) for backend, ms in zip(supported, times, strict=True) if ms}
    return backends.placement(name, op_type, selected, supported, estimates, refusal)


def _plan(function: str | None, placements: Iterable[Placement]) -> Plan:
    plan = Plan(function, backends.with_shares(placements), "apple_estimate", SOURCE)
    return replace(plan, compute_units=backends.units_seen(plan.placements))


def _tokens(text: str, position: int) -> Iterator[str]:
    while match := _TOKEN.match(text, position):
        position = match.end()
        yield match[1]
    raise PlanError("is cut short")


def _value(token: str, tokens: Iterator[str]) -> Any:
    """A value as NSLog prints it: `{key = value;}`, `(item, item)` or a string."""
    if token == "{":
        mapping = {}
        while (key := next(tokens)) != "}":
            if next(tokens) != "=":
                raise ValueError(f"expected '=' after {key}")
            mapping[_value(key, tokens)] = _value(next(tokens), tokens)
            next(tokens)
        return mapping
    if token == "(":
        return [_value(item, tokens) for item in iter(tokens.__next__, ")") if item != ","]
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if token.startswith('"') else token
