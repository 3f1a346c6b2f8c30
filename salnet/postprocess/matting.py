"""Full-resolution alpha and foreground color, from a small saliency map and its image.

The edge refiner predicts alpha on a grid of cells, at up to 2.7 times the map's resolution.
In the cells on the edge, each pixel is then treated as a mixture of the local foreground and
background colors. No other pixel is computed on, so time and memory are linear in the pixel count.
"""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.postprocess.colors import estimate_local_colors
from salnet.postprocess.refinement import Bytes, Floats, refine_alpha
from salnet.postprocess.refiner_runtime import get_refiner_function
from salnet.postprocess.tiles import Tile, find_bounding_tile

if TYPE_CHECKING:
    from salnet.layers import EdgeRefiner

_MAX_REFINEMENT_SCALE = 2.7  # of the cell grid to the map, within the refiner's training range
_EDGE_SEARCH_RADIUS = 3  # how many cells color can move the refiner's edge by
_NOISE_VARIANCE = 3 * 2.0**2  # of a flat color, in 8-bit levels, summed over the channels
_MIN_SEPARATION = 100  # the squared contrast over variance above which color corrects the refiner
_MIN_ALPHA = 4  # a corrected alpha below this many 8-bit levels is noise
_MAX_DETAIL_GAIN = 4  # a pixel's opacity and transparency are at most this multiple of its cell's
_STRIP_PIXELS = 2**18  # rendered at once, to stay in the cache


class _EdgeCells(NamedTuple):
    """The color model of N cells, in row-major order. Colors are in 8-bit levels."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    foreground: Floats
    """(3, N)"""
    background: Floats
    """(3, N)"""
    slope: Floats
    """(3, N), the derivative of alpha by color"""

    def select(self, index: slice | NDArray[np.intp]) -> _EdgeCells:
        fields: list[Any] = [np.ascontiguousarray(field[..., index]) for field in self]
        return _EdgeCells(*fields)


def compute_cutout(
    image: Image.Image, saliency: Floats, refiner: EdgeRefiner | None = None
) -> Image.Image:
    """The object in RGBA, with straight alpha. Transparent pixels keep no color of `image`.

    Args:
        image: an RGB image.
        saliency: (h, w) in [0, 1], at the network's own size.
        refiner: runs on its own device, in place of the bundled refiner on the CPU.
    """
    cell_size = math.ceil(max(image.size) / (_MAX_REFINEMENT_SCALE * max(saliency.shape)))
    cell_colors = np.asarray(image.reduce(cell_size))
    cell_alpha = refine_alpha(cell_colors, saliency, get_refiner_function(refiner))
    edge, cell_alpha = _fit_edge_cells(cell_colors, cell_alpha)
    is_visible = cell_alpha > 0
    is_visible[edge.rows, edge.columns] = True

    cutout = Image.new("RGBA", image.size)
    row_count = max(1, _STRIP_PIXELS // (image.width * cell_size))
    for top in range(0, len(cell_alpha), row_count):
        if (tile := find_bounding_tile(is_visible[top : top + row_count], top)) is None:
            continue
        box = tile.scale(cell_size)
        strip = _read_visible_pixels(image, box, is_visible[tile.slices])
        # A view with one (cell_size, cell_size, 4) block per cell.
        blocks = strip.reshape(-1, cell_size, tile.right - tile.left, cell_size, 4).swapaxes(1, 2)
        cells = edge.select(slice(*edge.rows.searchsorted([tile.top, tile.bottom])))
        index = cells.rows - tile.top, cells.columns - tile.left
        blocks[index] = _unmix_blocks(blocks[index], cells, cell_colors, cell_alpha)
        cutout.paste(Image.fromarray(strip), (box.left, box.top))
    return cutout


def _fit_edge_cells(colors: Bytes, alpha: Bytes) -> tuple[_EdgeCells, Bytes]:
    """The cells on the edge of `alpha`, and `alpha` corrected where the colors determine it."""
    min_alpha, max_alpha = _compute_local_range(alpha, _EDGE_SEARCH_RADIUS)
    index = np.divmod(np.flatnonzero((max_alpha > 0) & (min_alpha < 255)), alpha.shape[1])
    foreground = estimate_local_colors(colors, alpha, min_alpha, *index)
    background = estimate_local_colors(colors, ~alpha, ~max_alpha, *index)
    contrast = foreground.mean - background.mean
    squared_contrast = (contrast * contrast).sum(0) + 1e-3
    variance = (foreground.variance + background.variance) / 2 + _NOISE_VARIANCE

    # Between two flat colors, the projection on the line through them is exact.
    difference = colors[index].T - background.mean
    projection = ((difference * contrast).sum(0) / squared_contrast).clip(0, 1)
    residual = np.square(difference - projection * contrast).sum(0)
    confidence = (1 - _MIN_SEPARATION * (variance + residual) / squared_contrast).clip(0)
    corrected = alpha[index] + confidence * (255 * projection - alpha[index])
    corrected[corrected < _MIN_ALPHA] = 0
    alpha = alpha.copy()
    alpha[index] = corrected.clip(min_alpha[index], max_alpha[index]) + 0.5

    slope = contrast / (squared_contrast + variance)  # texture makes color a weaker cue
    cells = _EdgeCells(*index, foreground.mean, background.mean, slope)
    min_alpha, max_alpha = _compute_local_range(alpha, 1)  # the reach of bilinear interpolation
    is_mixed = (max_alpha[index] > 0) & (min_alpha[index] < 255)
    return cells.select(np.flatnonzero(is_mixed)), alpha


def _compute_local_range(values: Bytes, radius: int) -> tuple[Bytes, Bytes]:
    """The minimum and maximum within `radius`. For a small one, SciPy's filters are far slower."""
    bounds = []
    for function in (np.minimum, np.maximum):
        bound = np.pad(values, radius, "edge")
        for _ in range(2 * radius):
            bound = function(bound[:-1], bound[1:])
            bound = function(bound[:, :-1], bound[:, 1:])
        bounds.append(bound)
    return bounds[0], bounds[1]


