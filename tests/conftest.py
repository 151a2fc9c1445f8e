import json
import os
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from anescope.cli import invoke
from anescope.cli.output import Output
from tests.schemas import violation

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"

if sys.platform == "darwin":
    # Its import parses the system's version, which `_never_live` blanks.
    import coremltools  # noqa: F401


@pytest.fixture(autouse=True)
def _never_live(monkeypatch):
    """On a Mac, `profile` and others would call Core ML. A test that wants a Mac pretends one."""
    monkeypatch.setattr("platform.mac_ver", lambda: ("", ("", "", ""), ""))
    older_mac = Path(__file__).parent / "standins" / "older_mac"
    monkeypatch.setenv("PYTHONPATH", str(older_mac), prepend=os.pathsep)


@pytest.fixture(scope="session")
def corpus():
    """Third-party models and recordings, which are not part of the project."""
    if not CORPUS.is_dir():
        pytest.skip("the corpus at ../shared/corpus is absent")
    return CORPUS


@pytest.fixture(scope="session")
def unpacked(corpus, tmp_path_factory):
    """`unpacked("ops")` is the folder of cases in the corpus's ops.tar.xz."""
    folders = {}

    def unpack(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            with tarfile.open(corpus / f"{name}.tar.xz") as archive:
                archive.extractall(folders[name], filter="data")
        return folders[name]

    return unpack


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process: `cli("check", path, "--json", "-").json`.

    Every result is held to its JSON Schema, whether or not the test asks for JSON.
    """
    monkeypatch.setenv("ANESCOPE_DEBUG", "1")
    emit = Output.emit

    def emit_valid(output, view, data):
        assert violation(data) is None
        emit(output, view, data)

    monkeypatch.setattr(Output, "emit", emit_valid)

    def run(*arguments):
        capsys.readouterr()
        status = invoke([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return run
