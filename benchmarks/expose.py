"""`anescope expose` beside opening and saving the same model with coremltools, as whole processes.

    python benchmarks/expose.py ZOO

ZOO holds a folder for each model, with a `model.mlpackage` in it. The goal is 3 times faster.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anescope

GOAL = 3.0
# coremltools would import these if it could, which takes several times longer than its own work.
OPEN_AND_SAVE = """
import sys
sys.modules.update(torch=None, transformers=None, sklearn=None)
import coremltools
coremltools.models.MLModel(sys.argv[1], skip_model_load=True).save(sys.argv[2])
"""


def processor_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(arguments, output, clock):
    # Both get a bytecode cache, as installed packages have. The first round fills it.
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(output.with_name("cache"))}
    command, start = [sys.executable, *arguments, output], clock()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | cache)
    elapsed = clock() - start
    shutil.rmtree(output)
    return elapsed


def compare(package, output, repeats, clock):
    """The best time of each, taken in turns so that both meet the same load."""
    computed = [op for op in anescope.load(package).function().ops if not op.is_constant]
    ours = ["-m", "anescope", "expose", package, computed[len(computed) // 2].name, "-o"]
    theirs = ["-c", OPEN_AND_SAVE, package]
    rounds = [
        (seconds(ours, output, clock), seconds(theirs, output, clock)) for _ in range(repeats)
    ]
    return tuple(map(min, zip(*rounds, strict=True)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    clock = processor_time if options.cpu else time.perf_counter
    packages = sorted(options.zoo.glob("*/model.mlpackage"))
    if not packages:
        parser.error(f"{options.zoo} holds no */model.mlpackage")

    print(f"{'model':26}{'expose':>9}{'coremltools':>13}{'faster':>9}")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for package in packages:
            ours, theirs = compare(package, Path(scratch, "out.mlpackage"), options.repeats, clock)
            ratios.append(theirs / ours)
            print(f"{package.parent.name:26}{ours:7.2f} s{theirs:11.2f} s{ratios[-1]:8.1f}x")
    print(f"Lowest: {min(ratios):.1f}x; the goal is {GOAL:g}x.")
    return 0 if min(ratios) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
