"""Compile the device app's Swift on Linux against a stand-in Core ML, and run its tests.

Python writes a real project, `swift test` runs that project's own test bundle and the unit tests
in tests/apple/device/swift, and Python reads the results that Swift wrote. The stand-in proves our
logic, not Apple's signatures. The SwiftUI screen is left out.

    python scripts/swift_test.py [--chroot DIR] [--update-fixture]

It needs Swift 5.9 or later on the PATH, or in DIR: see docs/device.md.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from anescope.apple.device import read_results
from anescope.apple.device.transcript import current_case
from tests.apple.device import examples

# Swift finds its libraries through /proc. The mount is private, and ends with the command.
ENTER_CHROOT = 'mount -t proc proc "$0/proc" && exec chroot "$0" "$@"'


def swift(chroot: Path | None, *command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    if chroot:
        inside = [word.replace(str(chroot), "") for word in words]
        words = ["unshare", "--mount", "sh", "-c", ENTER_CHROOT, str(chroot), *inside]
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def require(step: str, holds: bool, done: subprocess.CompletedProcess[str]) -> None:
    if not holds:
        sys.exit(f"{done.stdout}\n{step}: FAILED")
    executed = [line.strip() for line in done.stdout.splitlines() if "Executed" in line]
    print(f"{step}: ok", *executed[-1:], flush=True)


def run(work: Path, chroot: Path | None, update_fixture: bool) -> None:
    project, package, attachments = work / "project", work / "package", work / "attachments"
    examples.write_every_example(work, project)
    attachments.mkdir()
    shutil.copytree(examples.HERE / "swift", package)
    for part in ("Logic", "Runner", "Tests"):
        shutil.copytree(project / part, package / "Tests" / part)

    done = swift(chroot, "swiftc", "-typecheck", *sorted(project.glob("Logic/*.swift")))
    require("The logic compiles without Core ML", done.returncode == 0, done)
    done = swift(chroot, "swiftc", "-parse", *sorted(project.glob("App/*.swift")))
    require("The app parses", done.returncode == 0, done)
    test = ["swift", "test", "--package-path", package]
    done = swift(chroot, *test, "--filter", "LogicTests")
    require("The unit tests pass", done.returncode == 0, done)

    environment = ["env", f"ANESCOPE_PROJECT={project}", f"ATTACHMENTS={attachments}"]
    done = swift(chroot, *environment, *test, "--skip-build", "--filter", "ModelTests")
    # Two of the examples are broken on purpose, and exactly their runs must fail.
    named = f"faulty on ane: {examples.FAULT}" in done.stdout
    require("The model tests fail where planted", named and "with 3 failures" in done.stdout, done)
    require("They say which case is running", current_case(done.stdout) == 7, done)

    results = read_results(attachments)
    examples.assert_as_planted(results)
    assert results.planned == tuple(case.name for case in results.cases)
    print(f"Python reads the results of {len(results.cases)} cases: ok")
    if update_fixture:
        keep(attachments)


def keep(attachments: Path) -> None:
    """Swift's own JSON in one file, untouched by our reader, and named for what it is."""
    files = [file for file in attachments.iterdir() if file.name != "manifest.json"]
    parts = [json.loads(file.read_bytes()) for file in files]
    cases = sorted((case for part in parts for case in part["cases"]), key=lambda c: c["name"])
    hardware = {**parts[0]["hardware"], "name": "Stand-in Core ML"}
    examples.FIXTURE.write_text(
        json.dumps({**parts[0], "hardware": hardware, "cases": cases}) + "\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chroot", type=Path, help="a system that has Swift; needs root")
    parser.add_argument("--update-fixture", action="store_true", help="keep the results")
    options = parser.parse_args()
    chroot = options.chroot and options.chroot.resolve()
    if not chroot and not shutil.which("swift"):
        sys.exit("There is no swift on the PATH; install it, or pass --chroot (docs/device.md).")
    with tempfile.TemporaryDirectory(dir=chroot and chroot / "tmp") as work:
        run(Path(work), chroot, options.update_fixture)


if __name__ == "__main__":
    main()
