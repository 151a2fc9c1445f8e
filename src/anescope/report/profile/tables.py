"""The tables of a profile: where the time goes, and what is off the engine."""

from __future__ import annotations

from anescope.phrases import count, number, percent
from anescope.profiling.agreement import Agreement, Difference
from anescope.profiling.breakdown import slowest
from anescope.profiling.profile import Profile
from anescope.profiling.rows import OpRow
from anescope.report.profile.data import TOP_CONVS, TOP_OPS
from anescope.report.terminal import View, heading, size, table, text

SHOWN_TYPES = 15
SHOWN_FALLBACKS = 20
SHOWN_DIFFERENCES = 10


def milliseconds(ms: float | None) -> str:
    """For a column: the points line up, down to a tenth of a microsecond."""
    return "-" if ms is None else f"{ms:,.4f}"


def show_types(profile: Profile, basis: str) -> View:
    total_ms = profile.totals.ms
    groups = list(profile.types.items())
    rows = (
        (
            type,
            len(group.ops),
            milliseconds(group.ms),
            percent(group.ms / total_ms) if group.ms and total_ms else "-",
            _rate(group.gflops),
            _rate(group.gbps),
            group.bound,
        )
        for type, group in groups[:SHOWN_TYPES]
    )
    yield heading("Time by op type", basis)
    yield table(["type", ">ops", ">ms", ">share", ">GFLOP/s", ">GB/s", "bound"], rows)
    yield from _rest(len(groups) - SHOWN_TYPES, "type")


def show_slowest(profile: Profile, basis: str) -> View:
    rows = [
        (op.name, op.type, op.device, milliseconds(op.ms), *_traffic(op))
        for op in slowest(profile.ops, TOP_OPS)
    ]
    if rows:
        yield heading("Slowest ops", basis)
        yield table(["op", "type", "on", ">ms", ">moves", ">GB/s", "bound"], rows)


def show_convolutions(profile: Profile, basis: str) -> View:
    rows = [
        (
            op.name,
            "{}x{}".format(*conv.kernel),
            conv.input_channels,
            conv.output_channels,
            milliseconds(op.ms),
            _rate(op.gflops),
            _rate(op.gbps),
            percent(conv.work_unit_efficiency),
        )
        for op in slowest((op for op in profile.ops if op.conv), TOP_CONVS)
        if (conv := op.conv)
    ]
    if rows:
        yield heading("Slowest convolutions", f"{basis}; cores is the work-unit efficiency")
        yield table(["op", ">kernel", ">in", ">out", ">ms", ">GFLOP/s", ">GB/s", ">cores"], rows)


def show_fallbacks(profile: Profile) -> View:
    """Ops that the engine refuses come first: they are why the others left."""
    ops = [op for op in profile.ops if op.reason]
    ops.sort(key=lambda op: (op.ane_supported, -(op.cost or 0)))
    if not ops:
        return
    recorded = profile.plan.basis != "predicted"

    def reason(op: OpRow) -> str:
        return f"{op.reason}{' (predicted)' if recorded and op.reason_basis == 'predicted' else ''}"

    rows = ((op.name, op.type, op.device, reason(op)) for op in ops[:SHOWN_FALLBACKS])
    yield heading("Off the Neural Engine", count(len(ops), "op"))
    yield table(["op", "type", "on", "reason"], rows)
    yield from _rest(len(ops) - SHOWN_FALLBACKS, "op")


def show_differences(agreement: Agreement, target: str) -> View:
    differences = agreement.differences
    agreed = agreement.compared - len(differences)
    yield heading("Against the prediction", f"rules for {target}")
    yield text(
        f"The rules agree with this plan on {agreed:,} of {count(agreement.compared, 'op')}."
    )
    if differences:
        rows = (
            (
                one.op.name,
                one.op.type,
                one.op.device,
                one.predicted_device,
                _why(one),
            )
            for one in differences[:SHOWN_DIFFERENCES]
        )
        yield table(["op", "type", "plan", "rules", "difference"], rows)
        yield from _rest(len(differences) - SHOWN_DIFFERENCES, "op")


def _why(difference: Difference) -> str:
    if not difference.on_support:
        return "the planner's choice"
    if difference.predicted_reason:
        return f"supported, despite: {difference.predicted_reason}"
    return f"refused: {difference.op.reason}"


def _traffic(op: OpRow) -> tuple[str, str, str | None]:
    return size(op.bytes), _rate(op.gbps), op.bound


def _rate(value: float | None) -> str:
    return number(value) if value and value >= 0.01 else "-"


def _rest(hidden: int, noun: str) -> View:
    if hidden > 0:
        yield text(f"and {count(hidden, f'more {noun}')}; --json has them all", "dim")
