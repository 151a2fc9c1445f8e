from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from anescope.engine.arithmetic import datapath, kernel_note
from anescope.engine.arithmetic.datapath import load, look_up, shorten, store, store_exactly

PASSES = [load, store, shorten, partial(look_up, table=np.arange(1 << 16, dtype=np.float32))]
TINY = 2.0**-24

needs_c = pytest.mark.skipif(kernel_note() is not None, reason="the C kernel is not built")


def assert_paths_agree(x):
    for convert in PASSES:
        fast = convert(x)
        with mock.patch.object(datapath, "_C", None), np.errstate(all="ignore"):
            slow = convert(x)
        np.testing.assert_array_equal(fast.view(np.uint32), slow.view(np.uint32), strict=True)


@needs_c
def test_c_and_numpy_agree_at_and_around_every_11_bit_tie():
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    ties = ties[(ties >> 23 & 0xFF).clip(98, 146) == ties >> 23 & 0xFF]
    assert_paths_agree(np.concatenate([ties - 1, ties, ties + 1]).view(np.float32))


@needs_c
@settings(deadline=None)
@given(arrays(np.float32, array_shapes(min_dims=0, min_side=0)), st.booleans())
def test_c_and_numpy_agree_on_any_float_in_any_layout(x, strided):
    assert_paths_agree(x.T[::-2] if strided and x.ndim else x.T)
    assert_paths_agree(np.broadcast_to(x, (2, *x.shape)))


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (2049, 2050),
        (-2049, -2050),
        (65519, 65504),
        (65520, np.inf),
        (2.5 * TINY, 3 * TINY),
        (2.4999 * TINY, 3 * TINY),
        (0.49 * TINY, 0),
        (-0.0, 0),
        (np.nan, 0),
    ],
)
def test_store_rounds_ties_away_and_makes_no_nan(value, stored):
    assert store(np.float32([value])).tobytes() == np.float32(stored).tobytes()


@pytest.mark.usefixtures("either_path")
def test_load_sees_a_wide_value_as_fp16_would_hold_it():
    assert load(np.float32([2049, -1e5, np.nan])).tolist() == [2048, -np.inf, np.inf]


@pytest.mark.parametrize("operation", [np.add, np.multiply, np.divide])
def test_computing_in_fp32_first_does_not_change_the_rounding(operation):
    bits = np.random.default_rng(0).integers(1, 0x7C00, (2, 300_000), np.uint16)
    a, b = bits.view(np.float16) * np.float32([[1], [-1]])
    exact = operation(a, b, dtype=np.float64)
    np.testing.assert_array_equal(store(operation(a, b)), store_exactly(exact))
