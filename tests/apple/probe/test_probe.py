"""The probe's calls, on a real Objective-C runtime that holds the classes of standin.m."""

import os

import pytest

from anescope.apple import host
from anescope.apple.probe import survey
from anescope.apple.probe.evaluation import Evaluation
from anescope.apple.probe.introspection import DEFAULT_CLASSES, Reading
from anescope.apple.probe.objc import Libraries
from anescope.apple.probe.performance import bare_statistics
from anescope.apple.probe.program import Size


def evaluate(size=survey.DEFAULT_SIZE):
    with survey._job(size, 3) as job:
        return survey._evaluate(job)


def test_a_stock_mac_verifies_times_and_cleans_up(engine, cli):
    done = cli("probe", "--json", "-")

    assert (done.status, done.json["private_api"]) == (0, True)
    evaluation = done.json["evaluation"]
    assert evaluation["size"] == {"channels": 64, "width": 32, "depth": 1}
    assert (evaluation["verified"], evaluation["relative_error"]) == (True, 0)
    assert evaluation["tflop_per_s"] == pytest.approx(262_144e-9 / evaluation["median_ms"])
    calls = ["evaluate"] * 101
    plain = ["compile", "load", *["surface"] * 2, *calls, "unload", *["release"] * 2]
    with_stats = ["compile", "load", *["surface"] * 3, *calls, "unload", *["release"] * 3]
    assert engine.steps == plain + with_stats
    assert engine.litter == []
    assert done.json["bare_statistics"]["unavailable"] == "nil"
    statistics = done.json["statistics"]
    assert statistics["last"]["hwExecutionTime"] == {"value": None, "unavailable": "zero"}
    assert statistics["counters_per_evaluation"] == {}
    assert "anedebug=1" in statistics["unavailable"]


def test_device_facts_skip_a_method_that_is_missing_or_has_changed(engine):
    facts = survey.device_facts()

    assert facts["hasANE"].value is True
    assert (facts["numANECores"].value, facts["aneArchitectureType"].value) == (16, "h16g")
    assert facts["aneSubType"] == Reading(unavailable="nil")
    assert "has no isInternalBuild" in facts["isInternalBuild"].unavailable
    assert "d16@0:8" in facts["aneBoardType"].unavailable
    assert "aneBoardType" not in engine.steps


def test_class_dump_gives_the_encodings_published_for_the_real_classes(engine, cli):
    dumps = {dump["name"]: dump for dump in cli("probe", "--classes", "-j", "-").json["classes"]}

    assert tuple(dumps) == DEFAULT_CLASSES
    assert dumps["_ANEPerfRequest"]["present"] is False
    model = dumps["_ANEInMemoryModel"]
    assert model["class_methods"] == {"inMemoryModelWithDescriptor:": "@24@0:8@16"}
    assert model["instance_methods"]["compileWithQoS:options:error:"] == "B36@0:8I16@20^@28"
    assert model["instance_methods"]["unloadWithQoS:error:"] == "B28@0:8I16^@20"
    wrap = dumps["_ANEIOSurfaceObject"]["class_methods"]["objectWithIOSurface:"]
    assert wrap.startswith("@24@0:8^{__IOSurface")
    properties = dumps["_ANEPerformanceStats"]["properties"]
    assert properties["hwExecutionTime"] == "TQ,R,N,V_hwExecutionTime"


def test_named_classes_in_the_terminal(engine, cli):
    done = cli("probe", "--classes", "_ANEClient", "[bold]Nothing")

    assert done.status == 0
    assert done.out.startswith("1 of 2 classes found.\nThis uses a private API")
    assert "  +sharedConnection  @16@0:8\n" in done.out
    assert "[bold]Nothing  not on this system" in done.out


def test_unlocked_counters_are_read_after_the_first_and_last_call(engine):
    engine.misbehave("counters-unlocked")

    statistics = survey.probe(evaluations=4).statistics

    assert statistics.first["hwExecutionTime"].value == 40_001
    assert statistics.last["hwExecutionTime"].value == 40_005
    counters = statistics.counters_per_evaluation
    assert len(counters) == 29
    assert {name: value for name, value in counters.items() if value is not None} == {
        "10 kANE_NE_NOMINAL_CYCLES": 1000,
        "17 kANE": 8192,
    }


def test_an_exception_from_init_is_a_result(engine):
    engine.misbehave("init-raises")

    bare = survey._in_child(bare_statistics, survey.LIBRARIES)

    assert bare.unavailable == "NSInvalidArgumentException: expected a designated initializer."


def test_an_exception_from_one_key_leaves_the_others_readable(engine):
    engine.misbehave("init-works", "key-raises")

    bare = survey._in_child(bare_statistics, survey.LIBRARIES)

    assert {key: reading.unavailable for key, reading in bare.properties.items()} == {
        "hwExecutionTime": "zero",
        "pStatsRawData": "NSInvalidArgumentException: expected raw data.",
        "perfCounterData": "zero",
    }


def test_a_crash_over_statistics_costs_nothing_else(engine, cli):
    engine.misbehave("stats-crash")

    done = cli("probe")

    assert done.status == 0
    assert done.out.startswith("The Neural Engine works: output verified")
    assert "crashed with SIGSEGV" in done.out


