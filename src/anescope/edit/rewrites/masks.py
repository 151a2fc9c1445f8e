"""Masks that are infinite, or become so in fp16."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from anescope.edit.rewrites.rewrite import Evidence, Place
from anescope.edit.surgery import Patch
from anescope.graph import Argument, Constant, Op
from anescope.interpreter import half
from anescope.interpreter.registry import find_kernel

MASKED = 1e4
_HUGE = half.MAX / 2
"""Two masks of this size overflow when they are added."""
_COMBINING = ("add", "sub", "mul", "cast", "minimum", "maximum")
_WEIGHING = ("softmax", "scaled_dot_product_attention", "exp", "reduce_log_sum_exp", "reduce_max")
_HOLDERS = {
    **dict.fromkeys(("add", "sub", "mul"), ("x", "y")),
    **dict.fromkeys(("fill", "fill_like"), ("value",)),
    **dict.fromkeys(("cast", "slice_by_index", "slice_by_size", "gather", "tile"), ("x",)),
    "select": ("a", "b"),
    "scaled_dot_product_attention": ("attn_mask",),
}


def finite_masks(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    covered: set[Op] = set()
    for op in evidence.function.ops:
        stored = {
            parameter: bounded
            for parameter in _HOLDERS.get(op.type, ())
            for argument in op.inputs.get(parameter, ())
            if (bounded := _bounded(evidence, argument))
        }
        if not stored and (op in covered or not _receives_mask(evidence, op)):
            continue
        path = _path(evidence, op)
        if not evidence.blames(path):
            continue
        with patch.replacing(op) as new:
            if stored:
                new.copy(op, "", **stored)
            else:
                new.result("maximum", x=new.copy(op, "unbounded").name, y=-MASKED)
        covered.update(path)
        yield Place(path)


def _bounded(evidence: Evidence, argument: Argument) -> Constant | None:
    """A constant with its huge values brought in, if they are all the same one, as a mask's are."""
    constant, type = evidence.function.constant(argument), evidence.function.tensor_type(argument)
    if not constant or not type or not type.dtype.is_float:
        return None
    values = constant.read().astype(np.float32)
    huge = np.abs(values) >= _HUGE
    if not huge.any() or values[huge].min() != values[huge].max():
        return None
    return Constant.of(np.where(huge, np.copysign(MASKED, values), values), type.dtype)


def _receives_mask(evidence: Evidence, op: Op) -> bool:
    """Whether it narrows a mask that was made elsewhere, such as in the app."""
    seen = evidence.tensors.get(op.name)
    if op.type != "cast" or seen is None or not evidence.is_half(op.name):
        return False
    return (seen.min or 0) <= -_HUGE or bool(np.isneginf(seen.sample).any())


def _path(evidence: Evidence, start: Op) -> tuple[Op, ...]:
    """The ops from here to each that turns scores into weights. Empty if there is no such op."""
    found, pending, weighed = {start: None}, [start], False
    while pending:
        op = pending.pop()
        if op.type in _WEIGHING:
            weighed = True
            continue
        for user in evidence.users(op) if op.outputs else ():
            kernel = find_kernel(user.type, evidence.function.opset)
            passes = user.type in (*_COMBINING, *_WEIGHING) or (kernel and kernel.moves_data)
            if passes and user not in found:
                found[user] = None
                pending.append(user)
    return tuple(found) if weighed else ()
