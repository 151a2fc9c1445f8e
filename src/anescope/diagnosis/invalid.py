"""Traces a NaN or an infinity that is there even in fp32 back to the op that made it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from anescope.diagnosis import constant_rules, rules
from anescope.diagnosis.accuracy import Truth, worst_error
from anescope.diagnosis.comparison import numeric
from anescope.diagnosis.survey import Survey
from anescope.diagnosis.trial import Outputs, Trial
from anescope.findings import Finding, Proof
from anescope.graph import Function, Op
from anescope.interpreter.call import Call, OpFailure
from anescope.interpreter.numerics import FP32, Mixed
from anescope.interpreter.schedule import INPUT
from anescope.interpreter.values import Array, Value
from anescope.phrases import count

_ELEMENTWISE = {"add", "sub", "mul", "real_div", "pow", "sqrt", "rsqrt", "log", "exp", "inverse"}
_SCORES = {"softmax": "x", "scaled_dot_product_attention": "attn_mask"}
_FINITE_MASK = "Mask with -1e4, which fp16 holds, or let each padded position attend to itself."


def spoiled(values: Iterable[Value]) -> int:
    """How many elements are NaN or +inf. -inf is left out: it is how outputs are masked."""
    arrays = (array for array in map(numeric, values) if array is not None)
    floats = (array for array in arrays if array.dtype.kind == "f" and array.size)
    return sum(int(np.count_nonzero(~(a < np.inf))) for a in floats if not a.max() < np.inf)


def spoiled_outputs(outputs: Iterable[Outputs]) -> int:
    return sum(spoiled(call.values()) for call in outputs)


@dataclass(frozen=True)
class _Birth:
    op: Op
    count: int
    value: float
    operands: dict[str, float]
    """The op's arguments at the first spoiled element, where they line up with it."""
    masked_row: bool
    """Whether it is attention over a row in which every score is -inf."""


class _Scrubber:
    """Numerics that give zero in place of each NaN or +inf, and note where they did."""

    def __init__(self) -> None:
        self.births: dict[Op, _Birth] = {}

    def compute(self, call: Call) -> tuple[Value, ...]:
        return tuple(self._scrubbed(call, value) for value in FP32.compute(call))

    def _scrubbed(self, call: Call, value: Value) -> Value:
        if not isinstance(value, np.ndarray) or not spoiled([value]):
            return value
        self.births.setdefault(call.op, _birth(call, value))
        return np.where(value < np.inf, value, np.float32(0))


def trace_invalid(
    trial: Trial, survey: Survey, known: Iterable[Finding], truth: Truth | None
) -> Finding:
    """The finding for outputs that are spoiled in fp32.

    `known` are the findings on constants, which may name the cause. Without an outside `truth`,
    the proof is that the outputs become finite.
    """
    births, proof = _births(trial), None
    tainted = tainted_tensors(trial.function, survey)
    births = [birth for birth in births if birth.op.name in tainted] or births
    for size in sorted({min(size, len(births)) for size in (1, 2, 3, len(births))} - {0}):
        if (outputs := _scrubbing(trial, births[:size])) is not None:
            refs = tuple(trial.function.ref(birth.op) for birth in births[:size])
            after = None if truth is None else worst_error(trial.function, truth, outputs)
            proof = Proof(math.inf, after, refs, "made to give 0 there")
            break
    if not births:
        message = "An output is a constant that holds NaN or infinity."
        return Finding(rules.INVALID_OPERATION, "error", message, "emulated")
    return _finding(trial, births[0], proof, known)


def tainted_tensors(function: Function, survey: Survey) -> set[str]:
    """The tensors whose non-finite values reach an output, rather than being discarded."""
    tainted: set[str] = set()
    pending = list(function.body.outputs)
    while pending:
        stats = survey.tensors.get(name := pending.pop())
        if name in tainted or (stats and not stats.nonfinite["fp32"]):
            continue
        tainted.add(name)
        if op := function.producers.get(name):
            pending += [*op.needs(), *(output for b in op.blocks for output in b.outputs)]
    return tainted


def _scrubbing(trial: Trial, births: list[_Birth]) -> list[Outputs] | None:
    """The outputs with these ops scrubbed, if that leaves them clean."""
    try:
        outputs = trial.outputs(Mixed({birth.op for birth in births}, _Scrubber(), FP32))
    except OpFailure:
        return None
    return None if spoiled_outputs(outputs) else outputs


def _births(trial: Trial) -> list[_Birth]:
    """Each op that spoils its output from clean inputs, with every earlier one scrubbed."""
    scrubber = _Scrubber()
    with suppress(OpFailure):  # scrubbing may change the run's course; what was seen still stands
        trial.outputs(scrubber, "Tracing the NaN")
    return list(scrubber.births.values())


def _birth(call: Call, result: Array) -> _Birth:
    where = np.unravel_index(np.argmax(~(result < np.inf)), result.shape)
    operands = {}
    for name in ("x", "y") if call.op.type in _ELEMENTWISE else ():
        if name in call.arguments:
            operands[name] = float(np.broadcast_to(call.arguments[name], result.shape)[where])
    return _Birth(call.op, spoiled([result]), float(result[where]), operands, _masks_a_row(call))


def _masks_a_row(call: Call) -> bool:
    scores = call.arguments.get(_SCORES.get(call.op.type, ""))
    if scores is None:
        return False
    masked = ~scores if scores.dtype.kind == "b" else np.isneginf(scores)
    return bool(masked.all(call.arguments.get("axis", -1)).any())


def _finding(trial: Trial, birth: _Birth, proof: Proof | None, known: Iterable[Finding]) -> Finding:
    ref = trial.function.ref
    result = "NaN" if math.isnan(birth.value) else "infinity"
    if birth.op.type == INPUT:
        message = f"The input itself holds {result}, in {count(birth.count, 'place')}."
    else:
        operands = ", ".join(f"{value + 0.0:.3g}" for value in birth.operands.values())
        source = f"{birth.op.type}({operands})" if operands else "It"
        message = f"{source} gives {result}, in {count(birth.count, 'place')}, even in fp32."
    rule = rules.INVALID_OPERATION
    if cause := _cause(trial, birth.op, known):
        rule = cause.rule
        if cause.op and cause.op != ref(birth.op):
            message += f" The cause is {cause.op.name} ({cause.op.type})."
        message += f" {cause.message}"
    elif birth.op.type == "mul" and 0 in birth.operands.values():
        rule = constant_rules.ZERO_TIMES_INFINITY
    evidence = {"count": birth.count, **birth.operands}
    finding = Finding(rule, "error", message, "emulated", ref(birth.op), (), proof, evidence)
    if birth.masked_row:
        message += " Every score of a row is masked with -inf, as finfo(float32).min is in fp16."
        return replace(finding, message=message, advice=_FINITE_MASK)
    return finding


def _cause(trial: Trial, op: Op, known: Iterable[Finding]) -> Finding | None:
    """A finding on constants at this op or just before it."""
    near, producers = {op.name: op}, trial.function.producers
    for _ in range(3):
        near |= {n: producers[n] for o in near.values() for n in o.reads() if n in producers}
    at = (f for f in known if any(ref and ref.name in near for ref in (f.op, *f.repeats)))
    return next(at, None)
