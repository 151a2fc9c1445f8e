"""From a set of ops that heals the output to the op that starts the trouble, and why."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from anescope.diagnosis import rules
from anescope.diagnosis.healing import Cure, Experiments
from anescope.diagnosis.survey import Survey
from anescope.diagnosis.suspects import AMPLIFYING, amplification, births_nonfinite, out_of_range
from anescope.diagnosis.symptoms import Symptom, examine
from anescope.diagnosis.trial import Run
from anescope.diagnosis.wiring import Wiring
from anescope.graph import DType, Op
from anescope.interpreter import half
from anescope.interpreter.call import Call
from anescope.interpreter.numerics import FP32, Mixed
from anescope.interpreter.values import Value
from anescope.phrases import number, percent
from anescope.progress import announce

_GRAVITY = (rules.OVERFLOW, rules.INTEGER_NARROWING, rules.LOST_INTEGERS, rules.UNDERFLOW)
_OUT_OF_RANGE = _GRAVITY[:2]
_SUMS = {"add", "sub", "reduce_sum", "reduce_mean", "linear", "matmul", "conv", "einsum"}
_REACH = 3
_FEW_OPS = 4
_CENTRING = {"layer_norm", "instance_norm", "batch_norm"}
_PASSING = {"cast", "abs", "mul", "real_div", "add", "relu", "maximum", "clip"}


class _Unbounded:
    """fp16's eleven bits with fp32's range. If this heals an op, it lacked range and not digits."""

    def compute(self, call: Call) -> tuple[Value, ...]:
        return tuple(self._rounded(value) for value in FP32.compute(call))

    @staticmethod
    def _rounded(value: Value) -> Value:
        if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
            return value
        fraction, exponent = np.frexp(value)
        return np.asarray(np.ldexp(half.rounded(np.asarray(fraction)), exponent))


@dataclass(frozen=True)
class Inquiry:
    """Why IEEE fp16 breaks a model."""

    wiring: Wiring
    survey: Survey
    experiments: Experiments
    cure: Cure
    tolerance: float

    def culprits(self) -> dict[Op, Symptom]:
        """The gravest first, and otherwise in the order of computation."""
        symptoms = self._confirmed(self._symptoms())
        born = [op for op in symptoms if not self._inherits(op, symptoms)]
        born.sort(key=lambda op: _GRAVITY.index(symptoms[op].rule))
        if born:
            return {op: self._with_consequence(op, symptoms[op]) for op in born}
        return self._worst_first(dict(self._cancellations())) or dict([self._lost_precision()])

    def _worst_first(self, cancellations: dict[Op, Symptom]) -> dict[Op, Symptom]:
        """Subtracting a mean also cancels, but mildly beside a variance from moments."""
        ranked = sorted(
            cancellations,
            key=lambda op: (not self._changes_sign(op), -amplification(op, self.survey, "fp16")),
        )
        grave = [op for op in ranked[1:] if self._error(op) > self.tolerance]
        return {op: cancellations[op] for op in ranked[:1] + grave}

    def _symptoms(self) -> dict[Op, Symptom]:
        """In the order in which they appear, which in a loop need not be that of the ops."""
        kept = self._calculating()
        found: dict[Op, Symptom] = {}
        onset: dict[Op, int] = {}
        run = Run(self.experiments.trial, FP32)
        for time, event in enumerate(run.events()):
            announce("Examining the ops at fault", run.fraction)
            if event.op in kept and event.call:
                onset.setdefault(event.op, time)
                with np.errstate(all="ignore"):
                    symptom = examine(event.call, event.outputs)
                if symptom and _gravity(symptom) < _gravity(found.get(event.op)):
                    found[event.op], onset[event.op] = symptom, time
        for op in onset:
            if _gravity(found.get(op)) > 0 and (symptom := self._narrow_overflow(op)):
                found[op] = symptom
        return dict(sorted(found.items(), key=lambda item: onset[item[0]]))

    def _calculating(self) -> set[Op]:
        """The cure, less the casts that only round again what one of its ops has rounded.

        The converter carries a loop's values in fp32, so each iteration begins with such a cast.
        """
        kept = set(self.cure.ops)
        casts = (op for op in kept if op.type == "cast" and self._is_half(op))
        rounded = set(filter(self._is_half, kept))
        return kept - {op for op in casts if self.wiring.calculated_by(op) & rounded}

    def _is_half(self, op: Op) -> bool:
        type = self.wiring.function.tensor_type(op.name)
        return type is not None and type.dtype is DType.FP16

    def _narrow_overflow(self, op: Op) -> Symptom | None:
        """A result that just fits in fp32 can be pushed over by the rounding of its inputs."""
        stats = self.survey.tensors.get(op.name)
        if not (stats and stats.peak > half.MAX / 2 and births_nonfinite(op, self.survey, "fp16")):
            return None
        message = (
            f"Its result reaches {number(stats.peak)}, and the rounding of its inputs takes that "
            "past fp16's 65,504."
        )
        return Symptom(rules.OVERFLOW, message, {"value": stats.peak, "limit": half.MAX})

    def _confirmed(self, symptoms: dict[Op, Symptom]) -> dict[Op, Symptom]:
        """Most tensors hold a few tiny values, so underflow must be shown to be what matters."""
        faint = {op for op, symptom in symptoms.items() if symptom.rule is rules.UNDERFLOW}
        if tested := {op for op in faint if not self._inherits(op, symptoms)}:
            kept, treatment = set(self.cure.ops), Mixed(tested, _Unbounded(), FP32)
            # A large model's cure is made of whole groups, whose members need not all matter.
            needless = kept != tested and self.experiments.error(kept - tested) <= self.tolerance
            if needless or self.experiments.error_with(kept, treatment) > self.tolerance:
                return self._confirmed({op: s for op, s in symptoms.items() if op not in tested})
        return symptoms

    def _inherits(self, op: Op, symptoms: dict[Op, Symptom]) -> bool:
        """Whether it is in the cure only to carry on what an earlier op began."""
        own = symptoms[op]
        if own.rule in _OUT_OF_RANGE:
            peers = [other for other in symptoms if symptoms[other].rule is own.rule]
            first = next((peer for peer in peers if not self._fed_out_of_range(peer)), peers[0])
            return op is not first and self._fed_out_of_range(op)
        pending, seen, kept = [op], {op}, set(self.cure.ops)
        earlier = set(takewhile(lambda other: other is not op, symptoms))
        while pending:
            reader = pending.pop()
            feeders = {*self.wiring.feeders(reader), *self.wiring.calculated_by(reader)}
            feeders &= kept - seen
            if any(_gravity(symptoms[feeder]) <= _gravity(own) for feeder in feeders & earlier):
                return True
            seen.update(feeders)
            pending += feeders
        return False

    def _fed_out_of_range(self, op: Op) -> bool:
        types, tensors = self.wiring.function.types, self.survey.tensors
        sources = {*op.reads(), *(source.name for source in self.wiring.calculated_by(op))}
        names = (name for name in sources if name in tensors and name != op.name)
        return any(out_of_range(types[name], tensors[name]) for name in names)

    def _with_consequence(self, op: Op, symptom: Symptom) -> Symptom:
        if symptom.rule is rules.OVERFLOW:
            sequel = self._where_infinity_vanishes(op)
        elif user := self._amplifier(op):
            sequel = f"The damage shows at {self._describe(user)}."
        else:
            sequel = None
        return replace(symptom, message=f"{symptom.message} {sequel}") if sequel else symptom

    def _where_infinity_vanishes(self, op: Op) -> str | None:
        if not math.isinf(self._error(op)):  # an earlier fault keeps the large value from it
            return None
        while True:
            users = [u for u in self.wiring.consumers(op) if u.name in self.survey.tensors]
            carriers = [user for user in users if math.isinf(self._error(user))]
            if not carriers:
                break
            op = carriers[0]
        if not users:
            return None
        return (
            f"{users[0].name} ({users[0].type}) turns the infinity into a finite but wrong value, "
            "so no NaN gives it away."
        )

    def _neighbours(self) -> list[Op]:
        """The cure, and the ops soon after it, where its rounding may come to light."""
        near = set(self.cure.ops)
        for _ in range(_REACH):
            near |= {user for op in near for user in self.wiring.users(op)}
        return [op for op in dict.fromkeys(self.survey.ops.values()) if op in near]

    def _amplifier(self, source: Op) -> Op | None:
        """The first op downstream of this one, and near the cure, that magnifies an error."""
        reached = {source}
        for op in self._neighbours():
            if op is not source and reached.intersection(self.wiring.feeders(op)):
                if amplification(op, self.survey, "fp16") > AMPLIFYING:
                    return op
                reached.add(op)
        return None

    def _cancellations(self) -> Iterator[tuple[Op, Symptom]]:
        for op in self._neighbours():
            magnifies = amplification(op, self.survey, "fp16") > AMPLIFYING
            if not (magnifies and op.type in _SUMS | _CENTRING) and not self._changes_sign(op):
                continue
            known = [self.survey.tensors[n] for n in op.reads() if n in self.survey.tensors]
            terms = max((stats.peak for stats in known), default=0.0)
            result = float(np.median(np.abs(self.survey.tensors[op.name].sample)))
            if op.type in ("add", "sub") and magnifies and terms < 4 * result:
                continue
            message = (
                f"It takes the difference of values as large as {number(terms)}, which fp16 holds "
                f"in steps of {number(_step(terms))}. Where they nearly cancel, only that "
                "rounding is left"
            )
            message += f": its result is {percent(self._error(op))} off." if magnifies else "."
            yield op, Symptom(rules.CANCELLATION, message, {"value": terms, "step": _step(terms)})

    def _changes_sign(self, op: Op) -> bool:
        """Whether a difference that should be about 0 goes on to a root or a logarithm as NaN."""
        if op.type not in ("add", "sub") or (stats := self.survey.tensors.get(op.name)) is None:
            return False
        if abs(stats.min or 0.0) > _step(stats.peak):
            return False
        users = self.wiring.users(op)
        users += [u for user in users if user.type in _PASSING for u in self.wiring.users(user)]
        roots = (user for user in users if user.type in ("sqrt", "rsqrt", "log"))
        return any(births_nonfinite(root, self.survey, "fp16") for root in roots)

    def _lost_precision(self) -> tuple[Op, Symptom]:
        """Blame the first op whose rounding alone does about as much harm as any other's."""
        kept, calculating = set(self.cure.ops), self._calculating()
        ops = [op for op in self._neighbours() if op in calculating] or [*self.cure.ops]
        if len(ops) > _FEW_OPS:  # every op adds a little, so the place to act is the last
            ops = [op for op in ops if self._feeds_amplifier(op)][-1:] or ops
        harm = {op: self.experiments.known_error(kept - {op}) or 0.0 for op in ops}
        op = next(op for op in ops if harm[op] >= max(harm.values()) / 2)
        peak = self.survey.tensors[op.name].peak
        message = (
            f"Its result reaches {number(peak)}, where fp16 moves in steps of "
            f"{number(_step(peak))}, and that is too coarse for what follows."
        )
        symptom = Symptom(rules.LOST_PRECISION, message, {"value": peak, "step": _step(peak)})
        return op, self._with_consequence(op, symptom)

    def _feeds_amplifier(self, op: Op) -> bool:
        gains = (amplification(user, self.survey, "fp16") for user in self.wiring.users(op))
        return any(gain > AMPLIFYING for gain in gains)

    def _error(self, op: Op) -> float:
        return self.survey.tensors[op.name].error.get("fp16", 0.0)

    def _describe(self, op: Op) -> str:
        error = self._error(op)
        state = "is not finite" if math.isinf(error) else f"is {percent(error)} off"
        return f"{op.name} ({op.type}), which {state}"


def _gravity(symptom: Symptom | None) -> int:
    return _GRAVITY.index(symptom.rule) if symptom else len(_GRAVITY)


def _step(magnitude: float) -> float:
    """The gap between neighbouring fp16 numbers."""
    return 2.0 ** (math.floor(math.log2(max(magnitude, half.MIN_NORMAL))) - 10)
