"""The weighted F-measure (Margolin et al., 2014)."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from salnet.metrics.distances import (
    MAX_DISTANCE,
    SEGMENT_LENGTH,
    RowSearch,
    compute_column_distances,
)
from salnet.metrics.inputs import Maps, Masks, get_value_range
from salnet.metrics.measures import EPS, Scores

_RADIUS = 3
_MAX_NEAREST_OFFSET = 4  # a pixel within the kernel's reach is at most √18 from the foreground
_GAUSSIAN = np.exp(-(np.arange(-_RADIUS, _RADIUS + 1) ** 2) / (2 * 5**2))
_GAUSSIAN /= _GAUSSIAN.sum()
_TILE_SIZE, _MAX_TILE_COUNT = 8, 256  # a row of a boolean tile is one uint64
_GAUSSIAN_BAND = np.array([np.convolve(row, _GAUSSIAN) for row in np.eye(_TILE_SIZE)])
_WEIGHT_BY_SQUARED_DISTANCE = 2 - 0.5 ** (np.sqrt(np.arange(MAX_DISTANCE**2 + 1)) / 5)
_MIN_CROPPED_PIXELS = 2**15
_MAX_SEGMENT_COUNT = 4096  # per search, which bounds its memory


def compute_weighted_f(maps: Maps, masks: Masks, normalize: bool) -> Scores:
    """(B,). An empty mask scores 0."""
    foreground_counts = np.array(list(map(np.count_nonzero, masks)))
    if not foreground_counts.any():
        return np.zeros(len(maps))
    maps = maps if maps.dtype == np.uint8 else maps.astype(np.float64, copy=False)
    low, high = (x[:, None, None] for x in get_value_range(maps, normalize))
    # Errors stay in the maps' own units, and are normalized after summation.
    excess = (maps - low) * ~masks
    if masks[0].size >= _MIN_CROPPED_PIXELS:
        box = _find_bounding_box((excess > 0) | masks)
        maps, masks, excess = maps[box], masks[box], excess[box]
    column_distances = compute_column_distances(masks)
    search, span = RowSearch(column_distances), (high - low).ravel()
    false_positives = _sum_false_positives(excess, search) / span
    false_negatives = _sum_false_negatives(high - maps, masks, column_distances, search) / span

    true_positives = foreground_counts - false_negatives
    recall = true_positives / np.maximum(foreground_counts, 1)
    precision = true_positives / (true_positives + false_positives + EPS)
    return 2 * recall * precision / (recall + precision + EPS)


def _sum_false_positives(errors: NDArray[Any], search: RowSearch) -> Scores:
    """A background error (B, H, W) weighs more the farther it is from the foreground."""
    count, height, width = errors.shape
    segments_per_row = -(-width // SEGMENT_LENGTH)
    segments = np.zeros((count, height, segments_per_row * SEGMENT_LENGTH), errors.dtype)
    segments[..., :width] = errors
    segments = segments.reshape(-1, SEGMENT_LENGTH)
    words = (segments != 0).view(np.uint64)
    nonzero, totals = np.flatnonzero(words[:, 0] | words[:, 1]), np.zeros(count)
    for start in range(0, len(nonzero), _MAX_SEGMENT_COUNT):
        indices = nonzero[start : start + _MAX_SEGMENT_COUNT]
        rows, columns = np.divmod(indices, segments_per_row)
        squared_distances = search.compute_squared_distances(rows, columns * SEGMENT_LENGTH)
        weighted = _WEIGHT_BY_SQUARED_DISTANCE.take(squared_distances, mode="clip")
        weighted *= segments.take(indices, axis=0).T
        totals += np.bincount(rows // height, weighted.sum(axis=0), count)
    return totals


def _sum_false_negatives(
    errors: NDArray[Any], masks: Masks, column_distances: NDArray[np.uint8], search: RowSearch
) -> Scores:
    """A foreground error (B, H, W) weighs less among correct pixels. This overwrites `errors`."""
    height, width = masks.shape[1:]
    errors *= masks
    is_error = errors > 0
    if not is_error.any():
        return np.zeros(len(masks))

    # A background pixel under the kernel takes the error of its nearest foreground pixel.
    indices = np.flatnonzero(_dilate_pixels(is_error) > masks)
    sources = indices + search.find_nearest_offsets(*np.divmod(indices, width), _MAX_NEAREST_OFFSET)
    row_offsets = column_distances.take(sources, mode="clip").astype(np.intp)
    above = sources - row_offsets * width
    is_above = (sources // width % height >= row_offsets) & masks.take(above, mode="clip")
    extended = errors.copy()
    sources = np.where(is_above, above, sources + row_offsets * width)
    extended.put(indices, errors.take(sources, mode="clip"))
    return _sum_smoothed_errors(errors, extended)


def _dilate_pixels(pixels: Masks) -> Masks:
    """A superset of the dilation by the kernel's 7×7 square: shifts wrap around the row ends."""
    result, width = pixels.ravel(), pixels.shape[2]
    for step in (1, _RADIUS - 1, width, (_RADIUS - 1) * width):
        source, result = result, result.copy()
        result[step:] |= source[:-step]
        result[:-step] |= source[step:]
    return result.reshape(pixels.shape)


