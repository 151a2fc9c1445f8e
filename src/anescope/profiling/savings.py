"""Changes that would speed up the ops that are already on the engine, priced by the cost model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from anescope.engine import cost
from anescope.engine.demand import Demand
from anescope.engine.latency import Latency
from anescope.engine.planner import Forecast
from anescope.engine.work import size_of
from anescope.findings import Finding, Rule, Severity
from anescope.phrases import count, number, percent
from anescope.profiling import rules
from anescope.profiling.fallbacks import NOTABLE_SHARE, SAVING

PALETTE_BITS = 4
WORTH_A_REWRITE = 0.25
"""The share of the latency that a change to the whole model must save to be proposed."""


def saving_findings(placed: Sequence[Forecast], latency: Latency | None) -> Iterator[Finding]:
    """`placed` are the ops on the engine."""
    if latency is None or not placed:
        return
    now = cost.ane_ms([one.demand for one in placed])
    for rule, severity, least, change, what in _CHANGES:
        gains = now - cost.ane_ms([change(one) for one in placed])
        saving = float(gains.sum())
        if rule is rules.WEIGHT_BOUND:
            saving = min(saving, _unhidden_weights_ms(placed))
        if saving <= least * latency.ms:
            continue
        site = placed[int(gains.argmax())].site
        message = (
            f"{what} takes {number(saving)} ms in {count(int((gains > 0).sum()), 'op')}, "
            f"{percent(saving / latency.ms)} of the predicted latency."
        )
        op = site.function.ref(site.op)
        yield Finding(rule, severity, message, "predicted", op, evidence={SAVING: saving})


def _unhidden_weights_ms(placed: Sequence[Forecast]) -> float:
    """Weights may arrive during earlier ops: a 4-bit palette gains ResNet-50 only 7% on an A16."""
    streaming = cost.ane_ms([Demand(weights=one.demand.weights) for one in placed])
    working = cost.ane_ms([one.demand._replace(weights=0.0) for one in placed])
    return float(streaming.sum() - working.sum())


def _without_sorting(one: Forecast) -> Demand:
    return one.demand._replace(sorting=0.0)


def _without_layout(one: Forecast) -> Demand:
    return one.demand._replace(layout=0.0)


def _palettized(one: Forecast) -> Demand:
    if not (one.site.is_heavy and one.work and one.work.weight_bytes):
        return one.demand
    packed_bytes = size_of(one.site.shape(one.site.weight_parameter)) * PALETTE_BITS / 8
    left = min(packed_bytes / one.work.weight_bytes, 1.0)
    return one.demand._replace(weights=one.demand.weights * left)


_CHANGES: Sequence[tuple[Rule, Severity, float, Callable[[Forecast], Demand], str]] = (
    (rules.SLOW_TOPK, "warning", NOTABLE_SHARE, _without_sorting, "Sorting"),
    (rules.WEIGHT_BOUND, "note", WORTH_A_REWRITE, _palettized, "Waiting for weights above 4 bits"),
    (rules.LAYOUT, "note", WORTH_A_REWRITE, _without_layout, "Rearranging tensors"),
)
