"""What an input is for, worked out from the ops that it reaches and from its name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from anescope.formats.inputs.slots import Slot
from anescope.graph import Function, Op

Kind = Literal[
    "image", "ids", "positions", "length", "ones", "zeros", "first", "audio", "positive", "normal"
]

# Ops whose result holds the values of these parameters, moved about.
_MOVES = {
    **dict.fromkeys(("cast", "identity", "reshape", "expand_dims", "squeeze", "tile"), ("x",)),
    **dict.fromkeys(("transpose", "flatten2d", "split", "reverse", "pad", "clip"), ("x",)),
    **dict.fromkeys(("slice_by_index", "slice_by_size", "gather", "gather_nd"), ("x",)),
    "gather_along_axis": ("x",),
    "concat": ("values",),
    "stack": ("values",),
    "select": ("a", "b"),
}
_TABLES = {
    **dict.fromkeys(("gather", "gather_along_axis", "gather_nd"), "x"),
    **dict.fromkeys(("scatter", "scatter_along_axis", "scatter_nd"), "data"),
}
_NEED_POSITIVE = {("log", "x"), ("sqrt", "x"), ("rsqrt", "x"), ("inverse", "x"), ("real_div", "y")}

# Searched for in order, in the name as lower-case words joined by underscores.
_NAMES: tuple[tuple[str, Kind], ...] = (
    (r"update_mask", "first"),
    (r"mask", "ones"),
    (r"token_type|segment_id", "zeros"),
    (
        r"(^|_)(pos|positions?|offset)(_ids?)?$|(cache|past|kv)_(.*_)?(len|length|index)",
        "positions",
    ),
    (r"(^|_)(len|lens|lengths?)$", "length"),
    (r"(^|_)(ids?|tokens?)$", "ids"),
    (r"(^|_)(audio|waveform|wav|pcm)(_(input|signal|samples|chunk))?$", "audio"),
    (r"temperature|(^|_)(scale|sigma|speed)$", "ones"),
)
_PICTURES = r"(^|_)(images?|img|pixels?|photo)(_(values|input|tensor|\d+))?$"


@dataclass(frozen=True)
class Role:
    kind: Kind
    limit: int | None = None
    """The length of the shortest table that the input indexes."""
    picture: bool = False
    """A tensor that holds an image which the app has already scaled."""


def role_of(function: Function, slot: Slot) -> Role:
    if slot.feature.kind == "image":
        return Role("image")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", slot.name).lower()
    named = next((kind for pattern, kind in _NAMES if re.search(pattern, words)), None)
    uses = list(_uses(function, slot.name))
    lengths = [_table_length(function, op) for op, parameter in uses if parameter == "indices"]
    limit = min(filter(None, lengths), default=None)
    is_float = slot.type.dtype.is_float
    # `1 - mask` settles that one means "attend", whatever else is done with the mask.
    inverted = any(op.type == "sub" and parameter == "y" for op, parameter in uses)
    maybe_additive = named == "ones" and is_float and not inverted
    if any(_hides(function, op, parameter, maybe_additive) for op, parameter in uses):
        return Role("zeros")
    if maybe_additive and re.search("causal|additive", words):
        return Role("zeros")
    if named:
        return Role(named, limit)
    if lengths:
        return Role("ids", limit or 1)
    if not is_float:
        return Role("zeros" if any(parameter == "begin" for _, parameter in uses) else "ones")
    if re.search(_PICTURES, words) and _could_be_picture(slot.default_shape):
        return Role("normal", picture=True)
    reached = {(op.type, parameter) for op, parameter in uses}
    return Role("positive" if reached & _NEED_POSITIVE else "normal")


def _could_be_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and bool({shape[-3], shape[-1]} & {1, 3})


def _uses(function: Function, name: str) -> Iterator[tuple[Op, str]]:
    """Each op and parameter that the values of `name` reach, perhaps with a constant added."""
    pending, seen = [name], {name}
    while pending:
        variable = pending.pop()
        for op in function.consumers.get(variable, ()):
            for parameter in (key for key, given in op.inputs.items() if variable in given):
                yield op, parameter
                if parameter in _MOVES.get(op.type, ()) or _is_offset(function, op):
                    fresh = [var.name for var in op.outputs if var.name not in seen]
                    seen.update(fresh)
                    pending += fresh


def _is_offset(function: Function, op: Op) -> bool:
    return op.type == "add" and any(function.constant(op.inputs[side][0]) for side in "xy")


def _table_length(function: Function, op: Op) -> int | None:
    if op.type == "one_hot":
        return function.parameter(op, "one_hot_vector_size")
    table = function.tensor_type(op.inputs[_TABLES[op.type]][0]) if op.type in _TABLES else None
    if table is None or not table.shape:
        return None
    if op.type.endswith("_nd"):
        indices = function.tensor_type(op.inputs["indices"][0])
        depth = indices.shape[-1] if indices and indices.shape else None
        return min(filter(None, table.shape[:depth]), default=None)
    return table.shape[function.parameter(op, "axis", 0)]


def _hides(function: Function, op: Op, parameter: str, maybe_additive: bool) -> bool:
    """Whether this use makes the input a mask in which zero, not one, means "attend"."""
    if parameter == "attn_mask":
        mask = function.tensor_type(op.inputs[parameter][0])
        return mask is not None and mask.dtype.is_float
    if op.type == "select" and parameter == "cond":
        fill = function.constant(op.inputs["a"][0])
        return fill is not None and not fill.source.external and bool(np.all(fill.read() <= -1e4))
    return maybe_additive and op.type == "add" and not _is_offset(function, op)