def _sum_smoothed_errors(errors: NDArray[Any], extended: NDArray[Any]) -> Scores:
    """The sum of min(errors, Gaussian filter of `extended` with zero padding), from (B, H, W).

    Only tiles that hold an error are filtered, as products with a band matrix.
    """
    count, height, width = errors.shape
    grid = count, -(-height // _TILE_SIZE), -(-width // _TILE_SIZE)
    tiles, windows = (_split_tiles(x, grid, r) for x, r in ((errors, 0), (extended, _RADIUS)))
    rows = tiles.swapaxes(2, 3).reshape(count, grid[1], _TILE_SIZE, -1).max(axis=2)
    nonzero, totals = np.flatnonzero((rows != 0).view(np.uint64)), np.zeros(count)
    for start in range(0, len(nonzero), _MAX_TILE_COUNT):
        selected = np.unravel_index(nonzero[start : start + _MAX_TILE_COUNT], grid)
        pixels = windows[selected].astype(np.float64, copy=False)
        smoothed = (_GAUSSIAN_BAND @ pixels).reshape(-1, pixels.shape[2]) @ _GAUSSIAN_BAND.T
        smoothed = smoothed.reshape(len(pixels), -1)
        np.minimum(smoothed, tiles[selected].reshape(smoothed.shape), out=smoothed)
        totals += np.bincount(selected[0], smoothed.sum(axis=1), count)
    return totals


def _split_tiles(pixels: NDArray[Any], grid: tuple[int, ...], margin: int) -> NDArray[Any]:
    """(B, rows, columns, size, size): a view of the zero-padded tiles, each with a margin."""
    count, height, width = pixels.shape
    padded = np.zeros((count, *(n * _TILE_SIZE + 2 * margin for n in grid[1:])), pixels.dtype)
    padded[:, margin : margin + height, margin : margin + width] = pixels
    item_step, *steps = padded.strides
    strides = item_step, *(step * _TILE_SIZE for step in steps), *steps
    return as_strided(padded, (*grid, *[_TILE_SIZE + 2 * margin] * 2), strides)


def _find_bounding_box(pixels: Masks) -> tuple[slice, ...]:
    """The box around the true pixels of a whole batch, grown by the kernel's radius."""
    union = pixels[0] if len(pixels) == 1 else pixels.any(axis=0)
    spans = (np.flatnonzero(union.any(axis)) for axis in (1, 0))
    return slice(None), *(slice(max(s[0] - _RADIUS, 0), s[-1] + _RADIUS + 1) for s in spans)
