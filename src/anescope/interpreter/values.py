"""What flows between ops.

Every float tensor is a float32 array whatever its declared type, because NumPy computes on
float16 a hundred times more slowly; the numerics policy rounds it to the values that the declared
type can hold. Scalars are 0-d arrays. Kernels never write to their arguments.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Value = Any
"""An array; a `State`; a Python list for a MIL list; a dict for a classifier's probabilities."""


@dataclass
class State:
    """A model's state: the one value that ops change in place, by replacing `tensor`."""

    tensor: Array
