"""The XML parser, on every real recording and on damaged files."""

import pytest

from anescope.apple.trace.export import read_export
from anescope.errors import InputError
from tests.apple.trace import synthetic

RUNS = {
    "fp16_w8_60s_all_toc": ("Core ML", 4.818729, "MambaASRRunner", 17382, "16.0 (16F6)"),
    "fp16_w8_coreml_only_toc": ("Core ML", 1.8932, "MambaASRRunner", 75420, "16.0 (16F6)"),
    "quick_probe_toc": ("Core ML", 4.477226, "MambaASRRunner", 11338, "16.0 (16F6)"),
    "finder_toc": ("Blank", 3.398757, "Finder", 751, "26.0 (17C529)"),
    "signpost_toc": ("Blank", 3.588782, None, None, "26.0 (17C529)"),
}
TABLES = {
    "ane_hw_intervals": [("ane-hw-intervals-internal", 7, 0)],
    "coreml_os_signpost": [("coreml-os-signpost", 12, 0)],
    "coreml_os_signpost_rows": [],
    "mps_hw_intervals": [("mps-hw-intervals", 13, 10)],
    "os_signpost_coreml": [("os-signpost", 12, 0)],
    "signpost_events": [("os-signpost", 13, 50)],
    "signpost_intervals": [("os-signpost-interval", 18, 50)],
}


@pytest.fixture(scope="module")
def real(corpus):
    return {file.stem: read_export(file) for file in corpus.glob("recordings/xctrace/*/*.xml")}


def test_every_real_recording(real):
    assert real.keys() == {*RUNS, *TABLES}
    for name, expected in RUNS.items():
        (run,) = real[name].runs
        assert (run.template, run.duration_s, run.process, run.pid) == expected[:4]
        assert run.instruments_version == expected[4]
    for name, expected in TABLES.items():
        assert [(t.schema, len(t.columns), len(t.rows)) for t in real[name].tables] == expected
    assert set(synthetic.COLUMNS) < set(real["quick_probe_toc"].runs[0].schemas)


def test_cells_go_by_position_and_references_reach_nested_elements(real):
    row = real["signpost_events"].tables[0].rows[2]

    assert row.integer("time") == 587_704_541
    assert (row["process"].value, row.integer("process", "pid")) == ("WindowServer (394)", 394)
    assert (row["event-type"].value, row["backtrace"].value) == ("Begin", "")
    assert row["subsystem"].value == "com.apple.SkyLight"


@pytest.mark.parametrize("name", ["ane_hw_intervals", "coreml_os_signpost", "os_signpost_coreml"])
def test_the_synthetic_tables_have_the_real_columns(real, name):
    (table,) = real[name].tables

    assert table.columns == tuple(synthetic.COLUMNS[table.schema].split())


def table(rows):
    schema = '<schema name="t"><col><mnemonic>a</mnemonic></col></schema>'
    return f"<trace-query-result><node>{schema}{rows}</node></trace-query-result>"


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("", "not well-formed XML"),
        (table("<row>")[:-20], "not well-formed XML"),
        ('<?xml version="1.0" encoding="nope"?><trace-toc/>', "not well-formed XML"),
        ("<html/>", "not <html>"),
        (
            '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><trace-toc>&c;</trace-toc>',
            "DOCTYPE",
        ),
        (table('<row><a ref="9"/></row>'), "id '9', which no earlier element has"),
        (table('<row><a id="1"><a ref="1"/></a></row>'), "no earlier element"),
        (table('<row><a id="1"/></row><row><b ref="1"/></row>'), "which is a <a>"),
        (table('<row id="1"><a/></row><row ref="1"/>'), "only a value can be a reference"),
        (table("<row><a/><a/></row>"), "row 1 has 2 cells for 1 columns"),
        (table("<a>" * 100 + "</a>" * 100), "--limit nesting"),
        ("<trace-query-result><node><row/></node></trace-query-result>", "no schema"),
        ('<trace-toc><run number="one"/></trace-toc>', "whole number, not 'one'"),
    ],
)
def test_damage_is_named(tmp_path, xml, message):
    (tmp_path / "x.xml").write_text(xml)

    with pytest.raises(InputError, match=message):
        read_export(tmp_path / "x.xml")


def test_references_that_double_at_each_step_are_never_expanded(tmp_path):
    doubling = (f'<row><a id="{n + 1}"><a ref="{n}"/><a ref="{n}"/></a></row>' for n in range(200))
    (tmp_path / "x.xml").write_text(table('<row><a id="0">x</a></row>' + "".join(doubling)))

    rows = read_export(tmp_path / "x.xml").tables[0].rows

    assert [row["a"].value for row in rows] == ["x", *[""] * 200]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor(tmp_path, encoding):
    xml = table("\n  <row>\n    <a>\n 12 µs\n</a>\n  </row>\n")
    (tmp_path / "x.xml").write_text(xml, encoding, newline="\r\n")

    assert read_export(tmp_path / "x.xml").tables[0].rows[0]["a"].value == "12 µs"
