"""Matrix products, embeddings and normalisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from anescope.formats.legacy.layers.elementwise import DEFAULT_EPSILON
from anescope.formats.legacy.network import Layer, lowers
from anescope.formats.legacy.weights import deferred
from anescope.formats.packing import Array
from anescope.formats.schema import Message
from anescope.graph import DType


def _linear(layer: Layer, x: str, p: Message, rows: int, columns: int) -> str:
    bias = layer.weight(p.bias, rows) if p.hasBias else None
    return layer.op("linear", x=x, weight=layer.weight(p.weights, rows, columns), bias=bias)


@lowers("innerProduct")
def inner_product(layer: Layer, p: Message) -> str:
    x, rows, columns = layer.x, p.outputChannels, p.inputChannels
    if layer.rank(x) <= 3:
        return _linear(layer, x, p, rows, columns)
    outer = layer.sizes(x)[:-3]
    y = _linear(layer, layer.reshape(x, [*outer, columns]), p, rows, columns)
    return layer.op("expand_dims", x=y, axes=[-2, -1])


@lowers("batchedMatmul")
def batched_matmul(layer: Layer, p: Message) -> str:
    if layer.arity > 1:
        # A vector is a row on the left and a column on the right, and stays one in the result.
        x, y = layer.ranked(layer.x, max(layer.rank(layer.x), 2)), layer.input(1)
        y = layer.op("expand_dims", x=y, axes=[1]) if layer.rank(y) == 1 else y
        return layer.op("matmul", x=x, y=y, transpose_x=p.transposeA, transpose_y=p.transposeB)
    x, rows, columns = layer.x, p.weightMatrixSecondDimension, p.weightMatrixFirstDimension
    if layer.rank(x) <= 3:
        return _linear(layer, x, p, rows, columns)
    y = layer.op("matmul", x=x, y=layer.weight(p.weights, rows, columns), transpose_y=True)
    return layer.affine(y, shift=layer.weight(p.bias, rows) if p.hasBias else 0.0)


@lowers("dot")
def dot(layer: Layer, p: Message) -> str:
    x, y = layer.x, layer.input(1)
    if p.cosineSimilarity:
        x, y = (layer.op("l2_norm", x=v, epsilon=0.0) for v in (x, y))
    return layer.op("reduce_sum", x=layer.op("mul", x=x, y=y), axes=[-3], keep_dims=True)


@lowers("embedding embeddingND")
def embedding(layer: Layer, p: Message) -> str:
    chw = layer.kind == "embedding"
    size, words = (p.outputChannels, p.inputDim) if chw else (p.embeddingSize, p.vocabSize)
    columns = layer.weight(p.weights, size, words)
    dtype = layer.builder.tensor_type(columns).dtype
    table = deferred([words, size], dtype, lambda: np.ascontiguousarray(columns.read().T))
    indices = layer.op("squeeze", x=layer.indices(0), axes=[-3, -2, -1] if chw else [-1])
    y = layer.op("gather", x=table, indices=indices)
    y = layer.affine(y, shift=layer.weight(p.bias, size) if p.hasBias else 0.0)
    return layer.op("expand_dims", x=y, axes=[-2, -1]) if chw else y


@lowers("softmax softmaxND")
def softmax(layer: Layer, p: Message) -> str:
    return layer.op("softmax", x=layer.x, axis=-3 if layer.kind == "softmax" else p.axis)


@lowers("batchnorm")
def batch_norm(layer: Layer, p: Message) -> str:
    epsilon, channels = p.epsilon or 1e-5, p.channels
    gamma, beta = (layer.weight(params, channels) for params in (p.gamma, p.beta))

    def apply(x: str) -> str:
        if not p.computeMeanVar:
            return layer.op("batch_norm", x=x, **_folded(layer, p, epsilon))
        if p.instanceNormalization:
            return layer.op("instance_norm", x=x, gamma=gamma, beta=beta, epsilon=epsilon)
        y = layer.op("layer_norm", x=x, axes=[0, 2, 3], epsilon=epsilon)
        return layer.affine(y, *(layer.weight(w, channels, 1, 1) for w in (p.gamma, p.beta)))

    return layer.batched(layer.x, apply)


def _folded(layer: Layer, p: Message, epsilon: float) -> dict[str, Any]:
    """The statistics folded into the scale and the shift, as Core ML's compiler folds them.

    Variances above fp16's range are common, and never reach the Neural Engine.
    """

    def read(params: Message) -> Array:
        return layer.weight(params, p.channels).read().astype(np.float64)

    def scale() -> Array:
        return read(p.gamma) / np.sqrt(read(p.variance) + epsilon)

    return {
        "gamma": deferred([p.channels], DType.FP32, scale),
        "beta": deferred([p.channels], DType.FP32, lambda: read(p.beta) - read(p.mean) * scale()),
        "mean": deferred([p.channels], DType.FP16, lambda: np.zeros(p.channels)),
        # These two sum to exactly one.
        "variance": deferred([p.channels], DType.FP16, lambda: np.full(p.channels, 1 - 2**-10)),
        "epsilon": 2**-10,
    }


@lowers("mvn")
def mean_variance(layer: Layer, p: Message) -> str:
    x, axes = layer.x, [-3, -2, -1] if p.acrossChannels else [-2, -1]
    if p.normalizeVariance:
        return layer.op("layer_norm", x=x, axes=axes, epsilon=p.epsilon or DEFAULT_EPSILON)
    return layer.op("sub", x=x, y=layer.op("reduce_mean", x=x, axes=axes, keep_dims=True))


@lowers("layerNormalization")
def layer_norm(layer: Layer, p: Message) -> str:
    gamma, beta = (layer.weight(params, *p.normalizedShape) for params in (p.gamma, p.beta))
    axes = list(range(-len(p.normalizedShape), 0))
    return layer.op("layer_norm", x=layer.x, axes=axes, gamma=gamma, beta=beta, epsilon=p.eps)


@lowers("l2normalize")
def l2_normalize(layer: Layer, p: Message) -> str:
    return layer.op("l2_norm", x=layer.x, epsilon=p.epsilon or DEFAULT_EPSILON)


@lowers("lrn")
def local_response(layer: Layer, p: Message) -> str:
    given = {"size": p.localSize, "alpha": p.alpha, "beta": p.beta, "k": p.k or 1.0}
    return layer.batched(layer.x, lambda x: layer.op("local_response_norm", x=x, **given))
