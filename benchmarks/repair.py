"""What `fix` makes of real models: `python benchmarks/repair.py [--numerics N] FOLDER...`.

Each folder is one of zoo.py's. The repair sees only the model and its inputs; the errors are
against PyTorch's outputs.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import anescope
from anescope.phrases import number, percent


def errors(model: Path, folder: Path) -> str:
    checked = anescope.check(model, folder / "inputs.npz", expect=folder / "expected.npz")
    narrow = (output for output in checked.outputs if output.numerics != "fp32")
    return ", ".join(f"{output.numerics} {percent(output.error)}" for output in narrow)


def report(folder: Path, numerics: str | None, scratch: Path) -> None:
    model, inputs = folder / "model.mlpackage", folder / "inputs.npz"
    fixed = anescope.fix(model, inputs, scratch / folder.name, numerics=numerics)
    print(f"{folder.name}: {fixed.outcome}", flush=True)
    if fixed.path is None or fixed.after is None:
        return
    old, new = fixed.before.placement, fixed.after.placement
    for edit in fixed.edits:
        print(f"  {edit.rule.id} x {len(edit.ops)} {edit.detail}")
    for v in fixed.verifications:
        print(f"  {v.sample} ({v.role}), {v.numerics}: {percent(v.before)} to {percent(v.after)}")
    print(f"  against PyTorch: {errors(fixed.path, folder)}")
    print(f"  interruptions: {old.interruptions} to {new.interruptions}")
    if old.latency and new.latency:
        print(f"  predicted ms: {number(old.latency.ms)} to {number(new.latency.ms)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--numerics", choices=["fp16", "ane"])
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in options.folders:
            report(folder, options.numerics, Path(scratch))
