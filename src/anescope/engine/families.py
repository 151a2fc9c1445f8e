"""MIL's op types, grouped by how the Neural Engine treats them."""

from __future__ import annotations


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


CONVOLUTIONS = _types("conv conv_transpose conv_quantized")
PRODUCTS = _types("linear matmul einsum")
ATTENTION = "scaled_dot_product_attention"
POOLS = _types("avg_pool l2_pool max_pool")
RECURRENT = _types("gru lstm rnn")
HEAVY = CONVOLUTIONS | PRODUCTS | RECURRENT | {ATTENTION}
ACTIVATIONS = _types("""
    batch_norm clamped_relu clip elu gelu leaky_relu linear_activation prelu relu relu6 scaled_tanh
    sigmoid sigmoid_hard silu softplus softplus_parametric softsign tanh threshold thresholded_relu
""")
UNARY = _types("""
    abs atan cast ceil cos dequantize erf exp exp2 floor inverse log logical_not quantize round
    rsqrt sign sin sqrt square
""")
COMPARISONS = _types("equal greater greater_equal less less_equal not_equal")
BINARY = COMPARISONS | _types(
    "add floor_div logical_and maximum minimum mul pow real_div select sub"
)
NORMALISATIONS = _types("instance_norm l2_norm layer_norm local_response_norm softmax")
ARG_REDUCTIONS = _types("reduce_argmax reduce_argmin")
REDUCTIONS = ARG_REDUCTIONS | _types("""
    reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean
    reduce_min reduce_sum reduce_sum_square
""")
VIEWS = _types("expand_dims flatten2d identity reshape reshape_like squeeze")
SLICES = _types("crop slice_by_index slice_by_size split")
GATHERS = _types("gather gather_along_axis gather_nd")
SHUFFLES = _types("""
    batch_to_space depth_to_space pixel_shuffle pixel_unshuffle reverse space_to_batch
    space_to_depth transpose
""")
COPIES = _types("concat fill fill_like pad slice_update stack tile")
RESAMPLERS = _types("""
    affine crop_resize resample resize resize_bilinear resize_nearest_neighbor upsample_bilinear
    upsample_nearest_neighbor
""")
STATES = _types("read_state write_state coreml_update_state")

LOWERED = frozenset({ATTENTION, "topk"}).union(
    *(CONVOLUTIONS, PRODUCTS, POOLS, ACTIVATIONS, UNARY, BINARY, NORMALISATIONS, REDUCTIONS),
    *(VIEWS, SLICES, GATHERS, SHUFFLES, COPIES, RESAMPLERS, STATES),
)
"""The types that the compiler can lower, given the right operands and a recent enough chip."""

SCATTERS = _types("scatter scatter_along_axis scatter_nd")
NOT_LOWERED = (RECURRENT | SCATTERS) | _types("""
    acos argsort asin atanh band_part classify cond cosh cumsum list_gather list_length list_read
    list_scatter list_write logical_or logical_xor make_list mod non_maximum_suppression non_zero
    one_hot random_bernoulli random_categorical random_normal random_uniform range_1d reduce_prod
    reverse_sequence shape sinh sliding_windows tan while_loop
""")
