"""The one way to run a function, so that any two ways of running it can be compared."""

from __future__ import annotations

from collections.abc import Collection, Mapping, MutableMapping
from typing import Protocol

from anescope.findings import Basis
from anescope.interpreter.values import Array, Value


class Runner(Protocol):
    """Bound to one function of one model: the interpreter, Core ML, a device or a recording."""

    @property
    def basis(self) -> Basis: ...

    def run(
        self,
        inputs: Mapping[str, Array],
        taps: Collection[str] = (),
        state: MutableMapping[str, Array] | None = None,
    ) -> dict[str, Value]:
        """The outputs and the tapped tensors, by name.

        Values are the graph's own: an image is its [1, C, H, W] tensor. `taps` are exact names.
        `state` is updated in place, and a missing entry starts as zeros.
        """
