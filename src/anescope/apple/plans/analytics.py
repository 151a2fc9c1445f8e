"""`analytics.mil`: the partitioner's copy of a program, with its verdict on every op.

It is scanned a line at a time rather than parsed as MIL, because it holds private types and ops
that change between systems, and only the attributes matter here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from anescope.apple.plans import backends
from anescope.apple.plans.matching import PlanError
from anescope.engine.plan import Placement, Plan
from anescope.errors import listed
from anescope.graph import Function
from anescope.graph.types import Shape, spell_shape

SOURCE = "analytics.mil"

_STRING = r'"((?:[^"\\]|\\.)*)"'
_FUNCTION = re.compile(r"\s*func\s+([^\s<(]+)")
_OP = re.compile(r"\s*(?:(?P<outputs>[^(]*?)\s=\s)?(?P<type>\w+)(?:<\w+>)?\(")
_TENSOR = re.compile(r"tensor<\w+,\s*\[([\d?, ]*)\]>")
_WEIGHT = re.compile(rf"\bweight = {_TENSOR.pattern}")
_SELECTED = re.compile(rf"\bSelectedBackend = [^(]*\({_STRING}")
_SUPPORT = re.compile(r"\bBackendSupport = [^(]*\(([^)]*)\)")
_ESTIMATES = re.compile(r"\bEstimatedRuntime = [^(]*\((\{[^)]*)\)")
_MESSAGES = re.compile(rf"\bValidationMessage = [^(]*\(\{{(?:\{{{_STRING}, {_STRING}\}},? ?)*")


def recognises(text: str) -> bool:
    return text.lstrip().startswith("program(")


def parse(text: str, function: Function | None) -> Plan:
    statements = dict(_statements(text))
    if not any("SelectedBackend" in line for lines in statements.values() for line in lines):
        raise PlanError("is a program without the partitioner's notes, not an analytics.mil")
    if not re.search(r";\s*\}\s*$", text[-200:]):
        raise PlanError("is cut short")
    name = _choose(list(statements), function)
    placements = []
    for line in statements[name]:
        if (head := _OP.match(line)) and backends.is_work(head["type"]):
            placements.append(_placement(head, line))
            if function:
                _compare_shapes(placements[-1].name, head["outputs"] or "", line, function)
    units = backends.units_seen(placements)
    return Plan(name, backends.with_shares(placements), "apple_estimate", SOURCE, units)


def _statements(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each function's lines."""
    lines: list[str] = []
    for line in text.splitlines():
        if match := _FUNCTION.match(line):
            yield match[1], (lines := [])
        else:
            lines.append(line)


def _choose(names: list[str], function: Function | None) -> str:
    if function and function.name in names:
        return function.name
    if function is None or len(names) == 1:
        return names[0]
    raise PlanError(f"describes the functions {listed(names)}, not {function.name!r}")


def _placement(head: re.Match[str], line: str) -> Placement:
    def found(pattern: re.Pattern[str], group: int = 1) -> str:
        match = pattern.search(line, head.end())
        return match[group] if match else ""

    estimates = re.findall(rf"\{{{_STRING},\s*([^}}]+)\}}", found(_ESTIMATES))
    messages = dict(re.findall(rf"\{{{_STRING}, {_STRING}\}}", found(_MESSAGES, 0)))
    return backends.placement(
        _first_output(head["outputs"] or ""),
        head["type"],
        found(_SELECTED),
        re.findall(_STRING, found(_SUPPORT)),
        {backend: _number(ms) for backend, ms in estimates},
        re.sub(r"\\(.)", r"\1", messages.get("ane", "")),
    )


def _first_output(declarations: str) -> str:
    """`a` in `tensor<fp16, [1, 2]> a, tensor<fp16, [1]> b`; empty for an op without outputs."""
    while (shorter := re.sub(r"<[^<>]*>", "", declarations)) != declarations:
        declarations = shorter
    return declarations.partition(",")[0].rpartition(" ")[2]


def _number(spelling: str) -> float:
    return float.fromhex(spelling) if "x" in spelling else float(spelling)


def _compare_shapes(name: str, outputs: str, line: str, function: Function) -> None:
    """Converters name ops alike in every model, so equal names alone prove little."""
    if (op := function.producers.get(name)) is None:
        return
    subjects = [(repr(name), _TENSOR.match(outputs), function.tensor_type(name))]
    if weight := op.inputs.get("weight"):
        subjects.append(
            (f"the weight of {name!r}", _WEIGHT.search(line), function.tensor_type(weight[0]))
        )
    for subject, match, ours in subjects:
        if match and ours and ours.shape:
            theirs = tuple(None if d == "?" else int(d) for d in re.findall(r"\d+|\?", match[1]))
            if not _compatible(theirs, ours.shape):
                raise PlanError(
                    f"belongs to another model or input shape: {subject} is "
                    f"{spell_shape(theirs)} there and {spell_shape(ours.shape)} here"
                )


def _compatible(theirs: Shape, ours: Shape) -> bool:
    pairs = zip(theirs, ours, strict=False)
    return len(theirs) == len(ours) and all(None in pair or pair[0] == pair[1] for pair in pairs)
