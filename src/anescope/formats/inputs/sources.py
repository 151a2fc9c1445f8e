"""Everything that `-i` takes, turned into samples."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anescope.errors import InputError, listed
from anescope.files import StrPath
from anescope.formats.inputs.binding import Sample, bind_inputs, expanded, read_value
from anescope.formats.inputs.generation import generate_inputs
from anescope.formats.inputs.images import is_picture
from anescope.formats.inputs.slots import input_slots
from anescope.graph import Function
from anescope.phrases import count

Source = Mapping[str, Any] | Sample | StrPath
Inputs = Source | Sequence[Source] | None

_SUFFIXES = {".npz", ".npy", ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}


def read_samples(function: Function, inputs: Inputs) -> list[Sample]:
    """One sample for each mapping, file and entry of a folder; a generated one if there are none.

    `NAME=FILE` strings together make one sample, until a name repeats. Beside other sources, they
    go into each of those samples.
    """
    several = isinstance(inputs, list | tuple)
    sources: list[Any] = list(inputs) if several else [inputs]  # type: ignore[arg-type]
    if inputs is None or not sources or (isinstance(inputs, Mapping) and not inputs):
        return [generate_inputs(function)]
    groups = _grouped([source for source in sources if _is_assignment(source)])
    whole = [source for source in sources if not _is_assignment(source)]
    if not whole:
        return [bind_inputs(function, group, _title(group)) for group in groups]
    if len(groups) > 1:
        raise InputError("NAME=FILE goes into every other sample, so no name may be given twice.")
    shared = groups[0] if groups else {}
    return [
        sample
        for number, source in enumerate(whole, 1)
        for sample in _samples(
            function, source, shared, f"sample {number}" if several else "inputs"
        )
    ]


def input_files(source: str) -> list[Path]:
    """The files that one `-i` may read."""
    path = expanded(source.partition("=")[2] if _is_assignment(source) else source)
    if not path.is_dir():
        return [path]
    entries = (*path.glob("*"), *path.glob("*/*"))
    return [entry for entry in entries if entry.suffix.lower() in _SUFFIXES]


def _is_assignment(source: object) -> bool:
    return isinstance(source, str) and "=" in source[1:] and not os.path.lexists(source)


def _grouped(assignments: Sequence[str]) -> list[dict[str, Path]]:
    groups: list[dict[str, Path]] = []
    for assignment in assignments:
        name, _, path = assignment.partition("=")
        if not path:
            raise InputError(f"{assignment!r} names no file; expected NAME=FILE.")
        if not groups or name in groups[-1]:
            groups.append({})
        groups[-1][name] = Path(path)
    return groups


def _title(group: Mapping[str, Path]) -> str:
    return ", ".join(path.name for path in group.values())


def _samples(
    function: Function, source: Any, shared: Mapping[str, Path], name: str
) -> list[Sample]:
    if isinstance(source, Sample):
        return [source]
    if not isinstance(source, str | os.PathLike):
        return [bind_inputs(function, _named(function, source, shared), name)]
    path = expanded(source)
    if path.is_dir():
        return _folder(function, path, shared)
    return [_bound(function, read_value(path), shared, path)]


def _bound(function: Function, value: Any, shared: Mapping[str, Path], path: Path) -> Sample:
    """Errors name the file, since it may be one of many."""
    try:
        return bind_inputs(function, _named(function, value, shared), path.name or str(path))
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def _named(function: Function, value: Any, shared: Mapping[str, Path]) -> dict[str, Any]:
    """A bare array or picture goes to the one input that it can be meant for."""
    slots = input_slots(function)
    if isinstance(value, Mapping):
        if list(value) != ["arr_0"] or "arr_0" in slots:
            return {**value, **shared}
        value = value["arr_0"]  # what numpy.savez calls an array that was given no name
    if not (is_picture(value) or hasattr(value, "__array__")):
        raise InputError(
            f"Inputs are a mapping from name to array, or a file, not {type(value).__name__}."
        )
    free = [slot for slot in slots.values() if slot.name not in shared]
    if len(free) > 1 and is_picture(value):
        free = [slot for slot in free if slot.feature.kind == "image"] or free
    if len(free) > 1:
        free = [slot for slot in free if not slot.feature.optional] or free
    if len(free) > 1 and not is_picture(value):
        free = [slot for slot in free if slot.nearest(tuple(np.shape(value)))] or free
    if not free:
        raise InputError("The model has no input left for it.")
    if len(free) > 1:
        names = listed((slot.name for slot in free), "or")
        raise InputError(f"It could be the input {names}; say which with NAME=FILE.")
    return {free[0].name: value, **shared}


def _folder(function: Function, folder: Path, shared: Mapping[str, Path]) -> list[Sample]:
    """Files named after the inputs make one sample; otherwise each entry is its own."""
    entries = sorted(_visible(folder), key=_natural_order)
    usable = [e for e in entries if e.suffix.lower() in _SUFFIXES or _is_sample(function, e)]
    if not usable:
        raise InputError(f"The folder {folder} holds no .npz, .npy or image files.")
    if _is_sample(function, folder):
        samples = [_bound(function, {entry.stem: entry for entry in usable}, shared, folder)]
    else:
        samples = [sample for entry in usable for sample in _samples(function, entry, shared, "")]
    if others := [entry.name for entry in entries if entry not in usable]:
        note = f"Left out {count(len(others), 'entry', 'entries')} of {folder} that cannot be input"
        notes = (*samples[0].notes, f"{note}, such as {others[0]!r}.")
        samples[0] = replace(samples[0], notes=notes)
    return samples


def _is_sample(function: Function, folder: Path) -> bool:
    if not folder.is_dir():
        return False
    stems = [entry.stem for entry in _visible(folder) if entry.suffix.lower() in _SUFFIXES]
    named = set(stems) <= input_slots(function).keys()
    return named and 0 < len(stems) == len(set(stems)) and not any(folder.glob("*.npz"))


def _visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _natural_order(path: Path) -> list[str]:
    """`step2` before `step10`: for a stateful model, the order is the order of the calls."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]
