"""What the framework says about the device and about itself. Runs in a child."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from anescope.apple.probe.objc import Id, Libraries, ObjCError, Runtime, load_runtime
from anescope.apple.probe.selectors import DEVICE_FACTS

DEFAULT_CLASSES = (
    "_ANEPerformanceStats",
    "_ANEPerfRequest",
    "ANEPerfRequest",
    "_ANEPerformanceCounters",
    "_ANEDeviceInfo",
    "_ANEModel",
    "_ANEInMemoryModel",
    "_ANEInMemoryModelDescriptor",
    "_ANERequest",
    "_ANEIOSurfaceObject",
    "_ANEClient",
    "_ANEVirtualClient",
)


@dataclass(frozen=True)
class Reading:
    """A value, or why there is none."""

    value: bool | int | str | None = None
    unavailable: str | None = None


@dataclass(frozen=True)
class ClassDump:
    """Each mapping is from a name to its encoding."""

    name: str
    present: bool
    class_methods: Mapping[str, str] = field(default_factory=dict)
    instance_methods: Mapping[str, str] = field(default_factory=dict)
    properties: Mapping[str, str] = field(default_factory=dict)


def device_facts(libraries: Libraries) -> dict[str, Reading]:
    runtime = load_runtime(libraries)

    def fact(name: str) -> Reading:
        value = runtime.send("_ANEDeviceInfo", name)
        if value is None:
            return Reading(unavailable="nil")
        return Reading(runtime.text(value) if isinstance(value, Id) else value)

    return {name: caught(partial(fact, name)) for name in DEVICE_FACTS}


def dump_classes(libraries: Libraries, names: Sequence[str]) -> tuple[ClassDump, ...]:
    return tuple(_dump(load_runtime(libraries), name) for name in names)


def caught(read: Callable[[], Reading]) -> Reading:
    try:
        return read()
    except ObjCError as error:
        return Reading(unavailable=str(error))


def _dump(runtime: Runtime, name: str) -> ClassDump:
    cls = runtime.find_class(name)
    if cls is None:
        return ClassDump(name, present=False)
    members = (
        runtime.methods(runtime.class_of(cls)),
        runtime.methods(cls),
        runtime.properties(cls),
    )
    return ClassDump(name, True, *(dict(sorted(pairs)) for pairs in members))
