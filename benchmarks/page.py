"""The size of the HTML report, and whether a huge one stalls the browser. Exits 1 past a goal.

python benchmarks/page.py [SmolLM2.mlpackage inputs.npz]
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import anescope
from anescope.graph.builder import Builder

SIZE_GOAL_MB = 3.0
STALL_FRAMES = 6
"""At 60 frames a second this is 100 ms, past which a response no longer feels immediate."""
OPS = 20_000

# Each step is timed from the start of one frame to the start of the next, so that layout and
# painting count too. An idle step gives the length of a frame.
MEASURE = """async () => {
  const $ = (selector) => document.querySelector(selector);
  const frame = () => new Promise((done) => requestAnimationFrame(() => done(performance.now())));
  const press = (selector, key) => $(selector).dispatchEvent(new KeyboardEvent("keydown", { key }));
  const queries = ["m", "mu", "mul", "mul_1", "mul_19", "tan", "cpu", "unsupported", "none", ""];
  const actions = {
    idle: () => {},
    scroll: (step) => {
      $("#table").scrollTop = ($("#table").scrollHeight * step) / 30;
      $("#table").dispatchEvent(new Event("scroll"));
    },
    search: (step) => {
      $("#search").value = queries[step % queries.length];
      $("#search").dispatchEvent(new Event("input"));
    },
    sort: (step) => document.querySelectorAll("#columns button")[step % 8].click(),
    select: () => press("#table", "PageDown"),
    zoom: (step) => press("#tracks", step % 2 ? "-" : "+"),
  };
  const times = {};
  for (const [name, act] of Object.entries(actions)) {
    $(name === "zoom" ? "#along" : "#ops").scrollIntoView({ block: "end" });
    times[name] = [];
    await frame();
    for (let step = 0; step < 30; step++) {
      const start = await frame();
      act(step);
      times[name].push((await frame()) - start);
    }
    times[name].sort((a, b) => a - b);
  }
  return times;
}"""


def huge_page(path: Path) -> Path:
    """Every tenth op is one that the engine refuses, and residual edges skip the others."""
    b = Builder()
    x = skipped = b.input("x", "fp16", (1, 512))
    for index in range(OPS):
        if index % 10 == 9:
            x = skipped = b.op("maximum", x=x, y=skipped)
        else:
            x = b.op("tan", x=x) if index % 10 == 5 else b.op("mul", x=x, y=0.5)
    return anescope.write_html(anescope.check(b.model([x])), path)


def is_smooth(path: Path) -> bool:
    if not (executable := shutil.which("chromium")):
        sys.exit("This benchmark needs chromium on PATH.")
    with sync_playwright() as driver:
        sandbox = os.geteuid() != 0
        browser = driver.chromium.launch(executable_path=executable, chromium_sandbox=sandbox)
        page = browser.new_page(viewport={"width": 1360, "height": 950})
        page.goto(path.as_uri())
        page.locator("#rows .row").first.wait_for()
        load_ms = page.evaluate("performance.getEntriesByType('navigation')[0].duration")
        times = page.evaluate(MEASURE)
    idle = times.pop("idle")
    frame_ms = idle[len(idle) // 2]
    print(f"{OPS:,} ops: {path.stat().st_size / 1e6:.1f} MB, loaded in {load_ms:.0f} ms")
    for name, spent in times.items():
        print(
            f"  {name:7}median {spent[len(spent) // 2]:3.0f} ms, worst {spent[-1]:3.0f} ms: "
            f"{spent[-1] / frame_ms:.1f} frames, goal {STALL_FRAMES}"
        )
    return all(spent[-1] <= STALL_FRAMES * frame_ms for spent in times.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", type=Path, help="a converted SmolLM2-135M")
    parser.add_argument("inputs", nargs="?", type=Path, help="its inputs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = is_smooth(huge_page(Path(scratch, "huge.html")))
        if given.model is None:
            print("No model was given, so the size of its page was not measured.")
            return int(not met)
        check = anescope.check(given.model, given.inputs)
        size_mb = anescope.write_html(check, Path(scratch, "model.html")).stat().st_size / 1e6
    print(f"{check.placement.total_ops:,} ops: {size_mb:.2f} MB, goal {SIZE_GOAL_MB:g}")
    return int(not (met and size_mb < SIZE_GOAL_MB))


if __name__ == "__main__":
    sys.exit(main())
