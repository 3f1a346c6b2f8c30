"""Which rows each step reads.

That depends only on the seed and the step's number, so a resumed run ends with the weights of an
uninterrupted one, and several processes see what one process that accumulates would.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from salnet.data import Sample

LABELLED_STREAM, SIZE_STREAM, AUGMENTATION_STREAM, UNLABELLED_STREAM = range(4)
SYNTHESIS_STREAM, STACK_STREAM = 4, 5
_MAX_REPEATS = 4

Indices = NDArray[np.int64]


def hold_out(samples: Sequence[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Split into training and validation samples by name, the same way in every run."""
    ranked = sorted(
        samples,
        key=lambda sample: (zlib.crc32(sample.name.encode(errors="surrogateescape")), sample.name),
    )
    count = int(fraction * len(samples))
    return ranked[count:], ranked[:count]


def repeat_small_objects(rows: range, areas: Sequence[float], target_area: float) -> Indices:
    """One epoch's rows: each `round(target_area / area)` times, clamped to 1–4. Empty ones once."""
    repeats = [min(max(round(target_area / a), 1), _MAX_REPEATS) if a else 1 for a in areas]
    return np.repeat(np.array(rows, np.int64), repeats)


@dataclass(frozen=True)
class RowSampler:
    """Interleaves shuffled epochs of labelled rows with those of unlabelled rows."""

    labelled_rows: Indices
    unlabelled_rows: Indices
    unlabelled_fraction: float
    images_per_step: int
    seed: int

    @property
    def steps_per_epoch(self) -> float:
        return len(self.labelled_rows) / (self.images_per_step * (1 - self.unlabelled_fraction))

    def count_steps(self, epochs: float) -> int:
        return math.ceil(round(epochs * self.steps_per_epoch, 9))

    def draw_rows(self, step: int) -> Indices:
        """The rows (images_per_step,) of `step`, for all processes together."""
        rows = []
        for position in range(step * self.images_per_step, (step + 1) * self.images_per_step):
            unlabelled_count = int(position * self.unlabelled_fraction)
            if int((position + 1) * self.unlabelled_fraction) > unlabelled_count:
                stream, pool, count = UNLABELLED_STREAM, self.unlabelled_rows, unlabelled_count
            else:
                stream, pool = LABELLED_STREAM, self.labelled_rows
                count = position - unlabelled_count
            epoch, offset = divmod(count, len(pool))
            rows.append(pool[_get_permutation(self.seed, stream, epoch, len(pool))[offset]])
        return np.array(rows)


@lru_cache(maxsize=4)
def _get_permutation(seed: int, stream: int, epoch: int, count: int) -> Indices:
    return np.random.default_rng([seed, stream, epoch]).permutation(count)
