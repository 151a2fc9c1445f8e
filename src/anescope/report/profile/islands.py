"""Interruptions and their timeline, in the terminal and under anemll-profile's keys."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from rich.text import Text

from anescope.phrases import count, number
from anescope.profiling.breakdown import Totals
from anescope.profiling.interruptions import Interruptions, Island, Segment
from anescope.profiling.profile import Profile
from anescope.profiling.rows import OpRow
from anescope.report.terminal import View, heading, table, text

SHOWN_ISLANDS = 10
SHOWN_SEGMENTS = 12
BAR_CELLS = 72
EDGES = {"lead": "leading", "trail": "trailing", "all": "all"}


def show_interruptions(profile: Profile, basis: str) -> View:
    found = profile.interruptions
    if not found.ranked and not found.edge_runs:
        return
    yield heading(
        f"{found.focus} interruptions", f"{number(found.boundary_ms)} ms a switch; {basis} times"
    )
    if found.ranked:
        rows = (
            (
                island.id,
                _span(island.ops),
                island.device,
                f"{len(island.hard_ops)}/{len(island.ops)}",
                number(island.ms),
                number(island.penalty_ms),
                island.reason,
            )
            for island in found.ranked[:SHOWN_ISLANDS]
        )
        yield table([">#", ">ops", "on", ">hard", ">ms", ">total", "reason"], rows)
        total = f"{count(len(found.ranked), 'interruption')}, {number(found.penalty_ms)} ms in all"
        yield text(f"{total}. Hard ops are those that the ANE cannot run.", "dim")
    else:
        yield text("None.")
    yield heading("Timeline", f"{profile.function}; # {found.focus}, ! interruption, . ignored")
    yield _bar(found)
    yield text(_segments(found))


def _span(ops: Sequence[OpRow]) -> str:
    return f"{ops[0].index}-{ops[-1].index}" if len(ops) > 1 else str(ops[0].index)


def _bar(found: Interruptions) -> Text:
    """A cell covers several ops, and shows the worst of them, so that no interruption is lost."""
    marks = (("#", "green"), (".", "dim"), ("!", "bold red"))
    levels = [
        0 if segment.island is None else 1 if segment.island.edge_kind else 2
        for segment in found.timeline
        for _ in segment.ops
    ]
    cells = min(BAR_CELLS, len(levels))
    bounds = [cell * len(levels) // cells for cell in range(cells + 1)]
    return Text.assemble(*(marks[max(levels[a:b])] for a, b in pairwise(bounds)))


def _segments(found: Interruptions) -> str:
    def label(segment: Segment) -> str:
        place = f"{segment.device} {_span(segment.ops)}"
        if segment.island is None:
            return place
        if kind := segment.island.edge_kind:
            return f"{place} ({'whole function' if kind == 'all' else EDGES[kind]}, ignored)"
        return f"{place} (#{segment.island.id})"

    labels = [label(segment) for segment in found.timeline]
    if len(labels) > SHOWN_SEGMENTS:
        labels[SHOWN_SEGMENTS - 2 : -2] = [f"{len(labels) - SHOWN_SEGMENTS} more"]
    return " > ".join(labels)


def interruptions_json(profile: Profile) -> dict[str, Any]:
    found = profile.interruptions
    inner = _totals(found.ranked)
    every = _totals((*found.ranked, *found.edge_runs))
    hard = sum(len(island.hard_ops) for island in found.ranked)
    segments = [_segment(segment) for segment in found.timeline]
    return {
        "focus_device": found.focus,
        "non_focus_runs": len(found.ranked) + len(found.edge_runs),
        "graph_interruptions": len(found.ranked),
        "edge_runs_ignored": len(found.edge_runs),
        "interrupted_ops": len(inner.ops),
        "total_non_focus_ops": len(every.ops),
        "interrupted_cost": inner.cost,
        "total_non_focus_cost": every.cost,
        "estimated_switch_tax_ms": sum(island.switch_ms for island in found.ranked),
        "estimated_island_time_ms": inner.ms,
        "estimated_total_tax_ms": found.penalty_ms,
        "best_case_savings_ms": found.penalty_ms,
        "interrupted_soft_ops": len(inner.ops) - hard,
        "interrupted_hard_ops": hard,
        "interrupted_missing_runtime_ops": sum(op.ms is None for op in inner.ops),
        "interruptions": [_island(profile, island) for island in found.ranked],
        "edge_runs": [_island(profile, island) for island in found.edge_runs],
        "timeline_by_function": [{"function": profile.function, "segments": segments}],
    }


def _totals(islands: Iterable[Island]) -> Totals:
    return Totals.of(op for island in islands for op in island.ops)


def _island(profile: Profile, island: Island) -> dict[str, Any]:
    first, last, focus = island.ops[0], island.ops[-1], profile.interruptions.focus
    total = len(profile.ops) + profile.const_ops
    path = [focus] * bool(island.before) + [island.device] + [focus] * bool(island.after)
    return {
        "id": island.id,
        "function": profile.function,
        "start_index": first.index,
        "end_index": last.index,
        "prev_focus_index": island.before.index if island.before else -1,
        "next_focus_index": island.after.index if island.after else -1,
        "function_total_ops": total,
        "path": "->".join(path),
        "focus_device": focus,
        "device": island.device,
        "op_count": len(island.ops),
        "total_cost": Totals.of(island.ops).cost,
        "runtime_ms": island.ms,
        "switch_penalty_ms": island.switch_ms,
        "total_penalty_ms": island.penalty_ms,
        "soft_ops": len(island.ops) - len(island.hard_ops),
        "hard_ops": len(island.hard_ops),
        "missing_runtime_ops": sum(op.ms is None for op in island.ops),
        "reason": island.reason,
        "first_type": first.full_type,
        "last_type": last.full_type,
        "first_short_type": first.type,
        "last_short_type": last.type,
        "center_percent": ((first.index + last.index) / 2 + 0.5) / total * 100,
        "is_interruption": int(island.edge_kind is None),
        "edge_kind": island.edge_kind,
    }


def _segment(segment: Segment) -> dict[str, Any]:
    island = segment.island
    interrupts = island is not None and island.edge_kind is None
    edge = f"{EDGES[island.edge_kind]}_non_ane" if island and island.edge_kind else None
    return {
        "start_index": segment.ops[0].index,
        "end_index": segment.ops[-1].index,
        "device": segment.device,
        "kind": edge or ("interruption" if interrupts else "focus"),
        "interruption_id": island.id if island and interrupts else None,
    }
