"""Fills, random numbers, lists, states and classifiers."""

import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.graph import Constant, DType, Inline, ListType, TensorType
from anescope.graph.builder import Builder
from anescope.interpreter.executor import Interpreter


def test_fills_and_ranges(calc):
    assert calc("fill", shape=[2], value=True).tolist() == [True, True]
    assert calc("fill_like", ref_tensor=[[0.5, 1]], value=3).tolist() == [[3, 3]]
    assert calc("range_1d", start=5, end=0, step=-2).tolist() == [5, 3, 1]
    assert calc("range_1d", start=0.0, end=1.0, step=0.5).tolist() == [0, 0.5]
    hot = calc("one_hot", indices=[1, 7], one_hot_vector_size=2, axis=0, on_value=5, off_value=-1)
    assert hot.tolist() == [[-1, -1], [5, -1]]


@pytest.mark.parametrize(
    ("op_type", "parameters", "message"),
    [
        ("fill", {"shape": [2**20, 2**20]}, "tensor_bytes"),
        ("fill", {"shape": [-1]}, "negative dimension"),
        ("random_normal", {"shape": [2**20, 2**20]}, "tensor_bytes"),
        ("one_hot", {"indices": [0] * 9, "one_hot_vector_size": 2**30}, "tensor_bytes"),
        ("make_list", {"init_length": 2**31 - 1, "elem_shape": [1]}, "tensor_bytes"),
        ("range_1d", {"start": 0.0, "end": 1e12, "step": 1.0}, "tensor_bytes"),
        ("range_1d", {"start": 0, "end": 1, "step": 0}, "never ends"),
    ],
)
def test_absurd_sizes_are_refused(calc, op_type, parameters, message):
    with pytest.raises(ModelError, match=message):
        calc(op_type, types=TensorType(DType.FP32, None), **parameters)


@pytest.mark.parametrize(
    ("op_type", "parameters", "mean", "deviation"),
    [
        ("random_normal", {"shape": [9000], "mean": 3.0, "stddev": 0.5}, 3, 0.5),
        ("random_uniform", {"shape": [9000], "low": 1.0, "high": 3.0}, 2, 3**-0.5),
        ("random_bernoulli", {"shape": [9000], "prob": 0.2}, 0.2, 0.4),
        ("random_categorical", {"x": [[4.0, 0, 1]], "mode": "probs", "size": 9000}, 0.4, 0.8),
        ("random_categorical", {"x": [[-np.inf, 0, np.log(4)]], "size": 9000}, 1.8, 0.4),
    ],
)
def test_random_ops_are_seeded(calc, op_type, parameters, mean, deviation):
    drawn = calc(op_type, **parameters)
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.03)
    assert np.array_equal(drawn, calc(op_type, **parameters))
    assert not np.array_equal(drawn, calc(op_type, seed=1, **parameters))


def run(builder, outputs, **options):
    results = Interpreter(builder.function(outputs)).run({}, **options)
    return [np.asarray(results[name]).tolist() for name in outputs]


def test_lists_grow_and_leave_earlier_versions_alone():
    b = Builder()
    empty = b.op("make_list", init_length=1, elem_shape=[2])
    first = b.op("list_write", ls=empty, index=0, value=[1.0, 2])
    grown = b.op("list_scatter", ls=first, indices=[3, 0], value=[[3.0, 4], [5, 6]])
    reads = [b.op("list_read", ls=ls, index=0) for ls in (empty, first)]
    outputs = [*reads, b.op("list_gather", ls=grown, indices=[0, 2, 3])]
    assert run(b, outputs) == [[0, 0], [1, 2], [[5, 6], [0, 0], [3, 4]]]
    assert run(b, [b.op("list_length", ls=grown)]) == [4]
    with pytest.raises(ModelError, match="index 4 is out of range"):
        run(b, [b.op("list_read", ls=grown, index=4)])


def test_a_read_keeps_the_value_from_before_a_write():
    b = Builder()
    cache = b.state("cache", "fp16", (1,))
    before = b.op("read_state", input=cache)
    b.op("write_state", input=cache, data=b.op("add", x=before, y=1.0))
    state = {"cache": np.float32([5])}
    assert run(b, [before, b.op("read_state", input=cache)], state=state) == [[5], [6]]
    assert state["cache"].tolist() == [6]


def test_classify(calc):
    classes = Constant(ListType(TensorType(DType.STRING), 2), Inline(["cat", "dog"]))
    label, scores = calc("classify", probabilities=[[0.25, 0.75]], classes=classes)
    assert (label.item(), scores) == ("dog", {"cat": 0.25, "dog": 0.75})
