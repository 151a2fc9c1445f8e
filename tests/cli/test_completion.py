import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from anescope.cli import anescope
from anescope.engine.chips import System
from tests import planted


def offered(line):
    *words, typed = line.split(" ")
    found = ShellComplete(anescope, {}, "anescope", "").get_completions(words, typed)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in found]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ex", ["expose", "extract", "explain"]),
        ("device r", ["results", "run"]),
        ("check --tol", ["--tolerance"]),
        ("check ", ["<file>"]),
        ("check model.mlpackage -i ", ["<file>"]),
        ("check model.mlpackage --json ", ["<file>"]),
        ("check model.mlpackage --chip a18", ["a18", "a18-pro"]),
        ("profile model.mlpackage --chip m5-", ["m5-pro", "m5-max"]),
        ("profile model.mlpackage --os ios2", ["ios26", "ios27"]),
        ("check model.mlpackage --limit ne", ["nesting="]),
        ("explain overf", ["overflow"]),
        ("check model.mlpackage -f ", ["main"]),
        ("expose model.mlpackage cul", ["culprit"]),
        ("run model.mlpackage --tap cul", ["culprit"]),
        ("expose missing.mlpackage ", []),
        ("run --tap ", []),
    ],
)
def test_what_is_offered(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted.squared_outlier().save(tmp_path)
    assert offered(line) == expected


def test_every_system_offered_exists():
    names = offered("check m --os ")
    assert names
    assert [System.named(name).name for name in names] == names


# Each loads the line that the manual gives, and asks for `anescope check --chip a18<Tab>`.
SCRIPTS = {
    "bash": """
        ((BASH_VERSINFO[0] > 4)) || exit 77
        eval "$(_ANESCOPE_COMPLETE=bash_source anescope)"
        COMP_WORDS=(anescope check --chip a18) COMP_CWORD=3
        _anescope_completion anescope
        echo "${COMPREPLY[@]}"
    """,
    "zsh": """
        compdef() { completer=$1 }
        compadd() { print ${(P)@[-1]} }
        eval "$(_ANESCOPE_COMPLETE=zsh_source anescope)"
        words=(anescope check --chip a18) CURRENT=4
        $completer
    """,
    "fish": """
        _ANESCOPE_COMPLETE=fish_source anescope | source
        complete --do-complete 'anescope check --chip a18'
    """,
}


@pytest.mark.parametrize("shell", SCRIPTS)
def test_in_a_real_shell(shell, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    done = subprocess.run([shell, "-c", SCRIPTS[shell]], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this bash is too old")
    assert (done.stdout.split(), done.stderr) == (["a18", "a18-pro"], "")
