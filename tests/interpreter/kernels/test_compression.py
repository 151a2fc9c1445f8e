import numpy as np
import pytest

from anescope.errors import ModelError
from anescope.graph import Constant, DType


def test_quantize_rounds_to_even_and_saturates(calc):
    options = {"scale": [1.0, 0.5], "zero_point": np.int8([0, 10]), "axis": 0}
    have = calc("quantize", input=[[2.5, -500], [1, 500]], output_dtype="int8", **options)
    assert have.tolist() == [[2, -128], [12, 127]]


def test_dequantizing_does_not_wrap(calc):
    data, options = np.uint8([[0, 255]]), {"zero_point": np.uint8([200, 5]), "scale": [1.0, 2.0]}
    assert calc("dequantize", input=data, axis=1, **options).tolist() == [[-200, 500]]
    have = calc("constexpr_affine_dequantize", 16, quantized_data=data, axis=-1, **options)
    assert have.tolist() == [[-200, 500]]


def test_blockwise_scales(calc):
    data, offset = np.int8([[1, 2, 3, 4], [5, 6, 7, 8]]), np.int8([[0, 3]])
    have = calc("constexpr_blockwise_shift_scale", data=data, scale=[[1.0, 10]], offset=offset)
    assert have.tolist() == [[1, 2, 0, 10], [5, 6, 40, 50]]


@pytest.mark.parametrize("bits", [1, 2, 4, 6, 8])
def test_packed_palettes(calc, bits):
    indices = [(7 * n + 1) % 2**bits for n in range(5)]
    word = sum(index << (bits * n) for n, index in enumerate(indices))
    packed = np.frombuffer(word.to_bytes(-(-5 * bits // 8), "little"), np.uint8)
    lut = -np.arange(2**bits, dtype=np.float32)
    have = calc("constexpr_lut_to_dense", 16, indices=packed, lut=lut, shape=np.uint32([5]))
    assert (-have).tolist() == indices


def test_grouped_vector_palettes(calc):
    lut = np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2)
    options = {"indices": Constant.of([[0, 1], [1, 1]], DType.UINT1), "lut": lut}
    by_column = calc("constexpr_lut_to_dense", vector_axis=0, **options)
    assert by_column.tolist() == [[0, 2], [1, 3], [6, 6], [7, 7]]
    by_row = calc("constexpr_lut_to_dense", vector_axis=-1, **options)
    assert by_row.tolist() == [[0, 1, 2, 3], [6, 7, 6, 7]]


MASK = Constant.of([[0, 1], [1, 0]], DType.UINT1)


def test_sparse_tensors(calc):
    packed = {"mask": np.uint8([0b0110]), "shape": np.uint32([2, 2])}
    for opset, mask in ((16, packed), (18, {"mask": MASK})):
        have = calc("constexpr_sparse_to_dense", opset, nonzero_data=[7.0, 8], **mask)
        assert have.tolist() == [[0, 7], [8, 0]]
    with pytest.raises(ModelError, match="2 bits set for 1 values"):
        calc("constexpr_sparse_to_dense", nonzero_data=[7.0], mask=MASK)


def test_sparse_tensors_that_are_compressed_too(calc):
    stored = {"data_mask": MASK, "nonzero_data": np.int8([3, 4]), "scale": [[1.0], [10]]}
    assert calc("constexpr_sparse_blockwise_shift_scale", **stored)[1].tolist() == [3, 40]
    stored = {"indices_mask": MASK, "indices_nonzero_data": Constant.of([1, 0], DType.UINT1)}
    mask, data = calc(
        "constexpr_lut_to_sparse", lut=[[[[1.0, 2], [3, 4]]]], vector_axis=1, **stored
    )
    assert (mask.tolist(), data.tolist()) == ([[0, 0, 1, 1], [1, 1, 0, 0]], [3, 4, 1, 2])
