"""Constants and their compression, states, lists, control flow and the classifier."""

from __future__ import annotations

from anescope.graph.inference.site import Site, either, product, replaced, rule, wrap
from anescope.graph.types import DictType, DType, ListType, Shape, TensorType, Type


@rule("const")
def const(site: Site) -> Type:
    return site.type("val")


_EXPANSIONS = {
    "constexpr_affine_dequantize": "quantized_data",
    "constexpr_blockwise_shift_scale": "data",
    "dequantize": "input",
}


@rule(" ".join(_EXPANSIONS))
def dequantized(site: Site) -> Type:
    return site.like(site.shape(_EXPANSIONS[site.op_type]), "scale")


@rule("constexpr_cast quantize")
def converted(site: Site) -> Type:
    shape = site.shape("input" if site.op_type == "quantize" else "source_val")
    return TensorType(DType.named(site.text("output_dtype")), shape)


def _looked_up(site: Site, indices: Shape) -> Shape:
    """A palette's entries may be vectors, which lengthen one axis."""
    if (length := site.shape("lut")[-1]) == 1:
        return indices
    axis = wrap(site.integer("vector_axis"), len(indices))
    return replaced(indices, axis, product((indices[axis], length)))


@rule("constexpr_lut_to_dense")
def lut_to_dense(site: Site) -> Type:
    if "shape" in site:
        return site.like(site.dims("shape"), "lut")
    return site.like(_looked_up(site, site.shape("indices")), "lut")


@rule("constexpr_sparse_to_dense")
def sparse_to_dense(site: Site) -> Type:
    return site.like(site.dims("shape") if "shape" in site else site.shape("mask"), "nonzero_data")


@rule("constexpr_lut_to_sparse")
def lut_to_sparse(site: Site) -> list[Type]:
    mask = site.like(_looked_up(site, site.shape("indices_mask")), "indices_mask")
    count = product((*site.shape("indices_nonzero_data"), site.shape("lut")[-1]))
    return [mask, site.like([count], "lut")]


@rule("constexpr_sparse_blockwise_shift_scale")
def sparse_shift_scale(site: Site) -> list[Type]:
    return [site.type("data_mask"), site.like(site.shape("nonzero_data"), "scale")]


@rule("read_state tensor_buffer_to_tensor tensor_to_tensor_buffer")
def contents(site: Site) -> Type:
    return site.tensors("input")[0]


@rule("coreml_update_state")
def update_state(site: Site) -> Type:
    return site.tensors("state")[0]


@rule("write_state")
def write_state(site: Site) -> list[Type]:
    return []


@rule("make_list")
def make_list(site: Site) -> Type:
    # An axis of unknown size is given as a symbol's name, which has no numeric value.
    sizes = [site.facts.value(argument) for argument in site.inputs.get("elem_shape", ())]
    shape = tuple(d for size in sizes for d in ([None] if size is None else map(int, size.flat)))
    element = TensorType(DType.named(site.text("dtype", "fp32")), shape)
    return ListType(element, site.dim("init_length", 1))


def _element(site: Site, name: str = "ls") -> TensorType:
    type = site.type(name)
    if not (isinstance(type, ListType) and isinstance(type.element, TensorType)):
        raise ValueError(f"its parameter {name!r} is a {type}, not a list of tensors")
    return type.element


@rule("list_length")
def list_length(site: Site) -> Type:
    return TensorType(DType.INT32)


@rule("list_write list_scatter")
def list_write(site: Site) -> Type:
    """A list whose items have sizes that are unknown learns them from what is written."""
    type, element = site.type("ls"), _element(site)
    if element.size is not None or not isinstance(type, ListType):
        return type
    shape = site.shape("value")[1 if site.op_type == "list_scatter" else 0 :]
    return ListType(TensorType(element.dtype, shape), type.length)


@rule("list_read")
def list_read(site: Site) -> Type:
    return _element(site)


@rule("list_gather")
def list_gather(site: Site) -> Type:
    element = _element(site)
    shape = None if element.shape is None else (site.shape("indices")[0], *element.shape)
    return TensorType(element.dtype, shape)


@rule("classify")
def classify(site: Site) -> list[Type]:
    label = TensorType(_element(site, "classes").dtype)
    return [label, DictType(label, TensorType(DType.FP64))]


@rule("cond")
def cond(site: Site) -> list[Type]:
    taken, other = ([site.facts.type_of(name) for name in b.outputs] for b in site.blocks)
    return [either(*pair) for pair in zip(taken, other, strict=True)]


@rule("while_loop")
def while_loop(site: Site) -> list[Type]:
    after = map(site.facts.type_of, site.blocks[1].outputs)
    before = map(site.facts.type_of, site.arguments("loop_vars"))
    return [either(*pair) for pair in zip(before, after, strict=True)]
