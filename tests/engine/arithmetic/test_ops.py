import numpy as np
import pytest

from anescope.engine.arithmetic.methods import METHODS

INF, NAN = np.inf, np.nan
HALVES = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def error(value, truth):
    return np.linalg.norm(value - truth) / np.linalg.norm(truth)


# sbryngelson/ane-guide, chapter 3 (M1), and the M6 study's notes/numerics.md.
@pytest.mark.parametrize(
    ("op", "arguments", "expected"),
    [
        ("add", {"x": [2048, 40000, NAN, -INF], "y": [1, 1, 1, INF]}, [2050, 40000, INF, 0]),
        ("mul", {"x": [0, 256, 2**-12], "y": [INF, 256, 2**-12]}, [0, INF, 2**-24]),
        ("real_div", {"x": [1, 0], "y": [-0.0, 0]}, [INF, 0]),
        ("relu", {"x": [NAN]}, [INF]),
        ("square", {"x": [255.875, 256]}, [65472, INF]),
        ("sqrt", {"x": [-1, 0, 4, INF]}, [0, 0, 2, INF]),
        ("rsqrt", {"x": [-1, -0.0, 4, INF]}, [0, INF, 0.5, 0]),
        ("inverse", {"x": [-0.0, -4, INF], "epsilon": 0.0}, [INF, -0.25, 0]),
        ("log", {"x": [-1, 0, 1, INF]}, [0, -45440, 0, 0]),
        ("exp", {"x": [-INF, 0, 9.703125, 11.094, NAN]}, [0, 1, 16296, INF, INF]),
        ("sigmoid", {"x": [-9.9375, 0, 8.33, NAN]}, [0, 0.5, 1, 1]),
        ("tanh", {"x": [-INF, NAN]}, [-1, 1]),
        ("erf", {"x": [-3, NAN]}, [-1, 1]),
        ("softplus", {"x": [10.5, 50, INF]}, [0, 0, 0]),
        ("softsign", {"x": [INF]}, [0]),
        ("softmax", {"x": [1000, 1, 2, 3]}, [1, 0, 0, 0]),
        ("softmax", {"x": [1, NAN]}, [0, 1]),
        ("reduce_sum", {"x": [[4096] + [1] * 1024], "axes": (1,)}, [5116]),
        ("reduce_sum", {"x": [[1] * 16000], "axes": (1,)}, [16000]),
        ("reduce_sum", {"x": [[256] * 7 + [257]], "axes": (1,)}, [2050]),
        ("reduce_sum", {"x": [[30000, 30000], [40000, 40000]], "axes": (1,)}, [60000, INF]),
    ],
)
def test_an_op_gives_what_was_reported(engine, op, arguments, expected):
    assert engine(op, **arguments).value.tolist() == expected


@pytest.mark.parametrize(
    ("op", "truth", "reach", "recorded"),
    [
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 12, 0.003355),
        ("silu", lambda x: x / (1 + np.exp(-x)), 12, 0.01491),
        ("sin", np.sin, 8, 0.0006329),
        ("tanh", np.tanh, 8, 0.0016),
    ],
)
def test_a_table_has_the_worst_error_of_the_m6(engine, op, truth, reach, recorded):
    x = np.concatenate([HALVES, -HALVES]).clip(-reach, reach)
    assert np.abs(engine(op, x=x).value - truth(x)).max() == pytest.approx(recorded, rel=0.04)


def test_the_fitted_tables_have_the_published_points(engine):
    gelu, silu = engine("gelu", x=[0, 0.25]).value, engine("silu", x=[0, 0.5]).value
    assert gelu == pytest.approx([-0.000754, 0.1436], rel=0.005)
    assert silu == pytest.approx([-0.00171, 0.296], rel=0.005)


def test_gelu_has_one_table_for_its_exact_and_tanh_modes(engine):
    exact, tanh = (engine("gelu", x=HALVES, mode=m).value for m in ("EXACT", "TANH_APPROXIMATION"))
    np.testing.assert_array_equal(exact, tanh)


