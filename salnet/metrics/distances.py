"""Exact Euclidean distances to the foreground, for only the pixels that weighted F needs.

A full distance transform would cost more than all the metrics together. Both searches here start
from the distance within each column, and then minimize over the columns.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from salnet.metrics.inputs import Masks

MAX_DISTANCE = 170
"""Distances saturate here, where a pixel's weight is within 6e-11 of its limit. Sums of squares
then fit in 16 bits."""
SEGMENT_LENGTH = 16
_OFFSETS = np.arange(SEGMENT_LENGTH, dtype=np.int16)[:, None]
_CANDIDATE_COUNTS = np.array([3, 9, 20, 48, 128, 2 * MAX_DISTANCE + SEGMENT_LENGTH + 1])
_WINDOW_COUNT = 512  # per step, so that the windows stay in the cache


def compute_column_distances(masks: Masks) -> NDArray[np.uint8]:
    """(B, H, W): the distance to the nearest foreground pixel in the same column."""
    distances = (~masks).view(np.uint8) * np.uint8(MAX_DISTANCE)
    # Every distance up to the maximum is a sum of some of these steps, and none overflows.
    for step in (1, 2, 4, 8, 16, 32, 64, MAX_DISTANCE - 127):
        shifted = distances + np.uint8(step)
        np.minimum(distances[:, step:], shifted[:, :-step], out=distances[:, step:])
        np.minimum(distances[:, :-step], shifted[:, step:], out=distances[:, :-step])
    return distances


class RowSearch:
    """Searches along the rows of `column_distances` (B, H, W), numbered from 0 to B·H − 1."""

    def __init__(self, column_distances: NDArray[np.uint8]) -> None:
        width = column_distances.shape[2]
        self._margin = max(min(width, MAX_DISTANCE), SEGMENT_LENGTH)
        self._stride = width + -width % SEGMENT_LENGTH + self._margin + 1
        # Rows are stored end to end, with a margin of background between them.
        row_count = column_distances.size // width
        size = row_count * self._stride + self._margin + SEGMENT_LENGTH
        self._squares = np.full(size, MAX_DISTANCE**2, np.uint16)
        rows = self._squares[self._margin : -SEGMENT_LENGTH].reshape(row_count, -1)[:, :width]
        np.square(column_distances.reshape(-1, width), out=rows, dtype=np.uint16)

    def find_nearest_offsets(
        self, rows: NDArray[np.intp], columns: NDArray[np.intp], radius: int
    ) -> NDArray[np.intp]:
        """The column offset of each pixel's nearest foreground, if that is within `radius` ≤ 14.

        Of equally near ones the leftmost is chosen, as in SciPy's distance transform.
        """
        offsets = np.arange(-radius, radius + 1)[:, None]
        costs = self._squares.take(rows * self._stride + (columns + self._margin) + offsets)
        np.minimum(costs, 4 * radius**2, out=costs)
        # The low bits of each key hold its offset, so a minimum finds it without a slow argmin.
        costs *= 32
        costs += (32 * offsets**2 + offsets + radius).astype(np.uint16)
        return (costs.min(axis=0) & 31).astype(np.intp) - radius

    def compute_squared_distances(
        self, rows: NDArray[np.intp], columns: NDArray[np.intp]
    ) -> NDArray[np.uint16]:
        """(SEGMENT_LENGTH, N) for the N segments that start at these pixels, in reading order."""
        starts = rows * self._stride + (columns + self._margin)
        # The nearest column never decreases along a row, so those of a segment's two ends bound
        # the candidates for all its pixels. Adjacent segments share an end.
        is_last = np.append(np.diff(starts) != SEGMENT_LENGTH, True)
        nearest = self._find_nearest_columns(np.append(starts, starts[is_last] + SEGMENT_LENGTH))
        first, last = nearest[: len(starts)], nearest[1 : len(starts) + 1].copy()
        last[is_last] = nearest[len(starts) :]
        first, last = first - starts, last - starts

        # Segments with similar numbers of candidates are searched as one array.
        distances = np.empty((SEGMENT_LENGTH, len(starts)), np.uint16)
        groups = _CANDIDATE_COUNTS.searchsorted(last - first, "right")
        for group in np.flatnonzero(np.bincount(groups)):
            selected = np.flatnonzero(groups == group)
            steps = np.arange(_CANDIDATE_COUNTS[group])[:, None]
            candidates = np.minimum(first[selected] + steps, last[selected])
            costs = (candidates.astype(np.int16).ravel() - _OFFSETS).view(np.uint16)
            costs *= costs
            costs += self._squares.take(candidates + starts[selected]).ravel()
            distances[:, selected] = costs.reshape(-1, *candidates.shape).min(axis=1)
        return distances

    def _find_nearest_columns(self, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        """For positions in `_squares`, those of the columns that hold their nearest foreground."""
        offsets = np.arange(-self._margin, self._margin + 1)
        offset_squares = np.square(offsets).astype(np.uint16)
        windows = as_strided(
            self._squares, (len(self._squares) - offsets[-1] * 2, len(offsets)), (2, 2)
        )
        window_starts = positions - self._margin
        for start in range(0, len(positions), _WINDOW_COUNT):
            chunk = window_starts[start : start + _WINDOW_COUNT]
            costs = windows[chunk]
            costs += offset_squares
            chunk += costs.argmin(axis=1)
        return window_starts
