"""Files that users keep must open in every later release.

`v1/` holds one of each at format version 1, with synthetic figures and every field set. Never edit
or regenerate them: a new version of a format gets a folder of its own, and these tests stay.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import anescope
from anescope.apple.coreml import Setup, read_recording
from anescope.apple.device import read_results
from anescope.apple.device.config import read_config
from anescope.errors import InputError
from anescope.formats.inputs import read_arrays, write_arrays

V1 = Path(__file__).with_name("v1")
MODEL = V1 / "model.mil"
DEVICES = {"before": "ANE", "sum": "ANE", "write_state#2": None, "running": "CPU", "y": "ANE"}


def lost(old, new, where=""):
    """The places in `old` that `new` lacks or contradicts. It may hold more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            place
            for key in old.keys() - {"format_version"}
            for place in lost(old[key], new.get(key), f"{where}.{key}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for pair in zip(old, new, strict=True) for place in lost(*pair, where)]
    return [] if old == new else [where]


@pytest.mark.parametrize(
    ("name", "read"), [("config.json", read_config), ("device-results.json", read_results)]
)
def test_nothing_is_lost_in_reading(name, read):
    stored = json.loads((V1 / name).read_text())
    assert stored["format_version"] == 1
    assert lost(stored, json.loads(read(V1 / name).dumps())) == []
    assert lost(stored, {**stored, "cases": []}) == [".cases"]


def test_device_results_serve_every_command(cli):
    results = V1 / "device-results.json"
    assert cli("device", "results", results).out.startswith("4 runs on Synthetic, iOS 18.1: 1 pass")
    assert anescope.check(MODEL, recording=results).verdict == "ok"
    assert anescope.check(MODEL, recording=results, compute_units="gpu").verdict == "faulty"
    profile = anescope.profile(MODEL, plan=results)
    assert {op.name: op.device for op in profile.ops} == DEVICES
    assert profile.measurement.median_ms == 2


def test_a_profile_as_a_plan():
    profile = anescope.profile(MODEL, plan=V1 / "profile.json")
    assert {op.name: op.device for op in profile.ops} == DEVICES
    assert [op.cost for op in profile.ops] == [0.125, 0.125, None, 0.5, 0.25]
    assert (profile.target.label, profile.placement_basis) == ("A15, iOS 18.1", "apple_estimate")


def test_a_profile_as_a_baseline(cli):
    files = "--plan", V1 / "device-results.json", "--baseline", V1 / "profile.json"
    done = cli("profile", MODEL, *files, "--json", "-")
    (comparison,) = done.json["baseline"]["comparisons"]
    assert {change["figure"]: change["before"] for change in comparison["changes"]} == {
        "ops off the Neural Engine": 1,
        "interruptions": 1,
        "predicted latency, ms": pytest.approx(0.3528, rel=1e-3),
        "measured latency, ms": 2,
    }
    assert (done.status, comparison["left_ane"], comparison["joined_ane"]) == (0, [], [])


def test_a_recording():
    recording = read_recording(V1 / "recording.npz", anescope.load(MODEL).function())
    devices = {"sum": "ANE", "running": "CPU", "y": "CPU"}
    assert recording.setup == Setup("Synthetic", "ane", "m2", devices, "A failure", ("A note.",))
    (call,) = recording.calls
    (tapped,) = recording.tapped(call)
    assert (call.sample, tapped.taps, tapped.moved) == ("first", ("sum",), {"sum": "CPU"})
    tensors = call.inputs["x"], call.state["total"], call.final_state["total"], call.values["y"]
    assert np.concatenate([*tensors, tapped.values["sum"]]).tolist() == [
        [1, 2, 3, 4],
        [10, 10, 10, 10],
        [11, 12, 13, 14],
        [5.5, 11.5, 18, 25],
        [11, 12, 13, 14],
    ]
    assert anescope.check(MODEL, recording=V1 / "recording.npz").verdict == "ok"


def test_newer_files_are_refused(tmp_path):
    arrays = dict(read_arrays(V1 / "recording.npz"))
    manifest = json.loads(arrays["manifest"].tobytes()) | {"format_version": 99}
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    write_arrays(tmp_path / "recording.npz", arrays, force=False)
    with pytest.raises(InputError, match="upgrade"):
        anescope.check(MODEL, recording=tmp_path / "recording.npz")
    for name, key in ("profile.json", "schema"), ("device-results.json", "format_version"):
        (tmp_path / name).write_text(json.dumps(json.loads((V1 / name).read_text()) | {key: 99}))
        with pytest.raises(InputError, match="upgrade"):
            anescope.profile(MODEL, plan=tmp_path / name)
