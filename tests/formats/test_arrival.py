"""Models as they really arrive, and damaged ones."""

import json
import os
import shutil
import struct
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import anescope
from anescope.errors import InputError, ModelError
from anescope.formats import load, locate, write_package
from anescope.formats.manifest import MANIFEST, SPEC_PATH
from tests.formats.comparison import content
from tests.formats.samples import WEIGHTS_PATH, compile_like_xcode, edit_spec, two_layers

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture
def package(tmp_path):
    return write_package(two_layers(), tmp_path / "Net.mlpackage")


@pytest.fixture
def compiled(package):
    return compile_like_xcode(package, package.with_name("Compiled.mlmodelc"))


def assert_whole(path):
    assert content(load(path)) == content(two_layers())


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def zipped(folder, prefix, extra=()):
    archive = folder.with_name(f"{folder.name}.zip")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in files_in(folder):
            file.write(path, f"{prefix}{path.relative_to(folder)}")
        for name in extra:
            file.writestr(name, b"\0\5\26\7")
    return archive


@pytest.mark.parametrize(
    "spelling",
    [
        "Net.mlpackage/",
        "Net",
        "Net.MLPACKAGE",
        f"Net.mlpackage/{SPEC_PATH}",
        f"Net.mlpackage/{MANIFEST}",
        "Compiled",
        "Compiled.mlmodelc/model.mil",
    ],
)
def test_any_spelling_of_the_path_finds_the_model(compiled, spelling):
    assert_whole(f"{compiled.parent}/{spelling}")


@pytest.mark.parametrize("name", ["Net.MLPackage", "modèle final (2).mlpackage", "no extension"])
def test_any_name_will_do(package, name):
    assert_whole(package.rename(package.with_name(name)))


def test_a_path_from_inside_the_package(package, monkeypatch):
    monkeypatch.chdir(package)
    assert_whole(".")
    monkeypatch.chdir((package / SPEC_PATH).parent)
    model = load("model.mlmodel")
    monkeypatch.chdir("/")
    assert model.format == "mlpackage"
    assert content(model) == content(two_layers())


def test_a_bare_spec_finds_the_weights_beside_it_even_through_a_link(package, tmp_path):
    bare = (package / SPEC_PATH).parent.rename(tmp_path / "bare") / "model.mlmodel"
    (tmp_path / "link.mlmodel").symlink_to(bare)
    assert_whole(bare)
    assert_whole(tmp_path / "link.mlmodel")


@pytest.mark.parametrize("prefix", ["Net.mlpackage/", "", "release/v2/Net.mlpackage/"])
def test_a_zipped_package(package, prefix):
    archive = zipped(package, prefix, ["__MACOSX/Net.mlpackage/._Manifest.json", "._a.mlmodel"])
    assert_whole(archive)
    assert load(archive).path == archive
    assert (locate(archive).files / MANIFEST).is_file()


def test_a_zipped_compiled_model(compiled):
    assert_whole(zipped(compiled, "Compiled.mlmodelc/"))


@pytest.mark.parametrize("inner", ["", SPEC_PATH])
def test_links_into_a_hugging_face_cache(package, tmp_path, inner):
    (tmp_path / "blobs").mkdir()
    for index, path in enumerate(files_in(package)):
        blob = path.rename(tmp_path / "blobs" / f"{index:040x}")
        path.symlink_to(os.path.relpath(blob, path.parent))
    assert_whole(package / inner)
    copy = write_package(load(package / inner), tmp_path / "Copy.mlpackage")
    shutil.rmtree(tmp_path / "blobs")
    assert_whole(copy)
    with pytest.raises(ModelError, match=r"is a link to .* which does not exist"):
        load(package)


def test_read_only_files_are_read_and_their_copy_is_writable(package, tmp_path):
    for path in files_in(package):
        path.chmod(0o444)
    copy = write_package(load(package), tmp_path / "Copy.mlpackage")
    assert_whole(copy)
    assert all(path.stat().st_mode & 0o200 for path in files_in(copy))


def test_text_saved_on_windows(package, compiled):
    for path in (package / MANIFEST, compiled / "model.mil"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        assert_whole(path.parent)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "saved web page"),
        (b"", "is empty"),
    ],
)
@pytest.mark.parametrize(
    "file", [SPEC_PATH, MANIFEST, WEIGHTS_PATH, "../Compiled.mlmodelc/model.mil"]
)
def test_a_failed_download_is_named(cli, package, compiled, file, data, cause):
    (package / file).write_bytes(data)
    done = cli("run", compiled if file.endswith(".mil") else package)
    assert done.status == 2
    assert cause in done.err
    assert Path(file).name in done.err


