import argparse

import numpy as np

from anescope.engine.cost import CALIBRATION
from anescope.engine.latency import RANGE_FACTOR
from benchmarks.latency.fitting import PUBLISHED, fit, left_out_ratios, prepare
from benchmarks.latency.measurements import TIMINGS
from benchmarks.latency.probes import PROBES

GOAL_MEDIAN = 0.25
GOAL_INSIDE = 0.8


def scores(ratios):
    """The median relative error, and the share of timings inside the predicted range."""
    return np.median(np.abs(ratios - 1)), np.mean(np.abs(np.log(ratios)) <= np.log(RANGE_FACTOR))


def show(label, ratios):
    median, inside = scores(ratios)
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    print(f"{label:<28}{len(ratios):>8}{median:>14.0%}{inside:>10.0%}  {spread}")


def main():
    parser = argparse.ArgumentParser(description="Score the predicted latency.")
    parser.add_argument("--each", action="store_true", help="also print every timing")
    each = parser.parse_args().each
    cases = [prepare(timed) for timed in TIMINGS]
    probes = [prepare(timed, on_engine=True) for timed in PROBES]
    left_out = left_out_ratios(cases, probes)
    if each:
        for timed, ratio in zip(TIMINGS, left_out, strict=True):
            print(f"{timed.name:<34}{timed.chip:<10}{timed.ms:>9.2f} ms  x{ratio:.2f}")
    print(f"{'':<28}{'timings':>8}{'median error':>14}{'in range':>10}  predicted/measured")
    families = np.array([timed.family for timed in TIMINGS])
    for family in dict.fromkeys(families):
        show(family, left_out[families == family])
    show("All, each family left out", left_out)
    for label, scales in (("All, unfitted", PUBLISHED), ("All, as shipped (fitted)", CALIBRATION)):
        show(label, np.array([case.predicted_ms(scales) / case.timed.ms for case in cases]))
    print(
        "Fitted to all:",
        ", ".join(f"{k}={v:.2f}" for k, v in fit(probes + cases)._asdict().items()),
    )
    median, inside = scores(left_out)
    met = median <= GOAL_MEDIAN and inside >= GOAL_INSIDE
    goal = f"{GOAL_MEDIAN:.0%} median and {GOAL_INSIDE:.0%} in range"
    print(f"Goal, {goal}: {'met' if met else 'missed'}")


if __name__ == "__main__":
    main()
