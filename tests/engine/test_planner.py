import itertools
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anescope.engine.chips import Target
from anescope.engine.estimates import Estimate
from anescope.engine.planner import predict_plan
from anescope.engine.segmenter import cheapest_path
from anescope.formats import load
from benchmarks.latency.layers import Net


def total_ms(path, estimates):
    ops = sum(e.ane_ms if ane else e.cpu_ms for ane, e in zip(path, estimates, strict=True))
    runs = [ane for ane, _ in itertools.groupby(path)]
    return ops + 0.125 * (sum(runs) + len(runs) - 1 + runs[-1])


times = st.floats(0, 0.5)


@given(st.lists(st.builds(Estimate, times | st.just(math.inf), times), min_size=1, max_size=7))
def test_no_other_path_is_cheaper(estimates):
    paths = itertools.product([False, True], repeat=len(estimates))
    best = min(total_ms(path, estimates) for path in paths)
    assert total_ms(cheapest_path(estimates), estimates) == pytest.approx(best, abs=1e-7)


@pytest.mark.parametrize(("convs", "device"), [(1, "CPU"), (4, "ANE")])
def test_supported_ops_move_only_when_that_pays(convs, device):
    net = Net()
    x = net.input("x", "fp16", (1, 64, 32, 32))
    for _ in range(convs):
        x = net.conv(x, 64, 3)
    plan = predict_plan(net.function(x), Target.named())
    assert {(p.device, p.supported, p.reasons) for p in plan.placements} == {
        (device, frozenset({"ANE", "CPU"}), ())
    }
    assert sum(p.cost for p in plan.placements) == pytest.approx(1)


def test_nested_ops_are_planned_too():
    net = Net()
    x = net.input("x", "fp16", (1, 256, 32, 32))
    y = net.cond(
        net.input("p", "bool", ()), lambda: net.conv(x, 256, 3), lambda: net.op("tan", x=x)
    )
    plan = predict_plan(net.function(y), Target.named())
    placed = [(p.type, p.device) for p in plan.placements]
    assert placed == [("cond", "CPU"), ("conv", "ANE"), ("tan", "CPU")]
    assert "every branch once" in plan.notes[0]


def test_the_rules_reproduce_apples_recorded_plans(unpacked):
    wrong_support, wrong_device = [], []
    for case in sorted(unpacked("placement").iterdir()):
        labels = json.loads((case / "labels.json").read_text())
        target = Target.named(labels["chip"].replace("unknown", "m4"))
        plan = predict_plan(load(next(case.glob("model.ml*"))).function(), target)
        ours = {placement.name: placement for placement in plan.placements}
        for op in labels["ops"]:
            placement = ours[op["output"]]
            if op["supported"] and ("ane" in op["supported"]) != ("ANE" in placement.supported):
                wrong_support.append(case.name)
            # A relu costs the same on both devices, so one at a boundary may be on either.
            if op["preferred"] != placement.device.lower() and op["type"] != "relu":
                wrong_device.append(case.name)
    assert not wrong_support
    assert set(wrong_device) <= {"real-whisper_mel"}
