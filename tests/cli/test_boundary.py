import json
import subprocess
import sys
from pathlib import Path

import pytest

import anescope
from anescope.cli import VERBS
from anescope.files import creating
from anescope.report.terminal import text


def test_version(cli):
    assert cli("--version").out == f"anescope {anescope.__version__}\n"


@pytest.mark.parametrize("verb", VERBS)
def test_help_has_examples(cli, verb):
    done = cli(verb, "--help")
    assert done.status == 0
    assert f"  anescope {verb}" in done.out


@pytest.mark.parametrize("arguments", [["missing.mlpackage"], ["--no-such-flag"]])
def test_errors_are_json_too(cli, arguments):
    done = cli("check", *arguments, "--json", "-")
    assert done.status == done.json["error"]["exit_status"] == 2
    assert done.err == f"error: {done.json['error']['message']}\n"


def test_an_error_never_replaces_a_good_report(cli, tmp_path):
    report = tmp_path / "report.json"
    report.write_text('{"verdict": "ok"}')
    assert cli("check", "missing.mlpackage", "--json", report, "--force").status == 2
    assert json.loads(report.read_text()) == {"verdict": "ok"}


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with creating(tmp_path / "out", force=True) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {path.name: path.read_text() for path in Path(tmp_path).iterdir()} == {"out": "old"}


def test_escape_sequences_and_markup_stay_text():
    assert text("\x1b[2J[bold]x").plain == "\\x1b[2J[bold]x"


def test_importing_the_package_loads_nothing_heavy():
    probe = "import anescope, sys; print(*{'numpy', 'rich', 'coremltools'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", probe]).strip() == b""


def test_every_public_name_resolves():
    assert [name for name in anescope.__all__ if not hasattr(anescope, name)] == []
