"""Plans that other tools saved as JSON: Xcode, WhisperKit and coreml-cli."""

from __future__ import annotations

import re
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from anescope.apple.plans import backends
from anescope.apple.plans.matching import UNPLACED_TYPES, PlanError, named_by_order, work
from anescope.engine.chips import Target
from anescope.engine.plan import COMPUTE_UNITS, ComputeUnits, Device, Placement, Plan, Timing
from anescope.engine.products import chip_in
from anescope.errors import listed
from anescope.graph import Function

Json = Mapping[str, Any]

DEVICES: Mapping[str, Device] = {"cpu": "CPU", "gpu": "GPU", "ane": "ANE", "neuralengine": "ANE"}
CLI_UNITS: Mapping[str, ComputeUnits] = {
    "cpu_and_neural_engine": "ane",
    "all": "all",
    "cpu_and_gpu": "gpu",
    "cpu_only": "cpu",
}

_WHISPERKIT_KEY = re.compile(r"(\d+)_((?:\w+\.)?)(\w+)")
_CLI_NOT_CHOSEN = "ANE supported but scheduler chose CPU"
_CLI_NO_REASON = "ANE not available for this op"


def parse_xcode(report: Json, function: Function | None) -> Plan:
    """The `report.json` in a performance report, which is an `.mlperf` folder."""
    results = report["deviceResults"]
    if "program" not in results.get("modelStructure", ()):
        raise PlanError("is an Xcode report without the ops of an ML program")
    functions = results["modelStructure"]["program"]["_0"]["functions"]
    name = function.name if function and function.name in functions else next(iter(functions))
    placements = tuple(_xcode_ops(functions[name]["block"]))
    if not any(placement.device for placement in placements):
        raise PlanError(f"places no op of function {name!r}, so it was made for another function")
    device = report["deviceInfo"]
    system = device["osNameAndVersionWithoutBuildNumber"]
    source = f"Xcode report ({device['modelName']}, {system})"
    target = Target.recognised(chip_in(device.get("deviceID", "")), system)
    units = COMPUTE_UNITS[report["computeUnit"]]
    timing = _xcode_timing(results)
    return Plan(name, placements, "apple_estimate", source, units, timing, target=target)


def _xcode_ops(block: Json) -> Iterator[Placement]:
    def device(entry: Json) -> Device:
        return DEVICES[next(iter(entry["deviceType"])).lower()]

    for op in block["operations"]:
        if backends.is_work(op["operatorName"]):
            usage = op.get("deviceUsage")
            yield Placement(
                op["outputs"][0]["name"] if op["outputs"] else "",
                op["operatorName"],
                device(usage["preferred"]) if usage else None,
                frozenset(map(device, usage["supported"])) if usage else None,
                cost=float(op["cost"]["weight"]) if op.get("cost") else None,
            )
        for nested in op["blocks"]:
            yield from _xcode_ops(nested)


def _xcode_timing(results: Json) -> Timing | None:
    def samples_ms(stage: str) -> list[float]:
        return [1000.0 * seconds for seconds in results.get(stage, {}).get("samples", ())]

    def median(values: Sequence[float]) -> float | None:
        return statistics.median(values) if values else None

    # Each experiment loads the model several times, and only the first load finds no cache.
    loads, each = samples_ms("load"), results.get("perfRunConfig", {}).get("loadCount", 1)
    warm = [ms for index, ms in enumerate(loads) if index % each]
    if not (predictions := tuple(samples_ms("predict"))):
        return None
    return Timing(
        "ok", predictions, median(samples_ms("compile")), median(loads[::each]), median(warm)
    )


def is_whisperkit(report: Json) -> bool:
    return bool(report) and all(isinstance(v, dict) and "dispatch" in v for v in report.values())


def parse_whisperkit(report: Json, function: Function | None) -> Plan:
    """Its keys join an op's index, type and parameters with underscores; costs are percentages."""
    types = _known_types() | {op.type for op in function.ops} if function else _known_types()
    indexed = {}
    for key, entry in report.items():
        if not (match := _WHISPERKIT_KEY.fullmatch(key)):
            raise ValueError(f"unexpected key {key!r}")
        if backends.is_work(op_type := match[2] + _leading_type(match[3], types)):
            indexed[int(match[1])] = Placement(
                f"#{match[1]}",
                op_type,
                DEVICES[entry["dispatch"].lower()],
                frozenset(DEVICES[name.lower()] for name in entry["supported"]),
                cost=None if entry["cost"] is None else entry["cost"] / 100,
            )
    indexed = dict(sorted(indexed.items()))
    placements = _named_by_index(indexed, function) if function else tuple(indexed.values())
    units = backends.units_seen(placements)
    return Plan(None, placements, "apple_estimate", "WhisperKit compute plan", units)


