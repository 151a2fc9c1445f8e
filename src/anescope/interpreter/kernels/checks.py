"""Refusals that several families share. The executor adds the op's name to each."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from anescope import limits
from anescope.errors import listed
from anescope.interpreter.values import Array

Choice = TypeVar("Choice")


def choose(table: Mapping[str, Choice], parameter: str, value: str) -> Choice:
    """The entry for a string parameter, which MIL matches whatever its case."""
    for name, choice in table.items():
        if name.lower() == value.lower():
            return choice
    raise ValueError(f"{parameter} is {value!r}; expected {listed(table, 'or')}")


def require_room(shape: Sequence[int]) -> None:
    """Refuse a result whose size a parameter sets, before it is allocated."""
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {list(shape)} has a negative dimension")
    what = f"The size in bytes of a tensor of shape {list(shape)}"
    limits.TENSOR_BYTES.check(4 * math.prod(shape), what)


def in_range(indices: Array, size: int, *, from_end: bool = True) -> Array:
    """Indices into an axis of `size`, as NumPy wants them. `from_end` allows negative ones."""
    if indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not (-size if from_end else 0) <= index < size:
                raise ValueError(f"index {index} is out of range for an axis of size {size}")
    return indices.astype(np.intp, copy=False)
