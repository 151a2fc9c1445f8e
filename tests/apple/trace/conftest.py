import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from anescope.apple import host

TOOLS = Path(__file__).with_name("standins") / "tools.py"
BINDING = """\
class _MLModelProxy:
    def __init__(self, path, units, function, hints, asset):
        pass

    def predict(self, data, state):
        return {"y": 1 / data["x"]}

    def batchPredict(self, batch):
        return batch
"""


@dataclass
class Mac:
    """`folder` is the working folder, with a space and both quotes in its name."""

    folder: Path
    state: Path

    def misbehave(self, *faults):
        for fault in faults:
            (self.state / fault).touch()

    def calls(self, *prefix):
        calls = map(json.loads, (self.state / "calls").read_text().splitlines())
        return [call for call in calls if tuple(call[: len(prefix)]) == prefix]

    @property
    def traced_environment(self):
        return json.loads((self.state / "environment").read_text())


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Makes this machine a Mac with Xcode, whose tools are those of standins/tools.py."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-ins need Linux and a C compiler")
    state, folder = tmp_path / "tools", tmp_path / """Bob's "big" run"""
    state.mkdir()
    folder.mkdir()
    for tool in ("codesign", "xcrun", "open"):
        command = shlex.join([sys.executable, "-IS", str(TOOLS), str(state), tool])
        (state / tool).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (state / tool).chmod(0o755)
    monkeypatch.setattr(host, "macos_version", lambda: (15, 6))
    monkeypatch.setenv("PATH", f"{state}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ANESCOPE_CACHE", str(folder / "cache"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(folder)
    return Mac(folder, state)


@pytest.fixture
def python(mac):
    """A virtual environment's `python`, over a private copy of this interpreter.

    It has a stand-in for coremltools' binding, and no anescope.
    """
    base = mac.folder / "base" / "bin" / "python3"
    base.parent.mkdir(parents=True)
    shutil.copy(sys.executable, base)
    (base.parents[1] / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    subprocess.run([base, "-m", "venv", "--without-pip", mac.folder / "venv"], check=True)
    package = next(mac.folder.glob("venv/lib/*/site-packages")) / "coremltools"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "libcoremlpython.py").write_text(BINDING)
    return mac.folder / "venv" / "bin" / "python"
