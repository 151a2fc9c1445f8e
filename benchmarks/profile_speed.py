"""How fast a predicted profile is, as ratios within one run. Exits 1 past a goal.

python benchmarks/profile_speed.py [SmolLM2.mlpackage]
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from anescope.formats import write_package
from anescope.graph.builder import Builder

IMPORT_GOAL = 1.0
SCALING_GOAL = 12.0
REPEATS = 3
# A module that is None in sys.modules cannot be imported, as if it were not installed. The other
# frameworks that coremltools looks for are hidden too, since each would make its import slower.
HIDDEN = ("torch", "transformers", "sklearn", "scipy", "tensorflow", "xgboost")
IMPORT = f"import sys; sys.modules.update(dict.fromkeys({HIDDEN})); import coremltools"
IN_PROCESS = """
import sys, time
import anescope.formats, anescope.profiling.profile, anescope.report.profile
from anescope.cli import invoke
start = time.process_time()
status = invoke(sys.argv[1:])
print(time.process_time() - start, file=sys.stderr)
sys.exit(status)
"""


def python(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True)


def process_seconds(*arguments: object) -> tuple[float, float]:
    """The least elapsed time and the least CPU time of a Python process."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    runs = []
    for _ in range(REPEATS):
        started, used = time.perf_counter(), cpu()
        python(*arguments)
        runs.append((time.perf_counter() - started, cpu() - used))
    return min(run[0] for run in runs), min(run[1] for run in runs)


def chain(ops: int, path: Path) -> Path:
    """Every tenth op is one that the engine refuses, so the islands grow with the graph."""
    b = Builder()
    x = b.input("x", "fp16", (1, 64, 256, 256))
    for index in range(ops):
        x = b.op("tan", x=x) if index % 10 == 5 else b.op("mul", x=x, y=1.5)
    write_package(b.model([x]), path)
    return path


def profile_seconds(model: Path) -> float:
    """CPU time from loading to the printed report, without start-up, which would flatter it."""
    runs = (python("-c", IN_PROCESS, "profile", model, "--predict") for _ in range(REPEATS))
    return min(float(run.stderr.splitlines()[-1]) for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", type=Path, help="a converted SmolLM2-135M")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (
            profile_seconds(chain(ops, Path(scratch, f"{ops}.mlpackage"))) for ops in (2000, 20000)
        )
    met = large <= SCALING_GOAL * small
    print(
        f"2,000 ops {small:.2f} s, 20,000 ops {large:.2f} s: "
        f"{large / small:.1f} times, goal {SCALING_GOAL:g}"
    )
    if model is None:
        print("No model was given, so the comparison with importing coremltools did not run.")
        return int(not met)
    ours = process_seconds("-m", "anescope", "profile", model, "--predict")
    theirs = process_seconds("-c", IMPORT)
    for clock, own, other in zip(("elapsed", "CPU"), ours, theirs, strict=True):
        print(
            f"{clock}: profile {own:.2f} s, import coremltools {other:.2f} s: "
            f"{own / other:.2f} times, goal {IMPORT_GOAL:g}"
        )
    return int(not (met and ours[0] < IMPORT_GOAL * theirs[0]))


if __name__ == "__main__":
    sys.exit(main())
