"""Seeded inputs that a model could plausibly meet, for when the user gives none."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from anescope.errors import InputError, unknown
from anescope.formats.inputs.binding import Sample, left_out
from anescope.formats.inputs.roles import Kind, role_of
from anescope.formats.inputs.slots import Array, Dims, Slot, input_slots
from anescope.graph import DType, Function
from anescope.graph.types import spell_shape
from anescope.limits import TENSOR_BYTES

_SMALL_VOCABULARY = 100
"""Ids stay below this where the graph does not show the table."""


@dataclass(frozen=True)
class _Request:
    shape: Dims
    random: np.random.Generator
    limit: int | None
    sequence_length: int


def generate_inputs(
    function: Function, *, seed: int = 0, shapes: Mapping[str, Dims] | None = None
) -> Sample:
    """Inputs at their default shapes, or at `shapes`. The one note says what was made up."""
    slots = input_slots(function)
    for name in shapes or {}:
        if name not in slots:
            raise unknown("input", name, slots)
    chosen = {name: _shape(slot, (shapes or {}).get(name)) for name, slot in slots.items()}
    tensors, described = {}, []
    for name, slot in slots.items():
        if slot.feature.optional and name not in (shapes or {}):
            tensors[name] = left_out(slot, [])
            described.append(f"{name} left at its default")
            continue
        role = role_of(function, slot)
        # A stream for each name, so that two models that share an input get the same values.
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        description, make = _PIXELS if role.picture else _MAKERS[role.kind]
        values = make(_Request(chosen[name], random, role.limit, _sequence_length(name, chosen)))
        tensors[name] = slot.in_graph(_stored(slot, values))
        below = f" below {role.limit:,}" if role.kind == "ids" and role.limit else ""
        described.append(f"{name} as {description}{below}")
    listing = ", ".join(described[:6]) + (", ..." if len(described) > 6 else "")
    note = f"No inputs were given, so they were generated with seed {seed}: {listing}."
    return Sample("generated", tensors, (note,) if slots else (), generated=True)


def _shape(slot: Slot, wanted: Dims | None) -> Dims:
    shape = slot.default_shape if wanted is None else slot.nearest(tuple(wanted))
    if shape is None:
        raise InputError(
            f"{slot.title} cannot have shape {spell_shape(wanted)}; expected {slot.expected}."
        )
    TENSOR_BYTES.check(math.prod(shape) * slot.dtype.itemsize, f"The size of {slot.name!r}")
    return shape


def _sequence_length(name: str, shapes: Mapping[str, Dims]) -> int:
    """The last dimension of the input that `name` would be the length of: `mel` for `mel_len`."""
    others = [other for other, shape in shapes.items() if other != name and shape]
    namesakes = [other for other in others if other.startswith(name.rpartition("_")[0])]
    return max((shapes[other] for other in namesakes or others), key=math.prod, default=(1,))[-1]


def _stored(slot: Slot, values: Array) -> Array:
    if slot.feature.color_space == "GRAYSCALE_FLOAT16":
        values = values / 255
    if slot.type.dtype is DType.FP16:
        # An app could pass nothing finer, so the rounding of a made-up input is not an error.
        values = values.astype(np.float16)
    return np.asarray(values, slot.dtype, order="C")


def _picture(request: _Request) -> Array:
    """Noise whose amplitude falls as 1/frequency, as in photographs, with correlated channels."""
    height, width = request.shape[-2:]
    noise = request.random.standard_normal(request.shape)
    noise = 0.4 * noise + request.random.standard_normal((height, width))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    field = np.fft.irfft2(np.fft.rfft2(noise) / frequency, (height, width))
    return np.clip(np.rint(118 + 55 * field / (field.std() or 1)), 0, 255)


def _pixels(request: _Request) -> Array:
    """White noise excites a convolution far more than any photograph does."""
    batch, *planes = request.shape
    if planes[-1] not in (1, 3):
        return _picture(request) / 255
    planar = _picture(replace(request, shape=(batch, planes[-1], *planes[:-1])))
    return np.moveaxis(planar, 1, -1) / 255


def _positions(request: _Request) -> Array:
    counted = np.arange(math.prod(request.shape[-1:])).reshape(request.shape[-1:])
    return np.broadcast_to(counted % request.limit if request.limit else counted, request.shape)


def _length(request: _Request) -> Array:
    longest = request.limit - 1 if request.limit else request.sequence_length
    return np.full(request.shape, min(request.sequence_length, longest))


_PIXELS = ("a picture from 0 to 1", _pixels)
_MAKERS: Mapping[Kind, tuple[str, Callable[[_Request], Array]]] = {
    "image": ("a picture", _picture),
    "ids": ("ids", lambda r: r.random.integers(r.limit or _SMALL_VOCABULARY, size=r.shape)),
    "positions": ("positions from 0", _positions),
    "length": ("the full length", _length),
    "ones": ("ones", lambda r: np.ones(r.shape)),
    "zeros": ("zeros", lambda r: np.zeros(r.shape)),
    "first": ("a one at position 0", lambda r: np.eye(1, math.prod(r.shape)).reshape(r.shape)),
    "audio": ("quiet noise", lambda r: 0.1 * r.random.standard_normal(r.shape, np.float32)),
    "positive": ("positive noise", lambda r: r.random.uniform(0.5, 1.5, r.shape)),
    "normal": ("normal noise", lambda r: r.random.standard_normal(r.shape, np.float32)),
}
