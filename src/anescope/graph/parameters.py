"""What MIL expects of an op's parameters: their kinds, and those that a file must spell out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anescope.graph.types import DType, Shape


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


STRINGS = _words("""
    activation box_coordinate_mode cell_activation coordinates_mode direction dtype equation
    interpolation_mode mode output_dtype output_indices_dtype pad_type padding_mode
    quantization_type recurrent_activation sampling_mode
""")
VARIADIC = _words("begins elem_shape end_masks ends loop_vars ref_tensors values")
_INTEGERS = _words("""
    axes axis batch_axis batch_dims begin begins block_shape block_size box_indices crop_height
    crop_width crops dilations downscale_factor elem_shape end ends groups index indices init_length
    kernel_sizes lengths lower max_boxes nbits num_splits one_hot_vector_size output_height
    output_shape output_width pad paddings perm reps resized_dims seed seq_axis shape size
    split_sizes stride strides target_height target_size_height target_size_width target_width upper
    upscale_factor vector_axis
""")
_INDEPENDENT = _words("""
    classes cond loop_vars pred ref_tensor ref_tensors scale_factor_height scale_factor_width
    spatial_scale zero_point
""")
_TINY_EPSILONS = {"inverse": 1e-4, "log": 1e-45, "rsqrt": 1e-12}


def is_integer(op_type: str, name: str) -> bool:
    """Whether the parameter counts or indexes, whatever the type of the op's data."""
    if op_type == "range_1d":
        return False
    return name in _INTEGERS or (op_type, name) == ("topk", "k")


def is_data(op_type: str, name: str) -> bool:
    """Whether the parameter has the element type of the op's data."""
    if op_type.startswith("constexpr_") or op_type == "dequantize":
        return False
    return not (is_integer(op_type, name) or name in STRINGS or name in _INDEPENDENT)


def _window(shape: Shape) -> dict[str, Any]:
    return {
        "strides": [1] * (len(shape) - 2),
        "pad_type": "valid",
        "pad": [0, 0] * (len(shape) - 2),
    }


def _conv(shape: Shape) -> dict[str, Any]:
    return {**_window(shape), "dilations": [1] * (len(shape) - 2), "groups": 1}


_RECURRENT = {"direction": "forward", "output_sequence": False, "activation": "tanh"}
_GATED = {**_RECURRENT, "recurrent_activation": "sigmoid"}
_SCALES = {"scale_factor_height": 1, "scale_factor_width": 1}
_REDUCTIONS = "l1_norm l2_norm log_sum log_sum_exp max mean min prod sum sum_square"

