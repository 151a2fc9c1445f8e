"""Opens the optional C libraries. ctypes releases the GIL for the length of each call."""

from __future__ import annotations

import ctypes
import importlib.util


def library(name: str) -> ctypes.CDLL | None:
    """The library built as module `name`, or None if the install had no compiler."""
    spec = importlib.util.find_spec(name)
    return ctypes.CDLL(spec.origin) if spec and spec.origin else None
