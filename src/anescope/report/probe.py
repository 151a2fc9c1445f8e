"""The probe's results in the terminal and in JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from anescope.apple.probe.evaluation import Evaluation
from anescope.apple.probe.introspection import ClassDump, Reading
from anescope.apple.probe.performance import BareStatistics, Statistics
from anescope.apple.probe.power import Power
from anescope.apple.probe.program import Size
from anescope.apple.probe.survey import Classes, Failure, Probe, Sweep
from anescope.phrases import count, number, percent
from anescope.report.json import document, plain
from anescope.report.terminal import View, fields, heading, table, text

PRIVATE_API = "This uses a private API, which any macOS update may change. Do not ship it."


def show(probe: Probe) -> View:
    yield _verdict(probe.evaluation)
    yield text(PRIVATE_API, "yellow")
    if isinstance(probe.evaluation, Evaluation):
        yield heading("Identity convolution", "measured, wall clock")
        yield fields(_evaluation(probe.evaluation))
    if probe.sweep:
        yield from _sweep(probe.sweep)
    if probe.power:
        yield heading("Power", "measured, powermetrics")
        yield fields(_power(probe.power))
    yield from _device(probe.device)
    if probe.bare_statistics:
        yield from _statistics(probe.bare_statistics, probe.statistics)


def to_json(result: Probe | Classes) -> dict[str, Any]:
    return document("probe", None, {"private_api": True, "basis": "measured", **plain(result)})


def show_classes(result: Classes) -> View:
    present = sum(dump.present for dump in result.classes)
    yield text(f"{present} of {count(len(result.classes), 'class', 'classes')} found.", "bold")
    yield text(PRIVATE_API, "yellow")
    yield from _device(result.device)
    for dump in result.classes:
        yield heading(dump.name, "" if dump.present else "not on this system")
        yield from _members(dump)


def show_emitted(size: Size, paths: Sequence[Path]) -> View:
    yield text(f"Wrote an identity convolution, {size}:")
    yield from (text(f"  {path}") for path in paths)


def emitted_to_json(size: Size, paths: Sequence[Path]) -> dict[str, Any]:
    return document("probe", None, {"size": size, "output_paths": paths})


def _verdict(evaluation: Evaluation | Failure | None) -> Text:
    if evaluation is None:
        return text("This Mac has no Neural Engine, so nothing was evaluated.", "bold")
    if isinstance(evaluation, Failure):
        return text(f"The Neural Engine did not run the program. {evaluation.error}", "bold red")
    if not evaluation.verified:
        error = percent(evaluation.relative_error)
        return text(f"The Neural Engine ran, but its output is wrong (error: {error}).", "bold red")
    median = number(evaluation.median_ms)
    return text(f"The Neural Engine works: output verified, {median} ms a call.", "bold green")


def _evaluation(result: Evaluation) -> Iterator[tuple[str, str]]:
    fallback = " (the fp32 form did not compile)" if result.precision == "fp16" else ""
    yield "program", f"{result.size}, {result.precision} in and out{fallback}"
    yield "compile", f"{number(result.compile_ms)} ms"
    yield "load", f"{number(result.load_ms)} ms"
    yield "first call", f"{number(result.first_ms)} ms"
    median, least, p95 = map(number, (result.median_ms, result.min_ms, result.p95_ms))
    yield f"next {result.evaluations:,}", f"median {median} ms, least {least}, p95 {p95}"


def _sweep(sweep: Sweep) -> View:
    yield heading("Sweep", "measured, wall clock")
    if sweep.call_floor_ms is not None:
        floor, peak = number(sweep.call_floor_ms), number(sweep.peak_tflop_per_s)
        yield fields([("call floor", f"{floor} ms"), ("peak", f"{peak} TFLOP/s")])
    yield table(
        (">channels", ">width", ">convs", ">GFLOP", ">median ms", ">TFLOP/s", "output"),
        map(_sweep_row, sweep.sizes),
    )


def _sweep_row(result: Evaluation | Failure) -> tuple[object, ...]:
    size = (result.size.channels, result.size.width, result.size.depth, number(result.size.gflop))
    if isinstance(result, Failure):
        return *size, None, None, result.error
    output = "verified" if result.verified else f"wrong by {percent(result.relative_error)}"
    return *size, number(result.median_ms), number(result.tflop_per_s), output


def _power(power: Power) -> Iterator[tuple[str, str]]:
    if power.unavailable:
        yield "unavailable", power.unavailable
    else:
        yield "busy", f"{number(power.busy_mw)} mW, on {power.workload}"
        yield "idle", f"{number(power.idle_mw)} mW"


def _device(device: Mapping[str, Reading]) -> View:
    yield heading("Device", "_ANEDeviceInfo")
    yield fields((name, _reading(reading)) for name, reading in device.items())


def _statistics(bare: BareStatistics, filled: Statistics | None) -> View:
    yield heading("Performance statistics", "_ANEPerformanceStats")
    outcomes = [("alloc/init", bare.unavailable or "gave an object")]
    if filled:
        reason = filled.unavailable
        outcomes.append(("in a request", f"unavailable. {reason}" if reason else "counters read"))
    yield fields(outcomes)
    filled = filled or Statistics()
    columns = {"after alloc/init": bare.properties, "first call": filled.first}
    columns = {title: c for title, c in {**columns, "last call": filled.last}.items() if c}
    if keys := sorted({key for column in columns.values() for key in column}):
        rows = [(key, *(_reading(c.get(key)) for c in columns.values())) for key in keys]
        yield text("")
        yield table(("property", *columns), rows)
    counters = filled.counters_per_evaluation
    if live := [(name, number(value)) for name, value in counters.items() if value is not None]:
        yield text("")
        yield table(("counter", ">per call"), live)
        if silent := len(counters) - len(live):
            yield text(f"{count(silent, 'other counter')} unavailable: zero or reset.", "dim")


def _members(dump: ClassDump) -> View:
    kinds = {"+": dump.class_methods, "-": dump.instance_methods, "@property ": dump.properties}
    for mark, members in kinds.items():
        for name, encoding in members.items():
            yield Text.assemble(text(f"  {mark}{name}"), text(f"  {encoding}", "dim"))


def _reading(reading: Reading | None) -> Text:
    if reading is None:
        return text("-")
    if reading.unavailable:
        return text(f"unavailable ({reading.unavailable.rstrip('.')})", "dim")
    if isinstance(reading.value, bool):
        return text("yes" if reading.value else "no")
    return text("(empty)", "dim") if reading.value == "" else text(reading.value)
