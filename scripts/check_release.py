"""Install the committed HEAD in each way that a user can, outside the checkout, and use it.

    python scripts/check_release.py [--lowest] [PYTHON ...]

For each Python: a wheel, the source archive and a git URL, the last two with and without a C
compiler. `--lowest` pins the first Python's dependencies to their declared lower bounds.
Needs git, a C compiler and a package index.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGE = "src/anescope/"
NOT_RELEASED = (".ci/", ".github/", ".gitignore")
NO_COMPILER = {"CC": "no-such-compiler", "LDSHARED": "no-such-compiler"}
SLOW_NOTE = "The C kernel is not built"
REQUIREMENTS = "import importlib.metadata as m; print(*m.requires('anescope'), sep='\\n')"


class Failure(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def run(*command: object, status: int = 0, env: dict[str, str] | None = None) -> str:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [str(word) for word in command]
    done = subprocess.run(words, env=inherited | (env or {}), capture_output=True, text=True)
    said = f"{done.stdout[-2000:]}{done.stderr[-2000:]}"
    require(done.returncode == status, f"{' '.join(words)} exited {done.returncode}:\n{said}")
    return done.stdout


class Environment:
    def __init__(self, python: str, folder: Path) -> None:
        run(python, "-m", "venv", folder)
        self.folder, self.python = folder, folder / "bin" / "python"

    def pip(self, *arguments: object, compiler: bool = True) -> None:
        # A cached wheel would carry one case's compiler into the next.
        command = (self.python, "-m", "pip", "--no-cache-dir", *arguments)
        run(*command, env=None if compiler else NO_COMPILER)

    def anescope(self, *arguments: object, status: int = 0) -> dict:
        command = self.folder / "bin" / "anescope"
        return json.loads(run(command, *arguments, "--json", "-", status=status))

    def pin_lowest(self) -> None:
        lines = run(self.python, "-c", REQUIREMENTS).splitlines()
        pins = [re.sub(">=", "==", line, count=1) for line in lines if "extra ==" not in line]
        self.pip("install", *pins)


def build_archive(clone: Path, tracked: list[str], scratch: Path) -> Path:
    tools = Environment(sys.executable, scratch / "tools")
    tools.pip("install", "build")
    run(tools.python, "-m", "build", "--sdist", "--outdir", scratch, clone)
    (archive,) = scratch.glob("*.tar.gz")
    with tarfile.open(archive) as opened:
        held = {name.partition("/")[2] for name in opened.getnames()}
    missing = [name for name in tracked if name not in held and not name.startswith(NOT_RELEASED)]
    require(not missing, f"The source archive lacks {', '.join(missing)}.")
    return archive


def use(env: Environment, clone: Path, tracked: list[str], *, fast: bool) -> None:
    """The main job, and every file of the package: templates, assets and schemas included."""
    (package,) = env.folder.glob("lib/python3.??/site-packages/anescope")
    files = [name.removeprefix(PACKAGE) for name in tracked if name.startswith(PACKAGE)]
    missing = [name for name in files if not (package / name).is_file()]
    require(not missing, f"The installed package lacks {', '.join(missing)}.")
    sources = [name for name in files if re.fullmatch(r"(interpreter|engine)/.*\.c", name)]
    built = list(package.rglob("*.so"))
    require(len(built) == (len(sources) if fast else 0), f"The C libraries are {built}.")
    with tempfile.TemporaryDirectory() as name:
        model, inputs = Path(name, "Encoder.mlpackage"), Path(name, "inputs.npz")
        run(env.python, clone / "examples" / "tiny_encoder.py", name)
        page = Path(name, "report.html")
        report = env.anescope("check", model, "-i", inputs, "--html", page, status=1)
        require(page.is_file(), "check wrote no HTML report.")
        require(report["findings"][0]["rule"] == "overflow", "check missed the overflow.")
        warned = any(SLOW_NOTE in note for note in report["notes"])
        require(warned != fast, f"check's notes are {report['notes']}.")
        profile = env.anescope("profile", model, "--predict")
        require(profile["basis"]["placement"] == "predicted", "profile predicted nothing.")


def check_python(env: Environment, archive: Path, clone: Path, tracked: list[str]) -> int:
    """How many of the ways to install fail."""
    (wheel,) = env.folder.glob("*.whl")
    url = f"git+{clone.as_uri()}"
    cases = [
        ("wheel", wheel, False),
        *(("source archive", archive, compiler) for compiler in (True, False)),
        *(("git URL", url, compiler) for compiler in (True, False)),
    ]
    version, failures = run(env.python, "--version").strip(), 0
    for name, source, compiler in cases:
        try:
            env.pip("uninstall", "--yes", "anescope")
            env.pip("install", source, compiler=compiler)
            use(env, clone, tracked, fast=compiler or source is wheel)
            outcome = "ok"
        except Failure as failure:
            outcome, failures = f"FAILED\n{failure}", failures + 1
        tools = "compiler" if compiler else "no compiler"
        print(f"{version:16}{name:16}{tools:13}{outcome}", flush=True)
    return failures


def check(pythons: list[str], scratch: Path, *, lowest: bool) -> int:
    clone = scratch / "clone"
    run("git", "clone", "--quiet", CHECKOUT, clone)
    tracked = run("git", "-C", clone, "ls-files", "-z").rstrip("\0").split("\0")
    print(run("git", "-C", clone, "log", "-1", "--format=%h %s"), end="", flush=True)
    archive, failures = build_archive(clone, tracked, scratch), 0
    for index, python in enumerate(pythons):
        env = Environment(python, scratch / f"env{index}")
        env.pip("wheel", "--no-deps", "--wheel-dir", env.folder, archive)
        env.pip("install", *env.folder.glob("*.whl"), compiler=False)
        if lowest and index == 0:
            env.pin_lowest()
        failures += check_python(env, archive, clone, tracked)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pythons", nargs="*", metavar="PYTHON", default=[sys.executable])
    parser.add_argument("--lowest", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return int(check(options.pythons, Path(scratch), lowest=options.lowest) > 0)
        except (Failure, OSError) as failure:
            sys.exit(str(failure))


if __name__ == "__main__":
    sys.exit(main())
