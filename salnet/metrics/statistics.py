"""The counts and sums that determine MAE, S, and every F and E of each map in a batch.

An 8-bit map has 256 values, so one histogram over (block, class, value) gives them all, and
normalization is applied to 256 entries. Float maps are summed pixel by pixel.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.metrics.inputs import Maps, Masks, get_value_range, normalize_values

ADAPTIVE_INDEX, HALF_INDEX = 256, 257
_POWERS = np.arange(256.0)[:, None] ** np.arange(3)
# Below these sizes, the cost of further calls exceeds their gain.
_MIN_SPARSE_PIXELS, _MIN_PILLOW_PIXELS = 2**16, 2**15


class Statistics(NamedTuple):
    """Blocks are the four around the mask's centroid. Classes are background, then foreground."""

    counts: NDArray[Any]
    """(B, block, class): pixels."""
    sums: NDArray[Any]
    """(B, block, class): the sum of the normalized map."""
    block_deviations: NDArray[Any]
    """(B, block): the sum of squared deviations from the block's mean."""
    class_deviations: NDArray[Any]
    """(B, class): the same from the class's mean."""
    positives: NDArray[Any]
    """(B, class, 258): pixels that pass thresholds 0 to 255, the adaptive one, and one half."""


def compute_statistics(maps: Maps, masks: Masks, normalize: bool) -> Statistics:
    splits = _find_block_splits(masks)
    if maps.dtype != np.uint8:
        return _summarize_pixels(maps, masks, splits, normalize)
    statistics, inexact = summarize_histograms(_count_blocks(maps, masks, splits), normalize)
    if inexact.any():
        exact = _summarize_pixels(maps[inexact], masks[inexact], splits[inexact], normalize)
        for field, rows in zip(statistics, exact, strict=True):
            field[inexact] = rows
    return statistics


def summarize_histograms(
    histograms: NDArray[np.float64], normalize: bool
) -> tuple[Statistics, NDArray[np.bool_]]:
    """The statistics of histograms (B, block, class, 256), and which of them (B,) are inexact.

    They are inexact where the published score depends on how a sum over the pixels rounds.
    """
    items = np.arange(len(histograms))
    by_class = histograms[:, 0] + histograms[:, 1] + histograms[:, 2] + histograms[:, 3]
    present = by_class[:, 0] + by_class[:, 1] > 0
    low, high = present.argmax(axis=1), 255 - present[:, ::-1].argmax(axis=1)
    is_scaled = (low != high) & normalize
    low, span = low * is_scaled, np.where(is_scaled, high - low, 255)

    # The count, sum and sum of squares are integers, and so exact.
    moments = (histograms.reshape(-1, 256) @ _POWERS).reshape(-1, 4, 2, 3)
    counts = moments[..., 0]
    sums = moments[..., 1] - counts * low[:, None, None]
    groups = np.concatenate([moments[:, :, 0] + moments[:, :, 1], moments.sum(axis=1)], axis=1)
    count, total, squares = groups[..., 0], groups[..., 1], groups[..., 2]
    divisor = np.maximum(count, 1)
    pivot = total // divisor  # subtracting it avoids cancellation
    remainder = total - pivot * count
    deviations = squares - pivot * (total + remainder) - remainder**2 / divisor

    threshold = np.minimum(2 * sums.sum(axis=(1, 2)) / counts.sum(axis=(1, 2)), span)
    first_levels = np.array([_get_first_levels(*key) for key in np.stack([low, span], 1).tolist()])
    first_levels[:, ADAPTIVE_INDEX] = low + np.ceil(threshold)
    at_least = np.zeros((len(items), 2, 257))
    np.cumsum(by_class[..., ::-1], axis=2, out=at_least[..., -2::-1])
    positives = at_least.take(
        first_levels[:, None] + 257 * np.arange(2 * len(items)).reshape(-1, 2, 1)
    )

    level = pivot[:, :4] - low[:, None]
    is_flat = (deviations[:, :4] == 0) & (level > 0) & (level < span[:, None])
    is_tied = (threshold % 1 == 0) & (threshold > 0) & (threshold < span)
    inexact = is_flat.any(axis=1) | (is_tied & present[items, first_levels[:, ADAPTIVE_INDEX]])
    deviations /= span[:, None] ** 2
    sums /= span[:, None, None]
    return Statistics(counts, sums, deviations[:, :4], deviations[:, 4:], positives), inexact


@lru_cache(maxsize=4096)
def _get_first_levels(low: int, span: int) -> NDArray[np.intp]:
    """(258,): the lowest 8-bit value that passes each threshold, except the adaptive one."""
    levels = normalize_values(np.arange(256, dtype=np.uint8), low, low + span)
    return np.r_[(levels * 255).searchsorted(np.arange(256)), 0, levels.searchsorted(0.5, "right")]


def _find_block_splits(masks: Masks) -> NDArray[np.intp]:
    """(B, 2): the first row of the lower blocks, and the first column of those on the right."""
    dtype = np.uint16 if max(masks.shape[1:]) < 2**16 else np.uint32  # narrow sums are faster
    profiles = [np.add.reduce(masks.view(np.uint8), axis, dtype=dtype) for axis in (2, 1)]
    moments = np.array([profile @ np.arange(profile.shape[1]) for profile in profiles])
    return np.rint(moments / np.maximum(profiles[0].sum(axis=1), 1)).astype(np.intp).T + 1


