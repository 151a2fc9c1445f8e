"""Integers that the converter narrowed to 16 bits."""

from __future__ import annotations

from anescope.edit.promote import INTEGERS, Flow, promote
from anescope.edit.rewrites.rewrite import Evidence, Place, Proposal
from anescope.graph import Op, TensorType


def wide_integers(evidence: Evidence) -> Proposal | None:
    function = evidence.function
    narrowed = [op for op in function.ops if op.name in evidence.blamed and _is_short(op)]
    if not narrowed:
        return None
    flow, names = Flow(function, INTEGERS), {op.name for op in narrowed}
    # Unlike a float, a wrapped integer is never nearly right, so every reader is taken in.
    while readers := {op.name for op in flow.readers(names)} - names:
        names |= readers
    widened = promote(function, flow.joined(names), INTEGERS)
    return Proposal(widened, tuple(Place((op,)) for op in narrowed), {})


def _is_short(op: Op) -> bool:
    return any(isinstance(v.type, TensorType) and v.type.dtype in INTEGERS for v in op.outputs)
