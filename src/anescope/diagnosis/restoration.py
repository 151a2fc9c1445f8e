"""Constants that lost their value when they were stored as fp16, found by putting it back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from anescope.diagnosis.comparison import compare
from anescope.diagnosis.constant_rules import ROUNDED_CONSTANT
from anescope.diagnosis.healing import Experiments
from anescope.findings import Finding, Proof
from anescope.graph import DType, Function, Op
from anescope.interpreter import half
from anescope.interpreter.call import Call
from anescope.interpreter.numerics import FP32
from anescope.interpreter.values import Array, Value, held
from anescope.phrases import percent

LEAST = 2.0**-24
"""The converter stores any smaller value that is not 0 as this."""
_USUAL_EPSILONS = (1e-12, 1e-10, 1e-8, 1e-9, 1e-20)


@dataclass(frozen=True)
class Restoring:
    """fp32, with some of the ops' parameters given other values."""

    parameters: Mapping[Op, Mapping[str, Array]]

    def compute(self, call: Call) -> tuple[Value, ...]:
        restored = {
            name: float(value) if isinstance(call.arguments[name], float) else value
            for name, value in self.parameters[call.op].items()
        }
        return FP32.compute(replace(call, arguments={**call.arguments, **restored}))


def half_constants(function: Function, op: Op) -> Iterator[tuple[str, str | None, Array]]:
    """For each parameter that is an fp16 constant: its name, the variable's if any, the value."""
    for parameter, given in op.inputs.items():
        type = function.tensor_type(given[0]) if len(given) == 1 else None
        if type and type.dtype is DType.FP16 and (constant := function.constant(given[0])):
            yield parameter, given[0] if isinstance(given[0], str) else None, constant.read()


def raised_epsilon(experiments: Experiments, error: float, tolerance: float) -> Finding | None:
    """A finding if a usual epsilon, in place of those stored as 6e-8, gives the right outputs."""
    function = experiments.trial.function
    raised = {
        op: parameter
        for op in function.ops
        for parameter, _, value in half_constants(function, op)
        if not op.is_constant and value.size == 1 and value == LEAST
    }

    def restoring(epsilon: float, ops: Iterable[Op]) -> dict[Op, Mapping[str, Array]]:
        return {op: {raised[op]: np.array(epsilon, np.float32)} for op in ops}

    def error_with(epsilon: float, ops: list[Op]) -> float:
        return experiments.error_with(ops, Restoring(restoring(epsilon, ops)))

    for epsilon in _USUAL_EPSILONS if raised else ():
        ops = list(raised)
        if (healed := error_with(epsilon, ops)) <= tolerance:
            while len(ops) > 1:  # most epsilons of a model are never reached
                halves = ops[: len(ops) // 2], ops[len(ops) // 2 :]
                tried = ((error_with(epsilon, part), part) for part in halves)
                if (fewer := next((t for t in tried if t[0] <= tolerance), None)) is None:
                    break
                healed, ops = fewer
            return restored_finding(function, restoring(epsilon, ops), error, healed, "would need")
        if abs(healed - error) < 0.01 * error:  # no epsilon has any bearing on it
            break
    return None


def restored_finding(
    function: Function,
    parameters: Mapping[Op, Mapping[str, Array]],
    error: float,
    healed: float,
    verb: str = "has",
) -> Finding:
    """It is about the first of the ops, and that one's most damaged constant."""
    op, *others = parameters
    stored = {name: held(value) for name, _, value in half_constants(function, op)}
    errors = {name: compare(value, stored[name]).error for name, value in parameters[op].items()}
    name = max(errors, key=errors.__getitem__)
    ours, theirs = stored[name].ravel(), parameters[op][name].ravel()
    worst = int(np.nan_to_num(np.abs(ours - theirs), posinf=half.MAX).argmax())
    before, after = float(theirs[worst]), float(ours[worst])
    message = f"Its constant {name} is stored as {after:.6g}, where the source {verb} {before:.6g}."
    if ours.size > 1:
        message = (
            f"Stored as fp16, its constant {name} is {percent(errors[name])} off: "
            f"{before:.6g} became {after:.6g}."
        )
    refs = tuple(map(function.ref, (op, *others)))
    proof = Proof(error, healed, refs, "given that constant unrounded")
    evidence = {"value": before, "stored_as": after}
    return Finding(
        ROUNDED_CONSTANT, "error", message, "emulated", refs[0], refs[1:], proof, evidence
    )
