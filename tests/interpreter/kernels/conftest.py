import numpy as np
import pytest

from anescope.graph.builder import Builder
from anescope.interpreter.executor import Interpreter
from anescope.interpreter.numerics import FP32


@pytest.fixture
def calc():
    """`calc("relu", x=...)` runs one op on constants. Several outputs come as a list."""

    def run(op_type, opset=18, numerics=FP32, types=None, **inputs):
        b = Builder(opset)
        names = b.ops(op_type, types=types, **inputs)
        results = Interpreter(b.function(names), numerics).run({})
        return results[names[0]] if len(names) == 1 else [results[name] for name in names]

    return run


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape, np.float32)


@pytest.fixture
def close():
    """Asserts equal shapes and values. The expected value may be a torch tensor or a list."""

    def compare(have, want, tolerance=2e-5):
        want = want.detach().numpy() if hasattr(want, "detach") else np.asarray(want)
        assert have.shape == want.shape
        np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance)

    return compare
