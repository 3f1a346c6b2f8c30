"""The scores of a dataset, accumulated one batch at a time."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from salnet.errors import ConfigError, InputError
from salnet.metrics.inputs import (
    MAX_BATCH_PIXELS,
    MAX_BATCH_SIZE,
    Maps,
    Masks,
    iterate_batches,
    prepare_input_pairs,
)
from salnet.metrics.measures import Scores, compute_f_score, compute_metrics
from salnet.metrics.on_device import compute_device_statistics
from salnet.metrics.statistics import compute_statistics
from salnet.metrics.weighted import compute_weighted_f

METRIC_NAMES = (
    *("mae", "s_measure", "adaptive_f", "mean_f", "max_f", "max_f_of_mean_pr"),
    *("adaptive_e", "mean_e", "max_e", "weighted_f", "iou", "dice", "ber"),
)
_SUMMED_NAMES = ("mae", "s_measure", "adaptive_f", "adaptive_e", "iou", "dice", "ber", "weighted_f")
_CURVES_START = 1 + len(_SUMMED_NAMES)


class Curves(NamedTuple):
    """Means over the images. Entry t is for the normalized map thresholded at ≥ t of 255."""

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    f: NDArray[np.float64]
    e: NDArray[np.float64]


class Evaluator:
    """Keeps running sums, so its memory does not grow with the dataset.

    Args:
        weighted_f: whether to compute weighted F, which costs more than all the other metrics.
        normalize: whether to min–max normalize each map, as published scores do.
    """

    def __init__(self, weighted_f: bool = True, *, normalize: bool = True) -> None:
        self.weighted_f, self.normalize = weighted_f, normalize
        self.reset()

    @property
    def sums(self) -> NDArray[np.float64]:
        """The whole state as one vector, which is additive over images and processes."""
        self._flush_pending()
        return self._sums

    @property
    def count(self) -> int:
        """The number of images added."""
        return round(self.sums[0])

    def reset(self) -> Self:
        """Discard every image added so far."""
        self._sums = np.zeros(_CURVES_START + 4 * 256)
        self._pending: list[tuple[Maps, Masks]] = []
        self._pending_pixel_count = 0
        return self

    def update(self, prediction: Any, target: Any) -> Self:
        """Add one map, a batch, or a list of maps of any sizes. An error adds nothing."""
        if not self.weighted_f and (
            statistics := compute_device_statistics(prediction, target, self.normalize)
        ):
            self._add_scores(*compute_metrics(statistics))
            return self
        pairs = prepare_input_pairs(prediction, target)
        # Small maps are buffered, since a batch of them costs little more than one.
        self._pending_pixel_count += sum(maps.size for maps, _ in pairs)
        if self._pending_pixel_count < MAX_BATCH_PIXELS and len(self._pending) < MAX_BATCH_SIZE:
            self._pending += [(maps.copy(), masks) for maps, masks in pairs]
        else:
            self._pending += pairs
            self._flush_pending()
        return self

    def merge(self, other: Self) -> Self:
        """Add the images of `other`, as from another thread or process."""
        if (other.weighted_f, other.normalize) != (self.weighted_f, self.normalize):
            raise ConfigError("cannot merge evaluators that differ in weighted_f or normalize")
        self._sums += other.sums
        return self

    def compute(self) -> dict[str, float]:
        """The dataset's scores. Curves are averaged first; then their mean and max are taken."""
        curves = self.curves()
        scores = dict(zip(_SUMMED_NAMES, self.sums[1:_CURVES_START] / self.count, strict=True))
        for name, curve in (("f", curves.f), ("e", curves.e)):
            scores[f"mean_{name}"], scores[f"max_{name}"] = curve.mean(), curve.max()
        scores["max_f_of_mean_pr"] = compute_f_score(curves.precision, curves.recall).max()
        return {name: float(scores[name]) for name in get_metric_names(self.weighted_f)}

    def curves(self) -> Curves:
        if self.count == 0:
            raise InputError("nothing has been scored yet; call update first")
        return Curves(*self.sums[_CURVES_START:].reshape(4, 256) / self.count)

    def __getstate__(self) -> dict[str, Any]:
        self._flush_pending()
        return vars(self)

    def _flush_pending(self) -> None:
        pending, self._pending, self._pending_pixel_count = self._pending, [], 0
        for maps, masks in iterate_batches(pending):
            scores, curves = compute_metrics(compute_statistics(maps, masks, self.normalize))
            if self.weighted_f:
                scores["weighted_f"] = compute_weighted_f(maps, masks, self.normalize)
            self._add_scores(scores, curves)

    def _add_scores(self, scores: dict[str, Scores], curves: Scores) -> None:
        totals = np.sum([scores[name] for name in _SUMMED_NAMES[: len(scores)]], axis=1)
        self._sums[0] += curves.shape[1]
        self._sums[1 : 1 + len(totals)] += totals
        self._sums[_CURVES_START:] += curves.sum(axis=1).ravel()


def get_metric_names(weighted_f: bool) -> list[str]:
    return [name for name in METRIC_NAMES if weighted_f or name != "weighted_f"]
