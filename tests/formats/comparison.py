"""Graphs as plain values, so that `==` compares them by content."""

import numpy as np

from anescope.graph import Constant


def content(model):
    return {
        name: (function.opset, _block(function.body), _constants(function.attributes))
        for name, function in model.functions.items()
    }


def _block(block):
    return block.inputs, [_op(op) for op in block.ops], block.outputs


def _op(op):
    inputs = {key: [_argument(item) for item in given] for key, given in op.inputs.items()}
    return op.type, inputs, op.outputs, _constants(op.attributes), [_block(b) for b in op.blocks]


def _constants(constants):
    return {key: _argument(constant) for key, constant in constants.items()}


def _argument(argument):
    return (argument.type, _value(argument.read())) if isinstance(argument, Constant) else argument


def _value(value):
    match value:
        case dict():
            return {key: _value(item) for key, item in value.items()}
        case list() | tuple():
            return [_value(item) for item in value]
        case np.ndarray() if value.dtype.kind == "f":
            # Bytes tell the two zeros apart. All NaNs are one value in text.
            return value.shape, np.where(np.isnan(value), np.nan, value).tobytes()
        case np.ndarray():
            return value.shape, value.tolist()
    return value
