"""Normalisation layers."""

from __future__ import annotations

import math

import numpy as np

from anescope.interpreter.kernels.layout import along, padded
from anescope.interpreter.kernels.pooling import fold
from anescope.interpreter.registry import Ints, kernel
from anescope.interpreter.values import Array


def standardized(x: Array, axes: Ints, epsilon: float) -> Array:
    """A new array with zero mean and unit variance over `axes`."""
    count = math.prod(x.shape[axis] for axis in axes)
    centered = x - x.sum(axes, keepdims=True) / count
    variance = np.square(centered).sum(axes, keepdims=True) / count
    centered /= np.sqrt(variance + epsilon)
    return centered


def rescale(x: Array, axes: Ints, gamma: Array | None, beta: Array | None) -> Array:
    """Apply, in place, a scale and an offset that each have the shape of `axes`."""
    spanned = {axis % x.ndim for axis in axes}
    shape = [size if axis in spanned else 1 for axis, size in enumerate(x.shape)]
    if gamma is not None:
        x *= gamma.reshape(shape)
    if beta is not None:
        x += beta.reshape(shape)
    return x


@kernel("layer_norm")
def layer_norm(
    x: Array,
    axes: Ints = (),
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-5,
) -> Array:
    axes = axes or tuple(range(x.ndim))
    return rescale(standardized(x, axes, epsilon), axes, gamma, beta)


@kernel("instance_norm")
def instance_norm(
    x: Array, gamma: Array | None = None, beta: Array | None = None, epsilon: float = 1e-5
) -> Array:
    return rescale(standardized(x, tuple(range(2, x.ndim)), epsilon), (1,), gamma, beta)


@kernel("batch_norm")
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-5,
) -> Array:
    scale = (1 if gamma is None else gamma) / np.sqrt(variance + epsilon)
    return rescale(x - along(mean, 1, x.ndim), (1,), scale, beta)


@kernel("l2_norm")
def l2_norm(x: Array, epsilon: float = 1e-6) -> Array:
    return x / np.sqrt(np.square(x).sum((-3, -2, -1), keepdims=True) + epsilon)


@kernel("local_response_norm")
def local_response_norm(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    # The definition says [n, C, *D], but the values in coremltools' test of this op show that
    # Core ML reads three axes as [C, H, W].
    axis = 0 if x.ndim == 3 else 1
    margins = [(size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - axis - 1)
    energy = fold(padded(np.square(x), margins), np.add, axis, size)
    return x / (k + alpha / size * energy) ** beta