def _read_visible_pixels(image: Image.Image, box: Tile, is_visible: NDArray[np.bool_]) -> Bytes:
    """RGBA (H, W, 4) of `box`: opaque in the cells where `is_visible`, and zero in the others."""
    strip = image.crop((box.left, box.top, box.right, box.bottom))
    strip.putalpha(255)
    cell_size = strip.height // len(is_visible)
    words = np.asarray(strip).view(np.uint32).reshape(len(is_visible), cell_size, -1)
    words = words * is_visible.repeat(cell_size, axis=1)[:, None]
    return words.view(np.uint8).reshape(strip.height, strip.width, 4)


def _unmix_blocks(blocks: Bytes, cells: _EdgeCells, cell_colors: Bytes, cell_alpha: Bytes) -> Bytes:
    """Replace the image's pixels in `blocks` (N, S, S, 4) with foreground color and alpha."""
    count, cell_size = blocks.shape[:2]
    # The cells go on the last axis, over which NumPy broadcasts fastest.
    color = blocks.reshape(count, cell_size**2, 4).T[:3].astype(np.float32, order="C")
    if cell_size == 1:
        alpha = np.divide(cell_alpha[None, cells.rows, cells.columns], 255, dtype=np.float32)
    else:
        alpha = _upsample_alpha(color, cells, cell_colors, cell_alpha)
    foreground, background = cells.foreground[:, None], cells.background[:, None]
    # What the mixture leaves unexplained goes to the foreground, as far as that is visible.
    color = foreground + alpha * (color - background - alpha * (foreground - background))
    pixels = np.empty((4, *alpha.shape), np.uint8)
    pixels[:3], pixels[3] = color.clip(0, 255) + 0.5, 255 * alpha + 0.5
    pixels[:3] *= pixels[3] > 0
    return pixels.T.reshape(blocks.shape)


def _upsample_alpha(
    color: Floats, cells: _EdgeCells, cell_colors: Bytes, cell_alpha: Bytes
) -> Floats:
    """Alpha (S², N): the cells' own, interpolated, plus the detail of `color` (3, S², N)."""
    height, width = cell_alpha.shape
    offsets = np.array([[-1], [0], [1]])
    rows = (cells.rows + offsets).clip(0, height - 1)
    neighbors = (rows[:, None] * width + (cells.columns + offsets).clip(0, width - 1)).reshape(
        9, -1
    )
    weights = _get_bilinear_weights(math.isqrt(color.shape[1]))
    smooth = weights @ (cell_alpha.take(neighbors) / np.float32(255))
    neighbor_colors = np.moveaxis(cell_colors.reshape(-1, 3).take(neighbors, axis=0), 2, 0)
    slope = cells.slope[:, None]
    detail = (slope * color).sum(0) - weights @ (slope * neighbor_colors).sum(0)
    bounds = 1 - _MAX_DETAIL_GAIN * (1 - smooth), _MAX_DETAIL_GAIN * smooth
    return (smooth + detail).clip(*bounds).clip(0, 1)


@cache
def _get_bilinear_weights(cell_size: int) -> Floats:
    """(cell_size², 9), from the 3×3 cells around a cell to its pixels."""
    position = (np.arange(cell_size)[:, None] + 0.5) / cell_size - 0.5
    tent = (1 - np.abs(position - [-1, 0, 1])).clip(0)
    return np.kron(tent, tent).astype(np.float32)
