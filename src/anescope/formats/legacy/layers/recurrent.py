"""Recurrent layers. Their blobs are [sequence, batch, features, 1, 1]; MIL's lack the last two.

They are computed in fp32, the only type that MIL allows them before iOS 17.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anescope.formats.legacy.layers.elementwise import ACTIVATIONS
from anescope.formats.legacy.network import Layer, lowers
from anescope.formats.legacy.weights import deferred
from anescope.formats.schema import Message
from anescope.graph import Constant, DType

# In the order in which MIL stacks them.
_GRU_GATES = ("resetGate", "outputGate", "updateGate")
_LSTM_GATES = ("inputGate", "forgetGate", "outputGate", "blockInput")
_DEFAULT_CLIP = 50.0


def _sequence(layer: Layer) -> str:
    x = layer.ranked(layer.x, 5)
    return layer.op("squeeze", x=x, axes=[-2, -1])


def _state(layer: Layer, p: Message, x: str, position: int) -> str:
    if position < layer.arity:
        return layer.reshape(layer.input(position), [-1, p.outputVectorSize])
    return layer.fill([layer.sizes(x)[1], p.outputVectorSize], 0)


def _as_blobs(layer: Layer, results: Sequence[str]) -> list[str]:
    sequence, *states = results[: len(layer.message.output)]
    state_axes = [-2, -1] if layer.network.rank5 else [0, -2, -1]
    return [
        layer.op("expand_dims", x=sequence, axes=[-2, -1]),
        *(layer.op("expand_dims", x=state, axes=state_axes) for state in states),
    ]


def _activations(names: str, given: Sequence[Message]) -> dict[str, str]:
    kinds = (params.WhichOneof("NonlinearityType") for params in given)
    spelled = ("linear" if kind == "linear" else ACTIVATIONS[kind] for kind in kinds)
    return dict(zip(names.split(), spelled, strict=True))


def _direction(p: Message) -> str:
    return "reverse" if p.reverseInput else "forward"


def _stacked(parts: Sequence[Constant], rows: int, *columns: int) -> Constant:
    shape = [rows * len(parts), *columns]
    return deferred(shape, DType.FP32, lambda: np.concatenate([part.read() for part in parts]))


@lowers("simpleRecurrent")
def simple_recurrent(layer: Layer, p: Message) -> list[str]:
    layer = layer.widened()
    x, size = _sequence(layer), p.outputVectorSize
    results = layer.ops(
        "rnn",
        x=x,
        initial_h=_state(layer, p, x, 1),
        weight_ih=layer.weight(p.weightMatrix, size, p.inputVectorSize),
        weight_hh=layer.weight(p.recursionMatrix, size, size),
        bias=layer.weight(p.biasVector, size) if p.hasBiasVector else None,
        direction=_direction(p),
        output_sequence=p.sequenceOutput,
        **_activations("activation", [p.activation]),
    )
    return _as_blobs(layer, results)


@lowers("gru")
def gru(layer: Layer, p: Message) -> list[str]:
    layer = layer.widened()
    x, size = _sequence(layer), p.outputVectorSize

    def stack(field: str, *columns: int) -> Constant:
        parts = [layer.weight(getattr(p, gate + field), size, *columns) for gate in _GRU_GATES]
        return _stacked(parts, size, *columns)

    results = layer.ops(
        "gru",
        x=x,
        initial_h=_state(layer, p, x, 1),
        weight_ih=stack("WeightMatrix", p.inputVectorSize),
        weight_hh=stack("RecursionMatrix", size),
        bias=stack("BiasVector") if p.hasBiasVectors else None,
        direction=_direction(p),
        output_sequence=p.sequenceOutput,
        **_activations("recurrent_activation activation", p.activations),
    )
    return _as_blobs(layer, results)


def _lstm_weights(layer: Layer, p: Message, weights: Message, suffix: str = "") -> dict[str, Any]:
    size, options = p.outputVectorSize, p.params

    def stack(field: str, *columns: int, gates: Sequence[str] = _LSTM_GATES) -> Constant:
        parts = [layer.weight(getattr(weights, gate + field), size, *columns) for gate in gates]
        if options.coupledInputAndForgetGate:
            # The forget gate is one minus the input gate, and 1 - sigmoid(x) is sigmoid(-x).
            parts[1] = deferred([size, *columns], DType.FP32, lambda: -parts[0].read())
        return _stacked(parts, size, *columns)

    bias = stack("BiasVector") if options.hasBiasVectors else Constant.of(np.zeros(4 * size))
    extra = np.repeat([0, options.forgetBias and not options.coupledInputAndForgetGate, 0, 0], size)
    found = {
        "weight_ih": stack("WeightMatrix", p.inputVectorSize),
        "weight_hh": stack("RecursionMatrix", size),
        "bias": deferred([4 * size], DType.FP32, lambda: bias.read() + extra),
    }
    if options.hasPeepholeVectors:
        found["peephole"] = stack("PeepholeVector", gates=_LSTM_GATES[:3])
    return {name + suffix: weight for name, weight in found.items()}


def _lstm(layer: Layer, p: Message, activations: Sequence[Message], **given: Any) -> Sequence[str]:
    return layer.ops(
        "lstm",
        output_sequence=p.params.sequenceOutput,
        clip=p.params.cellClipThreshold or _DEFAULT_CLIP,
        **_activations("recurrent_activation cell_activation activation", activations),
        **given,
    )


@lowers("uniDirectionalLSTM")
def lstm(layer: Layer, p: Message) -> list[str]:
    layer = layer.widened()
    x, weights = _sequence(layer), _lstm_weights(layer, p, p.weightParams)
    h, c = _state(layer, p, x, 1), _state(layer, p, x, 2)
    results = _lstm(
        layer, p, p.activations, x=x, initial_h=h, initial_c=c, direction=_direction(p), **weights
    )
    return _as_blobs(layer, results)


@lowers("biDirectionalLSTM")
def bidirectional_lstm(layer: Layer, p: Message) -> list[str]:
    layer = layer.widened()
    if list(p.activationsForwardLSTM) != list(p.activationsBackwardLSTM):
        raise ValueError("its two directions have different activations")
    x, (forward, backward) = _sequence(layer), p.weightParams
    weights = _lstm_weights(layer, p, forward) | _lstm_weights(layer, p, backward, "_back")
    for name, positions in ("initial_h", (1, 3)), ("initial_c", (2, 4)):
        halves = [_state(layer, p, x, position) for position in positions]
        weights[name] = layer.op("concat", values=halves, axis=1)
    y, *states = _lstm(
        layer, p, p.activationsForwardLSTM, x=x, direction="bidirectional", **weights
    )
    if len(layer.message.output) > 1:
        h, c = (layer.ops("split", x=state, num_splits=2, axis=1) for state in states)
        states = [h[0], c[0], h[1], c[1]]
    return _as_blobs(layer, [y, *states])
