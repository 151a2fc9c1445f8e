"""Totals: by op type, by device, and over timed predictions."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anescope.engine.cost import Bound
from anescope.engine.plan import Timing
from anescope.profiling.rows import OpRow, rate


@dataclass(frozen=True)
class Totals:
    """Sums over some ops. A sum is None if no op has the figure, and there are ops."""

    ops: tuple[OpRow, ...]
    ms: float | None
    cost: float | None
    flops: float | None
    bytes: float | None
    weight_bytes: float | None

    @classmethod
    def of(cls, ops: Iterable[OpRow]) -> Totals:
        ops = tuple(ops)

        def total(figure: str) -> float | None:
            known = [value for op in ops if (value := getattr(op, figure)) is not None]
            return sum(known) if known or not ops else None

        return cls(ops, *map(total, ("ms", "cost", "flops", "bytes", "weight_bytes")))

    @property
    def gbps(self) -> float | None:
        return rate(self.bytes, self.ms)

    @property
    def gflops(self) -> float | None:
        return rate(self.flops, self.ms)

    @property
    def bound(self) -> Bound | None:
        """What bounds the ops that take most of the time."""
        times: defaultdict[Bound, float] = defaultdict(float)
        for op in self.ops:
            if op.bound and op.ms:
                times[op.bound] += op.ms
        return max(times, key=times.__getitem__, default=None)


def by_type(rows: Iterable[OpRow]) -> dict[str, Totals]:
    """The slowest type first."""
    groups: defaultdict[str, list[OpRow]] = defaultdict(list)
    for row in rows:
        groups[row.type].append(row)
    totals = {type: Totals.of(ops) for type, ops in groups.items()}
    return dict(sorted(totals.items(), key=lambda item: (-(item[1].ms or 0), item[0])))


def slowest(rows: Iterable[OpRow], limit: int) -> Sequence[OpRow]:
    return sorted((row for row in rows if row.ms), key=lambda row: -(row.ms or 0))[:limit]


@dataclass(frozen=True)
class Measurement:
    """Real predictions. The rates divide the graph's work by the median."""

    runs: int
    median_ms: float
    mean_ms: float
    low_ms: float
    high_ms: float
    """The 10th and the 90th percentile."""
    gflops: float | None
    weight_gbps: float | None
    speedup: float | None
    """The sum of the ops' times, over the median."""

    @property
    def per_second(self) -> float:
        return 1000 / self.median_ms

    @classmethod
    def of(cls, timing: Timing | None, totals: Totals) -> Measurement | None:
        times = timing.predictions_ms if timing else ()
        if not times or (median := statistics.median(times)) <= 0:
            return None
        deciles = statistics.quantiles(times, n=10, method="inclusive") if times[1:] else times
        return cls(
            len(times),
            median,
            statistics.fmean(times),
            deciles[0],
            deciles[-1],
            rate(totals.flops, median),
            rate(totals.weight_bytes, median),
            totals.ms / median if totals.ms else None,
        )
