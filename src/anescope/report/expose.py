"""What `expose` added, and where."""

from __future__ import annotations

from typing import Any

from anescope.edit.expose import Exposed, NewOutput
from anescope.errors import listed
from anescope.phrases import count
from anescope.report.json import document
from anescope.report.terminal import View, table, text


def show(exposed: Exposed) -> View:
    if exposed.path is None:
        yield text(f"Nothing to add, so nothing was written: {_already(exposed)}.", "bold")
        return
    yield text(f"Added {count(len(exposed.added), 'output')} in {exposed.path}", "bold")
    yield ""
    columns = {
        "output": [exposed.renamed.get(new.output, new.output) for new in exposed.added],
        "type": [str(new.type) for new in exposed.added],
        "function": [new.function for new in exposed.added],
        "note": [_note(new) for new in exposed.added],
    }
    shown = {title: cells for title, cells in columns.items() if set(cells) - {"", "main"}}
    yield table(list(shown), zip(*shown.values(), strict=True))
    if exposed.skipped:
        yield ""
        yield text(f"Skipped: {_already(exposed)}.")
    if exposed.renamed:
        changes = ", ".join(f"{old!r} to {new!r}" for old, new in exposed.renamed.items())
        yield ""
        yield text(f"Renamed, as an ML Program requires: {changes}.")


def to_json(exposed: Exposed) -> dict[str, Any]:
    added = [
        {
            "function": new.function,
            "tensor": new.tensor,
            "output": exposed.renamed.get(new.output, new.output),
            "dtype": str(new.type.dtype),
            "shape": new.type.shape,
            "notes": new.notes,
        }
        for new in exposed.added
    ]
    body = {"output_path": exposed.path, "added": added, "skipped": exposed.skipped}
    return document("expose", exposed.model, {**body, "renamed": exposed.renamed})


def _note(new: NewOutput) -> str:
    source = [f"the input {new.tensor}"] if new.output != new.tensor else []
    return "; ".join([*source, *new.notes])


def _already(exposed: Exposed) -> str:
    verb = "is already an output" if len(exposed.skipped) == 1 else "are already outputs"
    return f"{listed(exposed.skipped)} {verb}"