# Each row is the op types, the opset from which it holds, and the defaults: either as they are or
# as a function of the shape of `x`. They are those of coremltools 9, which writes them all out.
_DEFAULTS: list[tuple[str, int, dict[str, Any] | Callable[[Shape], dict[str, Any]]]] = [
    ("argsort topk", 15, {"axis": -1, "ascending": False}),
    ("avg_pool", 15, {"exclude_padding_from_average": False}),
    ("avg_pool l2_pool max_pool", 15, lambda shape: {**_window(shape), "ceil_mode": False}),
    ("band_part", 15, {"lower": -1, "upper": -1}),
    ("batch_norm instance_norm layer_norm", 15, {"epsilon": 1e-5}),
    ("concat", 15, {"interleave": False}),
    ("conv conv_transpose", 15, _conv),
    ("crop_resize", 15, {"target_height": 1, "target_width": 1, "normalized_coordinates": False}),
    ("crop_resize", 15, {"spatial_scale": 1.0, "box_coordinate_mode": "CORNERS_HEIGHT_FIRST"}),
    ("crop_resize resize resize_bilinear", 15, {"sampling_mode": "DEFAULT"}),
    ("crop_resize", 16, {"pad_value": 0.0}),
    ("cumsum", 15, {"axis": 0, "exclusive": False, "reverse": False}),
    ("fill fill_like", 15, {"value": 0.0}),
    ("flatten2d", 15, {"axis": 1}),
    ("gather gather_along_axis scatter scatter_along_axis", 15, {"axis": 0}),
    ("gather gather_nd", 16, {"batch_dims": 0}),
    ("gather gather_along_axis gather_nd", 17, {"validate_indices": False}),
    ("gelu", 15, {"mode": "EXACT"}),
    ("gru", 15, _GATED),
    ("l2_norm", 15, {"epsilon": 1e-6}),
    ("layer_norm", 15, lambda shape: {"axes": list(range(len(shape)))}),
    ("local_response_norm", 15, {"alpha": 1e-4, "beta": 0.75, "k": 1.0}),
    ("lstm", 15, {**_GATED, "cell_activation": "tanh"}),
    ("make_list", 15, {"init_length": 1, "dynamic_length": True, "dtype": "fp32"}),
    ("matmul", 15, {"transpose_x": False, "transpose_y": False}),
    ("non_maximum_suppression", 15, {"per_class_suppression": False}),
    ("one_hot", 15, {"axis": -1, "on_value": 1, "off_value": 0}),
    ("pad", 15, {"mode": "constant", "constant_val": 0.0}),
    ("random_bernoulli", 15, {"prob": 0.5, "seed": -1}),
    ("random_categorical", 15, {"mode": "logits", "size": 1, "seed": -1}),
    ("random_normal", 15, {"mean": 0.0, "stddev": 1.0, "seed": -1}),
    ("random_uniform", 15, {"low": 0.0, "high": 1.0, "seed": -1}),
    ("reduce_argmax reduce_argmin", 15, {"axis": -1, "keep_dims": False}),
    ("reduce_argmax reduce_argmin", 17, {"output_dtype": "int32"}),
    (" ".join(f"reduce_{kind}" for kind in _REDUCTIONS.split()), 15, {"keep_dims": False}),
    ("resize", 15, {"interpolation_mode": "LINEAR"}),
    ("resize_bilinear", 15, {"target_size_height": 1, "target_size_width": 1}),
    ("reverse_sequence", 15, {"seq_axis": 0, "batch_axis": 0}),
    ("rnn", 15, _RECURRENT),
    ("scatter scatter_along_axis scatter_nd", 15, {"mode": "add"}),
    ("scatter scatter_along_axis scatter_nd", 17, {"validate_indices": False}),
    ("sliding_windows", 15, {"stride": 1}),
    ("softmax", 15, {"axis": -1}),
    ("topk", 15, {"k": 1}),
    ("topk", 16, {"sort": True, "return_indices": True}),
    ("topk", 17, {"output_indices_dtype": "int32"}),
    ("upsample_bilinear", 15, {**_SCALES, "align_corners": True}),
    ("upsample_nearest_neighbor", 15, _SCALES),
]


def defaults(op_type: str, opset: int, shapes: Callable[[str], Shape]) -> dict[str, Any]:
    """The optional parameters that Core ML requires in a file. `shapes` looks up a parameter's."""
    found: dict[str, Any] = {}
    for op_types, since, values in _DEFAULTS:
        if since <= opset and op_type in op_types and op_type in op_types.split():
            found |= values(shapes("x")) if callable(values) else values
    if op_type == "linear":
        found["bias"] = np.zeros(shapes("weight")[0] or 0, np.float32)
    if op_type in _TINY_EPSILONS:
        found["epsilon"] = _TINY_EPSILONS[op_type]
    return found


def constant_dtype(
    op_type: str, opset: int, name: str, value: np.ndarray[Any, Any], data: DType | None
) -> DType | None:
    """The type of a constant argument of an op on `data`; None to go by the value alone."""
    if value.dtype.kind in "bU":
        return None
    if name == "downscale_factor":
        return DType.UINT32
    if is_integer(op_type, name):
        return DType.INT32 if value.dtype.kind == "f" or value.itemsize == 8 else None
    if name == "epsilon" and op_type in _TINY_EPSILONS and opset >= 17:
        return DType.FP32
    return data if is_data(op_type, name) else None
