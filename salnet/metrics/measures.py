"""The metrics' definitions, on the statistics of a batch of maps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from salnet.metrics.statistics import ADAPTIVE_INDEX, HALF_INDEX, Statistics

EPS = float(np.spacing(1))
_BETA_SQUARED = 0.3
Scores = NDArray[np.float64]


def compute_metrics(statistics: Statistics) -> tuple[dict[str, Scores], Scores]:
    """Each map's scores (B,), and its precision, recall, F and E at each threshold (4, B, 256)."""
    counts, sums = statistics.counts.sum(axis=1), statistics.sums.sum(axis=1)
    (background, foreground), (background_sum, foreground_sum) = counts.T, sums.T
    false_positives, true_positives = statistics.positives[:, 0], statistics.positives[:, 1]
    positives = true_positives + false_positives
    curves = precision, recall, f, e = np.empty((4, *positives.shape))
    np.divide(true_positives, np.maximum(positives, 1), out=precision)
    np.divide(true_positives, np.maximum(foreground, 1)[:, None], out=recall)
    f[:] = compute_f_score(precision, recall)
    e[:] = _compute_e_measure(true_positives, positives, foreground[:, None], background[:, None])
    intersection, excess = true_positives[:, HALF_INDEX], false_positives[:, HALF_INDEX]
    scores = {
        "mae": (background_sum + foreground - foreground_sum) / (background + foreground),
        "s_measure": _compute_s_measure(statistics, counts, sums),
        "adaptive_f": f[:, ADAPTIVE_INDEX],
        "adaptive_e": e[:, ADAPTIVE_INDEX],
        "iou": intersection / np.maximum(foreground + excess, 1),
        "dice": 2 * intersection / np.maximum(foreground + intersection + excess, 1),
        "ber": 1 - (recall[:, HALF_INDEX] + (background - excess) / np.maximum(background, 1)) / 2,
    }
    return scores, curves[..., :256]


def compute_f_score(precision: NDArray[Any], recall: NDArray[Any]) -> NDArray[Any]:
    denominator = np.maximum(_BETA_SQUARED * precision + recall, 1e-300)
    return (1 + _BETA_SQUARED) * precision * recall / denominator


def _compute_e_measure(
    true_positives: Scores, positives: Scores, foreground: Scores, background: Scores
) -> Scores:
    """E-measure (Fan et al., 2018). A binary map and a mask agree or differ in only four ways."""
    size = foreground + background
    negatives = size - positives
    total = np.zeros_like(positives)
    for map_bias, true_count, count in (
        (negatives / size, true_positives, positives),
        (positives / -size, foreground - true_positives, negatives),
    ):
        map_energy = map_bias**2
        for mask_bias, pixel_count in (
            (background / size, true_count),
            (foreground / -size, count - true_count),
        ):
            alignment = map_bias * (2 * mask_bias)
            alignment /= map_energy + (mask_bias**2 + EPS)
            alignment += 1
            total += alignment**2 * pixel_count
    total /= 4
    np.copyto(total, negatives, where=foreground == 0)
    np.copyto(total, positives, where=background == 0)
    return total / np.maximum(size - 1, 1)


def _compute_s_measure(statistics: Statistics, counts: Scores, sums: Scores) -> Scores:
    """S-measure (Fan et al., 2017): the mean of an object-aware and a region-aware similarity."""
    means = sums / np.maximum(counts, 1)
    means[:, 0] = 1 - means[:, 0]
    deviation = np.sqrt(statistics.class_deviations / np.maximum(counts - 1, 1))
    objects = (counts * 2 * means / (means**2 + 1 + deviation + EPS)).sum(axis=1)
    scores = np.maximum((objects + _sum_block_similarities(statistics)) / (2 * counts.sum(1)), 0)
    scores = np.where(counts[:, 0] == 0, means[:, 1], scores)
    return np.where(counts[:, 1] == 0, means[:, 0], scores)


def _sum_block_similarities(statistics: Statistics) -> Scores:
    """(B,): each block's structural similarity, weighted by its pixel count."""
    background, foreground = statistics.counts[..., 0], statistics.counts[..., 1]
    size, foreground_sum = background + foreground, statistics.sums[..., 1]
    divisor, degrees_of_freedom = np.maximum(size, 1), np.maximum(size - 1, 1)
    x, y = (statistics.sums[..., 0] + foreground_sum) / divisor, foreground / divisor
    covariance = (foreground_sum - foreground * x) / degrees_of_freedom
    variances = (statistics.block_deviations + foreground * (1 - y)) / degrees_of_freedom
    similarity = 4 * x * y * covariance / ((x**2 + y**2) * variances + EPS)
    # Where the mask is flat, the covariance is zero.
    similarity = np.where(
        background * foreground == 0, statistics.block_deviations == 0, similarity
    )
    return (size * similarity).sum(axis=1)
