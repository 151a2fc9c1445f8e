"""Convolutions of any rank, as one contraction over input channel, then kernel position."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from anescope.interpreter.contraction import Contraction
from anescope.interpreter.kernels.checks import choose, require_room
from anescope.interpreter.kernels.layout import along, margins_for, padded, pairs, spans, windows
from anescope.interpreter.registry import Ints, Stored, kernel
from anescope.interpreter.values import Array

# Unfolding multiplies the input's size by the kernel's, so a large image goes in bands.
BAND_ELEMENTS = 1 << 22


def _correlate(
    x: Array,
    filters: Array,
    bias: Array | None,
    strides: Ints,
    dilations: Ints,
    contract: Contraction,
) -> Array:
    """`x` is padded already; `filters` is [groups, outputs a group, inputs a group, *kernel]."""
    groups, outputs, inputs, *kernel_sizes = filters.shape
    if x.shape[1] != groups * inputs:
        raise ValueError(f"the input has {x.shape[1]} channels; expected {groups * inputs}")
    rank = len(kernel_sizes)
    matrix = filters.reshape(groups, outputs, -1)
    initial = None if bias is None else bias.reshape(groups, outputs, 1)

    def multiply(band: Array) -> Array:
        positions = band.shape[2 : 2 + rank]
        unfolded = np.moveaxis(band, range(2, 2 + rank), range(-rank, 0))
        # This is the only copy, and a pointwise convolution needs none.
        columns = unfolded.reshape(len(x), groups, matrix.shape[2], math.prod(positions))
        return contract(matrix, columns, initial).reshape(len(x), groups * outputs, *positions)

    view = windows(x, tuple(kernel_sizes), strides, dilations)
    bands = min(view.size // BAND_ELEMENTS, view.shape[2]) if view.size > x.size else 1
    if bands <= 1:
        return multiply(view)
    return np.concatenate([multiply(band) for band in np.array_split(view, bands, 2)], 2)


@kernel("conv")
def conv(
    x: Array,
    weight: Stored,
    bias: Array | None = None,
    strides: Ints = (),
    pad_type: str = "valid",
    pad: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
    *,
    contract: Contraction,
) -> Array:
    ones = (1,) * (x.ndim - 2)
    strides, dilations = strides or ones, dilations or ones
    margins = margins_for(pad_type, pad, x.shape[2:], spans(weight.shape[2:], dilations), strides)
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    return _correlate(padded(x, margins), filters, bias, strides, dilations, contract)


@kernel("conv_quantized")
def conv_quantized(
    x: Array,
    weight: Array,
    quantization_type: str,
    quant_scale: Array,
    quant_bias: Array,
    nbits: int = 8,
    bias: Array | None = None,
    strides: Ints = (),
    pad_type: str = "valid",
    pad: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
    *,
    contract: Contraction,
) -> Array:
    # The definition names a `lut` type too, but has no parameter that could hold its table.
    choose({"linear": None}, "quantization_type", quantization_type)
    dense = weight * along(quant_scale, 0, weight.ndim) + along(quant_bias, 0, weight.ndim)
    return conv(x, dense, bias, strides, pad_type, pad, dilations, groups, contract=contract)


@dataclass(frozen=True)
class _Phase:
    """Along one axis, every stride-th output of a transposed convolution.

    They share their taps, so they are an ordinary convolution with those taps reversed.
    """

    outputs: slice
    taps: slice
    dilation: int
    margins: tuple[int, int]


def _phases(size: int, taps: int, stride: int, dilation: int, crop: int, out: int) -> list[_Phase]:
    """The phases that any tap reaches. `crop` outputs are dropped from the start of the axis."""
    phases, common = [], math.gcd(stride, dilation)
    for first in range(min(stride, out)):
        used = [tap for tap in range(taps) if (first + crop - tap * dilation) % stride == 0]
        if used:
            start = (first + crop - used[-1] * dilation) // stride
            stop = (first + crop - used[0] * dilation) // stride + len(range(first, out, stride))
            outputs, backwards = (
                slice(first, None, stride),
                slice(used[-1], None, -stride // common),
            )
            phases.append(_Phase(outputs, backwards, dilation // common, (-start, stop - size)))
    return phases


def _transposed_extent(
    sizes: Ints, window: Ints, strides: Ints, pad_type: str, pad: Ints, wanted: Ints
) -> tuple[Ints, Ints]:
    """How much of the full result to drop from the start of each axis, and how much to keep."""
    full = [(n - 1) * s + k for n, s, k in zip(sizes, strides, window, strict=True)]
    none = [(0, 0)] * len(sizes)
    options = {"valid": none, "custom": pairs(pad) or none, "same": None}
    margins = choose(options, "pad_type", pad_type)
    if margins is None:
        kept = wanted or tuple(n * s for n, s in zip(sizes, strides, strict=True))
        return tuple(max(n - out, 0) // 2 for n, out in zip(full, kept, strict=True)), kept
    kept = wanted or tuple(n - sum(margin) for n, margin in zip(full, margins, strict=True))
    return tuple(before for before, _ in margins), kept


@kernel("conv_transpose")
def conv_transpose(
    x: Array,
    weight: Stored,
    bias: Array | None = None,
    pad: Ints = (),
    output_shape: Ints = (),
    pad_type: str = "valid",
    strides: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
    *,
    contract: Contraction,
) -> Array:
    sizes, taps, ones = x.shape[2:], weight.shape[2:], (1,) * (x.ndim - 2)
    strides, dilations = strides or ones, dilations or ones
    window = spans(taps, dilations)
    crops, kept = _transposed_extent(sizes, window, strides, pad_type, pad, output_shape[2:])
    shape = (len(x), groups * weight.shape[1], *kept)
    require_room(shape)
    result = np.full(shape, 0 if bias is None else along(bias, 1, x.ndim), np.float32)
    filters = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    for axes in itertools.product(*map(_phases, sizes, taps, strides, dilations, crops, kept)):
        result[np.s_[:, :] + tuple(axis.outputs for axis in axes)] = _correlate(
            padded(x, [axis.margins for axis in axes]),
            filters[np.s_[:, :, :] + tuple(axis.taps for axis in axes)],
            bias,
            ones,
            tuple(axis.dilation for axis in axes),
            contract,
        )
    return result
