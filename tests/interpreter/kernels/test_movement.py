"""Shapes and indexing, against worked values."""

import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.graph import DType, TensorType

X = np.int32([[1, 2, 3], [4, 5, 6]])
ANY = TensorType(DType.INT32, None)
IMAGE = np.arange(8, dtype=np.int32).reshape(1, 8, 1, 1)

CASES = [
    ("shape", {}, [2, 3]),
    ("identity", {}, X.tolist()),
    ("reshape", {"shape": [0, -1, 0]}, [X.tolist()]),
    ("flatten2d", {"axis": 0}, [[1, 2, 3, 4, 5, 6]]),
    ("expand_dims", {"axes": [-2]}, [[[1, 2, 3]], [[4, 5, 6]]]),
    ("squeeze", {"x": X[None], "axes": [0, 1]}, X.tolist()),
    ("transpose", {"perm": [-1, 0]}, [[1, 4], [2, 5], [3, 6]]),
    ("reverse", {}, [[6, 5, 4], [3, 2, 1]]),
    ("reverse_sequence", {"lengths": [2, 3], "seq_axis": 1}, [[2, 1, 3], [6, 5, 4]]),
    ("tile", {"reps": [1, 2]}, [[1, 2, 3, 1, 2, 3], [4, 5, 6, 4, 5, 6]]),
    ("pad", {"pad": [1, 0], "constant_val": 9}, [[9, 1, 2, 3], [9, 4, 5, 6]]),
    ("pad", {"pad": [2, 0], "mode": "reflect"}, [[3, 2, 1, 2, 3], [6, 5, 4, 5, 6]]),
    ("pad", {"pad": [0, 1, 0, 0], "mode": "replicate"}, [[1, 2, 3], [4, 5, 6], [4, 5, 6]]),
    ("crop", {"x": X[None], "crop_height": [0, 1], "crop_width": [1, 0]}, [[[2, 3]]]),
    ("sliding_windows", {"axis": 1, "size": 2}, [[[1, 2], [2, 3]], [[4, 5], [5, 6]]]),
    ("band_part", {"lower": 0, "upper": 1}, [[1, 2, 0], [0, 5, 6]]),
    ("depth_to_space", {"x": IMAGE, "block_size": 2}, [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]),
    ("pixel_shuffle", {"x": IMAGE, "upscale_factor": 2}, [[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]]),
    ("slice_by_size", {"begin": [-1, 1], "size": [1, -1]}, [[5, 6]]),
    ("gather", {"indices": [[-1, 0]], "axis": 1}, [[[3, 1]], [[6, 4]]]),
    ("gather", {"indices": 1}, [4, 5, 6]),
    ("gather", {"indices": [[2], [0]], "axis": 1, "batch_dims": 1}, [[3], [4]]),
    ("gather_along_axis", {"indices": [[1, 0, 1]]}, [[4, 2, 6]]),
    ("gather_nd", {"indices": [[1, 2], [0, 1]]}, [6, 2]),
    ("gather_nd", {"indices": [[2], [1]], "batch_dims": 1}, [3, 5]),
    ("non_zero", {"x": X % 3 // 2}, [[0, 1], [1, 1]]),
]


@pytest.mark.parametrize(("op_type", "parameters", "want"), CASES)
def test_worked_values(calc, op_type, parameters, want):
    assert calc(op_type, **{"x": X, **parameters}).tolist() == want


def test_joining_and_splitting(calc):
    assert calc("concat", values=[X[0], X[1]], axis=0).tolist() == [1, 2, 3, 4, 5, 6]
    assert calc("concat", values=list(X), axis=-1, interleave=True).tolist() == [1, 4, 2, 5, 3, 6]
    assert calc("stack", values=list(X), axis=1).tolist() == X.T.tolist()
    parts = calc("split", x=X[0], axis=0, split_sizes=[1, 0, 2])
    assert [part.tolist() for part in parts] == [[1], [], [2, 3]]


def test_the_compilers_buffers_keep_their_values(calc):
    buffer = calc("tensor_to_tensor_buffer", types=ANY, input=X, strides=[32, 1])
    assert calc("tensor_buffer_to_tensor", types=ANY, input=buffer).tolist() == X.tolist()


def test_reshape_like(calc):
    references = [np.zeros((3, 9)), np.zeros((9, 2, 1))]
    spans = {"begins": [0, 1], "ends": [1, 0], "end_masks": [False, True]}
    assert calc("reshape_like", x=X, ref_tensors=references, **spans).shape == (3, 2, 1)


def test_block_shuffles_undo_each_other(calc, close, normal):
    x = normal(2, 3, 4, 6)
    close(calc("depth_to_space", x=calc("space_to_depth", x=x, block_size=2), block_size=2), x)
    deep = calc("pixel_unshuffle", x=x, downscale_factor=2)
    close(calc("pixel_shuffle", x=deep, upscale_factor=2), x)
    margins = [[2, 0], [1, 1]]
    batched = calc("space_to_batch", x=x, block_shape=[3, 2], paddings=margins)
    close(batched[2:4, :, 1], x[:, :, 1, [0, 2, 4, 0]] * [1, 1, 1, 0])
    close(calc("batch_to_space", x=batched, block_shape=[3, 2], crops=margins), x)


def test_slices_with_masks(calc):
    cut = {"begin": [-1, 0], "end": [0, 0], "stride": [1, -2], "squeeze_mask": [True, False]}
    cut |= {"begin_mask": [False, True], "end_mask": [False, True]}
    assert calc("slice_by_index", x=X, **cut).tolist() == [6, 4]
    assert calc("slice_update", x=X, update=[7, 8], **cut).tolist() == [[1, 2, 3], [8, 5, 7]]
    assert X[1, 0] == 4


@pytest.mark.parametrize(
    ("mode", "want"),
    {"update": 4, "add": 22, "sub": 10, "mul": 128, "div": 2, "max": 16, "min": 2}.items(),
)
def test_scatters_apply_repeated_indices(calc, mode, want):
    operands = {"data": [[1.0, 16.0]], "updates": [[2.0, 4.0]], "mode": mode}
    assert calc("scatter", indices=[1, 1], axis=1, **operands).tolist() == [[1, want]]
    assert calc("scatter_along_axis", indices=[[1, 1]], axis=1, **operands).tolist() == [[1, want]]
    assert calc("scatter_nd", indices=[[[0, 1], [0, 1]]], **operands).tolist() == [[1, want]]


@pytest.mark.parametrize(
    ("op_type", "parameters", "message"),
    [
        ("gather", {"indices": [2]}, "index 2 is out of range for an axis of size 2"),
        ("gather", {"indices": [-1], "validate_indices": True}, "index -1 is out of range"),
        ("gather_nd", {"indices": [[0, 3]]}, "index 3 is out of range for an axis of size 3"),
        ("slice_update", {"update": [[1]], "begin": [2, 0], "end": [3, 1]}, r"has shape \[0, 1\]"),
        ("split", {"axis": 1, "split_sizes": [1, 1]}, "do not add up to 3"),
        ("tile", {"reps": [2**20, 2**20]}, "--limit tensor_bytes"),
        ("pad", {"pad": [2**20] * 4}, "--limit tensor_bytes"),
        ("pad", {"pad": [2**20] * 4, "mode": "replicate"}, "--limit tensor_bytes"),
    ],
)
def test_refusals(calc, op_type, parameters, message):
    with pytest.raises(ModelError, match=message):
        calc(op_type, types=ANY, x=X, **parameters)