def _get_block(split: NDArray[np.intp], index: int) -> tuple[slice, ...]:
    """The rows and columns of a block. Blocks are numbered in reading order."""
    sides = zip(split.tolist(), divmod(index, 2), strict=True)
    return tuple(slice(start, None) if after else slice(start) for start, after in sides)


def _count_blocks(maps: Maps, masks: Masks, splits: NDArray[np.intp]) -> NDArray[np.float64]:
    """Histograms (B, block, class, 256) of uint8 maps."""
    count, height, width = maps.shape
    histograms = np.empty((count, 4, 2, 256))
    if height * width >= _MIN_SPARSE_PIXELS:
        for item in range(count):
            _count_large_blocks(maps[item], masks[item], splits[item], histograms[item])
        return histograms
    bins = masks * np.uint16(256)
    bins += maps
    bins += (np.arange(height) >= splits[:, :1])[:, :, None] * np.uint16(1024)
    bins += (np.arange(width) >= splits[:, 1:])[:, None] * np.uint16(512)
    for histogram, item_bins in zip(
        histograms.reshape(count, -1), bins.reshape(count, -1), strict=True
    ):
        histogram[:] = np.bincount(item_bins, minlength=2048)
    return histograms


def _count_large_blocks(
    values: NDArray[np.uint8], mask: Masks, split: NDArray[np.intp], histogram: NDArray[np.float64]
) -> None:
    """Most pixels of a map are exactly right, and those are counted by subtraction."""
    wrong_by_class = (values != 0) > mask, (values != 255) & mask
    for index in range(4):
        block = _get_block(split, index)
        foreground_count = np.count_nonzero(mask[block])
        for label, count in enumerate((mask[block].size - foreground_count, foreground_count)):
            wrong_values = values[block][wrong_by_class[label][block]]
            histogram[index, label] = _count_values(wrong_values)
            histogram[index, label, 255 * label] = count - len(wrong_values)


def _count_values(values: NDArray[np.uint8]) -> NDArray[np.int64]:
    if len(values) < _MIN_PILLOW_PIXELS:
        return np.bincount(values, minlength=256)
    # A map is mostly long runs, on which one counter stalls. Pillow keeps one for each band.
    quads = len(values) // 4
    bands = Image.frombuffer("RGBA", (quads, 1), values, "raw", "RGBA", 0, 1).histogram()
    counts = np.fromiter(bands, np.int64, 1024).reshape(4, 256).sum(axis=0)
    return counts + np.bincount(values[4 * quads :], minlength=256)


def _summarize_pixels(
    maps: Maps, masks: Masks, splits: NDArray[np.intp], normalize: bool
) -> Statistics:
    count, height, width = maps.shape
    low, high = get_value_range(maps, normalize)
    values = normalize_values(maps, low[:, None, None], high[:, None, None])
    # One-hot (B, 2, H) and (B, W, 2), so that sums over blocks are matrix products.
    rows = np.eye(2)[:, (np.arange(height) >= splits[:, :1]).view(np.uint8)].swapaxes(0, 1)
    columns = np.eye(2)[(np.arange(width) >= splits[:, 1:]).view(np.uint8)]

    def sum_blocks(pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        return (rows @ pixels @ columns).reshape(count, 4)

    weights = masks.astype(np.float64)
    sizes = (rows.sum(axis=2)[:, :, None] * columns.sum(axis=1)[:, None]).reshape(count, 4)
    block_sums, inside_counts = sum_blocks(values), sum_blocks(weights)
    inside_sums = sum_blocks(buffer := values * weights)
    counts = np.stack([sizes - inside_counts, inside_counts], axis=2)
    sums = np.stack([block_sums - inside_sums, inside_sums], axis=2)

    means = (block_sums / np.maximum(sizes, 1)).reshape(count, 2, 2)
    np.matmul(rows.swapaxes(1, 2), means @ columns.swapaxes(1, 2), out=buffer)
    block_deviations = sum_blocks(np.square(np.subtract(values, buffer, out=buffer), out=buffer))
    # S tests a flat block's variance for exact zero, so its mean must round as NumPy's does.
    is_flat = (block_deviations < 1e-20 * sizes) & (block_sums > 0) & (block_sums < sizes)
    for item, index in np.argwhere(is_flat):
        block = values[item][_get_block(splits[item], index)]
        block_deviations[item, index] = np.square(block - block.mean()).sum()

    means = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    class_deviations = np.empty((count, 2))
    for label in (1, 0):
        np.subtract(values, means[:, label, None, None], out=buffer)
        buffer *= weights
        class_deviations[:, label] = np.vecdot(*[buffer.reshape(count, -1)] * 2)
        np.subtract(1, weights, out=weights)

    positives = np.empty((count, 2, 258))
    quantized = np.multiply(values, 255, out=buffer).astype(np.uint8)
    by_class = _count_blocks(quantized, masks, splits).sum(axis=1)
    np.cumsum(by_class[..., ::-1], axis=2, out=positives[..., 255::-1])
    threshold = np.minimum(2 * values.reshape(count, -1).mean(axis=1), 1)[:, None, None]
    for index, passes in ((ADAPTIVE_INDEX, values >= threshold), (HALF_INDEX, values > 0.5)):
        for label, selected in enumerate((passes > masks, passes & masks)):
            positives[:, label, index] = list(map(np.count_nonzero, selected))
    return Statistics(counts, sums, block_deviations, class_deviations, positives)
