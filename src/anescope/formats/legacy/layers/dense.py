"""Matrix products, embeddings and normalisations."""

from __future__ import annotations

import numpy as np

from anescope.formats.legacy.layers.elementwise import DEFAULT_EPSILON
from anescope.formats.legacy.network import Layer, lowers
from anescope.formats.legacy.weights import deferred
from anescope.formats.schema import Message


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
        x, y = (layer.ranked(v, max(layer.rank(v), 2)) for v in layer.inputs()[:2])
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
    epsilon = p.epsilon or 1e-5

    def apply(x: str) -> str:
        if p.computeMeanVar and not p.instanceNormalization:
            y = layer.op("layer_norm", x=x, axes=[0, 2, 3], epsilon=epsilon)
            return layer.affine(y, *(layer.weight(w, p.channels, 1, 1) for w in (p.gamma, p.beta)))
        names = ["gamma", "beta", *([] if p.computeMeanVar else ["mean", "variance"])]
        weights = {name: layer.weight(getattr(p, name), p.channels) for name in names}
        type = "instance_norm" if p.computeMeanVar else "batch_norm"
        return layer.op(type, x=x, epsilon=epsilon, **weights)

    return layer.batched(layer.x, apply)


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
