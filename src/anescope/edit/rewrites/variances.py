"""Variance as the difference of two moments."""

from __future__ import annotations

from collections.abc import Iterator

from anescope.edit.rewrites.rewrite import Evidence, Place, operand
from anescope.edit.surgery import Patch


def centred_variances(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    for op in evidence.ops("sub"):
        moment = evidence.producer(operand(op), "reduce_mean")
        square = evidence.producer(operand(moment)) if moment else None
        mean_squared = evidence.producer(operand(op, "y"))
        mean = evidence.producer(evidence.squared(mean_squared), "reduce_mean")
        if not (moment and square and mean_squared and mean):
            continue
        x, axes, ops = operand(mean), evidence.axes(mean), (op, moment, square, mean_squared, mean)
        alike = evidence.squared(square) == x and evidence.axes(moment) == axes
        if not alike or evidence.rank(moment.name) != evidence.rank(mean.name):
            continue
        if evidence.blames(ops):
            with patch.replacing(op) as new:
                # The second pass takes out what rounding the mean to fp16 left in.
                for _ in range(2):
                    x = new.op("sub", x=x, y=new.op("reduce_mean", x=x, axes=axes, keep_dims=True))
                keep = evidence.keeps_dims(moment)
                new.result("reduce_mean", x=new.op("square", x=x), axes=axes, keep_dims=keep)
            yield Place(ops)
