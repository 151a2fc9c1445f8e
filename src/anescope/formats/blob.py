"""Weight files, laid out as in coremltools' `mlmodel/src/MILBlob/Blob/StorageFormat.hpp`.

A 64-byte header is followed by a 64-byte record and the data for each tensor, all 64-byte aligned.
A program addresses the record.
"""

from __future__ import annotations

import mmap
import os
import struct
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from anescope.errors import ModelError
from anescope.formats.damage import confined, require_file
from anescope.formats.packing import Array, static, unpack
from anescope.graph import DType, TensorType, Type

MODEL_PATH = "@model_path/"
ALIGNMENT = 64
DTYPE_CODES = {
    DType.named(name): code
    for code, name in enumerate(
        (
            *("fp16", "fp32", "uint8", "int8", "bf16", "int16", "uint16", "int4", "uint1"),
            *("uint2", "uint4", "uint3", "uint6", "int32", "uint32", "fp8e4m3fn", "fp8e5m2"),
        ),
        start=1,
    )
}

_HEADER = struct.Struct("<II56x")  # count, version
_RECORD = struct.Struct("<IIQQQ32x")  # sentinel, dtype, bytes, data offset, padding bits
_VERSION = 2
_SENTINEL = 0xDEADBEEF
# The kernel maps pages around each one touched, so they are released in units as large.
_RELEASE_BYTES = 1 << 16
# A file this small may stay in memory, which spares each further run from faulting it in again.
_RESIDENT_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class WeightFile:
    """Opened and mapped on first use."""

    reference: str
    """As the program spells it: `@model_path/weights/weight.bin`."""
    path: Path | None
    """None for a program that was not read from a model's folder."""

    def require(self) -> Path:
        """The path, once the file is known to be there and not a stand-in. Reads no weight."""
        if self.path is None or not os.path.lexists(self.path):
            raise ModelError(
                f"The model's weights are missing: expected {self.path or self.reference}."
            )
        require_file(self.path)
        return self.path

    @cached_property
    def _opened(self) -> tuple[mmap.mmap, os.stat_result]:
        with self.require().open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), os.fstat(file.fileno())

    @property
    def nbytes(self) -> int:
        return len(self._opened[0])

    @property
    def replaced(self) -> bool:
        """Whether the path has come to name something other than the file that is mapped."""
        status = self._opened[1]
        return not (self.path and self.path.exists() and os.path.samestat(status, self.path.stat()))

    def data(self, offset: int, type: Type) -> Array:
        """A tensor's stored bytes. A large file's pages leave memory with their last view."""
        mapping = self._opened[0]
        start, nbytes = self.locate(offset, static(type)[0])
        data = np.frombuffer(mapping, np.uint8, nbytes, start)
        if len(mapping) > _RESIDENT_BYTES:
            span = min(offset, start), start + nbytes
            weakref.finalize(data, _release, mapping, *span).atexit = False
        return data

    def locate(self, offset: int, type: TensorType) -> tuple[int, int]:
        """Where a tensor's data starts, and its length, once its record is found to match."""
        self._require_length(offset + _RECORD.size)
        sentinel, code, nbytes, start, _ = _RECORD.unpack_from(self._opened[0], offset)
        if sentinel != _SENTINEL:
            raise ModelError(
                f"{self.path} has no weight at offset {offset:,}; "
                "it is damaged or belongs to another model."
            )
        if (code, nbytes) != (DTYPE_CODES.get(type.dtype), type.nbytes):
            stored = next((dtype for dtype in DTYPE_CODES if DTYPE_CODES[dtype] == code), "data")
            raise ModelError(
                f"{self.path} holds {nbytes:,} bytes of {stored} at offset {offset:,}, where the "
                f"program expects {type}; it is damaged or belongs to another model."
            )
        self._require_length(start + nbytes)
        return start, nbytes

    def _require_length(self, end: int) -> None:
        if end > self.nbytes:
            raise ModelError(
                f"A weight reaches byte {end:,}, past the end of {self.path} ({self.nbytes:,} "
                "bytes); the file is truncated or belongs to another model."
            )


def _release(mapping: mmap.mmap, start: int, end: int) -> None:
    start -= start % _RELEASE_BYTES
    if start < len(mapping):
        mapping.madvise(mmap.MADV_DONTNEED, start, end - start + -end % _RELEASE_BYTES)


@dataclass(frozen=True, slots=True)
class Blob:
    """The source of a constant that lies in a weight file."""

    file: WeightFile
    offset: int

    @property
    def external(self) -> bool:
        return True

    def read(self, type: Type) -> Array:
        return unpack(self.file.data(self.offset, type), type)


class Weights:
    """The weight files of one model. `folder` is the one that `@model_path` stands for."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder.absolute() if folder else None
        self._files: dict[str, WeightFile] = {}

    def blob(self, reference: str, offset: int) -> Blob:
        if reference not in self._files:
            relative = reference.removeprefix(MODEL_PATH)
            path = self._folder and confined(self._folder, relative, "A weight reference")
            self._files[reference] = WeightFile(reference, path)
        return Blob(self._files[reference], offset)


class BlobWriter:
    """Appends tensors to a weight file, new or not, that is open for reading and writing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(0)
        self._count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))[0]

    def append(self, data: Array, type: TensorType) -> int:
        """Store packed bytes, and return the offset by which a program refers to them."""
        end = max(self._file.seek(0, os.SEEK_END), _HEADER.size)
        offset = end + -end % ALIGNMENT
        padding_bits = 8 * data.size - (type.size or 0) * type.dtype.bits
        code, start = DTYPE_CODES[type.dtype], offset + _RECORD.size
        self._file.seek(offset)
        self._file.write(_RECORD.pack(_SENTINEL, code, data.size, start, padding_bits))
        self._file.write(data.data)
        self._count = (self._count + 1) % (1 << 32)
        self._file.seek(0)
        self._file.write(_HEADER.pack(self._count, _VERSION))
        return offset
