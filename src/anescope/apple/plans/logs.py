"""Espresso's log: `[CostModelFeature]` estimates and `Unsupported op` reasons.

The compiler logs the whole program once for each backend, without naming it: the CPU's backends
first, then the engine (751K/Apple-Neural-Engine-Microarchitecture-Study-M6; M4, macOS 27). So an
op's first line is a CPU estimate, and the lines have to be split into passes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from anescope.apple.plans.backends import BOUNDARY_MARK, bare, is_work
from anescope.apple.plans.matching import PlanError, work
from anescope.engine.plan import Device, Placement, Plan
from anescope.graph import Function
from anescope.phrases import count

SOURCE = "Espresso's log"
MASK = "<private>"

_COST = re.compile(r"\[CostModelFeature\],(.*)")
_REFUSAL = re.compile(r"Unsupported op (\d+) \(([^)]*)\): *(.*\S)")
_MOST_PASSES = 4
# In the study's logs the CPU backends are within 15% of each other, and the engine 7 times faster.
_ACCELERATOR_RATIO = 3.0


@dataclass(frozen=True)
class _Line:
    name: str
    type: str
    features: Mapping[str, float | str]

    def figure(self, key: str) -> float | None:
        value = self.features.get(key)
        return value if isinstance(value, float) else None


def recognises(text: str) -> bool:
    signs = ("[CostModelFeature]", "Unsupported op", MASK, "com.apple.espresso", "[espresso]")
    return any(sign in text for sign in signs)


def is_masked(text: str) -> bool:
    """Whether the system hid lines that may have been estimates or reasons."""
    lines = (line.strip() for line in text.splitlines() if MASK in line)
    hints = ("[CostModelFeature]", "Unsupported op")
    return any(line.endswith(MASK) or any(hint in line for hint in hints) for line in lines)


def parse(text: str, function: Function | None) -> Plan:
    """A log has estimates and reasons, but does not say which device was chosen."""
    placements = estimates(text, function)
    if not placements and not _refusals(text):
        raise PlanError(
            "is masked: its values read <private>; record it again with OS_ACTIVITY_DT_MODE=YES "
            "in the environment of the process that loads the model"
            if is_masked(text)
            else "has no [CostModelFeature] or Unsupported op lines; Core ML logs them only when "
            "it compiles, not when it finds the model in its cache"
        )
    if not placements and function:
        placements = tuple(Placement(op.name, op.type, None) for op in work(function))
        if not {op_type for op_type, _ in _refusals(text)} & {p.type for p in placements}:
            raise PlanError("belongs to another model: it refuses only types of op that this lacks")
    elif not placements:
        placements = tuple(Placement(f"#{n}", op_type, None) for op_type, n in _refusals(text))
    plan = Plan(None, placements, "apple_estimate", SOURCE, log_masked=is_masked(text))
    return with_reasons(plan, text)


def estimates(
    text: str, function: Function | None, accelerator: Device = "ANE"
) -> tuple[Placement, ...]:
    """Each op's times, and the features of the last device that logged it."""
    lines = list(_lines(text))
    order = [op.name for op in function.ops] if function else []
    names = dict.fromkeys([*order, *(line.name for line in lines)])
    passes = _passes(lines, {name: index for index, name in enumerate(names)})
    by_name: defaultdict[str, dict[Device, _Line]] = defaultdict(dict)
    for device, members in zip(_devices(passes, accelerator), passes, strict=False):
        for line in members:
            by_name[line.name].setdefault(device, line)
    return tuple(_placement(by_name[name]) for name in names if name in by_name)


