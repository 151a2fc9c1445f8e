"""Ops that pick elements: slices, gathers, scatters, sorting and searching."""

from __future__ import annotations

from anescope.graph.inference.site import Dim, Site, derive, replaced, rule
from anescope.graph.types import DType, TensorType, Type


def slices(site: Site) -> list[slice | int | None]:
    """What `slice_by_index` takes from each axis, with None where the bounds are unknown."""
    rank = len(site.shape())
    masks = [site.ints(f"{name}_mask", [0] * rank) for name in ("begin", "end", "squeeze")]
    axes = zip(
        site.dims("begin"), site.dims("end"), site.dims("stride", [1] * rank), *masks, strict=True
    )
    picks: list[slice | int | None] = []
    for begin, end, stride, from_start, to_end, squeezed in axes:
        if squeezed:
            picks.append(0 if from_start else begin)
        elif (begin is None and not from_start) or (end is None and not to_end) or stride is None:
            picks.append(None)
        else:
            picks.append(slice(None if from_start else begin, None if to_end else end, stride))
    return picks


@rule("slice_by_index")
def slice_by_index(site: Site) -> Type:
    shape = site.shape()
    axes = zip(shape, slices(site), site.ints("squeeze_mask", [0] * len(shape)), strict=True)
    return site.like(
        len(range(dim)[pick]) if dim is not None and isinstance(pick, slice) else None
        for dim, pick, squeezed in axes
        if not squeezed
    )


@rule("slice_by_size")
def slice_by_size(site: Site) -> Type:
    def length(dim: Dim, begin: Dim, size: Dim) -> Dim:
        return derive(lambda d, b: len(range(d)[b:]), dim, begin) if size == -1 else size

    return site.like(map(length, site.shape(), site.dims("begin"), site.dims("size")))


@rule("crop")
def crop(site: Site) -> Type:
    *outer, height, width = site.shape()
    rows, columns = sum(site.ints("crop_height")), sum(site.ints("crop_width"))
    return site.like((*outer, height and height - rows, width and width - columns))


@rule("gather")
def gather(site: Site) -> Type:
    shape, indices = site.shape(), site.shape("indices")[site.integer("batch_dims", 0) :]
    return site.like(replaced(shape, site.axis(len(shape), 0), *indices))


@rule("gather_along_axis")
def gather_along_axis(site: Site) -> Type:
    return site.like(site.shape("indices"))


@rule("gather_nd")
def gather_nd(site: Site) -> Type:
    *outer, depth = site.shape("indices")
    if depth is None:
        return TensorType(site.dtype(), None)
    return site.like((*outer, *site.shape()[site.integer("batch_dims", 0) + depth :]))


@rule("scatter scatter_along_axis scatter_nd")
def scatter(site: Site) -> Type:
    return site.type("data")


@rule("one_hot")
def one_hot(site: Site) -> Type:
    shape = list(site.shape("indices"))
    shape.insert(site.axis(len(shape) + 1, -1), site.dim("one_hot_vector_size"))
    return site.like(shape, "on_value" if "on_value" in site else "indices")


@rule("argsort")
def argsort(site: Site) -> Type:
    return TensorType(DType.INT32, site.shape())


@rule("topk")
def topk(site: Site) -> list[Type]:
    shape = site.shape()
    shape = replaced(shape, site.axis(len(shape), -1), site.dim("k", 1))
    indices = TensorType(DType.named(site.text("output_indices_dtype", "int32")), shape)
    return [site.like(shape), indices] if site.flag("return_indices", True) else [site.like(shape)]


@rule("non_zero")
def non_zero(site: Site) -> Type:
    return TensorType(DType.INT32, (None, len(site.shape())))


@rule("non_maximum_suppression")
def non_maximum_suppression(site: Site) -> list[Type]:
    scores, kept = site.shape("scores"), site.dim("max_boxes")
    batch = scores[0]
    indices = TensorType(DType.INT32, (batch, kept))
    if site.facts.opset >= 17:
        boxes = site.like((batch, 4, kept), "boxes")
        return [boxes, site.like((batch, scores[1], kept), "scores"), indices]
    boxes, counts = site.like((batch, kept, 4), "boxes"), TensorType(DType.INT32, (batch,))
    return [boxes, site.like((batch, kept, scores[2]), "scores"), indices, counts]
