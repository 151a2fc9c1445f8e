"""Inputs that are sequences without saying so.

Under the rank-5 mapping an app may put a sequence and a batch axis before the declared ones.
Networks from Keras rely on that, and declare only the shape of one step.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from anescope.errors import ModelError
from anescope.formats.schema import Message
from anescope.graph import Feature, Function
from anescope.graph.inference import with_shapes

_RECURRENT = ("biDirectionalLSTM", "gru", "simpleRecurrent", "uniDirectionalLSTM")
_SEARCH_OPS = 50_000
"""How many ops may be typed in the search for a length, which keeps it to about a second."""


def with_sequences(inputs: Sequence[Feature], layers: Sequence[Message]) -> tuple[Feature, ...]:
    """The inputs, with a sequence axis of any length for those whose steps a layer reads."""
    stepped, turned = _sources(layers)
    ranks = {**dict.fromkeys(turned, (1,)), **dict.fromkeys(stepped, (1, 3))}
    return tuple(
        _as_sequence(feature)
        if feature.kind == "tensor"
        and not feature.flexible
        and len(feature.shape or ()) in ranks.get(feature.name, ())
        else feature
        for feature in inputs
    )


def _sources(layers: Sequence[Message]) -> tuple[set[str], set[str]]:
    """The blobs whose sequence axis reaches a recurrent layer, and those where it is permuted."""
    stepped: set[str] = set()
    turned: set[str] = set()
    for layer in reversed(layers):
        kind = layer.WhichOneof("layer")
        if kind in _RECURRENT:
            stepped.update(layer.input[:1])
        elif kind == "permute" and any(layer.permute.axis[:1]):
            turned.update(layer.input)
        elif kind != "sequenceRepeat" and len(layer.reshape.targetShape) != 4:
            for found in stepped, turned:
                found.update(layer.input if found.intersection(layer.output) else ())
    return stepped, turned


def _as_sequence(feature: Feature) -> Feature:
    shape = (1, 1, *(feature.shape or ()))
    ranges = ((1, None), *((dim, dim) for dim in shape[1:]))
    return replace(feature, shape=shape, shape_range=ranges, enumerated_shapes=())


def with_workable_length(function: Function, names: set[str]) -> Function:
    """With the shortest sequences that its layers accept as the default, if one can be found."""
    for length in range(1, _SEARCH_OPS // len(function.ops) + 2):
        inputs = tuple(
            replace(f, shape=(length, *f.shape[1:])) if f.name in names and f.shape else f
            for f in function.signature.inputs
        )
        try:
            with_shapes(function, {f.name: f.shape for f in inputs if f.name in names and f.shape})
        except ModelError:
            continue
        return replace(function, signature=replace(function.signature, inputs=inputs))
    return function
