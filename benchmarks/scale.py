"""`check` on a decoder with 2.6 GB of weights, beside one of SmolLM2's size. Exits 1 past a goal.

    python -m benchmarks.scale [--scratch FOLDER] [--deep]

Each command is a process of its own, with one BLAS thread. Time is processor time. Memory is the
kernel's peak resident size, which includes the weights mapped at that moment, so it is an upper
bound on all other memory. On Linux the weights are dropped from the page cache before each command,
so that what it reads from disk shows how much of them it touched. Needs 2.7 GB of disk.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anescope.formats import write_package
from benchmarks.decoder import Dimensions, culprit, decoder

SMOLLM2 = Dimensions(layers=30, width=576, hidden=1536, key_heads=3)
WIDE = Dimensions(layers=25, width=2048, hidden=6144, key_heads=8)
DEEP = replace(SMOLLM2, layers=360)

TIME_GOAL = 1.2
"""The growth in time, over the growth in weights."""
MEMORY_GOAL_BYTES = 1.5e9
UNREAD_GOAL = 0.01
"""The share of the weights that counts as none: headers are read, and the kernel reads ahead."""
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    peak_bytes: int
    read_bytes: int
    report: dict


@dataclass(frozen=True)
class Case:
    weight_bytes: int
    usage: dict[str, Usage]
    """By verb."""


def write(size: Dimensions, faulty: bool, folder: Path) -> None:
    write_package(decoder(size, faulty=faulty), folder / "Decoder.mlpackage")
    tokens = np.random.default_rng(0).integers(size.vocabulary, size=(1, size.tokens))
    np.savez(folder / "inputs.npz", input_ids=tokens.astype(np.int32))


def uncache(path: Path) -> None:
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(*arguments: object) -> Usage:
    command = [sys.executable, "-m", "anescope", *map(str, arguments), "--json", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | ONE_THREAD) as child:
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in (0, 1):
        sys.exit(f"anescope {arguments[0]} ended with status {code}.")
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(used.ru_utime + used.ru_stime, peak, 512 * used.ru_inblock, json.loads(output))


def run_case(size: Dimensions, faulty: bool, scratch: Path | None) -> Case:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        # Written elsewhere, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, size, faulty, folder).result()
        weights = next(folder.rglob("weight.bin"))
        options = {"check": ["-i", folder / "inputs.npz"]}
        if not faulty:
            options |= {"inspect": [], "profile": ["--predict"]}
        usage = {}
        for verb in options:
            uncache(weights)
            used = usage[verb] = measure(verb, folder / "Decoder.mlpackage", *options[verb])
            print(
                f"{weights.stat().st_size / 1e6:7,.0f} MB  {'faulty' if faulty else 'healthy':9}"
                f"{verb:8}{used.cpu_s:7.1f} s{used.peak_bytes / 1e6:8,.0f} MB"
                f"{used.read_bytes / 1e6:10,.1f} MB",
                flush=True,
            )
        require_diagnosis(usage["check"].report, culprit(size) if faulty else None)
        return Case(weights.stat().st_size, usage)


def require_diagnosis(report: dict, planted: str | None) -> None:
    """A wrong answer would make the timing meaningless."""
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    blamed = (errors[0]["op"] or {}).get("name", errors[0]["rule"]) if errors else None
    if blamed != planted:
        sys.exit(f"check blamed {blamed}, and should have blamed {planted}.")


def goals(small: Case, large: Case) -> dict[str, bool]:
    """Whether each goal is met, by the sentence that states it."""
    check = large.usage["check"]
    weights = large.weight_bytes / small.weight_bytes
    time = check.cpu_s / small.usage["check"].cpu_s
    growth = f"{weights:.1f} times the weights take {time:.1f} times as long"
    memory = f"check peaks at {check.peak_bytes / 1e9:.2f} GB"
    met = {
        f"{growth}, goal {TIME_GOAL * weights:.1f}": time <= TIME_GOAL * weights,
        f"{memory}, goal {MEMORY_GOAL_BYTES / 1e9:g}": check.peak_bytes <= MEMORY_GOAL_BYTES,
    }
    for verb in sorted(large.usage.keys() - {"check"}):
        share = large.usage[verb].read_bytes / large.weight_bytes
        if check.read_bytes < large.weight_bytes / 2:
            print(f"What {verb} reads was not measured: this file system does not count reads.")
        else:
            met[f"{verb} reads {share:.2%} of them, goal {UNREAD_GOAL:.0%}"] = share <= UNREAD_GOAL
    return met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scratch", type=Path, help="a folder on a disk, for the models")
    parser.add_argument("--deep", action="store_true", help="grow by layers instead of by width")
    options = parser.parse_args()
    sizes = SMOLLM2, DEEP if options.deep else WIDE
    print(f"{'weights':>10}  {'model':9}{'verb':8}{'time':>9}{'memory':>11}{'from disk':>13}")
    cases = {
        name: [run_case(size, name == "faulty", options.scratch) for size in sizes]
        for name in ("healthy", "faulty")
    }
    met = {f"{name}: {goal}": ok for name in cases for goal, ok in goals(*cases[name]).items()}
    for goal, ok in met.items():
        print(goal if ok else f"{goal}  MISSED")
    return int(not all(met.values()))


if __name__ == "__main__":
    sys.exit(main())
