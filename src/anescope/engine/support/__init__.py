"""Whether the Neural Engine can run an op, judged from the graph alone."""

from __future__ import annotations

from anescope.engine.chips import Target
from anescope.engine.site import Site
from anescope.engine.support import general, particular
from anescope.engine.support.rules import Refusal, rule_behind
from anescope.graph.model import Function, Op

__all__ = ["Refusal", "refusal", "refusal_at", "rule_behind"]

# Where several checks fail, the order picks the message that the compiler was seen to give.
_CHECKS = (
    general.lowering,
    general.floats,
    particular.conditions,
    general.integers,
    general.shapes,
)


def refusal(function: Function, op: Op, target: Target) -> Refusal | None:
    """Why the engine cannot run an op; None if it can, and for a constant."""
    return None if op.is_constant else refusal_at(Site(function, op), target)


def refusal_at(site: Site, target: Target) -> Refusal | None:
    for check in _CHECKS:
        if found := check(site, target):
            return found
    return None
