"""IOSurfaces, the shared memory through which the Neural Engine reads and writes tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_int32, c_uint32, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anescope.apple.probe.objc import Id, ObjCError, Runtime, c_function
from anescope.apple.probe.program import Program

_ROW_ALIGNMENT = 64


class Surface:
    """Zeroed bytes, which `cleanup` releases."""

    def __init__(self, runtime: Runtime, nbytes: int, cleanup: ExitStack) -> None:
        self._library, self._nbytes = runtime.iosurface, nbytes
        shape = dict.fromkeys(("Width", "BytesPerRow", "AllocSize"), nbytes)
        shape |= {"Height": 1, "BytesPerElement": 1, "PixelFormat": 0}
        properties = runtime.send("NSMutableDictionary", "dictionary")
        for name, value in shape.items():
            key = Id.in_dll(self._library, f"kIOSurface{name}")
            runtime.send(properties, "setObject:forKey:", value, key)
        create = c_function(self._library, "IOSurfaceCreate", c_void_p, c_void_p)
        self._handle = runtime.guarded(lambda: create(properties))
        if not self._handle:
            raise ObjCError(f"Cannot create an IOSurface of {nbytes:,} bytes.")
        cleanup.callback(c_function(runtime.foundation, "CFRelease", None, c_void_p), self._handle)
        with self.locked() as memory:
            memory[:] = 0
        self.wrapper = runtime.send("_ANEIOSurfaceObject", "objectWithIOSurface:", self._handle)

    @contextmanager
    def locked(self) -> Iterator[NDArray[np.uint8]]:
        lock, unlock = (
            c_function(self._library, name, c_int32, c_void_p, c_uint32, c_void_p)
            for name in ("IOSurfaceLock", "IOSurfaceUnlock")
        )
        if status := lock(self._handle, 0, None):
            raise ObjCError(f"Cannot lock an IOSurface: error {status & 0xFFFFFFFF:#x}.")
        try:
            locate = c_function(self._library, "IOSurfaceGetBaseAddress", c_void_p, c_void_p)
            memory = (ctypes.c_uint8 * self._nbytes).from_address(locate(self._handle))
            yield np.ctypeslib.as_array(memory)
        finally:
            unlock(self._handle, 0, None)


class TensorSurface(Surface):
    """The program's input or output, laid out as the loaded model asks.

    `port` is `LiveInputList` or `LiveOutputList` (tmc/apple, x/ane/compile.go).
    """

    def __init__(
        self, runtime: Runtime, model: Id, port: str, program: Program, cleanup: ExitStack
    ) -> None:
        self._size = program.size
        self._dtype = np.dtype({"fp32": np.float32, "fp16": np.float16}[program.precision])
        row = self._size.width * self._dtype.itemsize
        self._stride = _channel_stride(runtime, model, port) or row + -row % _ROW_ALIGNMENT
        if self._stride < row:
            raise ObjCError(f"The model's {port} has rows of {self._stride} bytes, not {row}.")
        super().__init__(runtime, self._size.channels * self._stride, cleanup)

    def write(self, values: NDArray[np.float32]) -> None:
        with self.locked() as memory:
            self._view(memory)[:] = values

    def read(self) -> NDArray[np.float32]:
        with self.locked() as memory:
            return self._view(memory).astype(np.float32)

    def _view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        shape = (self._size.channels, self._size.width)
        return np.ndarray(shape, self._dtype, memory, strides=(self._stride, self._dtype.itemsize))


def _channel_stride(runtime: Runtime, model: Id, port: str) -> int | None:
    layout = runtime.send(model, "modelAttributes")
    for key in ("NetworkStatusList", port):
        entries = runtime.send(layout, "objectForKey:", key)
        layout = (
            runtime.send(entries, "objectAtIndex:", 0) if runtime.send(entries, "count") else None
        )
    # The height is 1, so a channel's plane is one row, perhaps with more padding.
    for key in ("PlaneStride", "RowStride"):
        if isinstance(stride := runtime.unwrap(runtime.send(layout, "objectForKey:", key)), int):
            return stride
    return None
