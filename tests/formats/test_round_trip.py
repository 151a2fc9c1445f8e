"""Writing a graph and reading it back changes nothing."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from anescope.formats import format_program, load, parse_program
from anescope.formats.description import completed
from anescope.formats.packing import unpack
from anescope.graph import (
    Block,
    Constant,
    DictType,
    DType,
    Feature,
    Function,
    Inline,
    ListType,
    Model,
    Op,
    Signature,
    StateType,
    TensorType,
    TupleType,
    Var,
)
from tests.formats.comparison import content
from tests.formats.samples import reloaded

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
dtypes = st.sampled_from([dtype for dtype in DType if dtype is not DType.STRING])
STRING = TensorType(DType.STRING)


@st.composite
def tensors(draw, shapes=((), (0,), (3,), (2, 0, 2), (2, 1, 5))):
    """Any bit pattern of any type."""
    type = TensorType(draw(dtypes), draw(st.sampled_from(shapes)))
    high = 2 if type.dtype is DType.BOOL else 256
    data = np.random.default_rng(draw(st.integers(0, 999))).integers(0, high, type.nbytes, np.uint8)
    return Constant(type, Inline(unpack(data, type)))


def holding(type):
    return lambda value: Constant(type, Inline(value))


constants = st.one_of(
    tensors(),
    texts.map(Constant.of),
    st.lists(texts, max_size=3).map(holding(ListType(STRING))),
    st.dictionaries(texts, st.integers(-9, 9)).map(
        holding(DictType(STRING, TensorType(DType.INT64)))
    ),
    st.tuples(texts, st.booleans()).map(holding(TupleType((STRING, TensorType(DType.BOOL))))),
)
shapes = st.none() | st.lists(st.none() | st.integers(0, 9), max_size=4).map(tuple)
tensor_types = st.builds(TensorType, dtypes, shapes)
types = tensor_types | st.builds(ListType, tensor_types, st.none() | st.integers(0, 9))


@st.composite
def blocks(draw, prefix, visible, inputs):
    visible, ops = [*visible, *(var.name for var in inputs)], []
    for index in range(draw(st.integers(1, 4))):
        name = f"{prefix}{index}"
        kind = draw(st.sampled_from(["const", "other", "cond"][: 3 if len(prefix) < 4 else 2]))
        if kind == "const":
            value = draw(constants | tensors(shapes=[(33, 35)]))
            ops.append(Op(kind, {}, (Var(name, value.type),), {"val": value}))
        elif kind == "cond":
            branches = tuple(draw(blocks(f"{name}{side}", visible, ())) for side in "tf")
            ops.append(Op(kind, {"pred": (visible[0],)}, (Var(name, draw(types)),), {}, branches))
        else:
            arguments = st.lists(st.sampled_from(visible) | constants, min_size=1, max_size=3)
            given = draw(st.dictionaries(st.sampled_from(["x", "values"]), arguments.map(tuple)))
            outputs = (Var(f"{name}_{n}", draw(types)) for n in range(draw(st.integers(0, 2))))
            ops.append(Op(kind, given, tuple(outputs), {"name": Constant.of(draw(texts))}))
        visible += [var.name for var in ops[-1].outputs]
    return Block(inputs, tuple(ops), (draw(st.sampled_from(visible)),))


@st.composite
def models(draw):
    functions = {}
    for name in draw(st.sampled_from([["main"], ["prefill"], ["main", "decode"]])):
        inputs = Var("x", draw(tensor_types)), Var("s", StateType(TensorType(DType.FP16, (2,))))
        body = draw(blocks("v", [], inputs))
        opset = draw(st.sampled_from([15, 16, 17, 18, 26]))
        functions[name] = Function(name, opset, body, completed(Signature(), body))
    return Model(Path("model"), "mlpackage", "ml_program", functions, next(iter(functions)))


@seeded
@given(models())
def test_a_package_holds_the_graph_that_was_written(model):
    with tempfile.TemporaryDirectory() as folder:
        once = reloaded(model, Path(folder))
        assert content(once) == content(model)
        assert once.default_function == model.default_function
        assert content(reloaded(once, Path(folder))) == content(model)


@seeded
@given(models())
def test_text_holds_the_graph_that_was_written(model):
    assert content(parse_program(format_program(model))) == content(model)


def test_every_kind_of_feature_survives(tmp_path):
    image = {"kind": "image", "shape": (1, 3, 4, 6), "color_space": "BGR"}
    features = (
        Feature("a", "tensor", DType.FP16, (1, 4), shape_range=((1, None), (2, 8))),
        Feature(
            "b", "tensor", DType.INT32, (2,), enumerated_shapes=((2,), (4,)), description="ids"
        ),
        Feature("c", "tensor", DType.FP32, (1,), optional=True, default=0.5),
        Feature("d", shape_range=((1, 1), (3, 3), (2, 4), (6, None)), **image),
        Feature("e", enumerated_shapes=((1, 3, 4, 6), (1, 3, 8, 2)), **image),
    )
    inputs = tuple(Var(feature.name, TensorType(DType.FP32, None)) for feature in features)
    body = Block(inputs, (), ("a",))
    function = Function("main", 18, body, completed(Signature(features), body))
    metadata = {"author": "Zoë", "version": "2", "task": "test"}
    model = Model(Path("model"), "mlpackage", "ml_program", {"main": function}, metadata=metadata)

    written = reloaded(model, tmp_path)
    assert written.function().signature.inputs == features
    assert written.metadata == metadata
    from_text = parse_program(format_program(model)).function().signature.inputs
    facts = ("shape_range", "enumerated_shapes", "optional", "default")
    for have, want in zip(from_text, features, strict=True):
        assert [getattr(have, fact) for fact in facts] == [getattr(want, fact) for fact in facts]


def test_shipped_models_survive_being_encoded_afresh(corpus, tmp_path):
    paths = sorted(corpus.glob("models/*silero-vad/unified_p*"))
    assert paths
    for path in paths:
        model = load(path)
        assert content(reloaded(replace(model, origin=None), tmp_path)) == content(model)
