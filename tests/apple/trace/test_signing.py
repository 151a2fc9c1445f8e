"""Finding the real interpreter, and signing it."""

import plistlib
import shlex
from pathlib import Path

import pytest

from anescope.apple.trace import signing
from anescope.apple.trace.python import Python, ask, ignores_hook, real_binary, split_command
from anescope.errors import AnescopeError, InputError

APP = "Resources/Python.app/Contents/MacOS/Python"
FRAMEWORKS = {
    "homebrew": "Cellar/python@3.12/3.12.8/Frameworks/Python.framework/Versions/3.12",
    "python.org": "Library/Frameworks/Python.framework/Versions/3.12",
    "xcode": "Xcode.app/Contents/Developer/Library/Frameworks/Python3.framework/Versions/3.9",
}
PREFIXES = {
    "pyenv": ".pyenv/versions/3.12.8",
    "uv": ".local/share/uv/python/cpython-3.12.8-macos-aarch64-none",
    "conda": "miniforge3/envs/ml",
}


def write(path, text="", mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


@pytest.mark.parametrize("name", [*FRAMEWORKS, *PREFIXES])
def test_the_binary_behind_a_virtual_environment(tmp_path, name):
    root = tmp_path.resolve() / {**FRAMEWORKS, **PREFIXES}[name]
    expected = write(root / "bin/python3.12")
    if name in FRAMEWORKS:
        expected = write(root / APP)
    (root / "bin/python3").symlink_to("python3.12")
    link = tmp_path / "python"
    link.symlink_to(root / "bin/python3")

    found = Python(link, real_binary(link), Path())

    assert (found.binary, found.root) == (expected, root)
    assert found.direct == (expected if name in FRAMEWORKS else link)


def test_a_shim_is_seen_through(mac, python):
    shim = write(mac.folder / "shims/python", f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"')
    write(mac.folder / "json.py", "raise SystemExit('the working folder must not shadow')")

    found = ask(shim)

    assert (found.executable, found.binary) == (python, mac.folder / "base/bin/python3")


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ("#!{python}\n", []),
        ("#!{python} -u\r\n", ["-u"]),
        ("#!/usr/bin/env python3\n", []),
        ("""#!/bin/sh\n'''exec' "{python}" "$0" "$@"\n' '''\n""", []),
    ],
)
def test_a_script_is_launched_through_its_interpreter(tmp_path, monkeypatch, head, options):
    python = write(tmp_path / "python3")
    tool = write(tmp_path / "tool", head.format(python=python))
    monkeypatch.setenv("PATH", str(tmp_path))

    assert split_command(["tool", "-x"]) == (python, [*options, str(tool), "-x"])


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("-I x.py", "-I"),
        ("-uSc pass", "-S"),
        ("-W ignore -E x.py", "-E"),
        ("-Wignore::ImportWarning x.py -I", None),
        ("-m tool -S", None),
    ],
)
def test_options_that_skip_the_hook(line, option):
    assert ignores_hook(line.split()) == option


def test_a_framework_is_mirrored_without_touching_the_original(mac, monkeypatch):
    root = mac.folder / FRAMEWORKS["xcode"]
    binary = write(root / APP, "code", mode=0o555)
    seal = write(binary.parents[1] / "_CodeSignature/CodeResources", "Apple's")
    library = write(root / "Python3")
    python = Python(root / "bin/python3", binary, root)
    monkeypatch.setattr(signing, "ask", lambda *_: python)

    copy = signing.signed_copy(python)

    assert signing.is_entitled(copy)
    assert (copy.parent / "../../../../Python3").resolve() == library
    assert (binary.read_text(), seal.read_text()) == ("code", "Apple's")
    assert signing.signed_copy(python) == copy
    assert len(mac.calls("codesign", "--force")) == 1

    signing.sign_in_place(python)
    assert seal.read_text() == "sealed anew"
    signing.undo_signing(python)
    assert (binary.read_text(), seal.read_text()) == ("code", "Apple's")


@pytest.mark.parametrize("fault", ["codesign-fails", "signing-breaks"])
def test_signing_in_place_that_fails_is_rolled_back(mac, python, fault):
    mac.misbehave(fault)
    original = python.read_bytes()

    with pytest.raises(AnescopeError, match=r"codesign failed|does not run as Python"):
        signing.sign_in_place(ask(python))

    assert python.read_bytes() == original
    assert not signing.backup_path(ask(python)).exists()


def test_undo_does_not_bring_back_an_older_interpreter(mac):
    upgraded = write(mac.folder / "bin/python3", "new")
    python = Python(upgraded, upgraded, Path())
    write(signing.backup_path(python), "old")

    with pytest.raises(InputError, match="out of date"):
        signing.undo_signing(python)

    assert upgraded.read_text() == "new"


def test_the_real_codesign_recording(corpus):
    text = (corpus / "recordings" / "codesign" / "entitlements.txt").read_text("utf-8")

    assert signing.parse_entitlements(text) == {"com.apple.security.get-task-allow": True}


def test_entitlements_as_a_plist_or_absent():
    plist = plistlib.dumps({signing.ENTITLEMENT: False, "groups": ["a"]}).decode()

    assert signing.parse_entitlements(plist + "\0") == {signing.ENTITLEMENT: False}
    assert signing.parse_entitlements("") == {}
