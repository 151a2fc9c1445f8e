"""Joins a recorded plan to a function, and refuses one that belongs to another model."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from anescope.apple.plans.backends import bare
from anescope.engine.plan import Placement, Plan
from anescope.graph import Function, Op
from anescope.phrases import count

# Compiling renames, adds and removes a few ops, so a plan of the right model may differ a little.
MOST_STRANGERS = 0.2
LEAST_COVERAGE = 0.5
# The compiler drops these, or gives them no device.
UNPLACED_TYPES = ("classify", "identity")


class PlanError(Exception):
    """What is wrong with a plan, as the predicate of a sentence about its file."""


def work(function: Function) -> list[Op]:
    return [op for op in function.ops if not op.is_constant]


def matched(plan: Plan, function: Function, *, partial: bool = False) -> Plan:
    """The plan with one placement for each of the function's ops, in its order, by its names.

    `partial` is for sources that may cover any part of a function, such as logs.
    """
    ops = work(function)
    found = _pair(plan.placements, ops)
    used = {id(placement) for placement in found.values()}
    strangers = [p for p in plan.placements if id(p) not in used]
    missing = [op for op in ops if op not in found and op.type not in UNPLACED_TYPES]
    if not found or len(strangers) > MOST_STRANGERS * len(plan.placements):
        raise PlanError(_foreign(plan, function, strangers))
    if len(found) < LEAST_COVERAGE * (len(found) + len(missing)) and not partial:
        raise PlanError(
            f"belongs to another model, or is cut short: it covers {len(found):,} of the "
            f"{count(len(found) + len(missing), 'op')} in function {function.name!r}"
        )
    notes = list(plan.notes)
    if strangers:
        notes.append(
            f"The plan lists {count(len(strangers), 'op')} that the model lacks, "
            f"such as {strangers[0].name!r} ({bare(strangers[0].type)})."
        )
    if missing:
        notes.append(
            f"The plan says nothing about {count(len(missing), 'op')}, "
            f"such as {missing[0].name!r} ({missing[0].type})."
        )
    placements = tuple(
        replace(found[op], name=op.name) if op in found else Placement(op.name, op.type, None)
        for op in ops
    )
    return replace(plan, function=function.name, placements=placements, notes=tuple(notes))


def named_by_order(placements: Sequence[Placement], function: Function) -> tuple[Placement, ...]:
    """Give names to the ops of a source that has only their types and order."""
    ops = [op for op in function.body.ops if not op.is_constant]
    theirs = Counter(bare(placement.type) for placement in placements)
    ops = [op for op in ops if op.type in theirs or op.type not in UNPLACED_TYPES]
    for index, (placement, op) in enumerate(zip(placements, ops, strict=False)):
        if bare(placement.type) != op.type:
            raise PlanError(
                f"belongs to another model: its op {index + 1} is of type {bare(placement.type)}, "
                f"where function {function.name!r} has {op.name!r} ({op.type})"
            )
    if len(placements) != len(ops):
        raise PlanError(
            f"belongs to another model, or is cut short: it has {count(len(placements), 'op')}, "
            f"and function {function.name!r} has {len(ops):,}"
        )
    return tuple(replace(p, name=op.name) for p, op in zip(placements, ops, strict=True))


def _pair(placements: Sequence[Placement], ops: Sequence[Op]) -> dict[Op, Placement]:
    """By first output and type. Ops without outputs, such as `write_state`, go by their order."""
    named = {(op.name, op.type): op for op in ops}
    unnamed: defaultdict[str, deque[Op]] = defaultdict(deque)
    for op in ops:
        if not op.outputs:
            unnamed[op.type].append(op)
    found: dict[Op, Placement] = {}
    for placement in placements:
        op_type = bare(placement.type)
        if own := named.get((placement.name, op_type)):
            found.setdefault(own, placement)
        elif unnamed[op_type]:
            found[unnamed[op_type].popleft()] = placement
    return found


def _foreign(plan: Plan, function: Function, strangers: Sequence[Placement]) -> str:
    if not strangers:
        return "lists no ops"
    if plan.function not in (None, "main", function.name):
        return f"describes the function {plan.function!r}, not {function.name!r}"
    return (
        f"belongs to another model: {len(strangers):,} of its "
        f"{count(len(plan.placements), 'op')}, such as {strangers[0].name!r} "
        f"({bare(strangers[0].type)}), are not in function {function.name!r}"
    )
