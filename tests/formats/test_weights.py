import sys
from pathlib import Path

import numpy as np
import pytest

from anescope.formats.blob import BlobWriter, Weights
from anescope.formats.packing import pack, unpack
from anescope.graph import DType, TensorType


@pytest.mark.parametrize(
    ("dtype", "values", "stored"),
    [
        ("uint1", [1, 0, 0, 1, 0, 0, 0, 0, 1], "0901"),
        ("uint2", [3, 0, 1, 2, 1], "9301"),
        ("uint3", [1, 2, 7], "d101"),
        ("uint4", [1, 15, 3], "f103"),
        ("int4", [-1, 2, -8], "2f08"),
        ("uint6", [63, 1, 2, 32, 5], "7f208005"),
        ("bf16", [1.0, -2.5], "803f20c0"),
        ("fp8e4m3fn", [448, 2**-9, -1, np.nan], "7e01b87f"),
        ("fp8e5m2", [57344, 2**-16, -1, np.inf], "7b01bc7c"),
    ],
)
def test_stored_bytes(dtype, values, stored):
    type = TensorType(DType.named(dtype), (len(values),))
    np.testing.assert_array_equal(
        unpack(np.frombuffer(bytes.fromhex(stored), np.uint8), type), values
    )
    assert pack(np.array(values), type.dtype).tobytes().hex() == stored


def store(folder, array, dtype):
    type = TensorType(dtype, array.shape)
    with (folder / "weight.bin").open("w+b") as file:
        writer = BlobWriter(file)
        offset = [writer.append(pack(array, dtype), type) for _ in range(2)][-1]
    return Weights(folder).blob("@model_path/weight.bin", offset), type


@pytest.mark.parametrize("name", ["uint1", "uint2", "uint3", "uint4", "uint6", "int4", "int16"])
def test_files_are_the_ones_that_coremltools_writes(tmp_path, name):
    storage = pytest.importorskip("coremltools.libmilstoragepython")
    dtype = DType.named(name)
    low = 0 if name.startswith("u") else -(1 << dtype.bits - 1)
    values = np.random.default_rng(0).integers(low, low + (1 << dtype.bits), 37, dtype.numpy)
    writer = storage._BlobStorageWriter(str(tmp_path / "theirs.bin"))
    for _ in range(2):
        getattr(writer, f"write_{name}_data")(values)
    del writer

    blob, type = store(tmp_path, values, dtype)
    assert (tmp_path / "weight.bin").read_bytes() == (tmp_path / "theirs.bin").read_bytes()
    np.testing.assert_array_equal(blob.read(type), values)


def test_fp16_weights_are_views_of_the_file(tmp_path):
    blob, type = store(tmp_path, np.ones((8, 8)), DType.FP16)
    assert np.shares_memory(blob.read(type), blob.read(type))
    assert not blob.read(type).flags.writeable


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pages_leave_memory_with_the_last_view(tmp_path, monkeypatch):
    monkeypatch.setattr("anescope.formats.blob._RESIDENT_BYTES", 0)

    def resident_kb():
        mapping = Path("/proc/self/smaps").read_text().split(str(tmp_path / "weight.bin"))[1]
        return int(mapping.split("Rss:")[1].split()[0])

    blob, type = store(tmp_path, np.ones((2048, 2048), np.float16), DType.FP16)
    view = blob.read(type).T[1:]
    assert view.view(np.uint16).all()
    assert resident_kb() >= 8000
    del view
    assert resident_kb() < 4000
