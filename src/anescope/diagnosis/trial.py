"""A function with its inputs: what every comparison and experiment runs again and again."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from anescope.formats.inputs import Sample
from anescope.graph import Function
from anescope.interpreter.executor import Event, Execution
from anescope.interpreter.numerics import Numerics
from anescope.interpreter.values import Array, Value
from anescope.progress import announce

Outputs = Mapping[str, Value]


@dataclass(frozen=True)
class Trial:
    function: Function
    calls: tuple[Sample, ...]
    """One sample, or a stateful function's consecutive steps."""
    state: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def each(
        cls, function: Function, samples: list[Sample], state: Mapping[str, Array]
    ) -> list[Trial]:
        """A trial for each sample; for a stateful function, one that takes them as steps."""
        if function.signature.states:
            return [cls(function, tuple(samples), state)]
        return [cls(function, (sample,)) for sample in samples]

    @property
    def name(self) -> str:
        first, last = self.calls[0].name, self.calls[-1].name
        return first if len(self.calls) == 1 else f"{len(self.calls)} steps, {first} to {last}"

    def outputs(self, numerics: Numerics, activity: str = "Running") -> list[Outputs]:
        """The outputs of each call."""
        return Run(self, numerics).finish(activity)


class Run:
    """A trial under way: an execution for each call, with the state handed on."""

    def __init__(self, trial: Trial, numerics: Numerics) -> None:
        self._trial = trial
        self.execution = Execution(trial.function, numerics, trial.calls[0].tensors, trial.state)
        self.outputs: list[Outputs] = []

    @property
    def fraction(self) -> float:
        within = self.execution.position / max(len(self.execution.steps), 1)
        return min((len(self.outputs) + within) / len(self._trial.calls), 1.0)

    def events(self) -> Iterator[Event]:
        calls = self._trial.calls
        while True:
            yield from self.execution.events()
            self.outputs.append(self.execution.outputs)
            if len(self.outputs) == len(calls):
                return
            self.execution = self.execution.successor(calls[len(self.outputs)].tensors)

    def finish(self, activity: str) -> list[Outputs]:
        for _ in self.events():
            announce(activity, self.fraction)
        return self.outputs

    def fork(self, numerics: Numerics) -> Run:
        twin = copy.copy(self)
        twin.execution, twin.outputs = self.execution.fork(numerics), list(self.outputs)
        return twin
