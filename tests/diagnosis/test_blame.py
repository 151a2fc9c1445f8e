import json

import pytest

import anescope
from tests import planted
from tests.planted import FAULTY, HEALTHY

ENGINE_RULES = {"accumulator-overflow", "dropped-products", "engine-cliff", "table-error"}


def errors(result):
    return [finding for finding in result.findings if finding.severity == "error"]


@pytest.mark.parametrize("name", FAULTY)
def test_names_the_planted_fault_and_proves_it(name):
    case = FAULTY[name]()
    result = anescope.check(case.model, case.inputs)
    (finding,) = errors(result)
    assert (finding.op.name, finding.rule.id) == ("culprit", case.rule)
    assert finding.proof.error_before > 0.02 >= (finding.proof.error_after or 0)
    assert (result.story == "wrong_on_ane") == (case.rule in ENGINE_RULES)
    assert (finding.fidelity is not None) == (case.rule in ENGINE_RULES)


@pytest.mark.parametrize("name", HEALTHY)
def test_is_quiet_on_a_healthy_model(name):
    case = HEALTHY[name]()
    result = anescope.check(case.model, case.inputs)
    assert (result.verdict, result.story) == ("ok", "fine")


def test_folds_repeats_and_gives_the_offending_value():
    case = planted.squared_outlier()
    (finding,) = errors(anescope.check(case.model, case.inputs))
    assert [op.name for op in finding.repeats] == ["second", "third", "fourth"]
    assert finding.evidence["value"] == 700**2
    assert "(rsqrt) turns the infinity into a finite" in finding.message


def test_the_proof_leaves_out_an_overflow_that_does_no_harm():
    case = planted.unshifted_softmax_after_a_harmless_exp()
    (finding,) = errors(anescope.check(case.model, case.inputs))
    assert [op.type for op in finding.proof.ops] == ["exp", "reduce_sum"]


def test_a_fault_of_the_engine_is_invisible_in_ieee_fp16():
    case = planted.products_past_the_accumulator()
    assert anescope.check(case.model, case.inputs, numerics="fp16").verdict == "ok"


def test_asking_about_the_engine_alone_still_tells_a_fault_of_any_fp16():
    case = planted.squared_outlier()
    assert anescope.check(case.model, case.inputs, numerics="ane").story == "wrong_in_fp16"


def test_reports_thin_headroom_and_harmless_overflow():
    case = planted.large_but_fitting()
    result = anescope.check(case.model, case.inputs)
    assert (result.headroom[0].op.name, result.headroom[0].value) == ("loud", 60000)
    assert (result.findings[0].rule.id, result.findings[0].severity) == ("thin-headroom", "warning")

    case = planted.sigmoid_by_hand()
    notes = anescope.check(case.model, case.inputs).findings
    assert [f.op.name for f in notes if f.rule.id == "harmless-overflow"] == ["decoy"]


def test_the_corpus_of_faults(corpus):
    wrong = {}
    for folder in sorted((corpus / "faults").iterdir()):
        facts = json.loads((folder / "case.json").read_text())
        if facts["needs"] not in ("model", "ane", None):
            continue
        result = anescope.check(
            folder / "model.mlpackage",
            folder / "inputs.npz",
            numerics="ane" if facts["needs"] == "ane" else "fp16",
            function=facts.get("function"),
            state=next(folder.glob("state.npz"), None),
        )
        blamed = next((finding.op.name for finding in errors(result)), None)
        if blamed not in (facts["culprit"], *facts["also_accept"]):
            wrong[folder.name] = blamed
    assert not wrong
