"""The local foreground and background colors along an object's edge."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

type Floats = NDArray[np.float32]

_MAX_GRID_SIZE = 192  # samples along the image's longer side
_NARROW_WINDOW, _WIDE_WINDOW = 5, 25  # in samples
_WIDE_WEIGHT = 0.02


class ColorDistribution(NamedTuple):
    mean: Floats
    """(3, N), in 8-bit levels"""
    variance: Floats
    """(N,), summed over the channels"""


def estimate_local_colors(
    pixels: NDArray[np.uint8],
    opacity: NDArray[np.uint8],
    min_opacity: NDArray[np.uint8],
    rows: NDArray[np.intp],
    columns: NDArray[np.intp],
) -> ColorDistribution:
    """The colors of one layer, foreground or background, near the N positions (`rows`, `columns`).

    Args:
        pixels: (H, W, 3).
        opacity: (H, W), the layer's fraction of each pixel.
        min_opacity: (H, W), the minimum of `opacity` around each pixel.
    """
    # Pixels are subsampled, not averaged, so that the variance stays that of single pixels.
    stride = math.ceil(max(opacity.shape) / _MAX_GRID_SIZE)
    colors = np.moveaxis(pixels[::stride, ::stride], 2, 0).astype(np.float32, order="C")
    definite, likely = (x[::stride, ::stride] / np.float32(255) for x in (min_opacity, opacity))
    # A part too thin to have a definite interior falls back on its most opaque pixels.
    weight = definite**8 + 1e-4 * likely**4 + 1e-9
    moments = np.stack([weight, *(weight * colors), weight * (colors * colors).sum(0)])
    narrow = ndimage.uniform_filter(moments, _NARROW_WINDOW, axes=(1, 2))
    wide = ndimage.uniform_filter(narrow, _WIDE_WINDOW, axes=(1, 2))
    moments = _sample_bilinearly(narrow + _WIDE_WEIGHT * wide, rows, columns, stride)
    mean, mean_square = moments[1:4] / moments[0], moments[4] / moments[0]
    return ColorDistribution(mean, (mean_square - (mean * mean).sum(0)).clip(0))


def _sample_bilinearly(
    grid: Floats, rows: NDArray[np.intp], columns: NDArray[np.intp], stride: int
) -> Floats:
    """(C, N) from `grid` (C, h, w), whose samples are `stride` pixels apart."""
    grid = np.pad(grid, ((0, 0), (0, 1), (0, 1)), "edge")
    width, values = grid.shape[2], grid.reshape(len(grid), -1)
    index = rows // stride * width + columns // stride
    down, right = (np.divide(x % stride, stride, dtype=np.float32) for x in (rows, columns))
    upper, lower = (
        values.take(start, 1) * (1 - right) + values.take(start + 1, 1) * right
        for start in (index, index + width)
    )
    return upper * (1 - down) + lower * down
