from dataclasses import dataclass

import numpy as np
import pytest

from anescope.engine.arithmetic import AneNumerics, accumulator, datapath
from anescope.engine.chips import Target
from anescope.graph.builder import Builder
from anescope.interpreter.call import Call
from anescope.interpreter.executor import Execution
from anescope.interpreter.numerics import FP16


@pytest.fixture(params=["c", "numpy"])
def either_path(request, monkeypatch):
    """Runs the test with the C libraries, and again without them."""
    if request.param == "numpy":
        monkeypatch.setattr(accumulator, "_C", None)
        monkeypatch.setattr(datapath, "_C", None)
    elif accumulator.kernel_note():
        pytest.skip("the C libraries are not built")


@dataclass
class Outcome:
    """One op on the engine, and the same function in IEEE fp16."""

    numerics: AneNumerics
    call: Call
    value: np.ndarray
    ieee: np.ndarray

    @property
    def hazard(self):
        return self.numerics.hazard(self.call)

    @property
    def emulation(self):
        return self.numerics.emulation(self.call.op)

    @property
    def margins(self):
        return {m.limit: (m.value, m.bound) for m in self.numerics.margins(self.call, (self.ieee,))}


@pytest.fixture
def engine():
    """`engine("add", x=[1], y=[2])` runs one op. Lists and float arrays are fp16 inputs.

    A function in place of the type builds a graph from `(builder, **inputs)` and names its subject.
    """

    def run(op, chip="m4", dtype="fp16", **arguments):
        builder, inputs = Builder(), {}
        for name, value in arguments.items():
            if isinstance(value, list | np.ndarray):
                inputs[name] = np.asarray(value, np.float32)
                arguments[name] = builder.input(name, dtype, inputs[name].shape)
        name = op(builder, **arguments) if callable(op) else builder.op(op, **arguments)
        function = builder.function([name])
        numerics = AneNumerics(function, Target.named(chip))
        (event,) = (e for e in Execution(function, numerics, inputs).events() if e.op.name == name)
        ieee = Execution(function, FP16, inputs).advance().outputs[name]
        return Outcome(numerics, event.call, event.outputs[0], ieee)

    return run
