"""The JSON envelope that every command shares."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from anescope.engine.chips import Target
from anescope.findings import Finding, Rule
from anescope.version import SCHEMA_VERSION, __version__


def document(command: str | None, model: object, body: Mapping[str, Any]) -> dict[str, Any]:
    """`model` is a path, a mapping that describes the model, or None."""
    if isinstance(model, PurePath | str):
        model = {"input_path": str(model)}
    head = {"tool": "anescope", "version": __version__, "schema": SCHEMA_VERSION}
    return plain({**head, "command": command, "model": model, **body})


def dumps(data: Mapping[str, Any]) -> str:
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def plain(value: Any) -> Any:
    """Dataclasses, arrays, paths and non-finite numbers as JSON's own types."""
    match value:
        case None | bool() | str() | int():
            return value
        case float():
            return float(value) if math.isfinite(value) else str(float(value))
        case np.generic() | np.ndarray():
            return plain(value.tolist())
        case Finding():
            fields = {name: item for name, item in _fields(value).items() if name != "advice"}
            return plain({**fields, "remedy": value.remedy})
        case Target():
            return {"chip": value.chip.name, "os": value.os.name}
        case Rule():
            return value.id
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case set() | frozenset():
            return [plain(item) for item in sorted(value)]
    return plain(_fields(value)) if dataclasses.is_dataclass(value) else str(value)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
