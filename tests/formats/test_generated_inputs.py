import numpy as np
import pytest

from anescope.errors import InputError
from anescope.formats.inputs import generate_inputs, read_samples
from anescope.graph.builder import Builder


def generated(name, dtype, shape, use=lambda b, x: b.op("identity", x=x), **feature):
    b = Builder()
    function = b.function([use(b, b.input(name, dtype, shape, **feature))])
    return generate_inputs(function).tensors[name]


def look_up(b, x):
    """As coremltools converts an embedding: negative ids wrap first."""
    ids = b.op("cast", x=x, dtype="int32")
    wrapped = b.op("select", cond=b.op("less", x=ids, y=0), a=b.op("add", x=ids, y=7), b=ids)
    return b.op("gather", x=np.ones((7, 300), np.float32), indices=wrapped)


def scores(b):
    return b.input("scores", "fp32", (1, 8))


@pytest.mark.parametrize("dtype", ["int32", "fp32"])
def test_ids_fit_the_table_that_they_index(dtype):
    assert set(generated("anything", dtype, (1, 200), look_up).flat) == set(range(7))


def test_positions_count_up_and_fit_their_table():
    assert generated("position_ids", "int32", (2, 3)).tolist() == [[0, 1, 2]] * 2
    assert generated("cachePosition", "int32", (9,), look_up).max() == 6
    assert generated("current_pos", "int32", (1,)).tolist() == [0]


@pytest.mark.parametrize(
    ("name", "dtype", "use", "value"),
    [
        ("attention_mask", "int32", look_up, 1),
        ("mask", "fp32", lambda b, x: b.op("add", x=scores(b), y=b.op("sub", x=1.0, y=x)), 1),
        ("mask", "fp32", lambda b, x: b.op("mul", x=scores(b), y=x), 1),
        ("mask", "fp32", lambda b, x: b.op("add", x=scores(b), y=b.op("squeeze", x=x)), 0),
        ("mask", "fp32", lambda b, x: b.op("add", x=x, y=b.op("sub", x=1.0, y=x)), 1),
        ("causalMask", "fp16", lambda b, x: b.op("relu", x=x), 0),
        ("padding", "bool", lambda b, x: b.op("select", cond=x, a=-np.inf, b=scores(b)), 0),
        ("token_type_ids", "int32", look_up, 0),
    ],
)
def test_a_mask_hides_nothing(name, dtype, use, value):
    assert set(generated(name, dtype, (1, 8), use).flat) == {value}


def test_a_length_is_that_of_the_sequence():
    b = Builder()
    names = [b.input("mel", "fp32", (1, 4, 50)), b.input("mel_length", "int32", (1,))]
    names.append(b.input("cache", "fp32", (1, 640)))
    assert generate_inputs(b.function(names)).tensors["mel_length"].tolist() == [50]


def test_what_goes_into_a_logarithm_is_positive():
    assert generated("x", "fp32", (100,), lambda b, x: b.op("log", x=x)).min() > 0


def test_so_is_a_magnitude_that_is_guarded_by_an_epsilon():
    def use(b, x):
        return b.op("log", x=b.op("add", x=x, y=1e-7))

    assert generated("x", "fp32", (100,), use).min() > 0


def test_an_image_is_smooth_like_a_photograph():
    image = generated("x", "fp32", (1, 3, 64, 48), kind="image", color_space="RGB")
    assert np.array_equal(image, image.astype(np.uint8))
    assert image.std() > 40
    assert np.corrcoef(image[..., 1:].ravel(), image[..., :-1].ravel())[0, 1] > 0.6


@pytest.mark.parametrize("shape", [(1, 3, 32, 48), (2, 32, 48, 3)])
def test_so_is_a_tensor_that_is_named_as_one(shape):
    pixels = generated("inputImage", "fp32", shape)
    assert pixels.shape == shape
    assert 0 <= pixels.min() < pixels.max() <= 1
    assert np.corrcoef(pixels[:, :, 1:].ravel(), pixels[:, :, :-1].ravel())[0, 1] > 0.5
    assert generated("image_features", "fp32", shape).min() < 0


def test_seeds_and_shapes():
    b = Builder()
    flexible = {"shape_range": ((1, 1), (1, 9)), "default_shape": (1, 4)}
    function = b.function([b.input("x", "fp16", (1, None), **flexible)])
    (sample,) = read_samples(function, None)
    x = sample.tensors["x"]
    assert (sample.generated, x.shape, x.dtype) == (True, (1, 4), np.float32)
    assert "generated with seed 0: x as normal noise" in sample.notes[0]
    assert np.array_equal(x, generate_inputs(function).tensors["x"])
    assert not np.array_equal(x, generate_inputs(function, seed=1).tensors["x"])
    assert generate_inputs(function, shapes={"x": (1, 9)}).tensors["x"].shape == (1, 9)
    with pytest.raises(InputError, match=r"expected fp16\[1, 1\.\.9\]"):
        generate_inputs(function, shapes={"x": (1, 10)})
