"""What `benchmarks/scale.py` relies on, at a size and in terms that need no clock."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

import anescope
from anescope.formats import blob, write_package
from benchmarks.decoder import Dimensions, culprit, decoder

SMALL = Dimensions(layers=4, width=256, hidden=2048, key_heads=2, vocabulary=512, tokens=8)
PROCESS = Path("/proc/self")


def saved(size, folder):
    return write_package(decoder(size), folder / f"{size.layers}.mlpackage")


def weight_bytes(package):
    return next(package.rglob("weight.bin")).stat().st_size


def bytes_read():
    return int((PROCESS / "io").read_text().split()[1])


@pytest.mark.parametrize(
    ("command", "needs_weights"),
    [(["inspect"], False), (["profile", "--predict"], False), (["run"], True)],
)
def test_only_running_a_model_touches_its_weights(
    cli, tmp_path, monkeypatch, command, needs_weights
):
    if not (PROCESS / "io").exists():
        pytest.skip("reads /proc")
    package = saved(SMALL, tmp_path)
    cli(*command, package)  # so that what it imports is not counted as read
    # A weight comes through the mapping; anything else that opened the file would show as read.
    views, view = [], blob.WeightFile.data
    monkeypatch.setattr(blob.WeightFile, "data", lambda *a: views.append(a) or view(*a))
    before = bytes_read()
    assert cli(*command, package).status == 0
    assert bytes_read() - before < weight_bytes(package) / 50
    assert bool(views) == needs_weights


def test_the_planted_overflow_is_blamed():
    found = anescope.check(decoder(replace(SMALL, hidden=64), faulty=True), numerics="fp16")
    assert (found.findings[0].rule.id, found.findings[0].op.name) == ("overflow", culprit(SMALL))


def test_the_memory_of_a_check_does_not_grow_with_the_weights(tmp_path):
    packages = [saved(replace(SMALL, layers=layers), tmp_path) for layers in (1, 4)]
    anescope.check(packages[0])  # so that what it imports is not counted
    peaks = []
    for package in packages:
        tracemalloc.start()
        try:
            assert anescope.check(package).verdict == "ok"
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] - peaks[0] < (weight_bytes(packages[1]) - weight_bytes(packages[0])) / 4
