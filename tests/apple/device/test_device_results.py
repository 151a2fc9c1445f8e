import json

import pytest

from anescope.apple.device import read_results
from anescope.apple.device.results import Run
from tests.apple.device import examples
from tests.apple.device.examples import FIXTURE


def test_python_reads_what_swift_wrote_and_saves_it_whole(tmp_path):
    results = read_results(FIXTURE)
    examples.assert_as_planted(results)
    (tmp_path / "saved.json").write_text(results.dumps())
    examples.assert_as_planted(read_results(tmp_path / "saved.json"))


def test_the_view_leads_with_the_verdict_and_the_worst_element(cli):
    done = cli("device", "results", FIXTURE, "--outputs")
    words = " ".join(done.out.split())
    assert done.status == 1
    assert words.startswith("16 runs on Stand-in Core ML, not iOS: 11 passed, 1 failed, 2 could")
    assert f"compare. faulty on ane {examples.FAULT}" in words
    assert "outY[2, 3] 2 4 6 8 20 12" in words
    assert max(map(len, done.out.splitlines())) <= 80


def test_statistics_and_unknowns():
    run = Run("ane", "passed", predictions_ms=tuple(range(10, 0, -1)), peak_memory_bytes=9)
    assert (run.median_ms, run.p90_ms, run.added_memory_bytes) == (5.5, 9, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade anescope"),
        ('"anescope-device-results"', '"other"', "not the results"),
        ('"shape": [2, 3]', '"shape": [2, 4]', "is damaged (cannot reshape"),
        ('"status": "passed"', '"status": 1', "status is 1; expected 'passed'"),
        ("}]", "", "not valid JSON"),
    ],
)
def test_damaged_results_get_the_cause(tmp_path, cli, old, new, message):
    (tmp_path / "r.json").write_text(FIXTURE.read_text().replace(old, new))
    done = cli("device", "results", tmp_path / "r.json")
    assert done.status == 2
    assert message in done.err


def only(name, folder):
    data = json.loads(FIXTURE.read_text())
    data["cases"] = [case for case in data["cases"] if case["name"] == name]
    (folder / "results.json").write_text(json.dumps(data))
    return folder / "results.json"


@pytest.mark.parametrize(
    ("name", "model", "verdict"),
    [
        (examples.AWKWARD_NAME, examples.scaling, "ok"),
        ("stateful", examples.stateful, "ok"),
        ("image", examples.image, "ok"),
        ("classifier", examples.classifier, "ok"),
        ("faulty", examples.scaling, "faulty"),
    ],
)
def test_check_judges_the_devices_outputs(tmp_path, cli, name, model, verdict):
    path = examples.saved(model(), tmp_path, name)
    done = cli("check", path, "--recording", only(name, tmp_path), "--json", "-")
    assert done.json.get("verdict") == verdict, done.err


def test_profile_takes_the_devices_plan_and_timing(tmp_path, cli):
    path = examples.saved(examples.scaling(), tmp_path, "faulty")
    done = cli("profile", path, "--plan", only("faulty", tmp_path), "--json", "-")
    assert done.status == 0, done.err
    assert [(op["name"], op["device"]) for op in done.json["ordered_placements"]] == [
        ("outY", "ANE")
    ]
    assert done.json["measured_prediction"]["runs"] == 3
