"""Divisors that reach zero, because their guard is missing, too small or wrongly scaled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from anescope.edit.rewrites.rewrite import Evidence, Observed, Place, operand
from anescope.edit.surgery import Patch
from anescope.graph import Constant, DType, Op
from anescope.interpreter import half

_SMALLEST = 2.0**-24
_DIVISORS = {"real_div": "y", "inverse": "x", "rsqrt": "x", "log": "x"}


def safe_epsilons(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    for op in evidence.float_ops(*_DIVISORS):
        divisor = operand(op, _DIVISORS[op.type])
        seen, source = evidence.tensors.get(str(divisor)), evidence.producer(divisor)
        ops = (op, source) if source else (op,)
        if seen and seen.min is not None and 0 <= seen.min < _floor(seen) and evidence.blames(ops):
            with patch.replacing(op) as new:
                guarded = new.op("maximum", x=divisor, y=_floor(seen))
                new.copy(op, "", **{_DIVISORS[op.type]: guarded})
            yield Place(ops, f"floor {_floor(seen):.2g}")
    for op in evidence.ops("layer_norm", "instance_norm", "batch_norm", "l2_norm"):
        if evidence.function.parameter(op, "epsilon") == 0 and evidence.blames([op]):
            with patch.replacing(op) as new:
                new.copy(op, epsilon=Constant.of(_SMALLEST, DType.FP16))
            yield Place((op,), f"epsilon {_SMALLEST:.2g}")


def _floor(divisor: Observed) -> float:
    """The least normal number, whose reciprocal is finite, unless real values come near it."""
    real = divisor.sample[divisor.sample > 2 * _SMALLEST]
    return half.MIN_NORMAL if np.all(real > 16 * half.MIN_NORMAL) else _SMALLEST


def restored_epsilons(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    """Matches `mean((x / max|x|)²) + epsilon`, whose root is multiplied by that maximum again."""
    for largest in evidence.float_ops("reduce_max"):
        ops = _followed(
            evidence, largest, "real_div", "square", "reduce_mean", "add", "sqrt", "mul"
        )
        if not ops or not evidence.producer(operand(largest), "abs") or not evidence.blames(ops):
            continue
        guard, terms = ops[3], evidence.with_scalar(ops[3])
        if not terms or terms[1] <= 0 or largest.name not in ops[-1].reads():
            continue
        floor = terms[1] ** 0.5
        with patch.replacing(largest) as new:
            new.result("maximum", x=new.copy(largest, "unguarded").name, y=floor)
        with patch.replacing(guard) as new:
            scaled = new.op("square", x=new.op("real_div", x=floor, y=largest.name))
            new.result("add", x=terms[0], y=scaled)
        yield Place((guard, *ops))


def _followed(evidence: Evidence, op: Op, *types: str) -> list[Op]:
    """A chain of readers with these types, or nothing."""
    chain = [op]
    for type in types:
        following = [user for user in evidence.users(chain[-1]) if user.type == type]
        if not following:
            return []
        chain.append(following[0])
    return chain[1:]
