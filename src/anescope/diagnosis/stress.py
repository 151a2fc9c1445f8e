"""Varies an input in the ways that real use does, to find the one that breaks a model."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from anescope.diagnosis.trial import Trial
from anescope.diagnosis.wiring import Wiring
from anescope.formats.inputs import Sample, bind_state, generate_inputs
from anescope.formats.inputs.roles import role_of
from anescope.formats.inputs.slots import Dims, Slot, input_slots
from anescope.graph import Function, Model
from anescope.interpreter import half
from anescope.interpreter.values import Array

_LONG_CONTEXT = 8192
"""How late a position, or how long a sequence, where the model sets no bound."""
_UNBOUNDED_GROWTH = 16
_SIGNALS = ("normal", "audio", "image")


@dataclass(frozen=True)
class _Input:
    slot: Slot
    value: Array
    kind: str
    """A role, as generated inputs know them, or `mask` or `additive mask`."""
    limit: int | None
    time_axis: int | None


def variations(function: Function, trial: Trial) -> Iterator[Trial]:
    """The trial with its last call varied, once for each variation that changes anything."""
    last = trial.calls[-1]
    inputs = _described(function, last.tensors)
    for title, vary in _VARIATIONS.items():
        tensors = {name: vary(input) for name, input in inputs.items()}
        if any(not np.array_equal(tensors[name], last.tensors[name]) for name in tensors):
            varied = Sample(f"{last.name}, {title}", tensors, generated=last.generated)
            yield replace(trial, calls=(*trial.calls[:-1], varied))


def stress_trials(model: Model, trial: Trial) -> Iterator[Trial]:
    """The variations, then the same input and its variations for each other function."""
    yield from variations(trial.function, trial)
    last = trial.calls[-1]
    given = _described(trial.function, last.tensors)
    for function in model.functions.values():
        if function is trial.function:
            continue
        tensors = dict(generate_inputs(function).tensors)
        for name in tensors.keys() & given.keys():
            if tensors[name].ndim == given[name].value.ndim:
                tensors[name] = _resized(given[name], tensors[name].shape).astype(
                    tensors[name].dtype
                )
        sample = Sample(f"{last.name}, function {function.name}", tensors, generated=last.generated)
        other = Trial(function, (sample,), bind_state(function, None))
        yield other
        yield from variations(function, other)


def _described(function: Function, tensors: Mapping[str, Array]) -> dict[str, _Input]:
    described = {}
    for name, slot in input_slots(function).items():
        role, value = role_of(function, slot), tensors[name]
        kind: str = role.kind
        if re.search("mask", name, re.IGNORECASE) and kind != "first":
            kind = "mask" if kind == "ones" else "additive mask"
        elif kind in ("normal", "ones") and (by_value := _mask_kind(value)):
            kind = by_value
        elif kind == "ones" and value.dtype.kind in "iu" and _counts_up(value):
            kind = "positions"
        axis = _time_axis(function, slot, kind, value)
        described[name] = _Input(slot, value, kind, role.limit, axis)
    return described


def _mask_kind(value: Array) -> str | None:
    if value.size > 1 and value.any() and np.isin(value, (0, 1)).all():
        return "mask"
    return "additive mask" if value.any() and ((value == 0) | (value <= -1e4)).all() else None


def _counts_up(value: Array) -> bool:
    return value.size > 2 and bool((np.diff(value.ravel()) == 1).all())


def _time_axis(function: Function, slot: Slot, kind: str, value: Array) -> int | None:
    if kind == "image" or value.size < 2:
        return None
    if kind not in _SIGNALS or kind == "audio":
        return value.ndim - 1 if value.shape[-1] > 1 else int(np.argmax(value.shape))
    wiring = Wiring(function)
    users = list(function.consumers.get(slot.name, ()))
    users += [user for op in users if op.type == "cast" for user in wiring.consumers(op)]
    if any(op.type == "conv" for op in users):
        return value.ndim - 1
    return value.ndim - 2 if value.ndim > 1 and value.shape[-2] > 1 else None


def _padded(input: _Input, *, left: bool) -> Array:
    """Keep the first half of the sequence, moved to the end if the padding goes on the left."""
    axis, value = input.time_axis, input.value
    if axis is None or input.kind not in (*_SIGNALS, "ids", "mask", "additive mask"):
        return value
    kept = (value.shape[axis] + 1) // 2
    padding = value.shape[axis] - kept
    fill = 0.0
    if input.kind == "additive mask":
        fill = 1 if value.dtype.kind != "f" or value.max() > 0 else min(value.min(), 0) or -half.MAX
    # A mask over pairs of positions is not a sequence, so it stays where it is.
    pairwise = input.kind.endswith("mask") and value.ndim > 1 and value.shape[-2] > 1
    padded = np.roll(value, padding if left and not pairwise else 0, axis)
    np.moveaxis(padded, axis, 0)[np.s_[:padding] if left else np.s_[kept:]] = fill
    return padded


def _silent(input: _Input) -> Array:
    return np.zeros_like(input.value) if input.kind in _SIGNALS else input.value


def _largest(input: _Input) -> Array:
    feature, shape = input.slot.feature, input.value.shape
    if feature.enumerated_shapes:
        largest = max(feature.enumerated_shapes, key=lambda dims: int(np.prod(dims)))
    else:
        bounds = input.slot.bounds or ()
        grown = (max(min(_UNBOUNDED_GROWTH * size, _LONG_CONTEXT), size) for size in shape)
        largest = tuple(high or size for (_, high), size in zip(bounds, grown, strict=False))
    return _resized(input, largest) if len(largest) == len(shape) else input.value


def _resized(input: _Input, shape: Dims) -> Array:
    """Repeated or cut to a shape. Positions go on counting, and a causal mask stays causal."""
    value = input.value
    if shape == value.shape or not value.size:
        return np.resize(value, shape)
    resized = value[
        np.ix_(*(np.arange(new) % old for new, old in zip(shape, value.shape, strict=True)))
    ]
    if input.kind == "positions":
        counted = value.min() + np.arange(shape[-1] if shape[-1] > 1 else resized.size)
        return np.resize(counted, shape).astype(value.dtype)
    if input.kind == "additive mask" and value.ndim > 1 and shape[-2] == shape[-1] > 1:
        corner = value[..., 0, -1].flat[0]
        return np.triu(np.full(shape, corner, value.dtype), 1)
    return resized


def _late(input: _Input) -> Array:
    if input.kind != "positions" or not input.value.size:
        return input.value
    end = input.limit or _LONG_CONTEXT
    return input.value + max(end - 1 - int(input.value.max()), 0)


_VARIATIONS: Mapping[str, Callable[[_Input], Array]] = {
    "padded on the right": lambda input: _padded(input, left=False),
    "padded on the left": lambda input: _padded(input, left=True),
    "silent": _silent,
    "largest shape": _largest,
    "late positions": _late,
}
