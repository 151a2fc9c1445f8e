"""Ops that rearrange elements: reshapes, transposes, joins, splits and padding."""

from __future__ import annotations

from operator import floordiv

from anescope.graph.inference.site import (
    Dim,
    Site,
    Undetermined,
    agreed,
    derive,
    product,
    replaced,
    rule,
    total,
    wrap,
)
from anescope.graph.types import DType, TensorType, Type, spell_shape


@rule("shape")
def shape_of(site: Site) -> Type:
    return TensorType(DType.INT32, (len(site.shape()),))


@rule("reshape")
def reshape(site: Site) -> Type:
    source, target = site.tensors("x")[0], site.dims("shape")
    if 0 in target and source.size != 0:
        # A zero copies the source's axis. From iOS 17 ranks may differ, and align at the right.
        dims = ((1,) * len(target) + site.shape())[-len(target) :]
        target = [kept if dim == 0 else dim for dim, kept in zip(target, dims, strict=True)]
    rest = product(dim for dim in target if dim != -1)
    free = derive(floordiv, source.size, rest) if rest else None
    result = site.like(free if dim == -1 else dim for dim in target)
    if None not in (result.size, source.size) and result.size != source.size:
        raise ValueError(f"{source} cannot take the shape {spell_shape(tuple(target))}")
    return result


@rule("reshape_like")
def reshape_like(site: Site) -> Type:
    def numbers(name: str) -> list[int]:
        values = [site.facts.value(argument) for argument in site.arguments(name)]
        if any(value is None for value in values):
            raise Undetermined
        return [int(value.item()) for value in values if value is not None]

    bounds = map(numbers, ("begins", "ends", "end_masks"))
    parts = zip(site.shapes("ref_tensors"), *bounds, strict=True)
    return site.like(
        d for ref, begin, end, open in parts for d in ref[begin : None if open else end]
    )


@rule("flatten2d")
def flatten2d(site: Site) -> Type:
    shape, axis = site.shape(), site.integer("axis", 1)
    return site.like((product(shape[:axis]), product(shape[axis:])))


@rule("expand_dims")
def expand_dims(site: Site) -> Type:
    shape, axes = list(site.shape()), site.ints("axes")
    for axis in sorted([wrap(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return site.like(shape)


@rule("squeeze")
def squeeze(site: Site) -> Type:
    shape = site.shape()
    if "axes" not in site:
        return site.like(dim for dim in shape if dim != 1)
    axes = {wrap(axis, len(shape)) for axis in site.ints("axes")}
    return site.like(dim for i, dim in enumerate(shape) if i not in axes or dim not in (1, None))


@rule("transpose")
def transpose(site: Site) -> Type:
    shape = site.shape()
    return site.like(shape[wrap(axis, len(shape))] for axis in site.ints("perm"))


@rule("concat")
def concat(site: Site) -> Type:
    shapes = [shape or (1,) for shape in site.shapes("values")]
    axis, axes = site.axis(len(shapes[0])), zip(*shapes, strict=True)
    return site.like((total(d) if i == axis else agreed(*d) for i, d in enumerate(axes)), "values")


@rule("stack")
def stack(site: Site) -> Type:
    shapes = site.shapes("values")
    shape = [agreed(*dims) for dims in zip(*shapes, strict=True)]
    shape.insert(site.axis(len(shape) + 1), len(shapes))
    return site.like(shape, "values")


@rule("split")
def split(site: Site) -> list[Type]:
    shape = site.shape()
    axis = site.axis(len(shape))
    if "split_sizes" in site:
        sizes = site.dims("split_sizes")
    else:
        parts = site.integer("num_splits")
        sizes = [derive(floordiv, shape[axis], parts)] * parts
    return [site.like(replaced(shape, axis, size)) for size in sizes]


@rule("tile")
def tile(site: Site) -> Type:
    shape, reps = site.shape(), site.dims("reps")
    return site.like(map(product, zip(shape, [1] * (len(shape) - len(reps)) + reps, strict=True)))


@rule("pad")
def pad(site: Site) -> Type:
    shape, amounts = site.shape(), site.dims("pad")
    amounts = [0] * (2 * len(shape) - len(amounts)) + amounts
    return site.like(map(total, zip(shape, amounts[::2], amounts[1::2], strict=True)))


@rule("sliding_windows")
def sliding_windows(site: Site) -> Type:
    shape, size, stride = site.shape(), site.integer("size"), site.integer("stride", 1)
    axis = site.axis(len(shape))
    windows = derive(lambda dim: (dim - size) // stride + 1, shape[axis])
    return site.like(replaced(shape, axis, windows, size))


@rule("depth_to_space pixel_shuffle")
def to_space(site: Site) -> Type:
    factor = site.integer("block_size" if "block_size" in site else "upscale_factor")
    batch, channels, *space = site.shape()
    channels = derive(floordiv, channels, factor**2)
    return site.like((batch, channels, *(product((dim, factor)) for dim in space)))


@rule("space_to_depth pixel_unshuffle")
def to_depth(site: Site) -> Type:
    factor = site.integer("block_size" if "block_size" in site else "downscale_factor")
    batch, channels, *space = site.shape()
    channels = product((channels, factor**2))
    return site.like((batch, channels, *(derive(floordiv, dim, factor) for dim in space)))


@rule("space_to_batch batch_to_space")
def between_batch_and_space(site: Site) -> Type:
    to_batch, blocks = site.op_type == "space_to_batch", site.ints("block_shape")
    batch, channels, *space = site.shape()
    margins = site.dims("paddings" if to_batch else "crops")

    def resized(dim: int, block: int, before: int, after: int) -> int:
        return (dim + before + after) // block if to_batch else dim * block - before - after

    axes = zip(space, blocks, margins[::2], margins[1::2], strict=True)
    count: Dim = product(blocks)
    batch = product((batch, count)) if to_batch else derive(floordiv, batch, count)
    return site.like((batch, channels, *(derive(resized, *axis) for axis in axes)))
