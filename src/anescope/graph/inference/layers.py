"""Convolutions, pools, matrix products, recurrent layers and image resizing."""

from __future__ import annotations

import math

import numpy as np

from anescope.graph.inference.site import (
    Dim,
    Site,
    Undetermined,
    agreed,
    broadcast,
    product,
    rule,
)
from anescope.graph.types import Shape, Type


def _windows(site: Site, kernel: Shape) -> list[tuple[Dim, Dim, int, int, int]]:
    """For each spatial axis: its size, the dilated kernel's, the stride, and the two pads."""
    rank = len(kernel)
    custom = site.text("pad_type", "valid").lower() == "custom"
    pads = site.ints("pad", [0] * 2 * rank) if custom else [0] * 2 * rank
    dilations = site.ints("dilations", [1] * rank)
    spans = [size and (size - 1) * d + 1 for size, d in zip(kernel, dilations, strict=True)]
    strides = site.ints("strides", [1] * rank)
    return list(zip(site.shape()[2:], spans, strides, pads[::2], pads[1::2], strict=True))


def _slid(site: Site, kernel: Shape) -> list[Dim]:
    same = site.text("pad_type", "valid").lower().startswith("same")

    def positions(size: Dim, span: Dim, stride: int, before: int, after: int) -> Dim:
        if size is None or span is None:
            return None
        if same:
            return -(-size // stride)
        room = size + before + after - span
        if site.flag("ceil_mode"):
            count = -(-room // stride) + 1
            # The last window may not start in the padding.
            count -= bool(before + after) and (count - 1) * stride >= size + before
        else:
            count = room // stride + 1
        if count < 1:
            raise ValueError(f"a window of {span} does not fit an axis of size {size}")
        return count

    return [positions(*axis) for axis in _windows(site, kernel)]


@rule("conv conv_quantized")
def conv(site: Site) -> Type:
    shape, weight = site.shape(), site.shape("weight")
    agreed(shape[1], product((weight[1], site.integer("groups", 1))))
    return site.like((shape[0], weight[0], *_slid(site, weight[2:])))


@rule("conv_transpose")
def conv_transpose(site: Site) -> Type:
    shape, weight = site.shape(), site.shape("weight")
    if "output_shape" in site:
        return site.like((shape[0], *site.dims("output_shape")[1:]))
    same = site.text("pad_type", "valid").lower().startswith("same")

    def spread(size: Dim, span: Dim, stride: int, before: int, after: int) -> Dim:
        if size is None or span is None:
            return None
        return size * stride if same else (size - 1) * stride + span - before - after

    channels = product((weight[1], site.integer("groups", 1)))
    return site.like((shape[0], channels, *(spread(*axis) for axis in _windows(site, weight[2:]))))


@rule("avg_pool l2_pool max_pool")
def pool(site: Site) -> Type:
    return site.like((*site.shape()[:2], *_slid(site, tuple(site.dims("kernel_sizes")))))


@rule("linear")
def linear(site: Site) -> Type:
    (*outer, inner), (rows, columns) = site.shape(), site.shape("weight")
    agreed(inner, columns)
    return site.like((*outer, rows))


@rule("matmul")
def matmul(site: Site) -> Type:
    x, y = site.shape("x"), site.shape("y")
    rows, inner = x[-2:-1], x[-1:]
    shared, columns = (y[-2:-1], y[-1:]) if len(y) > 1 else (y, ())
    if site.flag("transpose_x") and rows:
        rows, inner = inner, rows
    if site.flag("transpose_y") and columns:
        shared, columns = columns, shared
    agreed(*inner, *shared)
    # From iOS 17 a constant operand may have another type, and gives way to the computed one.
    fixed_x, fixed_y = (site.facts.constant(site.arguments(name)[0]) for name in "xy")
    typed_by = "y" if fixed_x and not fixed_y else "x"
    return site.like((*broadcast(x[:-2], y[:-2]), *rows, *columns), typed_by)


@rule("einsum")
def einsum(site: Site) -> Type:
    operands, result = site.text("equation").replace(" ", "").split("->")
    sizes: dict[str, Shape] = {}
    for letters, shape in zip(operands.split(","), site.shapes("values"), strict=True):
        for letter, dim in zip(reversed(letters), reversed(shape), strict=False):
            sizes[letter] = broadcast(sizes.get(letter, ()), (dim,))
    return site.like((dim for letter in result for dim in sizes.get(letter, ())), "values")


@rule("scaled_dot_product_attention")
def attention(site: Site) -> Type:
    return site.like((*site.shape("query")[:-1], site.shape("value")[-1]), "query")


@rule("gru lstm rnn")
def recurrent(site: Site) -> list[Type]:
    steps, batch, _ = site.shape()
    hidden = site.shape("weight_hh")[1]
    if site.text("direction", "forward") == "bidirectional":
        hidden = product((hidden, 2))
    sequence = site.like((steps if site.flag("output_sequence") else 1, batch, hidden))
    return [sequence, *[site.like((batch, hidden))] * (2 if site.op_type == "lstm" else 1)]


@rule("upsample_bilinear upsample_nearest_neighbor")
def upsample(site: Site) -> Type:
    def scaled(dim: Dim, name: str) -> Dim:
        factor = site.value(name) if name in site else np.ones(())
        if dim is None or factor is None:
            return None
        return math.floor(np.float32(dim) * np.float32(factor.item()))

    *outer, height, width = site.shape()
    height, width = scaled(height, "scale_factor_height"), scaled(width, "scale_factor_width")
    return site.like((*outer, height, width))


@rule("resize_bilinear resize_nearest_neighbor")
def resize_to(site: Site) -> Type:
    size = site.dim("target_size_height", 1), site.dim("target_size_width", 1)
    return site.like((*site.shape()[:-2], *size))


@rule("resize")
def resize(site: Site) -> Type:
    shape, count = site.shape(), site.integer("resized_dims")
    sizes = zip(site.dims("shape")[-count:], shape[-count:], strict=True)
    return site.like((*shape[:-count], *(old if new == 0 else new for new, old in sizes)))


@rule("crop_resize")
def crop_resize(site: Site) -> Type:
    batch, channels = site.shape()[:2]
    size = site.dim("target_height", 1), site.dim("target_width", 1)
    if "boxes" in site:
        return site.like((site.shape("boxes")[0], channels, *size))
    regions, _, columns, *_ = site.shape("roi")
    if columns is None:
        raise Undetermined
    return site.like((regions, 1 if columns == 5 else batch, channels, *size))


@rule("affine")
def affine(site: Site) -> Type:
    return site.like((*site.shape()[:2], site.dim("output_height"), site.dim("output_width")))


@rule("resample")
def resample(site: Site) -> Type:
    return site.like((*site.shape()[:2], *site.shape("coordinates")[1:3]))
