import numpy as np
import pytest

import anescope
from anescope.formats import write_package
from anescope.graph.builder import Builder
from tests import planted


def test_numerics_decide_whether_a_square_overflows():
    case = planted.squared_outlier()
    squares = {
        numerics: anescope.run(case.model, case.inputs, numerics, taps=["culprit"])["culprit"].max()
        for numerics in ("fp32", "fp16", "ane")
    }
    assert squares == {"fp32": 490000, "fp16": np.inf, "ane": np.inf}


@pytest.mark.parametrize(
    ("tap", "names"),
    [
        ("second", {"second"}),
        ("*th*", {"third", "fourth"}),
        ("x", {"x"}),
        ("pow", {"culprit", "second", "third", "fourth"}),
    ],
)
def test_taps_are_names_globs_or_op_types(tap, names):
    case = planted.squared_outlier()
    outputs = case.model.function().body.outputs
    assert anescope.run(case.model, case.inputs, taps=[tap]).keys() - outputs == names


def test_a_tap_in_a_loop_gives_its_last_value():
    case = planted.growth_in_a_loop()
    tapped = anescope.run(case.model, case.inputs, taps=["culprit"])["culprit"]
    np.testing.assert_array_equal(tapped, case.inputs["x"] * 8**6)


def test_a_mistyped_tap_gets_close_matches(cli, tmp_path):
    done = cli("run", *planted.squared_outlier().save(tmp_path), "--tap", "culprt")
    assert (done.status, done.out) == (2, "")
    assert "did you mean 'culprit'" in done.err


def test_stats_give_range_nonfinite_count_and_error(cli, tmp_path):
    report = cli("run", *planted.squared_outlier().save(tmp_path), "--stats", "-j", "-").json
    stats = {row["name"]: row for row in report["stats"]}
    assert stats["culprit"]["max"] == 490000
    assert stats["culprit"]["nonfinite"] == {"fp32": 0, "fp16": 1}
    assert (stats["x"]["error"], stats["culprit"]["error"]) == ({"fp16": 0}, {"fp16": "inf"})


def accumulator():
    b = Builder()
    x, total = b.input("x", "fp16", (2,)), b.state("total", "fp16", (2,))
    y = b.op("add", "y", x=b.op("read_state", input=total), y=x)
    b.op("write_state", input=total, data=y)
    return b.model([y])


def test_the_state_starts_as_zeros_and_is_updated_in_place():
    state = {}
    for _ in range(3):
        anescope.run(accumulator(), {"x": [1, 2]}, state=state)
    assert state["total"].tolist() == [3, 6]


def test_several_inputs_are_consecutive_steps(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_package(accumulator(), "sum.mlpackage")
    np.savez("step.npz", x=[1.0, 2.0])
    np.savez("start.npz", total=[10.0, 10.0])
    arguments = ["-i", "step.npz", "-i", "step.npz", "--state", "start.npz"]
    assert cli("run", "sum", *arguments, "-o", "out.npz", "--save-state", "end.npz").status == 0
    saved = {name: value.tolist() for name, value in np.load("out.npz").items()}
    assert saved == {"y": [12, 14], "1/y": [11, 12], "2/y": [12, 14]}
    assert np.load("end.npz")["total"].tolist() == [12, 14]


def test_an_existing_output_is_kept_without_force(cli, tmp_path):
    (tmp_path / "out.npz").write_text("precious")
    done = cli("run", *planted.plain_layers().save(tmp_path), "-o", tmp_path / "out.npz")
    assert (done.status, (tmp_path / "out.npz").read_text()) == (2, "precious")
    assert "--force" in done.err
