import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.interpreter.numerics import FP16

torch = pytest.importorskip("torch")
F = torch.nn.functional

SAME_NAME = "abs acos asin atan atanh ceil cos cosh erf exp exp2 floor round sign sin sinh sqrt"
SAME_NAME += " square tan tanh relu sigmoid"
UNARY = [
    *((name, {}, getattr(torch, name)) for name in SAME_NAME.split()),
    *((name, {}, getattr(F, name)) for name in ("relu6", "silu", "softplus", "softsign", "gelu")),
    ("gelu", {"mode": "TANH_APPROXIMATION"}, lambda x: F.gelu(x, approximate="tanh")),
    ("gelu", {"mode": "SIGMOID_APPROXIMATION"}, lambda x: x * torch.sigmoid(1.702 * x)),
    ("inverse", {"epsilon": 0.25}, lambda x: torch.reciprocal(x + 0.25)),
    ("log", {"epsilon": 0.25}, lambda x: torch.log(x + 0.25)),
    ("rsqrt", {"epsilon": 0.25}, lambda x: torch.rsqrt(x + 0.25)),
    ("clip", {"alpha": -1.0, "beta": 2.0}, lambda x: x.clamp(-1, 2)),
    ("threshold", {"alpha": 0.5}, lambda x: x.clamp(min=0.5)),
    ("leaky_relu", {"alpha": 0.1}, lambda x: F.leaky_relu(x, 0.1)),
    ("clamped_relu", {"alpha": 0.1, "beta": 2.0}, lambda x: F.leaky_relu(x, 0.1).clamp(max=2)),
    ("thresholded_relu", {"alpha": 0.5}, lambda x: F.threshold(x, 0.499, 0)),
    ("elu", {"alpha": 2.0}, lambda x: F.elu(x, 2)),
    ("linear_activation", {"alpha": 2.0, "beta": 3.0}, lambda x: 2 * x + 3),
    ("scaled_tanh", {"alpha": 2.0, "beta": 3.0}, lambda x: 2 * torch.tanh(3 * x)),
    ("sigmoid_hard", {"alpha": 1 / 6, "beta": 0.5}, F.hardsigmoid),
]
BINARY = {
    **{name: name for name in ["add", "sub", "mul", "pow", "maximum", "minimum", "not_equal"]},
    **{name: name for name in ["less", "less_equal", "greater", "greater_equal"]},
    "equal": "eq",
    "floor_div": "floor_divide",
    "mod": "remainder",
    "real_div": "div",
}


@pytest.mark.parametrize("x", [[-200, -3, -0.5, 0, 0.3, 0.5, 1.5, 2.5, 7, 200], 0.7])
@pytest.mark.parametrize(("op_type", "parameters", "oracle"), UNARY)
def test_unary(calc, close, op_type, parameters, oracle, x):
    x = np.array(x, np.float32)
    close(calc(op_type, x=x, **parameters), oracle(torch.tensor(x)))


@pytest.mark.parametrize("op_type", BINARY)
def test_binary_broadcasts(calc, close, op_type):
    x, y = np.float32([[-7], [2], [3.5]]), np.float32([2, -3, 0.5])
    oracle = getattr(torch, BINARY[op_type])
    close(calc(op_type, x=x, y=y), oracle(torch.tensor(x), torch.tensor(y)))


@pytest.mark.parametrize("op_type", ["logical_and", "logical_or", "logical_xor"])
def test_logic(calc, close, op_type):
    x, y = np.array([[True], [False]]), np.array([True, False])
    close(calc(op_type, x=x, y=y), getattr(torch, op_type)(torch.tensor(x), torch.tensor(y)))


@pytest.mark.parametrize("exponent", [2.0, 3.0, [[2.0]]])
def test_common_exponents(calc, close, normal, exponent):
    x = normal(5)
    close(calc("pow", x=x, y=exponent), torch.tensor(x) ** torch.tensor(exponent))


def test_integers_take_negative_exponents(calc):
    assert calc("pow", x=[1, 2, 2], y=[-1, -1, 4]).tolist() == [1, 0, 16]


def test_parameters_by_channel(calc, close, normal):
    x, alpha, beta = normal(2, 3, 3, 3), normal(3), normal(3)
    close(calc("prelu", x=x, alpha=alpha), F.prelu(torch.tensor(x), torch.tensor(alpha)))
    want = alpha[:, None, None] * F.softplus(torch.tensor(beta[:, None, None] * x)).numpy()
    close(calc("softplus_parametric", x=x, alpha=alpha, beta=beta), want)


def test_softmax_survives_large_and_masked_scores(calc, close):
    x = np.float32([[1000, 1001, -np.inf], [-np.inf] * 3]).T
    close(calc("softmax", x=x, axis=0), torch.tensor(x).softmax(0))


def test_casts_to_integers_truncate_and_saturate(calc):
    have = calc("cast", x=[-1.9, 1.9, np.nan, np.inf, -1e20], dtype="int32")
    assert have.tolist() == [-1, 1, 0, 2**31 - 1, -(2**31)]


@pytest.mark.parametrize(("dtype", "narrow"), [("fp16", 40000), ("int16", 40001 - 65536)])
def test_only_the_numerics_policy_narrows_a_cast(calc, dtype, narrow):
    assert calc("cast", x=[40001], dtype=dtype).tolist() == [40001]
    assert calc("cast", x=[40001], dtype=dtype, numerics=FP16).tolist() == [narrow]


def test_an_unknown_mode_is_named(calc):
    with pytest.raises(ModelError, match=r"\(gelu\) cannot run: mode is 'FAST'; expected 'EXACT'"):
        calc("gelu", x=[1.0], mode="FAST")
