"""What storing one result in 16 bits does to it, in plain words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anescope.diagnosis import rules
from anescope.findings import Rule
from anescope.graph import DType, TensorType
from anescope.interpreter import half
from anescope.interpreter.call import Call
from anescope.interpreter.numerics import SHORT_INTEGERS
from anescope.interpreter.values import Array, Value
from anescope.phrases import count, number

_SQUARE = """Divide the input by a power of two before squaring it, and epsilon by the square of
    that. A normalisation cancels the scale, so nothing has to leave fp16."""
_PRODUCT = "Move the scale that follows in front of it, as in (q / sqrt(d)) @ k."
_OVERFLOW_ADVICE = {
    "pow": _SQUARE,
    "square": _SQUARE,
    "reduce_sum_square": _SQUARE,
    "exp": "Subtract the maximum before the exponential, and account for it afterwards.",
    "matmul": _PRODUCT,
    "einsum": _PRODUCT,
    "reduce_sum": "Divide before summing, or take the mean.",
    "cast": "Clamp the value to fp16's range first. For a mask, -1e4 is enough.",
    "add": "Scale the residual stream down, through the weights of the layers that write to it.",
}


@dataclass(frozen=True)
class Symptom:
    rule: Rule
    message: str
    evidence: Mapping[str, float | int | str]
    advice: str | None = None


def examine(call: Call, outputs: tuple[Value, ...]) -> Symptom | None:
    """The gravest thing that rounding would do to an op's unrounded outputs."""
    for var, value in zip(call.op.outputs, outputs, strict=True):
        dtype = var.type.dtype if isinstance(var.type, TensorType) else None
        if dtype in SHORT_INTEGERS and (symptom := _narrowing(value, dtype)):
            return symptom
        if dtype is DType.FP16 and value.size:
            stored = half.rounded(value)
            found = _overflow(call, value, stored) or _lost_integers(value, stored)
            if symptom := found or _underflow(value, stored):
                return symptom
    return None


def _narrowing(value: Array, dtype: DType) -> Symptom | None:
    stored = value.astype(dtype.numpy)
    if not (lost := stored != value).any():
        return None
    worst = int(np.abs(value[lost]).argmax())
    before, after = int(value[lost][worst]), int(stored[lost][worst])
    message = (
        f"It stores {before:,} in {dtype}, which ends at {np.iinfo(dtype.numpy).max:,}, and gets "
        f"{after:,}. That happens to {_share(lost)}."
    )
    evidence = {"value": before, "stored_as": after, "count": int(lost.sum())}
    return Symptom(rules.INTEGER_NARROWING, message, evidence)


def _overflow(call: Call, value: Array, stored: Array) -> Symptom | None:
    if not (lost := np.isinf(stored) & np.isfinite(value)).any():
        return None
    worst = float(value[lost][np.abs(value[lost]).argmax()])
    cause = ""
    if call.op.type in ("pow", "square", "exp") and call.arguments["x"].shape == value.shape:
        cause = f" (from {number(float(call.arguments['x'][value == worst][0]))})"
    message = (
        f"Its result reaches {number(worst)}{cause}, but fp16 ends at 65,504, so infinity "
        f"replaces {_share(lost)}."
    )
    evidence = {"value": worst, "limit": half.MAX, "count": int(lost.sum())}
    advice = " ".join(_OVERFLOW_ADVICE.get(call.op.type, "").split()) or None
    return Symptom(rules.OVERFLOW, message, evidence, advice)


def _lost_integers(value: Array, stored: Array) -> Symptom | None:
    if not (lost := stored != value).any() or not np.array_equal(value, np.rint(value)):
        return None
    worst = int(np.abs(value[lost] - stored[lost]).argmax())
    before, after = float(value[lost][worst]), float(stored[lost][worst])
    message = (
        f"fp16 holds every whole number only up to 2,048, so {number(before)} is stored as "
        f"{number(after)}. That changes {_share(lost)}."
    )
    evidence = {"value": before, "stored_as": after, "count": int(lost.sum())}
    return Symptom(rules.LOST_INTEGERS, message, evidence)


def _underflow(value: Array, stored: Array) -> Symptom | None:
    # Among normal numbers, rounding is never worse than 2**-11.
    if not (lost := np.abs(stored - value) > 2.0**-9 * np.abs(value)).any():
        return None
    flushed = lost & (stored == 0)
    shown = flushed if flushed.any() else lost
    typical = float(np.median(np.abs(value[shown])))
    fate = "becomes 0" if flushed.any() else "keeps only a few bits"
    message = (
        f"Its result falls to around {number(typical)}, which in fp16 {fate}. That happens to "
        f"{_share(shown)}."
    )
    evidence = {"value": typical, "limit": half.MIN_NORMAL, "count": int(shown.sum())}
    return Symptom(rules.UNDERFLOW, message, evidence)


def _share(chosen: Array) -> str:
    return f"{int(chosen.sum()):,} of its {count(chosen.size, 'value')}"
