"""`trace --read`. The real Core ML and ANE tables are empty, so their rows here are synthetic."""

import json

import pytest

from anescope.apple.trace.summary import AneUse, read_trace
from anescope.errors import InputError
from anescope.report.trace import to_perfetto
from tests.apple.trace.synthetic import export, signpost

MS = 1_000_000


@pytest.fixture
def signposts(corpus):
    return corpus / "recordings" / "xctrace" / "signposts"


@pytest.fixture
def add_table(tmp_path):
    def add(schema, *tables):
        (tmp_path / f"{schema}.xml").write_text(export(schema, *tables), encoding="utf-8")

    return add


def interval(start_ms, duration_ms, label, **cells):
    return {"start": start_ms * MS, "duration": duration_ms * MS, "event_label": label, **cells}


def ours(label, start_ms, end_ms):
    return [
        signpost("Begin", start_ms * MS, start_ms, label),
        signpost("End", end_ms * MS, start_ms),
    ]


def test_real_intervals(signposts, cli):
    spans = cli("trace", "--read", signposts / "signpost_intervals.xml", "-j", "-").json["spans"]

    assert {span["name"]: span["count"] for span in spans} == {
        "CompositeLoop": 14,
        "FrameLifetime": 13,
        "RenderInterval": 13,
        "Commit": 5,
        "fetch-matching-assets": 3,
        "fetch-asset-catalog": 1,
        "nw_activity": 1,
    }
    assert {span["name"]: span["max_ms"] for span in spans}["FrameLifetime"] == 21.7795


def test_real_events_pair_up_as_instruments_paired_them(signposts):
    paired = read_trace([signposts / "signpost_events.xml"])
    theirs = read_trace([signposts / "signpost_intervals.xml"])

    finished = [span for span in paired.timeline if span.duration_ns is not None]
    assert len(finished) == 10
    assert set(finished) < set(theirs.timeline)
    assert paired.events == {"ContextInfo": 27}
    assert paired.notes == ("Left out: 3 spans whose beginning or end was not recorded.",)
    assert read_trace(sorted(signposts.glob("signpost_*"))).spans == theirs.spans


def test_the_real_core_ml_template_is_empty_and_says_so(corpus):
    summary = read_trace([corpus / "recordings" / "xctrace" / "core-ml-template"])

    assert [(row.name, row.count) for row in summary.spans] == [("MPSGraph", 10)]
    assert summary.spans[0].total_ms == pytest.approx(2.554876)
    assert (summary.predictions, summary.ane.busy_ms) == ((), None)
    assert "empty" in summary.ane.unavailable


def test_synthetic_core_ml_rows_count_only_whole_calls(add_table, tmp_path):
    top = {"model_name": "Net", "model_level": "top"}
    rows = [interval(1000 * n, n, "Prediction", **top) for n in range(1, 22)]
    rows += [
        interval(0, 300, "Load (cached)", **top),
        interval(1000, 1, "Prediction", model_name="Stage", model_level="sub"),
        interval(2001, 1, "Prediction", event_type="model-dispatch-event", **top),
    ]
    add_table("coreml-os-signpost", rows, rows[:5])

    summary = read_trace([tmp_path])

    assert [(r.name, r.count, r.median_ms, r.p95_ms) for r in summary.predictions] == [
        ("Net", 21, 11, 20)
    ]
    assert [(row.count, row.total_ms) for row in summary.loads] == [(1, 300)]


def test_synthetic_ane_rows_are_merged_and_attributed_by_time(add_table, tmp_path, cli):
    label = "Core ML prediction: Net.mlmodelc"
    add_table("os-signpost", [*ours(label, 100, 110), *ours(label, 200, 210)])
    add_table("coreml-os-signpost", [interval(101, 8, "Prediction", model_name="Net")])
    add_table(
        "ane-hw-intervals-internal",
        [
            interval(0, 50, "Net Load"),
            interval(101, 4, "Net Prediction"),
            interval(103, 4, "Net Prediction"),
            interval(208, 5, "Net Prediction"),
            interval(500, 9, "Someone else's Prediction"),
        ],
    )

    assert read_trace([tmp_path]).ane == AneUse(20, 8, 0.4)
    assert cli("trace", "--read", tmp_path).out.startswith(
        "2 predictions in 20 ms, 0 loads.\n"
        "ANE busy  8 ms, 40% of prediction time; 20 ms in the whole trace\n"
    )


def test_pairing_respects_scope_and_ignores_repeats(add_table, tmp_path):
    other = {"subsystem": "app", "name": "work", "scope": "Thread"}
    rows = [
        signpost("End", 1, 5, **other),
        *(signpost("Begin", 10 * n, 5, thread=n, **other) for n in (1, 2)),
        *(signpost("End", 100 * n, 5, thread=n, **other) for n in (1, 2)),
    ]
    add_table("os-signpost", rows, rows)

    assert [span.duration_ns for span in read_trace([tmp_path]).timeline] == [None, 90, 180]


@pytest.mark.parametrize(
    ("time", "message"), [("1.5e3", "should be a whole number"), (None, "a row with no 'time'")]
)
def test_a_bad_time_is_refused(add_table, tmp_path, time, message):
    add_table("os-signpost", [signpost("Begin", time, 1)])

    with pytest.raises(InputError, match=message):
        read_trace([tmp_path])


def test_perfetto_slices_nest_within_each_track(add_table, tmp_path):
    add_table("os-signpost", [*ours("outer", 1, 10), *ours("inner", 2, 3), *ours("across", 5, 20)])

    events = json.loads(json.dumps(to_perfetto(read_trace([tmp_path]))))["traceEvents"]

    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert (slices["outer"]["ts"], slices["outer"]["dur"], slices["outer"]["pid"]) == (1e3, 9e3, 42)
    assert slices["outer"]["tid"] == slices["inner"]["tid"] != slices["across"]["tid"]


def test_a_name_stays_text_in_the_terminal(add_table, tmp_path, cli):
    add_table("os-signpost", ours("[red]a\u202eb", 1, 2))

    assert "[red]a\\u202eb" in cli("trace", "--read", tmp_path).out
