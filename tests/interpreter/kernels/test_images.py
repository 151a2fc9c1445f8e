import numpy as np
import pytest

torch = pytest.importorskip("torch")
F, T = torch.nn.functional, torch.tensor

RAMP = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)


@pytest.mark.parametrize("factors", [(2, 3), (1.3, 0.5)])
def test_upsampling(calc, close, normal, factors):
    x, size = normal(2, 2, 10, 7), (round(10 * factors[0]), int(7 * factors[1]))
    scales = dict(zip(("scale_factor_height", "scale_factor_width"), factors, strict=True))
    close(calc("upsample_nearest_neighbor", x=x, **scales), F.interpolate(T(x), size))
    for align in (False, True):
        want = F.interpolate(T(x), size, mode="bilinear", align_corners=align)
        close(calc("upsample_bilinear", x=x, align_corners=align, **scales), want)


def test_nearest_resizing_uses_pixel_centres(calc, close, normal):
    x = normal(1, 2, 4, 6)
    want = F.interpolate(T(x), (7, 5), mode="nearest-exact")
    close(calc("resize_nearest_neighbor", x=x, target_size_height=7, target_size_width=5), want)
    mode = {"resized_dims": np.uint32(2), "interpolation_mode": "NEAREST_NEIGHBOR"}
    close(calc("resize", x=x, shape=[9, 7, 5], **mode), want)


@pytest.mark.parametrize(
    ("mode", "want"),
    [
        ("DEFAULT", [0, 0.4, 0.8, 1, 1]),
        ("STRICT_ALIGN_CORNERS", [0, 0.25, 0.5, 0.75, 1]),
        ("STRICT_ALIGN_CORNERS", [0]),
        ("ALIGN_CORNERS", [0.5]),
        ("OFFSET_CORNERS", [0.1, 0.3, 0.5, 0.7, 0.9]),
        ("UNALIGN_CORNERS", [0, 0.1, 0.5, 0.9, 1]),
    ],
)
def test_sampling_modes(calc, close, mode, want):
    image = {"x": [[[0.0, 1.0]]], "sampling_mode": mode}
    close(calc("resize_bilinear", target_size_width=len(want), **image), [[want]])
    close(calc("resize", shape=[0, len(want)], resized_dims=np.uint32(2), **image), [[want]])


@pytest.mark.parametrize(
    ("box", "parameters", "want"),
    [
        ([0, 1, 2, 3], {}, [[1, 3], [9, 11]]),
        ([2, 3, 0, 1], {}, [[11, 9], [3, 1]]),
        ([1, 0, 3, 2], {"box_coordinate_mode": "CORNERS_WIDTH_FIRST"}, [[1, 3], [9, 11]]),
        ([2, 1, 2, 2], {"box_coordinate_mode": "CENTER_SIZE_WIDTH_FIRST"}, [[1, 3], [9, 11]]),
        ([0, 2, 4, 6], {"spatial_scale": 0.5}, [[1, 3], [9, 11]]),
        ([0, 0, 2, 1], {"normalized_coordinates": True, "pad_value": -1.0}, [[0, 3], [-1, -1]]),
        ([0, 0, 2, 2], {"sampling_mode": "OFFSET_CORNERS"}, [[2.5, 3.5], [6.5, 7.5]]),
    ],
)
def test_crop_resize(calc, close, box, parameters, want):
    options = {"target_height": 2, "target_width": 2, "sampling_mode": "ALIGN_CORNERS"} | parameters
    close(calc("crop_resize", x=RAMP, boxes=np.float32([box]), **options), [[want]])


def test_a_region_applies_to_every_image_unless_it_names_one(calc, close):
    images = np.concatenate([RAMP, -RAMP])
    for region, want in (([1, 1, 1, 1], [5, -5]), ([1, 1, 1, 1, 1], [-5])):
        have = calc("crop_resize", 16, x=images, roi=np.float32(region).reshape(1, 1, -1, 1, 1))
        close(have, np.reshape(want, (1, -1, 1, 1, 1)))


@pytest.mark.parametrize("sampling", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("padding", "align", "theirs"),
    [
        ("constant", False, "zeros"),
        ("border", True, "border"),
        ("reflection", True, "reflection"),
        ("symmetric", False, "reflection"),
    ],
)
def test_resample(calc, close, normal, sampling, padding, align, theirs):
    x, grid = normal(2, 3, 4, 5), 2 * normal(2, 6, 7, 2)
    modes = {"sampling_mode": sampling, "padding_mode": padding, "align_corners": align}
    modes |= {"padding_value": 0.0, "coordinates_mode": "normalized_zero_to_one"}
    want = F.grid_sample(T(x), T(grid), sampling, theirs, align)
    close(calc("resample", x=x, coordinates=(grid + 1) / 2, **modes), want)


def test_affine(calc, close, normal):
    x, theta = normal(2, 3, 4, 5), normal(2, 2, 3)
    modes = {"sampling_mode": "bilinear", "padding_mode": "constant", "padding_value": 0.0}
    modes |= {"coordinates_mode": "normalized_minus_one_to_one", "align_corners": True}
    size = {"output_height": 3, "output_width": 6}
    want = F.grid_sample(T(x), F.affine_grid(T(theta), (2, 3, 3, 6), True), align_corners=True)
    close(calc("affine", x=x, transform_matrix=theta.reshape(2, 6), **size, **modes), want)


BOXES = np.float32([[[0, 0, 2, 2], [0.1, 0, 2, 2], [9, 9, 2, 2]]])
SCORES = np.float32([[[0.5, 0], [0, 0.9], [0.2, 0]]])


@pytest.mark.parametrize(
    ("per_class", "least", "want"),
    [(False, 0.0, [1, 2]), (True, 0.0, [1, 0, 2]), (True, 0.3, [1, 0]), (False, 1.0, [1])],
)
def test_non_maximum_suppression(calc, per_class, least, want):
    options = {"iou_threshold": 0.5, "max_boxes": 4, "per_class_suppression": per_class}
    boxes, _, indices, count = calc(
        "non_maximum_suppression", 16, boxes=BOXES, scores=SCORES, score_threshold=least, **options
    )
    spare = 4 - len(want)
    assert (indices.tolist(), count.tolist()) == ([want + [-1] * spare], [len(want)])
    assert boxes[0].tolist() == BOXES[0, want].tolist() + [[0] * 4] * spare


def test_from_ios_17_boxes_are_the_last_axis(calc, close):
    operands = {"boxes": BOXES.mT, "scores": SCORES.mT, "iou_threshold": 0.5, "max_boxes": 2}
    _, scores, _ = calc("non_maximum_suppression", **operands)
    close(scores, SCORES[:, [1, 2]].mT)
