"""A run's images as numbered rows: square uint8 arrays (S, S, 4) of RGB and mask."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.data import Sample, read_map, read_picture, read_sample
from salnet.synthesis.images import crop_background, generate_empty_scene, generate_shape
from salnet.training.recipe import Recipe
from salnet.training.sampling import SYNTHESIS_STREAM

_POOL_EPOCHS = 5  # the pool of generated rows holds what this many epochs draw
_MAX_POOL_SIZE = 2000
_CROPPED_NEGATIVE_FRACTION = 0.4


class RowReader:
    """Decodes or generates a row from its index alone.

    The ranges `labelled`, `unlabelled`, `negatives`, `shapes` and `backgrounds` follow each other.
    The masks of `pseudo_labelled` samples are a teacher's, and stay soft.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        pseudo_labelled: Sequence[Sample],
        recipe: Recipe,
        max_size: int,
    ) -> None:
        self.samples, self.seed = [*samples, *pseudo_labelled], recipe.seed
        self.side = 16 * math.ceil(
            max_size / (1 - recipe.crop) / 16
        )  # an average crop is not enlarged
        pool_sizes = (
            min(math.ceil(_POOL_EPOCHS * fraction * len(samples)), _MAX_POOL_SIZE)
            for fraction in (recipe.negatives, recipe.shapes, recipe.clutter)
        )
        ends = accumulate([0, len(samples), len(pseudo_labelled), *pool_sizes])
        self.labelled, self.unlabelled, self.negatives, self.shapes, self.backgrounds = (
            range(start, stop) for start, stop in pairwise(ends)
        )

    def __len__(self) -> int:
        return self.backgrounds.stop

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        image, mask = self._read_layers(int(index))
        size = self.side, self.side
        row = np.zeros((*size, 4), np.uint8)
        row[..., :3] = np.asarray(image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0))
        if mask is not None:
            row[..., 3] = np.asarray(mask.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0))
        return row

    def _read_layers(self, index: int) -> tuple[Image.Image, Image.Image | None]:
        if index in self.labelled:
            image, mask = read_sample(self.samples[index])
            return image.composite_on_white(), Image.fromarray(mask * np.uint8(255))
        if index in self.unlabelled:
            sample = self.samples[index]
            return read_picture(sample.image).composite_on_white(), Image.fromarray(
                read_map(sample.mask)
            )
        rng = np.random.default_rng([self.seed, SYNTHESIS_STREAM, index])
        if index in self.shapes:
            return generate_shape(rng, self.side)
        is_cropped = index in self.backgrounds or rng.random() < _CROPPED_NEGATIVE_FRACTION
        crop = self._crop_background(rng) if is_cropped else None
        return crop or generate_empty_scene(rng, self.side), None

    def _crop_background(self, rng: np.random.Generator) -> Image.Image | None:
        for index in rng.integers(len(self.labelled), size=3).tolist():
            image, mask = read_sample(self.samples[index])
            if crop := crop_background(rng, image.composite_on_white(), mask, self.side):
                return crop
        return None
