"""Diagnoses a model that is right in fp32 and wrong in narrower numerics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from anescope.diagnosis.accuracy import Truth
from anescope.diagnosis.blame import Inquiry
from anescope.diagnosis.comparison import compare, numeric
from anescope.diagnosis.healing import Cure, Experiments, find_cure
from anescope.diagnosis.rules import OVERFLOW
from anescope.diagnosis.survey import Survey
from anescope.diagnosis.suspects import rank
from anescope.diagnosis.symptoms import Symptom
from anescope.diagnosis.trial import Run, Trial
from anescope.diagnosis.wiring import Wiring
from anescope.engine.arithmetic import AneNumerics
from anescope.engine.arithmetic.rules import ENGINE_ROUNDING, HIDDEN_NON_FINITE
from anescope.findings import Finding, Proof
from anescope.graph import DType, Op, TensorType
from anescope.interpreter.call import Call
from anescope.interpreter.numerics import FP16, FP32, SHORT_INTEGERS, Mixed
from anescope.interpreter.schedule import CONTROL_FLOW, INPUT
from anescope.phrases import percent
from anescope.progress import announce

_SMALL_RUN_ELEMENTS = 5_000_000
"""Up to this much work in a run, there is time to try the ops of a group one by one."""


@dataclass(frozen=True)
class Fault:
    """A trial whose output is off by `error`, with the survey that showed it."""

    trial: Trial
    truth: Truth
    survey: Survey
    error: float
    tolerance: float

    @property
    def wiring(self) -> Wiring:
        arrivals = {name: op for name, op in self.survey.ops.items() if op.type == INPUT}
        return Wiring(self.trial.function, arrivals)

    @property
    def ops(self) -> list[Op]:
        """Those that ran, in order."""
        return [op for op in dict.fromkeys(self.survey.ops.values()) if op.type not in CONTROL_FLOW]


def diagnose_fp16(fault: Fault) -> tuple[Finding, ...]:
    wiring = fault.wiring
    experiments = Experiments(fault.trial, fault.truth, narrow=FP16, wide=FP32)
    cure = cure_for(fault, experiments, rounding_ops(fault), "fp16")
    culprits = Inquiry(wiring, fault.survey, experiments, cure, fault.tolerance).culprits()
    return _findings(fault, culprits, cure, "kept wide")


def diagnose_engine(fault: Fault, engine: AneNumerics) -> tuple[Finding, ...]:
    """For a model that is fine in IEEE fp16, which is therefore what the experiments restore."""
    experiments = Experiments(fault.trial, fault.truth, narrow=engine, wide=FP16)
    cure = cure_for(fault, experiments, [op for op in fault.ops if engine.emulation(op)], "ane")
    culprits = _engine_culprits(fault, engine, cure)
    findings = _findings(fault, culprits, cure, "computed in IEEE fp16")
    emulations = {op.name: engine.emulation(op) for op in culprits}
    return tuple(
        replace(finding, fidelity=emulation.fidelity)
        for finding in findings
        if finding.op and (emulation := emulations.get(finding.op.name))
    )


def rounding_ops(fault: Fault) -> list[Op]:
    """Those that calculate a result and store it in 16 bits."""
    wiring = fault.wiring
    return [op for op in fault.ops if _is_narrow(op) and not wiring.moves_data(op)]


def _is_narrow(op: Op) -> bool:
    dtypes = (var.type.dtype for var in op.outputs if isinstance(var.type, TensorType))
    return any(dtype is DType.FP16 or dtype in SHORT_INTEGERS for dtype in dtypes)


def cure_for(fault: Fault, experiments: Experiments, ops: list[Op], numerics: str) -> Cure:
    groups, out_of_range = rank(ops, fault.wiring, fault.survey, numerics)
    constants = (op.outputs[0].type for op in fault.trial.function.ops if op.type == "const")
    weights = sum(type.size or 0 for type in constants if isinstance(type, TensorType))
    cure = find_cure(
        experiments,
        groups,
        first_guess=out_of_range,
        tolerance=fault.tolerance,
        op_by_op=fault.survey.elements + weights // 8 <= _SMALL_RUN_ELEMENTS,
    )
    kept = set(cure.ops)
    return replace(cure, ops=tuple(op for op in ops if op in kept))


def _engine_culprits(fault: Fault, engine: AneNumerics, cure: Cure) -> dict[Op, Symptom]:
    """The ops of the cure by their own error; the worst of each role speaks for the others."""
    kept, wiring = set(cure.ops), fault.wiring
    errors: dict[Op, float] = {}
    worst: dict[tuple[str, ...], Call] = {}
    run = Run(fault.trial, Mixed(kept, FP16, engine))
    for event in run.events():
        announce("Examining the ops at fault", run.fraction)
        if event.op not in kept or event.call is None:
            continue
        ieee, ours = numeric(event.outputs[0]), numeric(engine.compute(event.call)[0])
        error = 0.0 if ieee is None or ours is None else compare(ieee, ours).error
        role = wiring.role(event.op)
        if role not in worst or error > errors[worst[role].op]:
            worst[role] = event.call
        errors[event.op] = max(error, errors.get(event.op, 0.0))
    symptoms = {
        role: _engine_symptom(engine, call, errors[call.op]) for role, call in worst.items()
    }
    named = {role: s for role, s in symptoms.items() if s.rule is not ENGINE_ROUNDING}
    ranked = sorted(errors, key=lambda op: -errors[op])
    told = named or symptoms
    return {op: told[wiring.role(op)] for op in ranked if wiring.role(op) in told}


def _engine_symptom(engine: AneNumerics, call: Call, error: float) -> Symptom:
    if hazard := engine.hazard(call):
        if hazard.rule is HIDDEN_NON_FINITE and _overflows_inside(call, hazard.evidence):
            message = f"A value inside it overflows. {hazard.message}"
            return Symptom(OVERFLOW, message, hazard.evidence)
        return Symptom(hazard.rule, hazard.message, hazard.evidence, hazard.advice)
    message = f"On the same inputs, the engine's result is {percent(error)} from IEEE fp16's."
    return Symptom(ENGINE_ROUNDING, message, {"own_error": error})


def _overflows_inside(call: Call, evidence: Mapping[str, float]) -> bool:
    """Whether the engine's infinity comes from finite values, rather than hiding a NaN."""
    given = (value for value in map(numeric, call.arguments.values()) if value is not None)
    return math.isfinite(evidence["ieee_value"]) and all(np.isfinite(v).all() for v in given)