def with_reasons(plan: Plan, text: str) -> Plan:
    """Attach the log's reasons, which name an op only by its type and a number.

    They are paired in order with the ops of that type that the engine may have refused. If the
    counts differ, ops that are known to be refused share them.
    """
    by_type: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    for (op_type, _), reasons in sorted(_refusals(text).items()):
        by_type[op_type].append(reasons)
    placements, notes = list(plan.placements), list(plan.notes)
    candidates = defaultdict(list)
    for index, placement in enumerate(placements):
        if "ANE" not in (placement.supported or ()):
            candidates[bare(placement.type)].append(index)
    for op_type, given in by_type.items():
        indices = candidates[op_type]
        if len(indices) != len(given):
            pooled = tuple(dict.fromkeys(reason for reasons in given for reason in reasons))
            indices = [index for index in indices if placements[index].supported]
            notes.append(
                f"The log refuses {count(len(given), f'{op_type} op')} without saying which: "
                f"{'; '.join(pooled).rstrip('.')}."
            )
            given = [pooled] * len(indices)
        for index, reasons in zip(indices, given, strict=True):
            supported = placements[index].supported or frozenset({"CPU"})
            placements[index] = replace(placements[index], reasons=reasons, supported=supported)
    return replace(plan, placements=tuple(placements), notes=tuple(notes))


def _refusals(text: str) -> dict[tuple[str, int], tuple[str, ...]]:
    found: defaultdict[tuple[str, int], dict[str, None]] = defaultdict(dict)
    for number, op_type, reason in _REFUSAL.findall(text):
        if MASK not in op_type + reason and is_work(op_type):
            found[bare(op_type), int(number)][reason] = None
    return {key: tuple(reasons) for key, reasons in found.items()}


def _lines(text: str) -> Iterator[_Line]:
    for content in _COST.findall(text):
        cells = [cell for cell in map(str.strip, content.split(",")) if cell]
        if len(cells) > 3 and MASK not in (cells[0], cells[2]) and is_work(cells[2]):
            line = _Line(cells[0].removesuffix(BOUNDARY_MARK), cells[2], dict(_features(cells[3:])))
            if line.figure("Runtime") is not None:
                yield line


def _features(cells: Sequence[str]) -> Iterator[tuple[str, float | str]]:
    """Keys alternate with values, except that `Bound:Memory` stands alone."""
    remaining = iter(cells)
    for cell in remaining:
        key, alone, value = cell.partition(":")
        value = value if alone else next(remaining, "")
        key = "GB/s" if key.startswith("GBP/s") else key
        try:
            yield key, float(value)
        except ValueError:
            yield key, value


def _passes(lines: Sequence[_Line], position: Mapping[str, int]) -> list[list[_Line]]:
    """A pass goes through the program in order, so a step back starts the next one."""
    passes: list[list[_Line]] = []
    for line in lines:
        if not passes or position[line.name] <= position[passes[-1][-1].name]:
            passes.append([])
        passes[-1].append(line)
    if len(passes := _once(passes)) <= _MOST_PASSES:
        return passes
    # The lines are not in the order of the function's ops, so only a repeat shows a new pass.
    by_name: list[dict[str, _Line]] = []
    for line in lines:
        if not by_name or line.name in by_name[-1]:
            by_name.append({})
        by_name[-1][line.name] = line
    return _once([list(members.values()) for members in by_name])


def _once(passes: list[list[_Line]]) -> list[list[_Line]]:
    """The passes of one compilation, where the log holds several."""
    for period in (3, 4, 2):
        if len(passes) >= 2 * period and passes[period:] == passes[:-period]:
            return passes[:period]
    return passes


def _devices(passes: Sequence[Sequence[_Line]], accelerator: Device) -> list[Device]:
    peaks = [max(line.figure("GFLOP/s") or 0.0 for line in members) for members in passes]
    if len(passes) == 2 and peaks[1] > _ACCELERATOR_RATIO * peaks[0]:
        return ["CPU", accelerator]  # macOS 14 has one CPU backend.
    if len(passes) == _MOST_PASSES:
        # No recording shows the GPU's place in the order; the engine has the higher peak.
        return ["CPU", "CPU", "ANE", "GPU"] if peaks[2] > peaks[3] else ["CPU", "CPU", "GPU", "ANE"]
    return ["CPU", "CPU", accelerator]


def _placement(lines: Mapping[Device, _Line]) -> Placement:
    line = lines.get("ANE") or next(iter(lines.values()))
    runtime_ms = {device: each.figure("Runtime") or 0.0 for device, each in lines.items()}
    return Placement(
        line.name, line.type, None, frozenset(lines), runtime_ms, features=line.features
    )
