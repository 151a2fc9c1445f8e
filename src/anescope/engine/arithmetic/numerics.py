"""The `ane` numerics policy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from anescope.engine.arithmetic import cliffs, quantized
from anescope.engine.arithmetic.cliffs import Cliff, Margin
from anescope.engine.arithmetic.hazards import Hazard, find_hazard
from anescope.engine.arithmetic.methods import FORGE, METHODS, ROUNDED_ONCE, Emulation, Method
from anescope.engine.chips import Target
from anescope.engine.site import Site
from anescope.engine.support import refusal_at
from anescope.graph import Function, Op
from anescope.interpreter.call import Call
from anescope.interpreter.numerics import FP16, as_declared
from anescope.interpreter.registry import find_kernel
from anescope.interpreter.values import Value

_WINOGRAD_FAMILY = 17
"""An M5's 3x3 convolution was 1.4 times further off than an M1's (sbryngelson/ANEForge), probably
through Winograd's transform, whose rounding is unpublished."""


class AneNumerics:
    """Each op that the engine supports as the engine computes it, and the others as `FP16` does."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target = function, target
        self._plans: dict[Op, tuple[Method | None, Cliff | None]] = {}

    def compute(self, call: Call) -> tuple[Value, ...]:
        method, _ = self._plan(call.op)
        if method is None:
            return FP16.compute(call)
        results = zip(method(call), call.op.outputs, strict=False)
        return tuple(v if v.dtype.kind == "f" else as_declared(v, var.type) for v, var in results)

    def emulation(self, op: Op) -> Emulation | None:
        """How well the op's arithmetic is known. None if it is computed as `FP16` does."""
        method, _ = self._plan(op)
        return method.emulation if method else None

    def hazard(self, call: Call) -> Hazard | None:
        """Why the result differs from IEEE fp16's on these arguments, however little it does.

        This computes the op both ways, so it is for suspects and not for every op.
        """
        method, cliff = self._plan(call.op)
        with np.errstate(all="ignore"):
            return find_hazard(call, method, cliff) if method else None

    def margins(self, call: Call, outputs: tuple[Value, ...]) -> list[Margin]:
        """How close a call, with its results under any policy, comes to the engine's limits."""
        with np.errstate(all="ignore"):
            return list(self._margins(call, outputs))

    def _margins(self, call: Call, outputs: tuple[Value, ...]) -> Iterator[Margin]:
        method, cliff = self._plan(call.op)
        if method and call.kernel.contraction_parameter:
            yield from cliffs.accumulator_margins(method, call, outputs[0])
        if cliff:
            yield cliff.margin(call)

    def _plan(self, op: Op) -> tuple[Method | None, Cliff | None]:
        if op not in self._plans:
            self._plans[op] = None, None
            if not op.is_constant and _is_supported(site := Site(self.function, op), self.target):
                cliff = cliffs.cliff_at(site, self.target)
                self._plans[op] = cliffs.method_at(cliff, _method(site, self.target)), cliff
        return self._plans[op]


def _is_supported(site: Site, target: Target) -> bool:
    """Whether the engine runs the op, and it has floats to round."""
    has_floats = any(tensor.dtype.is_float for tensor in site.tensors)
    return has_floats and bool(site.results) and refusal_at(site, target) is None


def _method(site: Site, target: Target) -> Method | None:
    kernel = find_kernel(site.op.type, site.function.opset)
    # No cast has been measured, and those at a model's edges may be the host's.
    if kernel is None or kernel.moves_data or site.op.type == "cast":
        return None
    special = quantized.scaled_product(site, target) or quantized.misscaled_multiply(site, target)
    method = special or METHODS.get(site.op.type, ROUNDED_ONCE)
    if not special and site.op.type == "conv" and _may_use_winograd(site, target):
        emulation = Emulation("approximate", FORGE)
        return replace(method, emulation=emulation)
    return method


def _may_use_winograd(site: Site, target: Target) -> bool:
    steps = {*site.setting("strides", ()), *site.setting("dilations", ())}
    return target.chip.family >= _WINOGRAD_FAMILY and site.kernel == (3, 3) and steps <= {1}