def _by_layer(wiring: Wiring, culprits: Mapping[Op, Symptom]) -> Iterator[tuple[Op, Symptom]]:
    """An older network's weights are rounded by ops of our own, which its author never saw."""
    for op, symptom in culprits.items():
        if (layer := wiring.layer_of(op)) is op:
            yield op, symptom
        elif layer not in culprits:
            parameter = next((p for p, given in layer.inputs.items() if op.name in given), "weight")
            message = symptom.message.replace("Its result", f"Its constant {parameter}", 1)
            yield layer, replace(symptom, message=message)


def _findings(
    fault: Fault, culprits: Mapping[Op, Symptom], cure: Cure, treatment: str
) -> tuple[Finding, ...]:
    """One finding for each kind of fault in each type of op, led by the first."""
    ref = fault.trial.function.ref
    wiring = fault.wiring
    layers = dict.fromkeys(map(wiring.layer_of, cure.ops))
    proof = Proof(fault.error, cure.error, tuple(map(ref, layers)), treatment)
    culprits = dict(_by_layer(wiring, culprits))
    kinds: dict[tuple[str, str], list[Op]] = {}
    for op, symptom in culprits.items():
        kinds.setdefault((symptom.rule.id, op.type), []).append(op)
    return tuple(
        Finding(
            culprits[lead].rule,
            "error",
            culprits[lead].message,
            "emulated",
            ref(lead),
            repeats=tuple(map(ref, others)),
            proof=proof,
            evidence=culprits[lead].evidence,
            advice=culprits[lead].advice,
        )
        for lead, *others in kinds.values()
    )
