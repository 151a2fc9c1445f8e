"""Runs of layers, with branches and loops. These assign to blobs, where MIL returns values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from anescope.errors import ModelError
from anescope.formats.legacy.network import Network, nested_networks, walk
from anescope.formats.schema import Message
from anescope.graph import Block, DType, TensorType, Type
from anescope.graph.inference.site import either

CONTROL_FLOW = frozenset({"branch", "loop", "loopBreak", "loopContinue"})

# Blobs of our own, which no model's can clash with: Core ML's names are never empty or spaced so.
_RUNNING, _PROCEEDING, _TURN = " running", " proceeding", " turn"
_TRUE_ABOVE = 1e-6


class LayerError(ModelError):
    """A layer cannot be lowered. The message names it."""


def lower_layers(network: Network, layers: Sequence[Message]) -> None:
    for index, layer in enumerate(layers):
        kind, rest = layer.WhichOneof("layer"), layers[index + 1 :] if _jumps(layer) else ()
        with _blamed(layer):
            _LOWERINGS.get(kind, Network.lower)(network, layer)
        if rest:
            _choose(network, network.blobs[_PROCEEDING], rest, (), lambda blob: True)
            return


@contextmanager
def _blamed(layer: Message) -> Iterator[None]:
    try:
        yield
    except LayerError:
        raise
    except (ModelError, ValueError, LookupError, ArithmeticError) as error:
        cause = str(error).rstrip(".")
        raise LayerError(
            f"The {layer.WhichOneof('layer')} layer {layer.name!r} cannot be read: "
            f"{cause[:1].lower()}{cause[1:]}."
        ) from error


def _jumps(layer: Message) -> bool:
    """Whether it may leave the turn of the loop that it is in."""
    kind = layer.WhichOneof("layer")
    if kind == "branch":
        return any(_jumps(inner) for nested in nested_networks(layer) for inner in nested.layers)
    return kind in ("loopBreak", "loopContinue")


def _jump(network: Network, layer: Message) -> None:
    if _PROCEEDING not in network.blobs:
        raise ValueError("it is not inside a loop")
    network.blobs[_PROCEEDING] = network.builder.const(False)
    if layer.HasField("loopBreak"):
        network.blobs[_RUNNING] = network.builder.const(False)


def _assigned(layers: Sequence[Message]) -> list[str]:
    flags = [_RUNNING, _PROCEEDING] if any(map(_jumps, layers)) else []
    return list(dict.fromkeys([*(blob for layer in walk(layers) for blob in layer.output), *flags]))


def _value(network: Network, blob: str) -> str:
    """A blob in the one type that it has on every path."""
    if blob in (_RUNNING, _PROCEEDING, _TURN):
        return network.blobs[blob]
    return network.read(blob, network.precision(blob))


def _truth(network: Network, blob: str) -> str:
    """Whether a blob's first value is set. coremltools gives some branches more than one."""
    emit, flags = network.emitter(blob), network.blobs[blob]
    if network.builder.tensor_type(flags).dtype is not DType.BOOL:
        flags = emit.op("greater", x=emit.op("abs", x=_value(network, blob)), y=_TRUE_ABOVE)
    if network.builder.tensor_type(flags).size != 1:
        flags = emit.slice(emit.ranked(flags, 1), {0: slice(1)})
    return emit.scalar(flags)


def _results(network: Network, layers: Sequence[Message], blobs: Sequence[str]) -> list[str]:
    """Lower a nested block's layers, and give the blobs' values as variables of that block."""
    with network.nested():
        lower_layers(network, layers)
        return [network.builder.op("identity", x=_value(network, blob)) for blob in blobs]


def _declare(network: Network, layers: Sequence[Message], blobs: Sequence[str]) -> None:
    """Start blobs that may never be assigned as zeros. A trial lowering tells their types."""
    if blobs:
        trial = network.builder.block(partial(_results, network, layers, blobs))
        for blob, variable in zip(blobs, trial.outputs, strict=True):
            network.blobs[blob] = network.emitter(blob).zeros(network.builder.tensor_type(variable))


