import pytest

from anescope.apple.probe.power import parse_powermetrics
from anescope.errors import InputError

RECORDED_MW = {
    "power_ane_inference.txt": [0, 2, 3056, 3297, 3312, 3340],
    "power_idle.txt": [0, 0, 0, 0, 0],
    "powermetrics-output-m1-2.xml": [0],
    "powermetrics-output-m1.xml": [0],
    "powermetrics-output-m2ultra.xml": [0],
}


def test_every_real_recording(corpus):
    files = (corpus / "recordings" / "powermetrics").iterdir()

    assert {file.name: parse_powermetrics(file.read_text("utf-8")) for file in files} == RECORDED_MW


def test_a_synthetic_run_of_plists_separated_by_nul():
    plist = (
        '<?xml version="1.0"?>\n<plist version="1.0"><dict><key>processor</key><dict>'
        "<key>ane_power</key><real>{}</real></dict></dict></plist>\n"
    )

    assert parse_powermetrics("\0".join(map(plist.format, [12.5, 3000]))) == [12.5, 3000]


def test_the_combined_line_is_not_the_engine():
    text = "ANE Power: 7 mW\r\nCombined Power (CPU + GPU + ANE): 900 mW\r\n"

    assert parse_powermetrics(text) == [7]


def test_a_sample_without_the_engine_is_refused():
    with pytest.raises(InputError, match="no ANE power"):
        parse_powermetrics("<plist><dict></dict></plist>")
