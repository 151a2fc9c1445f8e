import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.graph import DType, TensorType
from anescope.interpreter.contraction import blas
from anescope.interpreter.kernels import convolution, linear

torch = pytest.importorskip("torch")
F, T = torch.nn.functional, torch.tensor

GEOMETRIES = [
    # sizes, kernel, strides, dilations, groups
    ((9,), (3,), (2,), (1,), 1),
    ((9,), (2,), (4,), (2,), 2),
    ((7, 8), (1, 1), (1, 1), (1, 1), 1),
    ((7, 8), (1, 1), (2, 3), (1, 1), 2),
    ((7, 8), (3, 3), (1, 1), (1, 1), 4),
    ((7, 8), (3, 2), (2, 3), (3, 2), 2),
    ((5, 6, 4), (2, 3, 1), (1, 2, 2), (2, 1, 1), 1),
]


@pytest.mark.parametrize(("sizes", "kernel", "strides", "dilations", "groups"), GEOMETRIES)
def test_conv(calc, close, normal, sizes, kernel, strides, dilations, groups):
    x, weight, bias = normal(2, 4, *sizes), normal(8, 4 // groups, *kernel), normal(8)
    pad = [1, 2] * len(sizes)
    geometry = {"strides": strides, "dilations": dilations, "groups": groups}
    oracle = getattr(F, f"conv{len(sizes)}d")
    close(
        calc("conv", x=x, weight=weight, bias=bias, pad_type="custom", pad=pad, **geometry),
        oracle(F.pad(T(x), pad), T(weight), T(bias), strides, 0, dilations, groups),
    )


@pytest.mark.parametrize(("sizes", "kernel", "strides", "dilations", "groups"), GEOMETRIES)
def test_conv_transpose(calc, close, normal, sizes, kernel, strides, dilations, groups):
    x, weight, bias = normal(2, 4, *sizes), normal(4, 8 // groups, *kernel), normal(8)
    oracle = getattr(F, f"conv_transpose{len(sizes)}d")
    extra = [stride - 1 for stride in strides]
    want = oracle(T(x), T(weight), T(bias), strides, 1, extra, groups, dilations)
    geometry = {"strides": strides, "dilations": dilations, "groups": groups}
    geometry |= {"pad_type": "custom", "pad": [1, 1] * len(sizes), "output_shape": want.shape}
    close(calc("conv_transpose", x=x, weight=weight, bias=bias, **geometry), want)


@pytest.mark.parametrize(
    ("pad_type", "want"), [("same", [21, 32, 3]), ("same_lower", [10, 21, 32])]
)
def test_where_an_odd_margin_goes(calc, close, pad_type, want):
    close(calc("conv", x=[[[1.0, 2, 3]]], weight=[[[1.0, 10]]], pad_type=pad_type), [[want]])


def test_transposed_same_padding_multiplies_the_size_by_the_stride(calc, close):
    operands = {"x": [[[1.0, 2]]], "weight": [[[1.0, 10, 100]]]}
    close(calc("conv_transpose", **operands, strides=[2], pad_type="same"), [[[1, 10, 102, 20]]])


def test_a_large_image_goes_in_bands(calc, close, normal, monkeypatch):
    monkeypatch.setattr(convolution, "BAND_ELEMENTS", 200)
    x, weight = normal(1, 2, 13, 8), normal(3, 2, 3, 3)
    close(calc("conv", x=x, weight=weight), F.conv2d(T(x), T(weight)))


def test_conv_quantized(calc, close):
    operands = {"x": [[[1.0, 2]]], "weight": [[[3.0, 4]]], "quant_scale": 0.5, "quant_bias": 1.0}
    types = TensorType(DType.FP32, (1, 1, 1))
    close(calc("conv_quantized", types=types, quantization_type="linear", **operands), [[[8.5]]])


def test_wrong_channels_are_named(calc, normal):
    with pytest.raises(ModelError, match="3 channels; expected 2"):
        calc("conv", types=TensorType(DType.FP32, None), x=normal(1, 3, 4), weight=normal(1, 2, 1))


def test_the_contraction_gets_the_stored_weight_in_natural_order(normal):
    x, weight, bias = normal(1, 2, 2, 2), normal(3, 2, 2, 2).astype(np.float16), normal(3)
    calls = []
    convolution.conv(x, weight, bias, contract=lambda *args: calls.append(args) or blas(*args))
    linear.linear(x[0, 0], weight[:, 0, 0], contract=lambda *a: calls.append(a) or blas(*a))
    (filters, columns, initial), (_, transposed, _) = calls
    assert np.shares_memory(filters, weight)
    assert np.shares_memory(transposed, weight)
    assert columns.ravel().tolist() == x.ravel().tolist()
    assert initial.ravel().tolist() == bias.tolist()


@pytest.mark.parametrize("shape", [(4,), (2, 4), (2, 3, 4)])
def test_linear(calc, close, normal, shape):
    x, weight, bias = normal(*shape), normal(5, 4), normal(5)
    close(calc("linear", x=x, weight=weight, bias=bias), F.linear(T(x), T(weight), T(bias)))


@pytest.mark.parametrize("y_shape", [(4,), (4, 5), (3, 4, 5)])
@pytest.mark.parametrize("x_shape", [(4,), (2, 4), (2, 1, 6, 4)])
def test_matmul(calc, close, normal, x_shape, y_shape):
    x, y = normal(*x_shape), normal(*y_shape)
    close(calc("matmul", x=x, y=y), T(x) @ T(y))
    if x.ndim > 1 and y.ndim > 1:
        close(calc("matmul", x=x.mT, y=y.mT, transpose_x=True, transpose_y=True), T(x) @ T(y))


@pytest.mark.parametrize(
    ("equation", "x_shape", "y_shape"),
    [("nchw,nwhu->nchu", (2, 3, 1, 5), (1, 5, 4, 6)), ("chw,whr->chr", (3, 4, 5), (5, 1, 2))],
)
def test_einsum(calc, close, normal, equation, x_shape, y_shape):
    x, y = normal(*x_shape), normal(*y_shape)
    close(calc("einsum", values=[x, y], equation=equation), torch.einsum(equation, T(x), T(y)))


@pytest.mark.parametrize("mask", [None, np.tri(3, 5, dtype=bool), np.float32([[0, -2, 1, 0, -9]])])
def test_attention(calc, close, normal, mask):
    q, k, v = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 6)
    close(
        calc("scaled_dot_product_attention", query=q, key=k, value=v, attn_mask=mask),
        F.scaled_dot_product_attention(T(q), T(k), T(v), None if mask is None else T(mask)),
    )
