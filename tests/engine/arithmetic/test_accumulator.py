from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anescope.engine.arithmetic import accumulator, kernel_note
from anescope.engine.arithmetic.accumulator import STEP, accumulate, accumulate_integers

needs_c = pytest.mark.skipif(kernel_note() is not None, reason="the C kernel is not built")

# Recorded on an M6 (751K/Apple-Neural-Engine-Microarchitecture-Study-M6, notes/numerics.md).
RECORDED = [
    ([2048, 1], 1, 0, 2050),
    ([-4096, -2], 1, 0, -4100),
    ([32752], 1, 0, 32752),
    ([16384, 16376], 1, 0, 32768),
    ([16384, 16384, -16384, -16384, 1], 1, 0, np.inf),
    ([16384, STEP, -16384], 1, 0, STEP),
    ([STEP / 2], 1, 0, STEP),
    ([STEP / 4], 1, 0, 0),
    ([65504], 1 / 16, 0, 4094),
    ([np.inf], 1 / 16, 0, 4096),
    ([np.nan], 1 / 16, 0, 6144),
    ([16384, 16384], 1, -16384, 16384),
    ([32736], 1, 32, np.inf),
    ([STEP / 2], 1, STEP / 2, 2 * STEP),
    ([1.99 * 2**-14], 1.99 / 8, 0, 0),
    ([1.5 * 2**-13], 1 / 8, 0, 2 * STEP),
    ([2**-15], 1 / 4, 0, STEP),
]


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(("terms", "weight", "bias", "expected"), RECORDED)
def test_a_sum_is_what_the_hardware_gave(terms, weight, bias, expected):
    weights = np.full((len(terms), 1), weight, np.float16)
    assert accumulate(np.float16([terms]), weights, np.float32(bias)).item() == expected


@pytest.mark.usefixtures("either_path")
def test_a_matmul_has_the_error_that_m1_m2_and_m5_recorded():
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal((n, 256)).astype(np.float32) / 16 for n in (64, 256))
    truth = x.astype(np.float64) @ w.T
    error = np.linalg.norm(accumulate(x, w.T) - truth) / np.linalg.norm(truth)
    assert error == pytest.approx(0.00125228545271694, rel=1e-12)


@pytest.mark.usefixtures("either_path")
def test_a_total_just_below_a_tie_is_not_rounded_twice():
    assert accumulate(np.float32([[2048, 1, -STEP]]), np.ones((3, 1), np.float32)) == 2048


@st.composite
def tensors(draw, shape):
    """Values from a band of exponents, in any dtype and layout that a kernel may pass."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    low, width = draw(st.integers(0, 24)), draw(st.integers(1, 8))
    powers = rng.integers(low, low + width, shape)
    wild = rng.random(shape) < draw(st.sampled_from([0, 0, 0.03]))
    powers = np.where(wild, rng.choice([0, 31], shape), powers)
    fractions = rng.integers(0, 1024, shape) & draw(st.sampled_from([0x3FF, 0x300, 0]))  # ties
    x = (rng.integers(0, 2, shape) << 15 | powers << 10 | fractions).astype("u2").view("f2")
    with np.errstate(all="ignore"):
        x = draw(st.sampled_from([x, x.astype("f4"), x.astype("f4") * (1 + 2.0**-11)]))
    return draw(st.sampled_from([x, np.asfortranarray(x), x[..., ::-1], x.repeat(2, -1)[..., ::2]]))


@st.composite
def products(draw):
    rows, depth, columns = (draw(st.integers(0, most)) for most in (21, 80, 37))
    left, right = draw(st.sampled_from([((), ()), ((2,), ()), ((), (3,)), ((2, 1), (3,))]))
    bias = draw(st.sampled_from([None, (columns,), (rows, 1), (rows, columns)]))
    a, b = draw(tensors((*left, rows, depth))), draw(tensors((*right, depth, columns)))
    return a, b, None if bias is None else draw(tensors(bias))


def assert_paths_agree(*operands):
    with np.errstate(invalid="ignore"):
        fast = accumulate(*operands)
        with mock.patch.object(accumulator, "_C", None):
            slow = accumulate(*operands)
    np.testing.assert_array_equal(fast.view(np.uint32), slow.view(np.uint32), strict=True)
    return fast


@needs_c
@settings(max_examples=200, deadline=None)
@given(products())
def test_c_and_numpy_give_the_same_bits(operands):
    assert_paths_agree(*operands)


@needs_c
def test_they_agree_where_small_terms_overflow_in_mid_sum():
    climb = np.random.default_rng(0).uniform(30, 34, (5, 1024)).astype(np.float32)
    result = assert_paths_agree(np.hstack([climb, -climb]), np.float32([[1, -1, 0.9]] * 2048))
    assert set(result.ravel()) == {0, np.inf, -np.inf}


@needs_c
@pytest.mark.parametrize("threads", [1, 3, 200])
def test_threads_and_row_blocks_change_nothing(threads, monkeypatch):
    monkeypatch.setattr(accumulator, "thread_count", lambda: threads)
    monkeypatch.setattr(accumulator, "_PRODUCTS_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    assert_paths_agree(*(rng.standard_normal(s, np.float32) for s in [(2, 530, 9), (2, 9, 70)]))


def test_mismatched_shapes_never_reach_the_kernel():
    with pytest.raises(ValueError, match="cannot be multiplied"):
        accumulate(np.ones((2, 3), np.float32), np.ones((4, 2), np.float32))


@pytest.mark.parametrize(
    ("signs", "expected"),
    [([1], 2**30), ([1, -1, 1], 2**30), ([1, 1, -1], np.inf), ([-1, -1], -np.inf)],
)
def test_int8_products_overflow_at_the_end_of_int32(signs, expected):
    codes = 128.0 * np.repeat(signs, 65536)
    assert accumulate_integers(codes[None], np.full((codes.size, 1), 128.0)) == expected


def test_threads_follow_the_blas_setting_within_the_cores(monkeypatch):
    for name in accumulator._THREAD_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    for setting, expected in {"": 4, "2": 2, "0": 4, "many": 4, "9": 4}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert accumulator.thread_count() == expected


def test_an_install_without_a_compiler_says_that_it_is_slow(monkeypatch):
    monkeypatch.setattr(accumulator, "_C", None)
    assert "slowly" in kernel_note()
