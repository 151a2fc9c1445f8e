"""From demands to times. docs/cost-model.md gives the method and its measured error."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from anescope.engine.demand import Demand
from anescope.engine.work import Work

Bound = Literal["compute", "memory"]

CALIBRATION = Demand(
    convolution=0.94,
    product=2.32,
    attention=0.99,
    weights=1.26,
    elementwise=1.43,
    normalisation=1.51,
    layout=1.50,
    spill=0.62,
    task=1.20,
    sorting=1.0,
)
"""How much longer than its published rate each part takes, as fitted by benchmarks/latency."""

# Core ML's own rates for BNNS on the M4. No whole-model CPU timing has checked them.
CPU_GFLOPS = 754.5
CPU_GBPS = 60.85
CPU_OP_MS = 0.001


def tabulated(demands: Iterable[Demand]) -> NDArray[np.float64]:
    """A row for each op, and a column for each field of Demand."""
    return np.fromiter(chain.from_iterable(demands), float).reshape(-1, len(Demand._fields))


def ane_ms(table: NDArray[np.float64], scales: Demand = CALIBRATION) -> NDArray[np.float64]:
    """Each op's time. Weights stream while the cores multiply; everything else takes its turn."""
    part = _scaled(table, scales)
    overlapped = np.maximum(_arithmetic(part), part.weights)
    passes = part.elementwise + part.normalisation + part.layout + part.spill + part.sorting
    return overlapped + passes + part.task


def ane_bounds(table: NDArray[np.float64]) -> list[Bound]:
    """Whether each op spends most of its time multiplying, or moving data."""
    part = _scaled(table, CALIBRATION)
    multiplying = _arithmetic(part) > np.maximum(part.weights, ane_ms(table) / 2)
    return ["compute" if busy else "memory" for busy in multiplying]


def cpu_ms(work: Work) -> float:
    return CPU_OP_MS + max(work.flops / CPU_GFLOPS, work.total_bytes / CPU_GBPS) / 1e6


def cpu_bound(work: Work) -> Bound:
    return "compute" if work.flops / CPU_GFLOPS > work.total_bytes / CPU_GBPS else "memory"


def _scaled(table: NDArray[np.float64], scales: Demand) -> Any:
    """A Demand whose fields are columns."""
    return Demand(*(table * scales).T)


def _arithmetic(part: Any) -> NDArray[Any]:
    return part.convolution + part.product + part.attention
