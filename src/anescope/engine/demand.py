"""What an op asks of each part of the Neural Engine, in milliseconds at the published rates.

The figures are from 751K/Apple-Neural-Engine-Microarchitecture-Study-M6, section 7 (M6), unless
a comment names another source. `cost` turns a demand into a time.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from anescope.engine import families
from anescope.engine.chips import CORES, Chip
from anescope.engine.site import Site
from anescope.engine.work import Work, attention_scores, size_of
from anescope.graph.types import DType, Shape

TASK_MS = 0.00035
ELEMENTS_PER_MS_PER_TFLOPS = 61e6 / 20.6
"""One M6 engine passes over 61 G elements/s; other chips are scaled by their peak."""
SRAM_BYTES = 2 << 20
ROW_ELEMENTS = 8
"""The last axis is padded to 16 bytes (sbryngelson/ane-guide, chapter 17; M1)."""
WINOGRAD_GAIN = 1.47
INT8_GAIN = 1.88
"""maderix/ANE, on the M4. Apple dates fast int8 from that generation."""
SPARSE_TIME = ((0.1, 0.25, 0.5, 1.0), (0.36, 0.42, 0.66, 1.0))
"""The share of weights that are not zero, and the share of the time that they take."""
TOPK_MS_PER_ELEMENT = 8 / (256 * 64 * 64)
"""6 to 10 ms for a 256x64x64 tensor, on the M4."""

_FUSABLE = families.ACTIVATIONS | families.UNARY | {"add", "sub", "mul", "real_div"}
_ACCUMULATING = families.CONVOLUTIONS | families.PRODUCTS


class Demand(NamedTuple):
    convolution: float = 0.0
    product: float = 0.0
    """Multiply-adds of a linear or matmul with constant weights."""
    attention: float = 0.0
    """Multiply-adds between two run-time tensors."""
    weights: float = 0.0
    elementwise: float = 0.0
    normalisation: float = 0.0
    layout: float = 0.0
    """Moving values between the last axis and another."""
    spill: float = 0.0
    """Memory traffic of tensors that do not fit the engine's SRAM."""
    task: float = 0.0
    sorting: float = 0.0


