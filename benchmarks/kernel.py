"""The accumulator kernel against single-precision BLAS, on the same threads. Exits 1 past the goal.

python benchmarks/kernel.py
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from anescope.engine.arithmetic import kernel_note
from anescope.engine.arithmetic.accumulator import accumulate, thread_count

GOAL = 3.5
ROUNDS = 3
REPEATS = 10
BLAS_SPIN_S = 0.25
"""Idle BLAS threads spin for a while, and would take the cores from the kernel's."""

# Rows, depth, columns, and whether the weight is the left factor, as it is in a convolution.
SHAPES = {
    "MiniLM feed-forward": (128, 384, 1536, False),
    "SmolLM2 down projection": (128, 1536, 576, False),
    "ResNet-50 3x3 convolution": (128, 1152, 784, True),
    "square": (1024, 1024, 1024, False),
}


def best_s(work: Callable[[], object]) -> float:
    time.sleep(BLAS_SPIN_S)
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_s(rows: int, depth: int, columns: int, weight_first: bool) -> tuple[float, float]:
    """The kernel reads the weight as a model stores it, in fp16; BLAS is given it widened."""
    rng = np.random.default_rng(0)
    if weight_first:
        a = rng.normal(0, 0.1, (rows, depth)).astype(np.float16)
        b = rng.standard_normal((depth, columns), np.float32)
    else:
        a = rng.standard_normal((rows, depth), np.float32)
        b = rng.normal(0, 0.1, (columns, depth)).astype(np.float16).T
    kernel = partial(accumulate, a, b)
    blas = partial(np.matmul, a.astype(np.float32), b.astype(np.float32))
    kernel_s, blas_s = np.min([(best_s(kernel), best_s(blas)) for _ in range(ROUNDS)], axis=0)
    return kernel_s, blas_s


def main() -> int:
    if note := kernel_note():
        sys.exit(note)
    print(f"{f'threads: {thread_count()}':<28}{'kernel, ms':>12}{'BLAS, ms':>10}{'ratio':>7}")
    worst = 0.0
    for name, shape in SHAPES.items():
        kernel_s, blas_s = measure_s(*shape)
        worst = max(worst, kernel_s / blas_s)
        print(f"{name:<28}{kernel_s * 1e3:>12.2f}{blas_s * 1e3:>10.2f}{kernel_s / blas_s:>7.2f}")
    print(f"worst ratio {worst:.2f}, goal {GOAL}")
    return int(worst > GOAL)


if __name__ == "__main__":
    sys.exit(main())
