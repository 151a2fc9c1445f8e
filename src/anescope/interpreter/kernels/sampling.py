"""Reading an image at arbitrary points."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from anescope.interpreter.kernels.checks import choose, require_room
from anescope.interpreter.registry import kernel
from anescope.interpreter.values import Array


def _mirrored(points: Array, low: float, high: float) -> Array:
    span = high - low
    return high - np.abs((points - low) % (2 * span) - span) if span else np.zeros_like(points)


# Each brings points back onto an axis whose last pixel is at `last`, apart from `constant`.
_PADDINGS: Mapping[str, Callable[[Array, int], Array]] = {
    "constant": lambda points, last: points,
    "border": lambda points, last: np.clip(points, 0, last),
    "reflection": lambda points, last: _mirrored(points, 0, last),
    "symmetric": lambda points, last: np.clip(_mirrored(points, -0.5, last + 0.5), 0, last),
}

Taps = list[tuple[Array, Array]]
"""Along one axis, the pixels that each point draws on, and their weights."""


def _bilinear(points: Array) -> Taps:
    below = np.floor(points)
    return [(below, 1 - (points - below)), (below + 1, points - below)]


def _nearest(points: Array) -> Taps:
    return [(np.rint(points), np.ones_like(points))]


def _in_pixels(points: Array, size: int, coordinates_mode: str, align_corners: bool) -> Array:
    lows = {"unnormalized": None, "normalized_minus_one_to_one": -1, "normalized_zero_to_one": 0}
    low = choose(lows, "coordinates_mode", coordinates_mode)
    if low is None:
        return points
    fraction = (points - low) / (1 - low)
    return fraction * (size - 1) if align_corners else fraction * size - 0.5


@kernel("resample")
def resample(
    x: Array,
    coordinates: Array,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Array:
    taps = choose({"bilinear": _bilinear, "nearest": _nearest}, "sampling_mode", sampling_mode)
    bring_back = choose(_PADDINGS, "padding_mode", padding_mode)
    _, channels, height, width = x.shape
    columns, rows = (
        taps(bring_back(_in_pixels(points, size, coordinates_mode, align_corners), size - 1))
        for points, size in zip(
            np.moveaxis(coordinates.astype(np.float32), -1, 0), (width, height), strict=True
        )
    )
    shape = (len(x), *coordinates.shape[1:3], channels)
    require_room(shape)
    result, images = np.zeros(shape, np.float32), np.arange(len(x))[:, None, None]
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        down, across = (np.where(inside, at, 0).astype(np.intp) for at in (row, column))
        pixels = x[images, :, down, across]
        weight = (row_weight * column_weight)[..., None]
        result += weight * np.where(inside[..., None], pixels, padding_value)
    return np.moveaxis(result, -1, 1)


@kernel("affine")
def affine(
    x: Array,
    transform_matrix: Array,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Array:
    """MIL defines this only for coordinates from -1 to 1."""
    require_room([len(transform_matrix), output_height, output_width, 3])
    across, down = (
        np.linspace(-1, 1, size) * (1 if align_corners else 1 - 1 / size)
        for size in (output_width, output_height)
    )
    grid = np.stack(np.broadcast_arrays(across, down[:, None], 1), -1)
    coordinates = grid @ transform_matrix.reshape(-1, 1, 2, 3).mT
    return resample(
        x, coordinates, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners
    )
