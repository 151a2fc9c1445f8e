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

_CSV_HEADER = re.compile(r"^(?=.*DebugName)(?=.*backend_0).*", re.MULTILINE | re.IGNORECASE)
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
    delimiter = max(",;\t", key=header[0].count)
    lines = text[header.start() :].splitlines()
    columns, *rows = (
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    )
    columns = [column.lower() for column in columns]
    ops = sorted((_row(columns, row) for row in rows if any(row)), key=_line_number)
    placements = [op for op in ops if backends.is_work(op.type)]
    return _plan(None, named_by_order(placements, function) if function else placements)


def _row(columns: list[str], row: list[str]) -> Placement:
    if (spilled := len(row) - len(columns)) < 0:
        raise PlanError(f"has too few cells in the row that starts with {row[0]!r}")
    # The engine's message is not quoted, so commas in it spill into further cells.
    start = columns.index("invalid_0")
    message = ", ".join(filter(None, row[start : start + spilled + 1]))
    cells = dict(zip(columns, [*row[:start], message, *row[start + spilled + 1 :]], strict=True))
    slots = [name.removeprefix("backend_") for name in columns if name.startswith("backend_")]
    times = {cells[f"backend_{slot}"]: cells[f"est_time_{slot}"] for slot in slots}
    estimates = {backend: float(ms) for backend, ms in times.items() if ms}
    name, op_type, selected = cells["debugname"], cells["optype"], cells["selectedbackend"]
    return backends.placement(name, op_type, selected, times, estimates, message)


def _line_number(op: Placement) -> int:
    """A row has no output name, only `type:line:column`, which is its place in analytics.mil."""
    if not (match := re.search(r":(\d+):\d+$", op.name)):
        raise PlanError(f"has the DebugName {op.name!r}; expected type:line:column")
    return int(match[1])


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