def _known_types() -> frozenset[str]:
    from anescope.interpreter import kernels, registry  # noqa: F401 (it fills the registry)

    return registry.op_types()


def _leading_type(words: str, types: Collection[str]) -> str:
    parts = words.split("_")
    prefixes = ("_".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((prefix for prefix in prefixes if prefix in types), words)


def _named_by_index(indexed: Mapping[int, Placement], function: Function) -> tuple[Placement, ...]:
    """The indices count constants, which a package and its compiled form may place differently."""
    ops = function.body.ops
    if all(n < len(ops) and ops[n].type == backends.bare(p.type) for n, p in indexed.items()):
        return tuple(replace(placement, name=ops[n].name) for n, placement in indexed.items())
    return named_by_order(list(indexed.values()), function)


def parse_coreml_cli(report: Json, function: Function | None) -> Plan:
    """A report of FluidInference/mobius's coreml-cli, made with --fallback, --ops or --detailed."""
    hardware = report["hardware"]
    source = f"coreml-cli report ({hardware['chip']}, {hardware['os_version']})"
    target = Target.recognised(hardware["chip"], hardware["os_version"])
    model = _cli_model(report["models"], function)
    if "fallback" in model:
        placements, notes = _cli_fallback(model["fallback"], function)
        units = CLI_UNITS[model["fallback"]["compute_units"]]
        return Plan(None, placements, "apple_estimate", source, units, notes=notes, target=target)
    result = min(model["results"], key=lambda each: list(CLI_UNITS).index(each["compute_units"]))
    if "operations" not in result:
        raise PlanError("is a coreml-cli report without ops; make it with --detailed")
    placements = tuple(_cli_op(op) for op in result["operations"] if backends.is_work(op["type"]))
    units = CLI_UNITS[result["compute_units"]]
    return Plan(None, placements, "apple_estimate", source, units, target=target)


def _cli_model(models: Sequence[Json], function: Function | None) -> Json:
    """A report may cover a folder of models. Ours is the one whose ops we know best."""

    def familiarity(model: Json) -> float:
        names = [
            name for group in model.get("fallback", {}).get("reasons", ()) for name in group["ops"]
        ]
        names += [
            op["name"] for each in model.get("results", ()) for op in each.get("operations", ())
        ]
        assert function is not None
        return sum(1 if name in function.producers else -1 for name in names)

    if len(models) > 1 and function is None:
        names = (PurePath(model["model_path"]).name for model in models)
        raise PlanError(f"describes several models: {listed(names)}")
    return max(models, key=familiarity) if len(models) > 1 else models[0]


def _cli_op(op: Json) -> Placement:
    detail = op.get("detailed", {})
    placement = backends.placement(
        op["name"],
        op["type"],
        detail.get("selected_backend", ""),
        detail.get("supported_backends", ()),
        detail.get("estimated_runtime_ms", {}),
        detail.get("validation_messages", {}).get("ane"),
    )
    return replace(
        placement, device=DEVICES.get(op["device"]), cost=op["cost_percent"] / 100 or None
    )


def _cli_fallback(
    summary: Json, function: Function | None
) -> tuple[tuple[Placement, ...], tuple[str, ...]]:
    """It names only the ops on the CPU, so the rest are on the engine unless the GPU has some."""
    named = {}
    for group in summary["reasons"]:
        reason, types = group["reason"], list(group["op_types"])
        supported: frozenset[Device] = frozenset(
            ("CPU", "ANE") if reason == _CLI_NOT_CHOSEN else ("CPU",)
        )
        reasons = () if reason in (_CLI_NOT_CHOSEN, _CLI_NO_REASON) else (reason,)
        for name in group["ops"]:
            op = function.producers.get(name) if function else None
            if op is None or not op.is_constant:
                op_type = op.type if op else types[0] if len(types) == 1 else "unknown"
                named[name] = Placement(name, op_type, "CPU", supported, reasons=reasons)
    if function is None:
        return tuple(named.values()), ()
    counted = [op for op in function.ops if op.type not in ("const", *UNPLACED_TYPES)]
    # Decompression ops are counted by some systems and not by others.
    if not sum(not op.is_constant for op in counted) <= summary["total_ops"] <= len(counted) + 1:
        raise PlanError(
            f"belongs to another model: it counts {summary['total_ops']:,} ops, "
            f"and function {function.name!r} has {len(counted):,}"
        )
    rest: Device | None = "ANE" if not summary["gpu_ops"] else None if summary["ane_ops"] else "GPU"
    others = [
        Placement(op.name, op.type, rest, frozenset(("CPU", rest)) if rest else None)
        for op in work(function)
        if op.name not in named and op.type not in UNPLACED_TYPES
    ]
    unsure = "The report does not say which ops are on the GPU and which on the Neural Engine."
    return (*named.values(), *others), () if rest else (unsure,)
