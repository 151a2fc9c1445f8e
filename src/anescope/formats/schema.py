"""Core ML's protobuf schema, taken from coremltools without the seconds that importing it costs.

The generated modules are loaded under a private package name. Protobuf keeps one class for each
message type, so messages pass freely between these modules and coremltools' own, whichever is
imported first. Use them as `schema.Model_pb2`, `schema.MIL_pb2` and so on.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

Message = Any
"""A protobuf message. The generated classes carry no type information."""

_PRIVATE = "_anescope_coreml_proto"


def __getattr__(name: str) -> Any:
    if not name.endswith("_pb2"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = _import_privately(name)
    except ImportError:
        module = importlib.import_module(f"coremltools.proto.{name}")
    globals()[name] = module
    return module


def _import_privately(name: str) -> ModuleType:
    if _PRIVATE not in sys.modules:
        found = importlib.util.find_spec("coremltools")
        folders = (found and found.submodule_search_locations) or ()
        package = ModuleType(_PRIVATE)
        package.__path__ = [str(Path(folder, "proto")) for folder in folders]
        sys.modules[_PRIVATE] = package
    return importlib.import_module(f"{_PRIVATE}.{name}")
