import numpy as np
import pytest

ONES = np.ones((1, 4096))
SLICED = {"x": [[9000, 4094, -4096]], "begin": (0, 1), "size": (1, 2)}


@pytest.mark.parametrize(
    ("op", "arguments", "rule", "words"),
    [
        (
            "linear",
            {"x": [[2e4, 2e4, -2e4]], "weight": [[1, 1, 1]]},
            "accumulator-overflow",
            "40,000",
        ),
        (
            "linear",
            {"x": [[2e4]], "weight": [[1]], "bias": [2e4]},
            "accumulator-overflow",
            "40,000",
        ),
        ("matmul", {"x": ONES / 4096, "y": ONES.T / 32}, "dropped-products", "drops 100%"),
        ("silu", {"x": [0.5, 0.01]}, "table-error", "at 0.5 it gives 0.29639"),
        ("softplus", {"x": [1, 12]}, "engine-cliff", "reaches 12"),
        ("softplus", {"x": [-9]}, "table-error", "at -9"),
        ("reduce_log_sum_exp", {"x": [7.7] * 32}, "engine-cliff", "should reach 11.2"),
        ("slice_by_size", {"chip": "m2", **SLICED}, "engine-cliff", "up to 4,096"),
        ("mul", {"x": [0], "y": [-np.inf]}, "hidden-non-finite", "gives 0 on"),
        ("log", {"x": [0], "epsilon": 0.0}, "hidden-non-finite", "-45,440"),
        ("matmul", {"x": [[np.inf]], "y": [[0.25]]}, "hidden-non-finite", "16,384"),
        ("not_equal", {"x": [np.nan], "y": [np.nan]}, "hidden-non-finite", "gives 0 for 1"),
        ("add", {"x": [2048], "y": [1]}, "engine-rounding", "2050 for 2048"),
        ("matmul", {"x": [[2048, 1]], "y": [[1], [1]]}, "engine-rounding", "2050 for 2048"),
    ],
)
def test_the_mechanism_is_named_with_the_offending_value(engine, op, arguments, rule, words):
    hazard = engine(op, **arguments).hazard
    assert hazard.rule.id == rule
    assert words in hazard.message
    assert hazard.evidence


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("add", {"x": [1, np.inf], "y": [2, 2]}),
        ("linear", {"x": [[6e4, 6e4]], "weight": [[1, 1]]}),
        ("slice_by_size", SLICED),
        ("slice_by_size", {**SLICED, "chip": "m1", "begin": (0, 0)}),
    ],
)
def test_there_is_no_hazard_where_fp16_gives_the_same(engine, op, arguments):
    assert engine(op, **arguments).hazard is None


def test_an_overflow_inside_attention_is_found(engine):
    big = np.float32([[[100] * 4, [90] * 4]])
    outcome = engine("scaled_dot_product_attention", query=big, key=big, value=big)
    assert outcome.hazard.evidence == {"value": 40000, "limit": 32768}
    assert outcome.margins == {"accumulator": (40000, 32768)}


def test_the_cliffs_lie_where_they_were_reported(engine):
    assert engine("softplus", x=[10.39, 10.41]).value == pytest.approx([10.39, 0], abs=0.02)
    rows = engine("reduce_log_sum_exp", x=[[7.62] * 32, [7.63] * 32], axes=(1,))
    assert rows.value == pytest.approx([11.08, 0], abs=0.02)
    assert engine("slice_by_size", "m1", **SLICED).value.tolist() == [[4094, -np.inf]]


def test_a_masked_begin_is_not_an_offset(engine):
    settings = {"begin": (0, 1), "end": (1, 2), "begin_mask": (False, True)}
    assert engine("slice_by_index", "m1", x=[[9000, 1]], **settings).value.tolist() == [[9000, 1]]


@pytest.mark.parametrize(
    ("op", "arguments", "limit", "figures"),
    [
        ("linear", {"x": [[-100, 1]], "weight": [[200, 0]]}, "accumulator", (20000, 32768)),
        ("softplus", {"x": [-50, 9]}, "softplus input", (9, 10.397)),
        ("reduce_log_sum_exp", {"x": [5, 5]}, "logsumexp result", (5.693, 11.09)),
        (
            "slice_by_size",
            {**SLICED, "chip": "m1", "size": (1, 1)},
            "last-axis slice",
            (4094, 4094),
        ),
    ],
)
def test_a_healthy_op_has_a_margin(engine, op, arguments, limit, figures):
    assert engine(op, **arguments).margins == {limit: pytest.approx(figures, rel=1e-3)}
