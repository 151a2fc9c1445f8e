import re

import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.formats import load, parse_program
from anescope.graph import DType, TensorType
from tests.formats.comparison import content
from tests.formats.samples import program


def constant(value):
    return program("", f"bool c = const()[val = {value}];", "c").function().constant("c").read()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "tensor<fp16, [2, 2]>([[0x1.8p+1, -0x1p-24], [-inf, nan]])",
            [[3, -(2**-24)], [-np.inf, np.nan]],
        ),
        ("tensor<fp32,[ 3 ]> ( [1, 2.5 , 1e3] )", [1, 2.5, 1000]),
        ("tensor<int32, []>(-7)", -7),
        ("tensor<bool, [2]>([true, false])", [True, False]),
        ('tensor<string, []>("a \\"(b)\\", [c]")', 'a "(b)", [c]'),
        ('tensor<string, [2]>(["]", "a,b"])', ["]", "a,b"]),
    ],
)
def test_literals(text, expected):
    np.testing.assert_array_equal(constant(text), np.array(expected), strict=False)


def test_the_attributes_and_buffers_of_analytics_files():
    function = program(
        "tensor_buffer<fp16, shape=[1, 4], strides=[4, 1], interleave_factors=[1, 1]> x",
        """tensor<fp16, [1, 4]> y = tensor_buffer_to_tensor<ios17>(input = x)[
            BackendSupport = list<string, 2>(["unsupported", "ane"]),
            EstimatedRuntime = dict<string, fp64>({{"ane", 0}, {"bnns", 2.5e-05}})];""",
        "y",
    ).function()
    attributes = function.producers["y"].attributes
    assert function.types["x"] == TensorType(DType.FP16, (1, 4))
    assert attributes["BackendSupport"].read() == ["unsupported", "ane"]
    assert attributes["EstimatedRuntime"].read() == {"ane": 0, "bnns": 2.5e-05}


def test_names_become_unique_and_the_interface_keeps_its_own():
    function = program(
        "bool p",
        """bool y = while_loop(loop_vars = p)
               (bool a) { } -> (a)
               (bool a) { bool y = logical_not(x = a); bool p = identity(x = y); } -> (p);
           bool a_1 = logical_and(x = p, y = y);""",
        "y, a_1",
    ).function()
    test, body = function.producers["y"].blocks
    assert function.body.outputs == ("y", "a_1")
    assert list(function.producers["a_1"].reads()) == ["p", "y"]
    assert (test.inputs[0].name, body.inputs[0].name) == ("a", "a_2")
    assert [(op.name, *op.reads()) for op in body.ops] == [("y_1", "a_2"), ("p_1", "y_1")]
    assert body.outputs == ("p_1",)


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ("bool y = relu(x = z);", "reads 'z', which nothing before it defines"),
        ("bool z = relu(x = p);", "returns 'y', which nothing defines"),
        ("bool z = cond(pred = p) { bool y = f(); } -> (y) { } -> (p);", "returns 'y'"),
        ("bool y = cond(pred = p) { } -> (p);", "two blocks"),
        ("bool y = while_loop(loop_vars = p) { } -> (p) { } -> (p);", "loop variables"),
        ("bool y = const();", "one output and a value"),
        ("\n\nfp17 y = f();", "line 3: expected a type, found 'fp17"),
        ("bool y = f(x = p)", "expected ';'"),
        ("bool y = f(x = int8(300));", "do not fit"),
        ("bool y = f(x = tensor<fp32, [3]>([1, 2]));", "holds 2 values"),
        ("bool y = f(x = fp32(one));", "holds 'one'"),
        ("bool y = f(x = fp16(BLOBFILE(path = int32(1))));", "path and offset"),
        ("} -> (p); func main<ios18>(bool y) {", "defines the function 'main' twice"),
        ("list<" * 100, "--limit nesting"),
        ("bool y = f() {" * 100, "--limit nesting"),
    ],
)
def test_faults_are_named(ops, cause):
    with pytest.raises(ModelError, match=re.escape(cause)):
        content(program("bool p", ops, "y"))


def test_an_unknown_opset():
    with pytest.raises(ModelError, match="opset from <ios15> to <ios26>, found '<ios99>"):
        program("bool p", "", "p", opset=99)


def test_real_analytics_files_parse(corpus):
    files = list(corpus.glob("recordings/analytics/*/*.mil"))
    assert files
    for file in files:
        ops = parse_program(file.read_text()).function().ops
        assert any(
            op.attributes["SelectedBackend"].read().item() for op in ops if not op.is_constant
        )


def test_a_compiled_model_is_the_graph_of_its_package(corpus):
    def facts(path):
        function = load(path).function()
        ops = [(op.type, op.outputs) for op in function.ops]
        values = [
            op.attributes["val"].read().tobytes() for op in function.ops if op.type == "const"
        ]
        return ops, values, function.signature

    stem = corpus / "models/FluidInference__mobius__silero-vad/unified_palette_6bit"
    assert facts(f"{stem}.mlmodelc") == facts(f"{stem}.mlpackage")