def demand_of(site: Site, work: Work, chip: Chip) -> Demand:
    """For an op that is not fused into the one before it."""
    type = site.op.type
    per_element = 1 / (ELEMENTS_PER_MS_PER_TFLOPS * chip.peak_tflops)
    sizes = [_padded(tensor.shape or ()) for tensor in site.tensors] or [0]
    if type in families.STATES or (type in families.VIEWS and not _moves_last_axis(site)):
        return Demand()
    if type in families.SLICES or type in families.GATHERS:
        sizes = sizes[len(site.operands) :] or [0]
    if type == "slice_update":
        sizes = [_padded(site.shape("update"))]
    if type in _ACCUMULATING and _takes_int8(site, chip):
        sizes = [size // 2 for size in sizes]
    one_pass = max(sizes) * per_element
    base = Demand(
        weights=_streamed_bytes(site, work, chip) / chip.weight_gbps / 1e6,
        spill=_spill_ms(sizes, chip),
        task=TASK_MS,
    )
    arithmetic = work.flops / chip.peak_tflops / 1e9
    if type in families.CONVOLUTIONS:
        arithmetic *= _speed_up(site, chip) / (work_unit_efficiency(site) or 1)
        # A thin convolution, such as a depthwise one, waits for its data instead.
        return base._replace(convolution=arithmetic, elementwise=max(one_pass - arithmetic, 0))
    if type == families.ATTENTION:
        scores = attention_scores(site)
        return base._replace(
            attention=arithmetic,
            normalisation=3 * scores * per_element,
            layout=(sum(sizes) + scores) * per_element,
            spill=_spill_ms([*sizes, *[scores] * 4], chip),
        )
    if type in families.PRODUCTS:
        # The engine sums over channels, so a product along the last axis is transposed to fit.
        layout = 0.0 if type == "einsum" else sum(sizes) * per_element
        if len(site.operands) > 1:
            return base._replace(attention=arithmetic, layout=layout)
        return base._replace(product=arithmetic * _speed_up(site, chip), layout=layout)
    if type in families.NORMALISATIONS:
        return base._replace(normalisation=3 * one_pass)
    if type == "topk":
        return base._replace(sorting=size_of(site.shape("x")) * TOPK_MS_PER_ELEMENT)
    if type in families.VIEWS or (type in families.SHUFFLES and _moves_last_axis(site)):
        return base._replace(layout=sum(sizes) * per_element)
    return base._replace(elementwise=one_pass)


def fuses_into(site: Site, hosts: set[str]) -> bool:
    """Whether an op is applied as the results of the one before it leave the accumulator.

    `hosts` holds the outputs of the ops that can take it; this adds the op's own if it is one.
    """
    fused = False
    if site.op.type in _FUSABLE and len(site.operands) == 1:
        source = next(name for name in site.op.reads() if not site.is_fixed(name))
        fused = source in hosts and len(site.function.consumers[source]) == 1
    # Quantizing and dequantizing only name the format in which a tensor is kept.
    fused = fused or site.op.type in ("quantize", "dequantize")
    if fused or site.op.type in _ACCUMULATING:
        hosts.add(site.op.name)
    return fused


def work_unit_efficiency(site: Site) -> float | None:
    """The share of the 16 cores that a convolution keeps busy: each takes whole output channels."""
    shape = (site.results[0].shape or ()) if site.results else ()
    channels = shape[1] if len(shape) > 1 else None
    return channels / (math.ceil(channels / CORES) * CORES) if channels else None


def _padded(shape: Shape) -> int:
    if not shape:
        return ROW_ELEMENTS
    return size_of(shape[:-1]) * math.ceil((shape[-1] or 1) / ROW_ELEMENTS) * ROW_ELEMENTS


def _spill_ms(sizes: list[int], chip: Chip) -> float:
    return sum(2 * size for size in sizes if 2 * size > SRAM_BYTES) / chip.weight_gbps / 1e6


def _moves_last_axis(site: Site) -> bool:
    before = site.shape("x")
    if site.op.type == "transpose":
        return bool(before) and site.setting("perm", [0])[-1] % len(before) != len(before) - 1
    after = (site.results[0].shape or ()) if site.results else ()
    return site.op.type in families.SHUFFLES or before[-1:] != after[-1:]


def _streamed_bytes(site: Site, work: Work, chip: Chip) -> int:
    """The M1 expands quantized weights when it compiles (sbryngelson/ane-guide, chapter 7)."""
    weight = site.weight_parameter
    if chip.family == 13 and any(step.type("scale") for step in site.decompressors(weight)):
        return 2 * size_of(site.shape(weight))
    return work.weight_bytes


def _takes_int8(site: Site, chip: Chip) -> bool:
    """Whether its activations are kept in 8 bits, which gains nothing on the M1.

    The source is freedomtan/measure_ane_capacity.
    """
    source = site.source("x")
    return chip.family > 13 and source is not None and source.type == "dequantize"


def _speed_up(site: Site, chip: Chip) -> float:
    """The share of the dense fp16 time that int8, sparsity and Winograd leave."""
    steps = list(site.decompressors(site.weight_parameter))
    if _takes_int8(site, chip) and chip.family >= 16:
        stored = {step.dtype(name) for step in steps for name in ("data", "quantized_data")}
        if stored & {DType.INT8, DType.UINT8}:
            return 1 / INT8_GAIN
    for step in steps:
        if kept := step.shape("nonzero_data"):
            density = size_of(kept) / size_of(site.shape(site.weight_parameter))
            return float(np.interp(density, *SPARSE_TIME))
    if chip.family < 17 or site.op.type != "conv" or site.kernel != (3, 3):
        return 1.0
    plain = {*site.setting("strides", ()), *site.setting("dilations", ())} <= {1}
    return 1 / WINOGRAD_GAIN if plain else 1.0