def _choose(
    network: Network,
    pred: str,
    taken: Sequence[Message],
    other: Sequence[Message],
    needed: Callable[[str], bool],
) -> None:
    first, second = _assigned(taken), _assigned(other)
    blobs = [b for b in dict.fromkeys(first + second) if b in network.blobs or needed(b)]
    for layers, rival in (taken, second), (other, first):
        _declare(network, layers, [b for b in blobs if b not in network.blobs and b not in rival])
    if blobs:
        branches = (partial(_results, network, layers, blobs) for layers in (taken, other))
        _assign(network, blobs, network.builder.cond(pred, next(branches), next(branches)))


def _assign(network: Network, blobs: Sequence[str], variables: Sequence[str]) -> None:
    for blob, variable in zip(blobs, variables, strict=True):
        network.blobs[blob] = variable
        if blob not in (_RUNNING, _PROCEEDING, _TURN):
            network.owners[blob] = variable


def _branch(network: Network, layer: Message) -> None:
    taken, other = (nested.layers for nested in nested_networks(layer))
    pred = _truth(network, layer.input[0])
    known = network.builder.scope.value(pred)
    if known is not None and known.item() in (0, 1):
        # The code that coremltools writes to grow a list does not even type where it is dead.
        lower_layers(network, taken if known.item() else other)
    else:
        _choose(network, pred, taken, other, lambda blob: network.needed(blob, layer))


def _loop(network: Network, layer: Message) -> None:
    builder, loop = network.builder, layer.loop
    outer = {b: network.blobs[b] for b in (_RUNNING, _PROCEEDING, _TURN) if b in network.blobs}
    limit: str | int = min(loop.maxLoopIterations, 2**31 - 1)
    if layer.input:
        limit = network.emitter(layer.name).scalar(network.read(layer.input[0], DType.INT32))
    lower_layers(network, loop.conditionNetwork.layers)
    for blob, start in (_RUNNING, True), (_PROCEEDING, True), (_TURN, 0):
        network.blobs[blob] = builder.const(start)
    assigned = _assigned([*loop.bodyNetwork.layers, *loop.conditionNetwork.layers])
    late = [b for b in assigned if b not in network.blobs and network.needed(b, layer)]
    _declare(network, loop.bodyNetwork.layers, late)
    blobs = [_TURN, *(b for b in assigned if b in network.blobs and b != _PROCEEDING)]

    def test(*variables: str) -> str:
        with network.nested():
            network.blobs.update(zip(blobs, variables, strict=True))
            going = network.blobs[_RUNNING]
            if limit or not loop.conditionVar:
                going = builder.op(
                    "logical_and", x=going, y=builder.op("less", x=variables[0], y=limit)
                )
            if loop.conditionVar:
                going = builder.op("logical_and", x=going, y=_truth(network, loop.conditionVar))
            return going

    def turn(*variables: str) -> list[str]:
        with network.nested():
            network.blobs.update(zip(blobs, variables, strict=True))
            lower_layers(network, loop.bodyNetwork.layers)
            network.blobs[_TURN] = builder.op("add", x=variables[0], y=1)
            return _results(network, loop.conditionNetwork.layers, blobs)

    initial = [_value(network, blob) for blob in blobs]
    types, body = _steady(network, turn, [builder.type_of(variable) for variable in initial])
    blocks = builder.block(test, types), body
    _assign(
        network, blobs, builder.ops("while_loop", loop_vars=initial, blocks=blocks, types=types)
    )
    for blob in _RUNNING, _PROCEEDING, _TURN:
        del network.blobs[blob]
    network.blobs.update(outer)


def _steady(
    network: Network, turn: Callable[..., list[str]], types: list[Type]
) -> tuple[list[Type], Block]:
    """The loop's body, lowered again with looser shapes for as long as it changes them."""
    while True:
        body = network.builder.block(turn, types)
        after = [
            either(*pair)
            for pair in zip(types, map(network.builder.type_of, body.outputs), strict=True)
        ]
        if after == types:
            return types, body
        if any(isinstance(type, TensorType) and type.shape is None for type in after):
            raise ValueError("the rank of a blob changes from one turn to the next")
        types = after


_LOWERINGS: dict[str, Callable[[Network, Message], None]] = {
    "branch": _branch,
    "loop": _loop,
    "loopBreak": _jump,
    "loopContinue": _jump,
}
