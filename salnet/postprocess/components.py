"""The connected components of a mask: their statistics, and the saliency map of a single one.

They are computed on the mask's horizontal runs. `scipy.ndimage.label` takes 4 bytes per pixel, and
importing it doubles the time of `salnet predict --format json` on one image.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.data.images import Box

# By default a component is a speck below a tenth of the largest one's area, within these bounds.
_SPECK_RATIO, _SPECK_IMAGE_FRACTIONS = 0.1, (0.0002, 0.001)
_MIN_SALIENCY = 1 / 255  # below it, a pixel does not join a component to its soft surroundings
_EIGHT_NEIGHBORS = np.ones((3, 3), np.bool_)

Indices = NDArray[np.intp]


class Component(NamedTuple):
    box: Box
    area: int
    score: float
    label: int


class ComponentMap:
    """The 8-connected components of `mask`, labeled from 0 in row-major order.

    Args:
        mask: (H, W), `saliency` above a threshold.
        saliency: (H, W), at the image's size.
        network_map: (h, w), the saliency at the network's size.
    """

    def __init__(
        self,
        mask: NDArray[np.bool_],
        saliency: NDArray[np.float32],
        network_map: NDArray[np.float32],
    ) -> None:
        self._shape, self._network_map = mask.shape, network_map
        height, width = mask.shape
        # Runs are [start, stop) in a flattened image with one extra column, so none spans two rows.
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        self._starts, self._stops = edges[::2], edges[1::2]
        self._labels = labels = _label_runs(self._starts, self._stops, width + 1)
        rows, columns = np.divmod(self._starts, width + 1)
        lengths = self._stops - self._starts
        pixel_edges = edges - rows.repeat(2)
        run_sums = np.add.reduceat(saliency.ravel(), pixel_edges[pixel_edges < mask.size])[::2]
        self._areas = np.bincount(labels, lengths).astype(np.intp)
        self._sums = np.bincount(labels, run_sums)
        self._boxes = np.tile([width, height, 0, 0], (len(self._areas), 1))
        np.minimum.at(self._boxes[:, :2], labels, np.column_stack([columns, rows]))
        np.maximum.at(self._boxes[:, 2:], labels, np.column_stack([columns + lengths, rows + 1]))

    def list_components(self, min_area: float | None = None) -> list[Component]:
        """Those of at least `min_area` pixels, largest first. By default, all but the specks."""
        areas = self._areas
        if min_area is None:
            low, high = np.multiply(_SPECK_IMAGE_FRACTIONS, np.prod(self._shape))
            min_area = np.clip(_SPECK_RATIO * areas.max(initial=0), low, high)
        labels = np.flatnonzero(areas >= min_area)
        return [
            Component(
                tuple(self._boxes[label].tolist()),
                int(self._areas[label]),
                min(1.0, float(self._sums[label] / self._areas[label])),
                label,
            )
            for label in labels[np.argsort(-self._areas[labels], kind="stable")].tolist()
        ]

    def render_mask(self, label: int) -> Image.Image:
        """White on one component, at the image's size."""
        left, top, right, bottom = self._boxes[label].tolist()
        is_selected = self._labels == label
        edges = np.concatenate([self._starts[is_selected], self._stops[is_selected]])
        rows, columns = np.divmod(edges, self._shape[1] + 1)
        is_edge = np.zeros((bottom - top, right - left + 1), np.bool_)
        is_edge[rows - top, columns - left] = True
        is_inside = np.logical_xor.accumulate(is_edge, axis=1)
        mask = Image.new("L", self._shape[::-1])
        mask.paste(Image.fromarray(is_inside * np.uint8(255)), (left, top))
        return mask

    def isolate_saliency(self, label: int) -> NDArray[np.float32]:
        """`network_map`, zeroed except on one component and the soft edge that is nearest to it."""
        from scipy import ndimage

        labels, nearest_labels = self._network_labels
        support = (nearest_labels == label) & (self._network_map >= _MIN_SALIENCY)
        regions, _ = ndimage.label(support, _EIGHT_NEIGHBORS)
        return self._network_map * np.isin(regions, regions[support & (labels == label)])

    @cached_property
    def _network_labels(self) -> tuple[Indices, Indices]:
        """At the network's size: each pixel's label or -1, and that of the nearest component."""
        from scipy import ndimage

        rows, columns = (
            ((np.arange(side) + 0.5) * full_side / side).astype(np.intp)
            for side, full_side in zip(self._network_map.shape, self._shape, strict=True)
        )
        positions = rows[:, None] * (self._shape[1] + 1) + columns
        runs = self._starts.searchsorted(positions, "right") - 1
        labels = np.where((runs >= 0) & (positions < self._stops[runs]), self._labels[runs], -1)
        nearest = ndimage.distance_transform_edt(
            labels < 0, return_distances=False, return_indices=True
        )
        return labels, labels[tuple(nearest)]


def _label_runs(starts: Indices, stops: Indices, row_stride: int) -> Indices:
    """The component of each run, by union-find on all pairs of touching runs at once."""
    # Each run touches a contiguous range of runs in the row above it.
    first = stops.searchsorted(starts - row_stride)
    counts = starts.searchsorted(stops - row_stride, "right") - first
    parents = np.arange(len(starts))
    lower = parents.repeat(counts)
    upper = np.arange(len(lower)) + (first + counts - counts.cumsum()).repeat(counts)
    while len(lower):
        np.minimum.at(parents, np.maximum(lower, upper), np.minimum(lower, upper))
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents
        lower, upper = parents[lower], parents[upper]
        is_separate = lower != upper
        lower, upper = lower[is_separate], upper[is_separate]
    return np.unique_inverse(parents).inverse_indices
