"""Tells a recorded plan's format from its content, and reads it."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anescope.apple.device.records import RecordError
from anescope.apple.device.results import is_results
from anescope.apple.plans import analytics, logs, profiles, reports, segmentation
from anescope.apple.plans.matching import PlanError, matched
from anescope.engine.plan import ComputeUnits, Plan
from anescope.errors import InputError
from anescope.files import StrPath
from anescope.graph import Function

Format = tuple[str, Callable[[Any], bool], Callable[..., Plan]]
"""What to call it, how to know it, and how to read it."""

TEXT_FORMATS: tuple[Format, ...] = (
    ("analytics.mil", analytics.recognises, analytics.parse),
    ("segmentation analytics", segmentation.recognises_text, segmentation.parse_text),
    ("segmentation analytics", segmentation.recognises_csv, segmentation.parse_csv),
    ("an Espresso log", logs.recognises, logs.parse),
)
JSON_FORMATS: tuple[Format, ...] = (
    ("an Xcode performance report", lambda data: "deviceResults" in data, reports.parse_xcode),
    ("a WhisperKit compute plan", reports.is_whisperkit, reports.parse_whisperkit),
    (
        "a coreml-cli report",
        lambda data: {"hardware", "models"} <= set(data),
        reports.parse_coreml_cli,
    ),
    ("a saved profile", lambda data: "ordered_placements" in data, profiles.parse),
    ("device results", is_results, profiles.parse_device_results),
)
# What is missing or misshapen in a damaged file surfaces as one of these.
_DAMAGE = (
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    StopIteration,
    RecursionError,
    csv.Error,
    RecordError,
)


def read_plan(
    path: StrPath,
    function: Function | None = None,
    compute_units: ComputeUnits = "ane",
    case: str | None = None,
) -> Plan:
    """The plan in a file, or in a folder such as Xcode's `.mlperf` or a cache's bundle.

    With a function, the plan has one placement for each of its ops, and a plan of another model is
    refused. Without, it is as the file has it, and ops that the file does not name are `#index`.
    `compute_units` and `case` choose among the plans in device results.
    """
    file = _locate(Path(path))
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read the plan {file}: {error.strerror}.") from error
    try:
        return parse_plan(text, function, compute_units, case)
    except PlanError as error:
        raise InputError(f"{file} {error}.") from error


def parse_plan(
    text: str,
    function: Function | None = None,
    compute_units: ComputeUnits = "ane",
    case: str | None = None,
) -> Plan:
    """Raises PlanError."""
    if not text.strip():
        raise PlanError("is empty; if it is a log, Core ML found the model in its cache")
    text = text.replace("\xa0", " ")  # Text that is copied from a web page has these.
    content, formats = (
        (_json(text), JSON_FORMATS) if text.lstrip()[0] == "{" else (text, TEXT_FORMATS)
    )
    choice = (compute_units, case) if is_results(content) else ()
    if case is not None and not choice:
        raise PlanError("is not the results of `anescope device`, so --case has nothing to choose")
    for name, recognises, parse in formats:
        if recognises(content):
            try:
                plan = parse(content, function, *choice)
            except _DAMAGE as error:
                reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
                raise PlanError(f"looks like {name}, but is damaged ({reason})") from error
            if not plan.placements:
                raise PlanError("lists no ops")
            return matched(plan, function, partial=parse is logs.parse) if function else plan
    if "metadataOutputVersion" in text:
        raise PlanError("describes a compiled model's interface, but not where its ops run")
    *names, last = dict.fromkeys(name for name, _, _ in (*TEXT_FORMATS, *JSON_FORMATS))
    raise PlanError(f"is not a plan; expected {', '.join(names)} or {last}, in UTF-8")


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PlanError(f"is not valid JSON ({error})") from error


def _locate(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = sorted(path.glob("report.json")) or sorted(path.rglob("analytics.mil"))
    if len(found) != 1:
        amount = (
            f"{len(found)} files named analytics.mil"
            if found
            else "no report.json or analytics.mil"
        )
        raise InputError(f"The folder {path} holds {amount}; name the plan's file.")
    return found[0]
