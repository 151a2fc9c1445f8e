"""What flows between ops.

Every float tensor is a float32 array whatever its declared type, because NumPy computes on
float16 a hundred times more slowly; the numerics policy rounds it to the values that the declared
type can hold. Scalars are 0-d arrays. Kernels never write to their arguments.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anescope.interpreter import half

Array = NDArray[Any]

Value = Any
"""An array; a `State`; a Python list for a MIL list; a dict for a classifier's probabilities."""


@dataclass
class State:
    """A model's state: the one value that ops change in place, by replacing `tensor`."""

    tensor: Array


def held(value: Value) -> Value:
    """A value in the form in which it flows: an array, and float32 if it is any kind of float."""
    if not isinstance(value, np.ndarray):
        if isinstance(value, State | list | dict | tuple):
            return value
        value = np.asarray(value)
    if value.dtype == np.float16:
        return half.widen(value)
    return value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value
