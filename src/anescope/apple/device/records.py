"""JSON as frozen dataclasses, checked against their annotations."""

from __future__ import annotations

import base64
import dataclasses
import difflib
import functools
import json
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from anescope.errors import InputError, listed
from anescope.formats.damage import read_json

T = TypeVar("T")

_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}
_NON_FINITE = ("nan", "inf", "-inf")
_hints = functools.cache(get_type_hints)


class RecordError(Exception):
    """What is wrong and where, as a clause: `cases[0].name is missing`."""


def read_document(path: Path, newest: int) -> dict[str, Any]:
    data = read_json(path)
    if not isinstance(data, dict):
        raise InputError(f"{path} holds {_shown(data)}; expected a JSON object.")
    if problem := too_new(data.get("format_version"), newest):
        raise InputError(f"{path} {problem}.")
    return data


def too_new(version: object, newest: int) -> str | None:
    """Why a file of this format version cannot be read, as the predicate of a sentence."""
    if not isinstance(version, int | float) or version <= newest:
        return None
    return f"has format version {version}, and this anescope reads up to {newest}; upgrade anescope"


def decode(kind: type[T], data: Any, *, strict: bool = False) -> T:
    """With `strict`, for files that people edit, an unknown key is taken for a typing error."""
    return _decode(kind, data, "", strict)


def encode(value: Any) -> Any:
    """The inverse of `decode`. Fields that are None are left out."""
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.tobytes()).decode()
        return {"type": value.dtype.name, "shape": list(value.shape), "data": data}
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items() if item is not None}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value


def _decode(kind: Any, data: Any, where: str, strict: bool) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return None if data is None else _decode(parts[0], data, where, strict)
    if origin is Literal:
        _require(data in parts, where, data, listed(parts, "or"))
        return data
    if origin is tuple:
        _require(isinstance(data, list), where, data, "a list")
        return tuple(_decode(parts[0], v, f"{where}[{i}]", strict) for i, v in enumerate(data))
    if kind in _NOUNS:
        numeric = kind is float and (type(data) is int or data in _NON_FINITE)
        whole = kind is int and type(data) is float and data.is_integer()
        _require(type(data) is kind or numeric or whole, where, data, _NOUNS[kind])
        return kind(data)
    _require(isinstance(data, dict), where, data, "an object")
    if origin is Mapping:
        return {key: _decode(parts[1], v, f"{where}.{key}", strict) for key, v in data.items()}
    if dataclasses.is_dataclass(kind):
        return _record(kind, data, f"{where}." if where else "", strict)
    return _tensor(data, where)


def _record(kind: Any, data: Mapping[str, Any], prefix: str, strict: bool) -> Any:
    hints = _hints(kind)
    for key in data if strict else ():
        if key not in hints:
            close = difflib.get_close_matches(key, hints, n=1) or list(hints)
            raise RecordError(f"there is no key {prefix + key!r}; expected {listed(close, 'or')}")
    for field in dataclasses.fields(kind):
        if field.name not in data and field.default is field.default_factory is dataclasses.MISSING:
            raise RecordError(f"{prefix}{field.name} is missing")
    return kind(
        **{
            key: _decode(hints[key], data[key], prefix + key, strict)
            for key in hints
            if key in data
        }
    )


def _tensor(data: Mapping[str, Any], where: str) -> Any:
    try:
        dtype = np.dtype(data["type"])
        array = np.frombuffer(base64.b64decode(data["data"]), dtype).reshape(data["shape"])
    except (KeyError, TypeError, ValueError) as error:
        raise RecordError(f"the tensor {where} is damaged ({error})") from error
    _require(dtype.kind in "fiub", f"{where}.type", data["type"], "a numeric type")
    return array


def _require(holds: bool, where: str, data: Any, expected: str) -> None:
    if not holds:
        raise RecordError(f"{where} is {_shown(data)}; expected {expected}")


def _shown(data: Any) -> str:
    spelled = json.dumps(data, ensure_ascii=False)
    return spelled if len(spelled) <= 40 else f"{spelled[:37]}..."
