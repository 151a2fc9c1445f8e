"""The three numerics, by the names that users give them."""

from __future__ import annotations

from anescope.engine.chips import Target
from anescope.errors import unknown
from anescope.graph import Function
from anescope.interpreter.numerics import FP16, FP32, Numerics

NUMERICS = ("fp32", "fp16", "ane")


def policy(name: str, function: Function, target: Target) -> Numerics:
    if name not in NUMERICS:
        raise unknown("numerics", name, NUMERICS)
    if name == "ane":
        from anescope.engine.arithmetic import AneNumerics

        return AneNumerics(function, target)
    return FP32 if name == "fp32" else FP16
