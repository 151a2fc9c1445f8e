"""The graph's values as an app sees them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from anescope.formats.inputs.binding import Sample
from anescope.formats.inputs.images import to_pixels
from anescope.formats.inputs.slots import Array, input_slots, with_rank
from anescope.graph import Feature, Function


def present_outputs(function: Function, values: Mapping[str, Any]) -> dict[str, Any]:
    """Images as pixels, a label as a string or an int, tensors with their declared rank and type.

    Floats stay float32, so that a run in fp32 loses nothing. Values that are not outputs of the
    function, such as taps, pass through.
    """
    features = {feature.name: feature for feature in function.signature.outputs}
    presented = dict(values)
    for name in features.keys() & values.keys():
        value = values[name]
        if isinstance(value, Mapping):
            presented[name] = {np.asarray(k).item(): float(v) for k, v in value.items()}
        elif name == function.signature.predicted_label or features[name].kind == "string":
            presented[name] = np.asarray(value).item()
        elif not isinstance(value, list):
            presented[name] = _presented(features[name], np.asarray(value))
    return presented


def present_inputs(function: Function, sample: Sample) -> dict[str, Array]:
    """What to save or hand to Core ML; binding it gives the sample again."""
    slots = input_slots(function)
    return {name: _presented(slots[name].feature, value) for name, value in sample.tensors.items()}


def _presented(feature: Feature, array: Array) -> Array:
    if feature.kind == "image":
        return to_pixels(feature, array)
    if feature.dtype is not None and feature.dtype.is_float:
        array = array.astype(np.float32, copy=False)
    elif feature.dtype is not None and array.dtype.kind != "f":
        array = array.astype(feature.dtype.numpy, copy=False)
    if feature.shape and (shape := with_rank(array.shape, len(feature.shape))) is not None:
        return array.reshape(shape)
    return array
