"""Chooses the tensors to hold at another scale, and the power of two for each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from anescope.edit.rewrites.rescaling import SCALABLE, WEIGHTED, Rescaler
from anescope.edit.rewrites.rewrite import Evidence, Place, operand
from anescope.edit.surgery import Patch
from anescope.engine.arithmetic import accumulator, cliffs
from anescope.graph import Op
from anescope.interpreter import half

_CEILING = accumulator.LIMIT / 4
"""What a tensor's peak is brought down to, which leaves room for louder inputs."""
_LIFTED_CEILING = accumulator.LIMIT / 32
"""What it is lifted to. Lifting makes a risk where there was none, so it leaves more room."""
_MOST_LIFT = {"product": 10, "faint": 20}
_PRODUCTS = (*WEIGHTED, "matmul")
_SLICES = ("slice_by_index", "slice_by_size")


def scaled_streams(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    wanted: dict[str, int] = {}
    for op in evidence.ops("add", "sub"):
        if op.name in wanted or not _joins_tensors(evidence, op):
            continue
        stream = _stream(evidence, op)
        loud = [member for member in stream if evidence.peak(member.name) > _CEILING]
        writes = any(member.type in WEIGHTED for member in stream)
        wanted |= dict.fromkeys((member.name for member in stream), 0)
        if writes and evidence.blames(loud):
            shift = max(_excess(evidence.peak(member.name), _CEILING) for member in loud)
            wanted |= dict.fromkeys((member.name for member in stream), shift)
            yield Place(tuple(loud), f"k = 2^{shift}")
    _apply(evidence, patch, wanted)


def _joins_tensors(evidence: Evidence, op: Op) -> bool:
    return op.type in ("add", "sub") and evidence.with_scalar(op) is None


def _stream(evidence: Evidence, start: Op) -> list[Op]:
    """The sums that are chained to this one, and the layers that write to them, in order."""
    found, pending = {start}, [start]
    while pending:
        op = pending.pop()
        sources = [source for name in op.reads() if (source := evidence.producer(name))]
        for other in (*sources, *evidence.users(op)):
            if other not in found and _joins_tensors(evidence, other):
                found.add(other)
                pending.append(other)
        found.update(source for source in sources if source.type in WEIGHTED)
    return [op for op in evidence.function.ops if op in found]


def moved_scales(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    wanted = {}
    for op in evidence.ops(*SCALABLE):
        ceiling = cliffs.GAIN_LIMIT / 4 if op.type in _SLICES else _CEILING
        peak = evidence.peak(op.name)
        if op.type == "reduce_l2_norm":  # the Neural Engine stores the sum under the root
            ceiling = math.sqrt(_CEILING)
        if evidence.blames([op]) and peak > ceiling:
            wanted[op.name] = _excess(peak, ceiling)
            yield Place((op,), f"k = 2^{wanted[op.name]}")
    _apply(evidence, patch, wanted)


def lifted_scales(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    wanted = {}
    for op in evidence.ops(*SCALABLE):
        peak = evidence.peak(op.name)
        if not evidence.blames([op]) or not peak:
            continue
        kind = "product" if op.type in _PRODUCTS else "faint" if _is_faint(evidence, op) else None
        lift = min(-_excess(peak, _LIFTED_CEILING), _MOST_LIFT[kind]) if kind else 0
        if op.type in _PRODUCTS:
            factors = operand(op), operand(op, "y" if op.type == "matmul" else "weight")
            smaller = min(map(evidence.peak, factors))
            lift = min(lift, -_excess(smaller, _CEILING)) if smaller else 0
        if lift > 0:
            wanted[op.name] = -lift
            yield Place((op,), f"k = 2^{lift}")
    _apply(evidence, patch, wanted)


def _is_faint(evidence: Evidence, op: Op) -> bool:
    magnitudes = np.abs(evidence.tensors[op.name].sample)
    return bool(np.mean((magnitudes > 0) & (magnitudes < half.MIN_NORMAL)) > 0.25)


def _excess(peak: float, ceiling: float) -> int:
    """The power of two by which to divide the peak so that it is just under the ceiling."""
    return math.ceil(math.log2(peak / ceiling))


def _apply(evidence: Evidence, patch: Patch, wanted: Mapping[str, int]) -> None:
    if shifts := {name: shift for name, shift in wanted.items() if shift}:
        Rescaler(evidence, patch, shifts).run()
