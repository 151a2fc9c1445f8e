"""Layers that the converters from Caffe, Keras and ONNX emit, against NumPy."""

import numpy as np
import pytest

import anescope
from anescope.formats import load, schema, write_package
from anescope.formats.legacy.control import CONTROL_FLOW
from anescope.formats.legacy.lowering import LAYERS
from tests.formats.legacy.networks import assert_valid_program, network, normal, saved

X, V = normal(4, 6, 8), normal(4)
W, CHANNELS = normal(3, 4 * 6 * 8), V[:, None, None]
XY = {"input_name": "x", "output_name": "y"}
TWICE = {"input_names": ["x", "x"], "output_name": "y"}


def standardised(axes):
    return (X - X.mean(axes, keepdims=True)) / np.sqrt(X.var(axes, keepdims=True) + 1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


RANK5 = {
    "flatten": ({"mode": 1, **XY}, X.transpose(1, 2, 0).reshape(-1, 1, 1)),
    "reshape": (
        {"target_shape": (1, 2, 12, 8), "mode": 1, **XY},
        X.transpose(1, 2, 0).reshape(12, 8, 2).transpose(2, 0, 1),
    ),
    "permute": ({"dim": (3, 1, 2, 0), **XY}, X.transpose(2, 0, 1)[:, None, :, :, None]),
    "inner_product": (
        {
            "W": W,
            "b": V[:3],
            "input_channels": X.size,
            "output_channels": 3,
            "has_bias": True,
            **XY,
        },
        (W @ X.ravel() + V[:3]).reshape(3, 1, 1),
    ),
    "softmax": (XY, np.exp(X) / np.exp(X).sum(0)),
    "scale": (
        {"W": V, "b": X, "has_bias": True, "shape_scale": [4], "shape_bias": X.shape, **XY},
        X * CHANNELS + X,
    ),
    "bias": ({"b": V, "shape_bias": [4], **XY}, X + CHANNELS),
    "mvn": ({"across_channels": True, **XY}, standardised((0, 1, 2))),
    "l2_normalize": (XY, X / np.linalg.norm(X)),
    "activation": (
        {"non_linearity": "PARAMETRICSOFTPLUS", "params": [V, V], **XY},
        CHANNELS * np.log1p(np.exp(CHANNELS * X)),
    ),
    "unary": (
        {"mode": "threshold", "alpha": 0.3, "scale": 2, "shift": 1, **XY},
        (2 * X + 1).clip(0.3),
    ),
    "elementwise": ({"mode": "AVE", **TWICE}, X),
    "reduce": ({"axis": "HW", "mode": "L1", **XY}, abs(X).sum((1, 2), keepdims=True)),
    "slice": (
        {"axis": "width", "start_index": 1, "end_index": -1, "stride": 2, **XY},
        X[..., 1:-1:2],
    ),
    "crop": (
        {"left": 1, "top": 2, "right": 0, "bottom": 1, "offset": 0}
        | {"input_names": ["x"], "output_name": "y"},
        X[:, 2:-1, 1:],
    ),
    "sequence_repeat": ({"nrep": 3, **XY}, np.tile(X, (3, 1, 1, 1, 1))),
    "reorganize_data": (
        {"mode": "SPACE_TO_DEPTH", "block_size": 2, **XY},
        X.reshape(4, 3, 2, 4, 2).transpose(2, 4, 0, 1, 3).reshape(16, 3, 4),
    ),
    "upsample": (
        {"scaling_factor_h": 1, "scaling_factor_w": 2, "mode": "BILINEAR", **XY},
        np.apply_along_axis(lambda row: np.interp(np.arange(16) / 2, range(8), row), 2, X),
    ),
}
ANY_RANK = {
    "batched_mat_mul": (
        {"weight_matrix_rows": 8, "weight_matrix_columns": 6, "W": X[0].T, "bias": X[0, :, 0]}
        | {"input_names": ["x"], "output_name": "y"},
        X @ X[0].T + X[0, :, 0],
    ),
    "layer_normalization": (
        {"normalized_shape": (6, 8), "gamma": X[0], "beta": X[1], **XY},
        standardised((1, 2)) * X[0] + X[1],
    ),
    "asinh": (XY, np.arcsinh(X)),
    "upper_triangular": ({"k": 2, **XY}, np.triu(X, 2)),
    "broadcast_to_static": ({"output_shape": (2, 4, 6, 8), **XY}, np.stack([X, X])),
    "rank_preserving_reshape": ({"output_shape": (0, 2, -1), **XY}, X.reshape(4, 2, -1)),
    "constant_pad": (
        {"pad_amounts": [0, 0, 9, 0, 0, 10], "pad_to_given_output_size_mode": True}
        | {"input_names": ["x"], "output_name": "y"},
        np.pad(X, [(0, 0), (3, 0), (0, 2)]),
    ),
    "split_nd": (
        {"input_name": "x", "output_names": ["y", "b", "c"], "axis": 2, "num_splits": 3},
        X[..., :3],
    ),
    "concat_nd": ({"axis": 0, "interleave": True, **TWICE}, X.repeat(2, 0)),
    "reduce_sum": (XY, X.sum(keepdims=True)),
    "slice_static": (
        {"begin_ids": [0, 1, 7], "end_ids": [2**62, 2, 0], "strides": [1, 1, -2], **XY}
        | {
            "begin_masks": [False] * 3,
            "end_masks": [False] * 3,
            "squeeze_masks": [False, True, False],
        },
        X[:, 1, 7:0:-2],
    ),
    "fill_like": ({"value": 0.1, **XY}, np.full(X.shape, 0.1)),
    "range_static": ({"output_name": "y", "end": 2, "start": 0.5, "step": 0.5}, np.r_[0.5, 1, 1.5]),
}


@pytest.mark.parametrize("layer", [*RANK5, *ANY_RANK])
def test_layer(layer, tmp_path):
    arguments, expected = (RANK5 | ANY_RANK)[layer]
    builder = network({"x": X.shape}, rank5=layer in RANK5)
    getattr(builder, f"add_{layer}")(name=layer, **arguments)
    model = load(saved(builder.spec, tmp_path))

    y = anescope.run(model, {"x": X})["y"]

    assert y.shape == ((1, 1, *expected.shape)[-5:] if layer in RANK5 else expected.shape)
    np.testing.assert_allclose(y.ravel(), expected.ravel(), rtol=1e-4, atol=1e-5)
    assert_valid_program(write_package(model, tmp_path / "program.mlpackage"))


def test_every_layer_in_the_schema_is_lowered_but_custom_ones():
    fields = schema.NeuralNetwork_pb2.NeuralNetworkLayer.DESCRIPTOR.oneofs_by_name["layer"].fields

    assert {field.name for field in fields} - LAYERS.keys() - CONTROL_FLOW == {"custom"}


def test_a_vector_is_a_column_on_the_right_of_a_product(tmp_path):
    builder = network({"a": (6, 4), "b": (4,)})
    builder.add_batched_mat_mul("product", ["a", "b"], "y")

    y = anescope.run(saved(builder.spec, tmp_path), {"a": X[:, :, 0].T, "b": V})["y"]

    np.testing.assert_allclose(y, X[:, :, 0].T @ V[:, None], rtol=1e-5)


def test_a_convolution_treats_a_sequence_as_a_batch(tmp_path):
    builder = network({"x": X.shape}, rank5=True)
    builder.add_permute("steps", (1, 0, 2, 3), "x", "steps")
    builder.add_convolution(
        "double",
        1,
        1,
        1,
        1,
        1,
        1,
        "same",
        1,
        np.full((1,) * 4, 2.0),
        None,
        False,
        input_name="steps",
        output_name="y",
    )

    y = anescope.run(saved(builder.spec, tmp_path), {"x": X})["y"]

    np.testing.assert_array_equal(y, 2 * X[:, None, None])


def test_keras_style_lstm_takes_a_sequence_and_optional_states(tmp_path):
    w_x, w_h, b, steps = normal(4, 3, 2), normal(4, 3, 3), normal(4, 3), normal(5, 1, 2)
    builder = network({"x": (2,)}, {"y": (3,)}, rank5=True)
    builder.add_unilstm(
        "lstm", w_h, w_x, b, 3, 2, ["x", "h", "c"], ["y", "h_out", "c_out"], forget_bias=True
    )
    builder.add_optionals([("h", 3), ("c", 3)], [("h_out", 3), ("c_out", 3)])
    h = c = np.zeros(3)
    for x in steps[:, 0]:
        admit, keep, emit, candidate = w_x @ x + w_h @ h + b
        c = sigmoid(keep + 1) * c + sigmoid(admit) * np.tanh(candidate)
        h = sigmoid(emit) * np.tanh(c)

    results = anescope.run(saved(builder.spec, tmp_path), {"x": steps})

    np.testing.assert_allclose(results["y"], h, atol=1e-5)
    np.testing.assert_allclose(results["c_out"], c, atol=1e-5)


def test_gru_after_an_embedding(tmp_path):
    table, w_x, w_h, words = normal(2, 9), normal(3, 3, 2), normal(3, 3, 3), [8, 0, 3]
    builder = network({"x": (1,)}, {"y": (3,)}, rank5=True)
    builder.add_embedding("embed", table, None, 9, 2, False, "x", "vectors")
    builder.add_gru("gru", w_h, w_x, None, 3, 2, ["vectors"], ["y"], "TANH", "SIGMOID", True)
    states = [np.zeros(3)]
    for word in words:
        h, (update, reset, output) = states[-1], w_x @ table[:, word]
        update, reset = sigmoid(update + w_h[0] @ h), sigmoid(reset + w_h[1] @ h)
        states.append((1 - update) * np.tanh(output + w_h[2] @ (reset * h)) + update * h)

    y = anescope.run(saved(builder.spec, tmp_path), {"x": np.reshape(words, (3, 1, 1))})["y"]

    np.testing.assert_allclose(y[:, 0], states[1:], atol=1e-5)


def test_a_sequence_that_is_flattened_has_the_length_that_the_layers_need(tmp_path):
    weights, steps = normal(3, 14), normal(7, 1, 2)
    builder = network({"x": (2,)}, {"y": (3,)}, rank5=True)
    builder.add_permute("turn", (3, 1, 2, 0), "x", "turned")
    builder.add_flatten("flatten", 1, "turned", "flat")
    builder.add_inner_product("dense", weights, None, 14, 3, False, "flat", "y")
    model = load(saved(builder.spec, tmp_path))

    y = anescope.run(model, {"x": steps})["y"]

    assert model.function().signature.inputs[0].shape == steps.shape
    np.testing.assert_allclose(y, weights @ steps.ravel(), atol=1e-5)
