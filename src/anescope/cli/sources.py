"""Keeps a command from writing over what it reads, or writing two results to one path."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from anescope.errors import InputError

_MODELS = ("model", "models", "against")
# --state and --baseline are left out, since updating those in place is what --force is for.
_FILES = ("expect", "recording", "plan")
_RESULTS = ("destination", "json", "html", "save", "save_state", "perfetto")


def files_read(given: Mapping[str, Any]) -> Iterator[Path]:
    """The files and models' folders that a command's parameters name."""
    yield from map(Path, _values(given, *_FILES))
    for model in _values(given, *_MODELS):
        from anescope.formats.locating import model_files

        yield from model_files(model)
    for source in _values(given, "inputs"):
        from anescope.formats.inputs import input_files

        yield from input_files(source)


def require_distinct_results(given: Mapping[str, Any]) -> None:
    paths = [os.path.realpath(path) for path in _values(given, *_RESULTS)]
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"Two results would both be written to {path}; name one differently.")


def _values(given: Mapping[str, Any], *names: str) -> Iterator[Any]:
    for value in filter(None, map(given.get, names)):
        yield from value if isinstance(value, tuple) else [value]
