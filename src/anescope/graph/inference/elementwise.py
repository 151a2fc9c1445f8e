"""Ops that keep or broadcast shapes, reductions, and ops that make a tensor from a shape."""

from __future__ import annotations

import math

from anescope.graph.inference.site import Site, broadcast, replaced, rule, wrap
from anescope.graph.types import DType, TensorType, Type


@rule("""
    abs acos asin atan atanh ceil clip cos cosh erf exp exp2 floor inverse log logical_not round
    rsqrt sign sin sinh sqrt square tan tanh threshold identity
    clamped_relu elu gelu leaky_relu linear_activation prelu relu relu6 scaled_tanh sigmoid
    sigmoid_hard silu softmax softplus softplus_parametric softsign thresholded_relu
    batch_norm instance_norm l2_norm layer_norm local_response_norm
    band_part cumsum reverse reverse_sequence slice_update
""")
def unchanged(site: Site) -> Type:
    return site.type()


@rule("cast")
def cast(site: Site) -> Type:
    return TensorType(DType.named(site.text("dtype")), site.tensors("x")[0].shape)


@rule("add floor_div logical_and logical_or logical_xor maximum minimum mod mul pow real_div sub")
def arithmetic(site: Site) -> Type:
    return site.like(broadcast(site.shape("x"), site.shape("y")))


@rule("equal greater greater_equal less less_equal not_equal")
def comparison(site: Site) -> Type:
    return TensorType(DType.BOOL, broadcast(site.shape("x"), site.shape("y")))


@rule("select")
def select(site: Site) -> Type:
    return site.like(broadcast(site.shape("cond"), site.shape("a"), site.shape("b")), "a")


@rule("""
    reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean
    reduce_min reduce_prod reduce_sum reduce_sum_square
""")
def reduction(site: Site) -> Type:
    shape, keep = site.shape(), site.flag("keep_dims")
    axes = {wrap(axis, len(shape)) for axis in site.ints("axes", range(len(shape)))}
    return site.like(
        1 if i in axes else dim for i, dim in enumerate(shape) if keep or i not in axes
    )


@rule("reduce_argmax reduce_argmin")
def arg_reduction(site: Site) -> Type:
    shape = site.shape()
    shape = replaced(shape, site.axis(len(shape), -1), *[1] * site.flag("keep_dims"))
    return TensorType(DType.named(site.text("output_dtype", "int32")), shape)


_TYPED_BY = {
    "fill": "value",
    "random_bernoulli": "prob",
    "random_normal": "mean",
    "random_uniform": "low",
}


@rule(" ".join(_TYPED_BY))
def filled(site: Site) -> Type:
    name = _TYPED_BY[site.op_type]
    shape = None if site.tensors("shape")[0].size is None else tuple(site.dims("shape"))
    return TensorType(site.dtype(name) if name in site else DType.FP32, shape)


@rule("fill_like")
def fill_like(site: Site) -> Type:
    dtype = site.dtype("value") if "value" in site else DType.FP32
    return TensorType(dtype, site.shape("ref_tensor"))


@rule("random_categorical")
def random_categorical(site: Site) -> Type:
    return site.like((*site.shape()[:-1], site.dim("size", 1)))


@rule("range_1d")
def range_1d(site: Site) -> Type:
    start, end, step = (site.value(name) for name in ("start", "end", "step"))
    if start is None or end is None or step is None:
        return site.like([None], "start")
    steps = (end.item() - start.item()) / step.item()
    return site.like([None if math.isnan(steps) else max(math.ceil(steps), 0)], "start")
