import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.formats import write_package
from anescope.graph import Constant, DType, TensorType
from anescope.graph.builder import Builder
from anescope.interpreter.executor import Interpreter
from tests.formats.samples import load_in_coremltools


def argument_types(builder, name):
    function = builder.function(name)
    return {k: str(function.type_of(v[0])) for k, v in function.producers[name].inputs.items()}


def test_numbers_take_the_type_of_the_data_unless_they_count():
    b = Builder()
    x = b.input("x", "fp16", (2, 3))

    assert argument_types(b, b.op("add", x=1, y=x)) == {"x": "fp16", "y": "fp16[2, 3]"}
    assert argument_types(b, b.op("pad", x=x, pad=[1, 1], constant_val=2)) == {
        "x": "fp16[2, 3]",
        "pad": "int32[2]",
        "constant_val": "fp16",
        "mode": "string",
    }
    assert argument_types(b, b.op("mul", x=x, y=Constant.of(2.0)))["y"] == "fp32"


def test_defaults_that_core_ml_requires_are_written_out():
    b = Builder()
    y = b.op("conv", x=b.input("x", "fp16", (1, 2, 5, 5)), weight=np.ones((4, 2, 3, 3)))
    function = b.function(y)
    op = function.producers[y]

    settings = {name: function.parameter(op, name) for name in op.inputs.keys() - {"x", "weight"}}

    assert settings == {
        "strides": [1, 1],
        "pad_type": "valid",
        "pad": [0, 0, 0, 0],
        "dilations": [1, 1],
        "groups": 1,
    }


def test_made_up_names_avoid_given_ones():
    b = Builder()
    x = b.input("relu", "fp16", (1,))
    b.reserve(["relu_1"])

    assert [b.op("relu", x=x), b.op("relu", "relu_1", x=x)] == ["relu_2", "relu_1"]


def test_nested_blocks_run():
    b = Builder()
    x = b.input("x", "fp32", (2,))
    _, doubled = b.while_loop(
        [0, x],
        lambda i, v: b.op("less", x=i, y=3),
        lambda i, v: (b.op("add", x=i, y=1), b.op("mul", x=v, y=2)),
    )
    large = b.op("greater", x=b.op("reduce_sum", x=doubled), y=10)
    (y,) = b.cond(large, lambda: b.op("mul", x=doubled, y=-1), lambda: b.op("relu", x=doubled))
    interpreter = Interpreter(b.function(y))

    assert interpreter.run({"x": np.float32([1, 2])})[y].tolist() == [-8, -16]
    assert interpreter.run({"x": np.float32([1, -2])})[y].tolist() == [8, 0]


def test_extending_gives_replacement_ops_with_fresh_names():
    b = Builder()
    original = b.function(b.op("square", "y", x=b.op("abs", x=b.input("x", "fp16", (3,)))))
    extension = Builder.extending(original)

    extension.op("mul", "y", x=extension.op("abs", x="x"), y="abs")

    assert [op.name for op in extension.take()] == ["abs_1", "y"]
    assert extension.take() == ()


def test_misfits_name_the_op_and_explicit_types_override_inference():
    b = Builder()
    x = b.input("x", "fp16", (2, 3))

    with pytest.raises(ModelError, match=r"add op 'y'.*\[2, 3\] and \[4\] do not broadcast"):
        b.op("add", "y", x=x, y=np.ones(4))
    with pytest.raises(ModelError, match="cannot be inferred"):
        b.op("novel", x=x)
    assert b.shape(b.op("novel", x=x, types=TensorType(DType.FP16, (7,)))) == (7,)


@pytest.mark.parametrize("opset", [16, 18])
def test_coremltools_loads_what_is_built(opset, tmp_path):
    from tests.formats.legacy.networks import assert_valid_program

    b = Builder(opset)
    x = b.op("cast", x=b.input("x", "fp32", (1, 2, 6, 6)), dtype="fp16")
    weight = b.op(
        "constexpr_affine_dequantize",
        quantized_data=np.ones((4, 2, 3, 3), np.int8),
        zero_point=np.int8(0),
        scale=np.float16(0.5),
        axis=0,
    )
    y = b.op("avg_pool", x=b.op("conv", x=x, weight=weight), kernel_sizes=[2, 2])
    y = b.op("linear", x=b.op("flatten2d", x=b.op("layer_norm", x=y)), weight=np.ones((5, 36)))
    values, _ = b.ops("topk", x=b.op("rsqrt", x=b.op("softmax", x=y)), k=2)

    assert_valid_program(write_package(b.model(values), tmp_path / "built.mlpackage"))


def test_a_flag_that_comes_first_does_not_set_the_data_type():
    b = Builder()
    ones = np.ones((1, 1), np.float16)
    y = b.op(
        "rnn", output_sequence=True, initial_h=ones, x=ones[None], weight_ih=ones, weight_hh=ones
    )

    assert argument_types(b, y)["x"] == "fp16[1, 1, 1]"


def test_pixel_unshuffle_takes_an_unsigned_factor(tmp_path):
    b = Builder()
    y = b.op("pixel_unshuffle", x=b.input("x", "fp16", (1, 1, 4, 4)), downscale_factor=2)

    program = load_in_coremltools(write_package(b.model([y]), tmp_path / "M.mlpackage"))

    assert program.functions["main"].outputs[0].shape == (1, 4, 2, 2)
