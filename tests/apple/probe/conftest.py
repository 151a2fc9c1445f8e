import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from anescope.apple import host
from anescope.apple.probe import survey
from anescope.apple.probe.objc import Libraries


@pytest.fixture(scope="session")
def standin_library(tmp_path_factory):
    """standin.m, built against GNUstep. CI sets ANESCOPE_REQUIRE_OBJC so that it cannot skip."""
    lacking = pytest.fail if os.environ.get("ANESCOPE_REQUIRE_OBJC") else pytest.skip
    if not (shutil.which("gcc") and shutil.which("gnustep-config")):
        lacking("needs Debian's gobjc and libgnustep-base-dev")
    if not Path(_output("gcc", "-print-prog-name=cc1obj")[0]).is_absolute():
        lacking("needs Debian's gobjc")
    folder = tmp_path_factory.mktemp("objc")
    flags, libraries = (_output("gnustep-config", ask) for ask in ("--objc-flags", "--base-libs"))
    source = Path(__file__).with_name("standin.m")
    command = ["gcc", "-std=gnu11", *flags, "-shared", source, "-o", "standin.so", *libraries]
    subprocess.run(command, cwd=folder, check=True)
    return str(folder / "standin.so")


def _output(*command):
    return subprocess.check_output(command, text=True).split()


@dataclass
class Engine:
    folder: Path
    monkeypatch: pytest.MonkeyPatch

    def misbehave(self, *faults):
        self.monkeypatch.setenv("STANDIN_FAULTS", " ".join(faults))

    @property
    def steps(self):
        return (self.folder / "log").read_text().split()

    @property
    def litter(self):
        return [path for path in (self.folder / "tmp").rglob("*") if path.is_file()]


@pytest.fixture
def engine(standin_library, tmp_path, monkeypatch):
    """Makes this machine a Mac whose Neural Engine is the stand-in."""
    monkeypatch.setattr(host, "macos_version", lambda: (15, 6))
    monkeypatch.setattr(survey, "LIBRARIES", Libraries(*[standin_library] * 4))
    (tmp_path / "tmp").mkdir(mode=0o700)
    (tmp_path / "log").touch()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "log"))
    return Engine(tmp_path, monkeypatch)