@pytest.mark.parametrize(
    "file", [SPEC_PATH, MANIFEST, WEIGHTS_PATH, "../Compiled.mlmodelc/model.mil"]
)
def test_a_file_cut_at_any_point_is_refused(package, compiled, file):
    whole = (package / file).read_bytes().rstrip()
    for length in range(1, len(whole), len(whole) // 50):
        (package / file).write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"truncated|not valid JSON|line \d+"):
            content(load(compiled if file.endswith(".mil") else package))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rootModelIdentifier": "other"}, "does not list it"),
        ({"itemInfoEntries": []}, "lacks its"),
        ({"fileFormatVersion": "2.0.0"}, "format version 2.0.0"),
        ({"itemInfoEntries": {"a": {}}}, "no path"),
        ({"itemInfoEntries": {"a": {"path": "../../x.mlmodel"}}}, "leads outside"),
        ({"itemInfoEntries": {"a": {"path": "/x.mlmodel"}}}, "leads outside"),
        ({"itemInfoEntries": {"a": {"path": "a\0b"}}}, "no file can have"),
        ({"itemInfoEntries": {"a": {"path": "\ud800"}}}, "no file can have"),
        (
            {"itemInfoEntries": {"a": {"path": "."}}, "rootModelIdentifier": "a"},
            "not a regular file",
        ),
    ],
)
def test_a_broken_manifest(package, change, cause):
    file = package / MANIFEST
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ModelError, match=cause):
        load(package)


def first_blob(spec):
    ops = spec.mlProgram.functions["main"].block_specializations["CoreML8"].operations
    values = (op.attributes["val"] for op in ops if op.type == "const")
    return next(value.blobFileValue for value in values if value.HasField("blobFileValue"))


@pytest.mark.parametrize("reference", ["@model_path/../../../other.bin", "/other.bin", "../x.bin"])
def test_a_weight_reference_may_not_leave_the_model(package, compiled, reference):
    edit_spec(package, lambda spec: setattr(first_blob(spec), "fileName", reference))
    text = compiled / "model.mil"
    text.write_text(text.read_text().replace("@model_path/weights/weight.bin", reference))
    for path in (package, compiled):
        with pytest.raises(ModelError, match="leads outside the model"):
            load(path)


@pytest.mark.parametrize(("offset", "cause"), [(1 << 63, "past the end"), (128, "no weight at")])
def test_a_wrong_offset(package, offset, cause):
    edit_spec(package, lambda spec: setattr(first_blob(spec), "offset", offset))
    with pytest.raises(ModelError, match=cause):
        content(load(package))


def test_weights_of_another_model(package):
    with (package / WEIGHTS_PATH).open("r+b") as file:
        file.seek(68)
        file.write(struct.pack("<I", 2))
    with pytest.raises(ModelError, match=r"fp32 at offset 64, where the program expects fp16\[64"):
        content(load(package))


def test_a_model_without_weights_loads_but_does_not_run(package):
    (package / WEIGHTS_PATH).unlink()
    with pytest.raises(ModelError, match="weights are missing"):
        anescope.run(load(package), {"x": np.ones((1, 64), np.float16)})


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("../escaped", "leads outside"),
        ("..\\escaped", "leads outside"),
        ("a/" * 70 + "b", "--limit nesting"),
    ],
)
def test_a_bad_zip_is_refused_before_anything_is_unpacked(package, temporary, member, cause):
    with pytest.raises(ModelError, match=cause):
        load(zipped(package, "Net.mlpackage/", [member]))
    assert not list(temporary.iterdir())


def test_zips_that_are_cut_too_large_or_ambiguous(package, temporary):
    archive = zipped(package, "Net.mlpackage/", ["Other.mlmodel"])
    with anescope.override_limits(unpacked_bytes=10_000), pytest.raises(ModelError, match="limit"):
        load(archive)
    with pytest.raises(ModelError, match="several models"):
        load(archive)
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(ModelError, match="truncated or damaged"):
        load(archive)


def test_things_that_are_not_models(package, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x07")
    os.mkfifo(tmp_path / "pipe.mlmodel")
    causes = {
        "absent": "There is no model at",
        "model.onnx": "is an ONNX file",
        "pipe.mlmodel": "not a regular file",
        "": "such as 'Net.mlpackage'",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load(tmp_path / name)


def test_the_tensor_limit_can_be_raised(cli, compiled):
    text = compiled / "model.mil"
    text.write_text(text.read_text().replace("[1, 64]> active", "[1000000, 64000]> active"))
    assert "--limit tensor_bytes" in cli("inspect", compiled).err
    assert cli("inspect", compiled, "--limit", "tensor_bytes=1e12").status == 0
