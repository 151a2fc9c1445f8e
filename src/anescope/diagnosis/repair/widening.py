"""The last resort: the fewest ops in fp32, judged with their casts in place."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from anescope.diagnosis.repair.bench import Bench, Edit, Repair
from anescope.diagnosis.repair.suspicion import Suspicion, suspect
from anescope.diagnosis.wiring import Wiring
from anescope.edit.promote import Flow, promote
from anescope.edit.rewrites.rules import KEPT_IN_FP32
from anescope.findings import OpRef
from anescope.graph import DType, Function, Op, TensorType
from anescope.interpreter import half

_MOST_TRIALS = 12
"""How many kinds of reader to try leaving in fp16."""
_SELECTOR = """\
import re
KEEP = {names}
def op_selector(op):  # "41" is saved as "var_41", and "x.1" as "x_1"
    name = re.sub(r"\\W", "_", op.outputs[0].name) if op.outputs else ""
    return not {{name, "var_" + name}} & KEEP
precision = ct.transform.FP16ComputePrecision(op_selector)"""


def widened(bench: Bench, repair: Repair, suspicion: Suspicion) -> Repair | None:
    """The repair with the suspects in fp32, if that heals their case."""
    function, case, numerics = repair.function, suspicion.case, suspicion.numerics
    goal = (bench.error(function, case, "fp32") + bench.tolerance) / 2
    if suspicion.error > goal:
        # A repair that only just passes will fail on the next input, so buy a cheap margin.
        safer = suspect(bench, function, case, numerics, goal)
        if safer.error <= goal and len(safer.names) <= 2 * len(suspicion.names) + 2:
            suspicion = safer
    flow, tensors = Flow(function), suspicion.survey.tensors
    reached = flow.outputs(suspicion.names)
    outputs = [name for name in reached if name in tensors and tensors[name].peak > half.MAX]

    def build(readers: Iterable[Op]) -> tuple[set[str], Function]:
        names = flow.joined({*suspicion.names, *(op.name for op in readers)}, outputs)
        return names, promote(function, names, outputs=outputs)

    readers = [op for op in flow.readers(suspicion.names) if op.name not in suspicion.names]
    names, best = build(readers)
    if (error := bench.error(best, case, numerics)) > bench.tolerance:
        return None
    allowed, role = min(max(goal, 1.05 * error), bench.tolerance), Wiring(function).role
    for dropped in list(dict.fromkeys(map(role, readers)))[:_MOST_TRIALS]:
        fewer = [op for op in readers if role(op) != dropped]
        attempt = build(fewer)
        if bench.error(attempt[1], case, numerics) <= allowed:
            readers, (names, best) = fewer, attempt
    return replace(repair, function=best, edits=_edits(repair, names, outputs, numerics))


def fp32_ops(function: Function) -> int:
    """How many ops calculate in fp32. Casts and constants do not count."""
    return sum(_is_fp32(op) for op in calculating_ops(function))


def calculating_ops(function: Function) -> list[Op]:
    return [op for op in function.ops if not (op.is_constant or op.blocks or op.type == "cast")]


def _is_fp32(op: Op) -> bool:
    return any(isinstance(v.type, TensorType) and v.type.dtype is DType.FP32 for v in op.outputs)


def _edits(
    repair: Repair, names: Collection[str], outputs: Collection[str], numerics: str
) -> tuple[Edit, ...]:
    """All that is kept in fp32 makes one edit, since a conversion takes one op_selector."""
    earlier = [edit for edit in repair.edits if edit.rule is KEPT_IN_FP32]
    refs = [ref for edit in earlier for ref in edit.ops]
    refs += [repair.origin(name) for name in repair.function.types if name in names]
    ops = tuple(dict.fromkeys([ref for ref in refs if ref.type != "cast"] or refs))
    inputs = [var.name for var in repair.function.body.inputs if var.name in names]
    details = [edit.detail for edit in earlier if edit.detail]
    details += [f"the input {name} becomes fp32" for name in inputs]
    details += [f"the output {name} becomes fp32" for name in outputs]
    numerics = earlier[0].numerics if earlier else numerics
    merged = Edit(KEPT_IN_FP32, ops, numerics, ", ".join(details), op_selector(ops))
    return (*(edit for edit in repair.edits if edit.rule is not KEPT_IN_FP32), merged)


def op_selector(ops: Iterable[OpRef]) -> str:
    """Python that keeps these ops in fp32 at conversion, where their names have no suffix yet."""
    names = dict.fromkeys(op.name.split("_cast_fp16")[0] for op in ops if op.type != "input")
    return _SELECTOR.format(names=f"{{{', '.join(map(ascii, names))}}}" if names else "set()")
