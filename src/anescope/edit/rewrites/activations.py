"""Activations that overflow inside, or whose table on the Neural Engine is too coarse."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from anescope.edit.rewrites.rewrite import Evidence, Place, operand
from anescope.edit.surgery import Draft, Patch
from anescope.graph import Argument, Op

_SOFTPLUS_THIN = 5.0
"""About half of where it breaks. One that gets here is rewritten along with those that do."""
_GELU_SATURATED = 8.0


def stable_softplus(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    found = [m for op in evidence.ops("softplus", "log") if (m := _match_softplus(evidence, op))]
    any_blamed = any(evidence.blames(ops) for _, ops in found)
    for x, ops in found:
        if evidence.blames(ops) or (any_blamed and evidence.peak(x) > _SOFTPLUS_THIN):
            with patch.replacing(ops[0]) as new:
                if ops[-1].type == "sigmoid":
                    new.result("sub", x=new.op("minimum", x=x, y=0.0), y=_softplus_tail(new, x))
                else:
                    new.result("add", x=new.op("relu", x=x), y=_softplus_tail(new, x))
            yield Place(ops)
    for op in evidence.ops("softplus_parametric"):
        alpha, beta = (evidence.function.parameter(op, name) for name in ("alpha", "beta"))
        if evidence.blames([op]) and alpha is not None and beta is not None:
            channels = (-1, *[1] * (evidence.rank(op.name) - 2))
            with patch.replacing(op) as new:
                x = new.op("mul", x=operand(op), y=np.reshape(beta, channels))
                plain = new.op("add", x=new.op("relu", x=x), y=_softplus_tail(new, x))
                new.result("mul", x=plain, y=np.reshape(alpha, channels))
            yield Place((op,))


def _match_softplus(evidence: Evidence, op: Op) -> tuple[Argument, tuple[Op, ...]] | None:
    if op.type == "softplus":
        return operand(op), (op,)
    if sigmoid := evidence.producer(operand(op), "sigmoid"):
        return operand(sigmoid), (op, sigmoid)
    ops, inner, offset = [op], operand(op), evidence.function.parameter(op, "epsilon", 0.0)
    if (add := evidence.producer(inner, "add")) and (terms := evidence.with_scalar(add)):
        ops, inner, offset = [op, add], terms[0], offset + terms[1]
    exp = evidence.producer(inner, "exp")
    return (operand(exp), (*ops, exp)) if exp and math.isclose(offset, 1, rel_tol=1e-4) else None


def _softplus_tail(new: Draft, x: Argument) -> str:
    """log(1 + exp(-|x|))"""
    decay = new.op("exp", x=new.op("mul", x=new.op("abs", x=x), y=-1.0))
    return new.op("log", x=new.op("add", x=decay, y=1.0))


def finer_tables(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    for op in evidence.ops("silu", "gelu", "sigmoid"):
        if not evidence.blames([op]):
            continue
        with patch.replacing(op) as new:
            halved = new.op("mul", x=operand(op), y=0.5)
            if op.type == "gelu":
                step = _gelu_step(
                    new, operand(op), evidence.function.parameter(op, "mode", "EXACT")
                )
            else:
                step = new.op("tanh", x=halved)
            height = 0.5 if op.type == "sigmoid" else halved
            new.result("add", x=new.op("mul", x=step, y=height), y=height)
        yield Place((op,))


def _gelu_step(new: Draft, x: Argument, mode: str) -> str:
    """The function from -1 to 1 for which gelu is x / 2 * (1 + step)."""
    if mode == "EXACT":
        return new.op("erf", x=new.op("mul", x=x, y=0.5**0.5))
    if mode == "SIGMOID_APPROXIMATION":
        return new.op("tanh", x=new.op("mul", x=x, y=1.702 / 2))
    slope = math.sqrt(2 / math.pi)
    x = new.op("clip", x=x, alpha=-_GELU_SATURATED, beta=_GELU_SATURATED)  # or its cube overflows
    bend = new.op("mul", x=new.op("square", x=x), y=0.044715 * slope)
    return new.op("tanh", x=new.op("mul", x=x, y=new.op("add", x=bend, y=slope)))