X, POSITIVE, CHANNELS = noise(2, 4, 5, 6), np.abs(noise(2, 4, 5, 6)) + 0.25, noise(4)
HEALTHY = [
    *((op, {"x": X}) for op in ("cos", "erf", "exp", "exp2", "softplus", "softmax", "l2_norm")),
    *((op, {"x": POSITIVE}) for op in ("log", "sqrt", "rsqrt", "inverse")),
    *(
        (op, {"x": POSITIVE, **settings})
        for op in METHODS
        if op.startswith("reduce_")
        for settings in ({}, {"axes": (-1, 1), "keep_dims": True})
    ),
    ("gelu", {"x": X, "mode": "SIGMOID_APPROXIMATION"}),
    ("scaled_tanh", {"x": X, "alpha": 2.0, "beta": 0.5}),
    ("softplus_parametric", {"x": X, "alpha": CHANNELS, "beta": CHANNELS}),
    ("softmax", {"x": X, "axis": 1}),
    ("layer_norm", {"x": X, "axes": (1, 3), "gamma": noise(4, 6), "beta": noise(4, 6)}),
    ("layer_norm", {"x": X * 3000, "axes": (-1,)}),
    ("reduce_mean", {"x": POSITIVE * 9000}),
    ("instance_norm", {"x": X, "gamma": CHANNELS, "beta": CHANNELS}),
    ("batch_norm", {"x": X, "mean": CHANNELS, "variance": CHANNELS**2, "beta": CHANNELS}),
    ("leaky_relu", {"x": X, "alpha": 0.1}),
    ("scaled_dot_product_attention", {"query": X, "key": X, "value": X, "attn_mask": noise(5, 5)}),
]


@pytest.mark.parametrize(("op", "arguments"), HEALTHY, ids=[op for op, _ in HEALTHY])
def test_on_ordinary_values_an_op_is_close_to_its_kernel(engine, op, arguments):
    outcome = engine(op, **arguments)
    assert outcome.emulation is not None
    assert (outcome.value.shape, outcome.value.dtype) == (outcome.ieee.shape, np.float32)
    assert error(outcome.value, outcome.ieee) < 0.01
    np.testing.assert_array_equal(outcome.value, outcome.value.astype(np.float16))


def einsum(builder, x, y):
    return builder.op("einsum", values=(x, y), equation="nchw,nwhu->nchu")


PRODUCTS = [
    ("conv", (1, 4, 9), "weight", (6, 2, 3), {"groups": 2, "dilations": (2,)}),
    ("conv", (1, 4, 6, 6), "weight", (4, 1, 3, 3), {"groups": 4, "pad_type": "same"}),
    ("conv", (1, 2, 4, 4, 4), "weight", (3, 2, 2, 2, 2), {"strides": (2, 1, 1)}),
    ("conv_transpose", (1, 4, 5, 5), "weight", (4, 3, 3, 3), {"strides": (2, 2), "groups": 2}),
    ("linear", (2, 3, 8), "weight", (5, 8), {}),
    ("matmul", (2, 8, 3), "y", (8, 5), {"transpose_x": True}),
    (einsum, (1, 3, 2, 4), "y", (1, 4, 2, 5), {}),
]


@pytest.mark.parametrize(("op", "x_shape", "factor", "shape", "settings"), PRODUCTS)
def test_every_product_is_on_the_accumulator(engine, op, x_shape, factor, shape, settings):
    def scaled_by(scale):
        x, weight = (np.sign(noise(*s)) * scale for s in (x_shape, shape))
        return engine(op, x=x, **{factor: weight}, **settings)

    ordinary, tiny = scaled_by(1), scaled_by(1.5 * 2**-9)
    np.testing.assert_array_equal(ordinary.value, ordinary.ieee)
    assert tiny.ieee.any()
    assert not tiny.value.any()


def test_an_op_that_the_engine_refuses_is_computed_as_fp16(engine):
    outcome = engine("cumsum", x=[2048, 1])
    assert outcome.value.tolist() == [2048, 2048]
    assert (outcome.emulation, outcome.hazard, outcome.margins) == (None, None, {})


def test_an_fp32_op_stays_off_the_engine(engine):
    assert engine("linear", dtype="fp32", x=[[4e4]], weight=[[1]]).value == 4e4


def test_support_follows_the_chip(engine):
    assert engine("sin", "m1", x=[1]).emulation is None
    assert engine("sin", "m3", x=[1]).emulation.fidelity == "approximate"


def test_a_convolution_that_may_use_winograd_is_not_called_exact(engine):
    arguments = {"x": X, "weight": noise(2, 4, 3, 3)}
    assert engine("conv", "m4", **arguments).emulation.fidelity == "exact"
    assert engine("conv", "m5", **arguments).emulation.fidelity == "approximate"


@pytest.mark.parametrize(
    ("op", "arguments", "wide", "stored"),
    [
        ("sub", {"y": [1, 1]}, [1.0004, 7e4], [0, INF]),
        ("sqrt", {}, [4.001, 7e4], [2, INF]),
        ("matmul", {"y": [[2**-4]]}, [[16.004], [1e6]], [[1], [4096]]),
    ],
)
def test_an_argument_from_a_wide_op_is_seen_as_fp16(engine, op, arguments, wide, stored):
    outcome = engine(op, x=wide, **arguments)
    outcome.call.arguments["x"] = np.float32(wide)
    assert outcome.numerics.compute(outcome.call)[0].tolist() == stored
