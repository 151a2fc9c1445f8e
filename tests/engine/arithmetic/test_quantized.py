import numpy as np
import pytest

from anescope.graph import Constant, DType


def halves(value):
    return Constant.of(value, DType.FP16)


def paired(builder, x, scale, zero_point=0):
    settings = {"scale": halves(scale), "zero_point": Constant.of(np.int8(zero_point))}
    codes = builder.op("quantize", input=x, output_dtype="int8", **settings)
    return builder.op("dequantize", input=codes, **settings)


def scaled(builder, data, scale):
    return builder.op("constexpr_blockwise_shift_scale", data=data, scale=halves(scale))


def int8_linear(builder, x):
    weight = scaled(builder, Constant.of(np.full((2, 4096), 127, np.int8)), [[2**-5], [2**-20]])
    return builder.op("linear", x=paired(builder, x, 2**-5), weight=weight, bias=halves([-1, 1]))


def test_int8_by_int8_has_neither_the_limit_nor_the_step_of_fp16(engine):
    outcome = engine(int8_linear, x=np.full((1, 4096), 127 / 32))
    assert outcome.value.tolist() == [[64512, 2.96875]]
    assert outcome.margins["int32 accumulator"] == pytest.approx((4096 * 127**2, 2**31), rel=1e-3)


def test_an_older_chip_expands_int8_to_fp16(engine):
    assert engine(int8_linear, "m1", x=np.full((1, 4096), 127 / 32)).value[0, 0] == np.inf


@pytest.mark.parametrize(
    ("op", "parameter", "shape", "scale_shape", "settings"),
    [
        ("conv", "weight", (5, 3, 2, 2), (5, 1, 1, 1), {}),
        ("conv_transpose", "weight", (3, 5, 2, 2), (1, 5, 1, 1), {}),
        ("matmul", "y", (4, 5), (1, 5), {}),
        ("matmul", "y", (5, 4), (5, 1), {"transpose_y": True}),
        ("linear", "weight", (5, 4), (1, 1), {}),
    ],
)
def test_each_channel_gets_its_own_scale(engine, op, parameter, shape, scale_shape, settings):
    rng = np.random.default_rng(0)

    def build(builder, x):
        codes = Constant.of(rng.integers(-128, 128, shape, np.int8))
        weight = scaled(builder, codes, rng.uniform(1e-5, 1e-4, scale_shape))
        return builder.op(op, x=paired(builder, x, 0.003, 7), **{parameter: weight}, **settings)

    outcome = engine(build, x=rng.uniform(-0.3, 0.3, (1, 3, 4, 4)))
    # The products are so small that the fp16 accumulator would be ten times further off.
    assert np.linalg.norm(outcome.value - outcome.ieee) < 1e-3 * np.linalg.norm(outcome.ieee)


def test_int32_overflow_is_named(engine):
    def build(builder, x):
        weight = scaled(
            builder, Constant.of(np.full((1, 65536, 2, 1), -128, np.int8)), [[[[2**-9]]]]
        )
        return builder.op("conv", x=paired(builder, x, 2**-9), weight=weight)

    outcome = engine(build, x=np.full((1, 65536, 2, 1), -0.25))
    assert (outcome.value, outcome.ieee) == (np.inf, 8192)
    assert outcome.hazard.evidence == {"value": 2**31, "limit": 2**31}


@pytest.mark.parametrize(("value", "expected"), [(1, 4), (100, np.inf)])
def test_a_palette_is_summed_before_its_channel_scale(engine, value, expected):
    def build(builder, x):
        indices = Constant.of(np.ones((2, 512)), DType.UINT1)
        dense = builder.op("constexpr_lut_to_dense", indices=indices, lut=halves([[[[0], [1]]]]))
        return builder.op("linear", x=x, weight=scaled(builder, dense, [[2**-7], [0]]))

    outcome = engine(build, x=np.full((1, 512), value))
    assert outcome.value.tolist() == [[expected, 0]]
    assert outcome.margins == {"accumulator": (512 * value, 32768)}


@pytest.mark.parametrize(("chip", "expected"), [("m1", np.inf), ("m4", 1024), ("m5", np.inf)])
def test_int8_weights_limit_the_input_on_some_chips(engine, chip, expected):
    def build(builder, x):
        weight = scaled(builder, Constant.of(np.int8([[1]])), [[0.25]])
        return builder.op("linear", x=x, weight=weight)

    outcome = engine(build, chip, x=[[4094], [4096]])
    assert outcome.value.tolist() == [[1023.5], [expected]]
    assert (outcome.hazard is not None) == (expected == np.inf)


def test_quantize_rounds_ties_away_from_zero(engine):
    outcome = engine("quantize", input=[0.5, -2.5, 300, np.nan], scale=1.0, output_dtype="int8")
    assert (outcome.value.tolist(), outcome.value.dtype) == ([1, -3, 127, 127], np.int8)


# cadamcat/llms-on-apple-neural-engine, findings/coreai-qdq-multiply-scale.
@pytest.mark.parametrize(
    ("scale", "clipped", "expected"),
    [(1 / 16, False, 0.5), (1 / 8, False, 1), (1 / 2, False, 4), (1 / 2, True, 0.5)],
)
def test_a_multiply_between_pairs_takes_the_product_s_scale(engine, scale, clipped, expected):
    def build(builder, a, b):
        product = builder.op("mul", x=a, y=paired(builder, b, 1 / 16))
        kept = builder.op("clip", x=product, alpha=-64.0, beta=63.5) if clipped else product
        paired(builder, kept, scale)
        return product

    outcome = engine(build, a=[1], b=[0.5])
    assert outcome.value == expected
    assert expected == 0.5 or outcome.hazard.rule.id == "quantized-multiply"
