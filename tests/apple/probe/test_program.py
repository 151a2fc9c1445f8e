import struct

import numpy as np
import pytest

import anescope
from anescope.apple.probe.program import WEIGHT_FILE, Size, build_program, sample_input
from anescope.apple.probe.survey import SWEEP


def run(folder, size, numerics):
    x = sample_input(size)[None, :, None, :]
    return x, anescope.run(folder, {"x": x}, numerics=numerics)["y"]


@pytest.mark.parametrize("numerics", ["fp32", "fp16", "ane"])
def test_the_emitted_program_is_the_identity(cli, tmp_path, numerics):
    assert cli("probe", "--emit", tmp_path / "identity").status == 0

    x, y = run(tmp_path / "identity", Size(), numerics)

    assert y.shape == (1, 64, 1, 32)
    np.testing.assert_array_equal(y, x)


def test_the_form_without_casts_is_the_identity(tmp_path):
    build_program(Size(5, 7), "fp16").write(tmp_path)

    x, y = run(tmp_path, Size(5, 7), "fp16")

    np.testing.assert_array_equal(y, x)
    assert "cast(" not in (tmp_path / "model.mil").read_text()


@pytest.mark.parametrize("size", SWEEP[2:], ids=str)
def test_each_chain_is_the_identity_without_a_zero_weight(tmp_path, size):
    narrow = Size(size.channels, 2, size.depth)
    program = build_program(narrow)
    program.write(tmp_path)

    x, y = run(tmp_path, narrow, "fp16")

    assert np.linalg.norm(y - x) / np.linalg.norm(x) < 0.005
    assert np.frombuffer(program.files[WEIGHT_FILE], np.float16, size.channels**2, 128).all()


def test_the_blob_has_its_record_at_64_and_its_data_at_128():
    blob = build_program(Size()).files[WEIGHT_FILE]

    assert struct.unpack_from("<II", blob) == (1, 2)
    assert struct.unpack_from("<IIQQ", blob, 64) == (0xDEADBEEF, 1, 8192, 128)
    assert blob[128:] == np.eye(64, dtype=np.float16).tobytes()


def test_emit_overwrites_only_on_request_and_only_its_own_files(cli, tmp_path):
    (tmp_path / "model.mil").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine too")

    assert "--force" in cli("probe", "--emit", tmp_path).err
    assert (tmp_path / "model.mil").read_text() == "mine"
    assert cli("probe", "--emit", tmp_path, "--force", "--channels", 8).status == 0
    assert "[1, 8, 1, 32]" in (tmp_path / "model.mil").read_text()
    assert (tmp_path / "notes.txt").read_text() == "mine too"
