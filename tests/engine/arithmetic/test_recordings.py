"""The emulation against values measured on hardware, and the manual against the code."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import anescope
from anescope.engine.arithmetic.methods import METHODS

MANUAL = Path(__file__).parents[3] / "docs" / "numerics.md"

# How far a figure may be from the recorded one, where it is not the same to five digits.
SLACK = {
    "conv_groupnorm_gelu": 0.02,
    "gelu_197x768": 0.001,
    "layer_norm_197x768": 0.06,
    "lut_erf": 0.06,
    "reduce_sum_64x4096": 0.13,
    "softmax_64x4096": 0.12,
}
POINT_SLACK = {"y_gelu": 0.005, "y_gelu_tanh": 0.005, "y_silu": 0.005, "y_sin": 0.025}


def recordings(corpus, kind):
    cases = {c: json.loads((c / "case.json").read_bytes()) for c in (corpus / "engine").iterdir()}
    chosen = {case: facts for case, facts in cases.items() if facts["kind"] == kind}
    assert chosen
    for case, facts in chosen.items():
        with np.load(case / "inputs.npz") as inputs, np.load(case / "expected.npz") as expected:
            outputs = anescope.run(case / "model.mlpackage", dict(inputs), numerics="ane")
            for name, wanted in expected.items():
                yield case.name, facts, name, outputs[name].astype("f8"), wanted.astype("f8")


def test_recorded_values(corpus):
    for case, _, name, value, wanted in recordings(corpus, "exact"):
        np.testing.assert_allclose(value, wanted, POINT_SLACK.get(name, 0), err_msg=case)


def test_recorded_relative_errors(corpus):
    for case, facts, _, value, truth in recordings(corpus, "error_signature"):
        error = np.linalg.norm(value - truth) / np.linalg.norm(truth)
        recorded = facts["rel_l2_on_hardware"].values()
        assert pytest.approx(error, rel=SLACK.get(case, 1e-5)) in list(recorded), case


def test_recorded_worst_errors(corpus):
    for case, facts, _, value, truth in recordings(corpus, "max_error"):
        recorded = pytest.approx(facts["max_abs_on_hardware"]["M6"], rel=SLACK.get(case, 5e-4))
        assert np.abs(value - truth).max() == recorded, case


def test_the_manual_lists_each_op_with_its_fidelity_and_source():
    text = MANUAL.read_text(encoding="utf-8")
    sources = dict(re.findall(r"^\| (\w+) \| \[(\S+)\]\(https", text, re.MULTILINE))
    rows = re.findall(r"^\| (`.*`) \| (exact|approximate|assumed) \| (\S+) \|", text, re.MULTILINE)
    listed = {
        op: (fidelity, sources.get(source, source))
        for ops, fidelity, source in rows
        for op in re.findall(r"`(\w+)`", ops)
    }
    assert listed == {op: (m.emulation.fidelity, m.emulation.source) for op, m in METHODS.items()}
