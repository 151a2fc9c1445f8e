"""Activation functions and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from anescope.interpreter import half
from anescope.interpreter.kernels.checks import choose
from anescope.interpreter.kernels.layout import along
from anescope.interpreter.registry import kernel
from anescope.interpreter.values import Array


def _sloped(x: Array, slope: Array | float) -> Array:
    """Several times faster than np.where, whose branch cannot be predicted."""
    result = np.minimum(x, 0)
    result *= slope
    result += np.maximum(x, 0)
    return result


@kernel("relu")
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@kernel("relu6")
def relu6(x: Array) -> Array:
    return np.clip(x, 0, 6)


@kernel("leaky_relu")
def leaky_relu(x: Array, alpha: float = 0.01) -> Array:
    return _sloped(x, alpha)


@kernel("clamped_relu")
def clamped_relu(x: Array, alpha: float, beta: float) -> Array:
    return np.minimum(leaky_relu(x, alpha), beta)


@kernel("thresholded_relu")
def thresholded_relu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x >= alpha, x, 0)


@kernel("prelu")
def prelu(x: Array, alpha: Array) -> Array:
    return _sloped(x, along(alpha, 1, x.ndim))


@kernel("elu")
def elu(x: Array, alpha: float = 1.0) -> Array:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


@kernel("linear_activation")
def linear_activation(x: Array, alpha: float, beta: float = 0.0) -> Array:
    return alpha * x + beta


@kernel("scaled_tanh")
def scaled_tanh(x: Array, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * np.tanh(beta * x)


def _one_plus_exp_of_minus(x: Array) -> Array:
    result = np.negative(x, out=np.empty_like(x))
    np.exp(result, out=result)
    result += 1
    return result


@kernel("sigmoid")
def sigmoid(x: Array) -> Array:
    denominator = _one_plus_exp_of_minus(x)
    return np.divide(1, denominator, out=denominator)


@kernel("silu")
def silu(x: Array) -> Array:
    denominator = _one_plus_exp_of_minus(x)
    return np.divide(x, denominator, out=denominator)


@kernel("sigmoid_hard")
def sigmoid_hard(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.clip(alpha * x + beta, 0, 1)


@kernel("softplus")
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@kernel("softplus_parametric")
def softplus_parametric(x: Array, alpha: Array, beta: Array) -> Array:
    return along(alpha, 1, x.ndim) * softplus(along(beta, 1, x.ndim) * x)


@kernel("softsign")
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


def _erf_gate(x: Array) -> Array:
    gate = half.erf(np.asarray(x * math.sqrt(0.5)))
    gate += 1
    gate *= 0.5
    return gate


def _tanh_gate(x: Array) -> Array:
    gate = np.square(x, out=np.empty_like(x))
    gate *= 0.044715 * math.sqrt(2 / math.pi)
    gate += math.sqrt(2 / math.pi)
    gate *= x
    np.tanh(gate, out=gate)
    gate += 1
    gate *= 0.5
    return gate


_GELU_GATES: Mapping[str, Callable[[Array], Array]] = {
    "EXACT": _erf_gate,
    "TANH_APPROXIMATION": _tanh_gate,
    "SIGMOID_APPROXIMATION": lambda x: sigmoid(np.asarray(1.702 * x)),
}


@kernel("gelu")
def gelu(x: Array, mode: str = "EXACT") -> Array:
    gate = choose(_GELU_GATES, "mode", mode)(x)
    gate *= x
    return gate


@kernel("softmax")
def softmax(x: Array, axis: int = -1) -> Array:
    """A row that is all -inf gives NaN, as the definition does."""
    result = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result
