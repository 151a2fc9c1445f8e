"""Finds the blobs that hold whole numbers.

A network has only float blobs, even for shapes and token ids, and fp16 cannot count past 2,048.
Core ML leaves such bookkeeping to the CPU, in fp32, so rounding it would invent faults.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anescope.formats.schema import Message

_FROM_SECOND, _FIRST, _SECOND = slice(1, None), slice(0, 1), slice(1, 2)
_INDEX_INPUTS = {
    kind: positions
    for kinds, positions in {
        "branch embedding embeddingND fillDynamic loop": _FIRST,
        "randomBernoulliDynamic randomNormalDynamic randomUniformDynamic": _FIRST,
        "scatter scatterAlongAxis scatterND": _SECOND,
        "broadcastToDynamic constantPad cumSum gather gatherAlongAxis gatherND": _FROM_SECOND,
        "reshapeDynamic reverseSeq sliceBySize sliceDynamic tile topK": _FROM_SECOND,
        "oneHot rangeDynamic": slice(None),
    }.items()
    for kind in kinds.split()
}
_INDEX_OUTPUTS = {
    **dict.fromkeys(["argMax", "argMin", "argSort", "getShape", "whereNonZero"], _FIRST),
    "topK": _SECOND,
    "NonMaximumSuppression": slice(2, None),
}
_CONSTANTS = frozenset({"fillStatic", "loadConstant", "loadConstantND", "rangeStatic"})
_BOOKKEEPING_KINDS = """
    activation add addBroadcastable broadcastToDynamic broadcastToLike broadcastToStatic ceil clip
    concat concatND constantPad copy cumSum divideBroadcastable equal expandDims fillDynamic
    flatten flattenTo2D floor floorDivBroadcastable gather gatherAlongAxis gatherND greaterEqual
    greaterThan lessEqual lessThan logicalAnd logicalNot logicalOr logicalXor max maxBroadcastable
    min minBroadcastable modBroadcastable multiply multiplyBroadcastable notEqual permute
    rangeDynamic rankPreservingReshape reduceMax reduceMin reduceProd reduceSum reshape
    reshapeDynamic reshapeLike reshapeStatic reverse round scatter scatterAlongAxis scatterND slice
    sliceBySize sliceDynamic sliceStatic split splitND squeeze stack subtractBroadcastable tile
    transpose unary whereBroadcastable
"""
_BOOKKEEPING = _CONSTANTS.union(_BOOKKEEPING_KINDS.split())
_COMPARISONS = frozenset(
    {"equal", "notEqual", "greaterEqual", "greaterThan", "lessEqual", "lessThan"}
)


def exact_blobs(layers: Sequence[Message]) -> frozenset[str]:
    """Those worked out from shapes and indices alone, and those that become shapes or indices."""
    makers: dict[str, list[Message]] = {}
    for layer in layers:
        for blob in layer.output:
            makers.setdefault(blob, []).append(layer)
    pending = [*_derived(layers)]
    for layer in layers:
        pending += layer.input[_INDEX_INPUTS.get(_kind(layer), slice(0))]
        pending += [layer.loop.conditionVar] if _kind(layer) == "loop" else []
    exact: set[str] = set()
    while pending:
        blob = pending.pop()
        simple = [layer for layer in makers.get(blob, ()) if _kind(layer) in _BOOKKEEPING]
        if simple and blob not in exact:
            exact.update(name for layer in simple for name in layer.output)
            pending += (name for layer in simple for name in _passed_on(layer))
    return frozenset(exact)


def _kind(layer: Message) -> str:
    return str(layer.WhichOneof("layer"))


def _passed_on(layer: Message) -> list[str]:
    """The inputs that must be exact for the result to be. A `where`'s condition need not."""
    return list(layer.input[1:] if _kind(layer) == "whereBroadcastable" else layer.input)


def _derived(layers: Sequence[Message]) -> Iterator[str]:
    constants: set[str] = set()
    counted: set[str] = set()
    for layer in layers:
        kind = _kind(layer)
        indexing = layer.input[_INDEX_INPUTS.get(kind, slice(0))]
        data = set(layer.input) - set(indexing) - constants
        if kind in _CONSTANTS:
            constants.update(layer.output)
        elif kind in _INDEX_OUTPUTS:
            counted.update(layer.output[_INDEX_OUTPUTS[kind]])
        elif kind == "reduce" and layer.reduce.mode == layer.reduce.ARGMAX:
            counted.update(layer.output)
        elif kind in _BOOKKEEPING and data and data <= counted:
            yield from layer.output
            # What follows a comparison is a mask, which fp16 holds.
            counted.update(() if kind in _COMPARISONS else layer.output)
