"""Roots of sums of squares: RMS norms, layer norms written out, L2 norms and deviations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from anescope.edit.rewrites.rewrite import Evidence, Place, operand
from anescope.edit.surgery import Draft, Patch
from anescope.graph import Argument, Op
from anescope.interpreter import half

_THIN = half.MAX / 4
"""A norm whose squares come this close is rewritten along with those that overflow."""
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "inverse": -1.0}
_SUMS = ("reduce_mean", "reduce_sum")


@dataclass(frozen=True)
class _Step:
    """An op after the sum. It is `power(combine(value, guard))`, or a constant factor."""

    op: Op
    parameter: str
    degree: float
    """Scaling x by s scales this op's operand by s to this power."""
    power: float = 1.0
    guard: float = 0.0
    combine: str = "add"

    @property
    def floor(self) -> float:
        """The guard in the units of x."""
        return self.guard ** (1 / self.degree) if self.guard else 0.0


@dataclass(frozen=True)
class _Norm:
    x: Argument
    square: Op | None
    total: Op
    steps: tuple[_Step, ...]
    degree: float
    """That of the last op's result: 1 for a length, -1 for its reciprocal."""

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*filter(None, [self.square]), self.total, *(step.op for step in self.steps))


def rescaled_norms(evidence: Evidence, patch: Patch) -> Iterator[Place]:
    totals = evidence.ops(*_SUMS, "reduce_sum_square", "reduce_l2_norm")
    norms = [norm for total in totals if (norm := _match(evidence, total))]
    if not any(evidence.blames(norm.ops) for norm in norms):
        return
    for norm in norms:
        thin = any(evidence.peak(op.name) > _THIN for op in norm.ops)
        if (thin or evidence.blames(norm.ops)) and norm.ops[-1] not in patch:
            _rewrite(evidence, patch, norm)
            yield Place(norm.ops)


def _match(evidence: Evidence, total: Op) -> _Norm | None:
    square = evidence.producer(operand(total)) if total.type in _SUMS else None
    x = evidence.squared(square) if total.type in _SUMS else operand(total)
    if x is None or not evidence.rank(x):
        return None
    steps, last, degree = [], total, 1.0 if total.type == "reduce_l2_norm" else 2.0
    while step := next(
        filter(None, (_step(evidence, u, last, degree) for u in evidence.users(last))), None
    ):
        steps.append(step)
        last, degree = step.op, degree * step.power
    return _Norm(x, square, total, tuple(steps), degree) if abs(degree) == 1 else None


def _step(evidence: Evidence, op: Op, previous: Op, degree: float) -> _Step | None:
    if degree < 0 or "x" not in op.inputs or evidence.rank(op.name) != evidence.rank(previous.name):
        return None
    parameter, other = ("x", "y") if operand(op) == previous.name else ("y", "x")
    value = evidence.scalar(operand(op, other)) if other in op.inputs else None
    setting = evidence.function.parameter
    power = value if op.type == "pow" and parameter == "x" else _POWERS.get(op.type)
    if op.type == "real_div" and parameter == "y" and value is not None:
        power = -1.0
    if power is not None:
        rooted = abs(degree * power) == 1
        return _Step(op, parameter, degree, power, setting(op, "epsilon", 0.0)) if rooted else None
    if op.type == "clip" and setting(op, "alpha", -1) >= 0 and setting(op, "beta", 0) >= half.MAX:
        return _Step(op, "x", degree, guard=setting(op, "alpha"), combine="maximum")
    if value is not None and value >= 0 and op.type in ("add", "maximum"):
        return _Step(op, parameter, degree, guard=value, combine=op.type)
    scaled = value is not None and op.type in ("mul", "real_div")
    return _Step(op, parameter, degree) if scaled else None


def row_scale(new: Draft, x: Argument, axes: list[int], floor: float) -> str:
    """The largest magnitude in each row, or the floor."""
    largest = new.op("reduce_max", x=new.op("abs", x=x), axes=axes, keep_dims=True)
    return new.op("maximum", x=largest, y=max(floor, half.MIN_NORMAL))


def _rewrite(evidence: Evidence, patch: Patch, norm: _Norm) -> None:
    axes, last = evidence.axes(norm.total), norm.ops[-1]
    with patch.replacing(last) as new:
        scale = row_scale(new, norm.x, axes, max((step.floor for step in norm.steps), default=0))
        unit = new.op("real_div", x=norm.x, y=scale)
        summed = new.op("square", x=unit) if norm.square else unit
        value = new.copy(norm.total, "scaled", x=summed).name
        if not evidence.keeps_dims(norm.total):
            scale = new.op("squeeze", x=scale, axes=axes)
        for step in norm.steps:
            value = _scaled_step(new, step, value, scale)
        new.result("mul" if norm.degree > 0 else "real_div", x=value, y=scale)
    # The length itself may not fit. Where it only divides x, the scale need never come back.
    for user in _divisions(evidence, norm) if evidence.keeps_dims(norm.total) else ():
        with patch.replacing(user) as new:
            new.result(user.type, x=unit, y=value)


def _scaled_step(new: Draft, step: _Step, value: str, scale: str) -> str:
    if step.guard:
        # Dividing before squaring keeps a guard such as 1e-12 within fp16.
        guard = new.op("real_div", x=max(step.floor, 2.0**-24), y=scale)
        guard = new.op("square", x=guard) if step.degree == 2 else guard
        value = new.op(step.combine, x=value, y=guard)
    if step.op.type in ("add", "maximum", "clip"):
        return value
    if "epsilon" in step.op.inputs:
        return new.op(step.op.type, x=value, epsilon=0.0)
    return new.copy(step.op, "scaled", **{step.parameter: value}).name


def _divisions(evidence: Evidence, norm: _Norm) -> Iterator[Op]:
    last = norm.ops[-1]
    for holder in (last, *(user for user in evidence.users(last) if user.type == "tile")):
        for user in evidence.users(holder):
            if user.type == ("real_div" if norm.degree > 0 else "mul"):
                pair = operand(user), operand(user, "y")
                swapped = user.type == "mul" and pair == (holder.name, norm.x)
                if swapped or pair == (norm.x, holder.name):
                    yield user