@pytest.mark.parametrize(
    ("fault", "precision"),
    [("first-load-fails", "fp32"), ("no-casts", "fp16"), ("no-attributes", "fp32")],
)
def test_known_quirks_are_worked_round_at_an_unaligned_size(engine, fault, precision):
    engine.misbehave(fault)

    result = evaluate(Size(5, 7))

    assert (result.verified, result.precision) == (True, precision)
    assert engine.litter == []


@pytest.mark.parametrize(
    ("fault", "reason", "unloads"),
    [
        ("compile-fails", "ANECCompile() FAILED", 0),
        ("no-identifier", "cannot name a folder", 0),
        ("evaluate-fails", "Program Inference error 0x1d", 1),
        ("evaluate-raises", "expected a valid program handle", 1),
        ("evaluate-crashes", "crashed with SIGSEGV", 0),
    ],
)
def test_a_failure_is_named_and_leaves_nothing_behind(engine, fault, reason, unloads):
    engine.misbehave(fault)

    assert reason in evaluate().error
    assert engine.steps.count("unload") == unloads
    assert engine.litter == []


def test_a_hang_is_stopped(engine, monkeypatch):
    engine.misbehave("evaluate-hangs")
    monkeypatch.setattr(survey, "TIMEOUT_S", 3)

    assert "did not answer within 3 s" in evaluate().error
    assert engine.litter == []


def test_one_wrong_value_fails_the_probe(engine, cli):
    engine.misbehave("wrong-output")

    done = cli("probe", "--evaluations", 1)

    assert done.status == 1
    assert done.out.startswith("The Neural Engine ran, but its output is wrong")


def test_a_mac_without_an_engine_still_gives_its_facts(engine, cli):
    engine.misbehave("no-engine")

    done = cli("probe", "-j", "-")

    assert (done.status, done.json["evaluation"]) == (3, None)
    assert done.json["device"]["isVirtualMachine"]["value"] is True
    assert engine.steps == []


def test_sweep_takes_its_floor_and_peak_from_verified_sizes(monkeypatch):
    def result(median_ms, tflop_per_s, verified):
        return Evaluation(Size(), "fp32", verified, 0, 1, 1, 1, 1, median_ms, 0, 9, tflop_per_s)

    failure = survey.Failure(Size(), "no")
    results = iter([result(0.1, 1, True), result(2, 9, True), result(0.01, 99, False), failure])
    monkeypatch.setattr(survey, "SWEEP", survey.SWEEP[:4])
    monkeypatch.setattr(survey, "_evaluate", lambda *_: next(results))

    with survey._job(Size(), 1) as job:
        sweep = survey._sweep(job)

    assert (sweep.call_floor_ms, sweep.peak_tflop_per_s, sweep.sizes[-1]) == (0.1, 9, failure)


@pytest.fixture
def sudo(engine, monkeypatch):
    """Installs a stand-in `sudo` with the given body, for a user who is not root."""

    def install(body):
        script = engine.folder / "sudo"
        script.write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{engine.folder}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(os, "geteuid", lambda: 501)
        monkeypatch.setattr(survey, "SWEEP", (Size(16, 32), Size(32, 32, 4)))

    return install


def test_sweep_and_power_together(engine, sudo, cli):
    sudo("""case "$*" in
        "-n powermetrics --samplers cpu_power,gpu_power,ane_power -i 500 -n "[36]) ;;
        *) exit 64 ;;
    esac
    if [ "$(tail -n 1 "$STANDIN_LOG")" = release ]; then echo "ANE Power: 0 mW"
    else printf 'ANE Power: %s mW\\n' 2 3056 3312; fi""")

    done = cli("probe", "--sweep", "--power", "--evaluations", 2)

    assert done.out.count(" verified\n") == 2
    assert "call floor" in done.out
    assert "busy  3,056 mW, on 32 channels by 32, 4 deep\nidle  0 mW" in done.out
    assert engine.steps.count("load") == engine.steps.count("unload") == 5
    assert max(map(len, done.out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("echo 'sudo: a password is required' >&2; exit 1", "run sudo -v first"),
        ("echo 'CPU Power: 5 mW'", "reports no ANE power"),
        ("echo 'ANE Power: 0 mW'", "read zero"),
    ],
)
def test_power_that_cannot_be_had_has_a_reason(sudo, body, reason):
    sudo(body)

    with survey._job(Size(), 1) as job:
        power = survey._power(job)

    assert power.busy_mw is None
    assert reason in power.unavailable


def test_off_a_mac_it_says_what_works(cli, monkeypatch):
    monkeypatch.setattr(host, "macos_version", lambda: None)

    done = cli("probe")

    assert done.status == 3
    assert "needs macOS; here, --emit DIR" in done.err


def test_a_missing_framework_is_unavailable(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(host, "macos_version", lambda: (15, 6))
    monkeypatch.setattr(survey, "LIBRARIES", Libraries(objc=str(tmp_path / "absent")))

    done = cli("probe")

    assert done.status == 3
    assert "Cannot load" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Model.mlpackage"], "takes no model"),
        (["--classes", "--sweep"], "neither together"),
        (["--channels", "0"], "from 1 to 8,192"),
    ],
)
def test_bad_usage(cli, arguments, message):
    done = cli("probe", *arguments)

    assert done.status == 2
    assert message in done.err
