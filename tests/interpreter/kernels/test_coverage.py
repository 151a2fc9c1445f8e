"""The kernels against coremltools: its registry, and the cases of its own test suite."""

import json

import numpy as np
import pytest

import anescope
from anescope.interpreter import kernels  # noqa: F401
from anescope.interpreter.registry import find_kernel

RUN_BY_THE_EXECUTOR = {"const", "cond", "while_loop"}
NEVER_SAVED = {"_const_symbolic"}


def definitions():
    from coremltools import target
    from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

    for op_type, versions in SSAOpRegistry.core_ops.items():
        if op_type not in RUN_BY_THE_EXECUTOR | NEVER_SAVED:
            for opset in (15, 16, 17, 18, 26):
                if definition := versions.get(target[f"iOS{opset}"]):
                    yield op_type, opset, definition


def test_every_op_has_a_kernel_that_takes_all_its_parameters():
    missing, checked = [], set()
    for op_type, opset, definition in definitions():
        checked.add(op_type)
        kernel = find_kernel(op_type, opset)
        if kernel is None or set(definition.input_spec.input_types) - set(kernel.annotations):
            missing.append((op_type, opset))
    assert len(checked) > 150
    assert missing == []


@pytest.mark.parametrize("op_type", ["write_state", "coreml_update_state"])
def test_ops_outside_the_core_registry_have_kernels(op_type):
    assert find_kernel(op_type, 18)


def wrong_values(case):
    facts = json.loads((case / "case.json").read_text())
    floor = 5e-3 if facts["has_fp16"] else 0
    rtol, atol, state = max(facts["rtol"], floor), max(facts["atol"], floor), {}
    for step in range(facts["steps"]):
        inputs = dict(np.load(case / "inputs.npz"))
        got = anescope.run(case / "model.mlmodel", inputs, numerics="fp16", state=state)
        with np.load(case / (f"expected_{step}.npz" if step else "expected.npz")) as expected:
            for name, want in expected.items():
                have = np.asarray(got[name], np.float64)
                assert have.shape == want.shape or have.size == want.size == 1, case.name
                right = np.isclose(have.ravel(), want.ravel(), rtol, atol, equal_nan=True)
                yield from zip(have.ravel()[~right], want.ravel()[~right], strict=True)


def test_the_cases_of_coremltools_test_suite(unpacked):
    cases = sorted(unpacked("ops").iterdir())
    # One test of crop_resize gives 7.9 as 7.899, further off than its tolerance in fp32.
    misprint = pytest.approx((7.9, 7.899))
    wrong = [case.name for case in cases if any(pair != misprint for pair in wrong_values(case))]
    assert len(cases) > 2000
    assert wrong == []
