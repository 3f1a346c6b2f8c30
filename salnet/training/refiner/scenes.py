"""Training scenes with known alpha: a dataset's own images, and composites made from them."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage
from torch.utils.data import Dataset

from salnet.data import Sample, read_mask, read_picture
from salnet.synthesis.images import generate_empty_scene, generate_shape
from salnet.training.refiner.structures import (
    Structure,
    draw_structure,
    generate_smooth_noise,
    sample_log_uniform,
)

type Floats = NDArray[np.float32]

_REAL_PROBABILITY = 0.3
_STRUCTURE_PROBABILITIES: dict[Structure, float] = {
    "plain": 0.2,
    "hair": 0.3,
    "fur": 0.17,
    "limbs": 0.2,
    "spokes": 0.05,
    "holes": 0.08,
}


class SceneDataset(Dataset[NDArray[np.uint8]]):
    """Item `index` is RGB and alpha, uint8 (size, size, 4): a pure function of `seed` and it."""

    def __init__(self, samples: Sequence[Sample], scene_count: int, size: int, seed: int) -> None:
        self.samples, self.scene_count, self.size, self.seed = samples, scene_count, size, seed

    def __len__(self) -> int:
        return self.scene_count

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        rng = np.random.default_rng([self.seed, index])
        if rng.random() < _REAL_PROBABILITY:
            image, mask = self._read_object(rng, zoom=False)
            alpha = np.asarray(mask)
        else:
            image, alpha = self._synthesize_composite(rng)
        if rng.random() < 0.6:
            quality, subsampling = int(rng.integers(65, 98)), int(rng.choice([0, 2]))
            image.save(buffer := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
            image = Image.open(buffer)
        return np.dstack([np.asarray(image), alpha])

    def _choose_sample(self, rng: Generator) -> Sample:
        return self.samples[int(rng.integers(len(self.samples)))]

    def _read_object(self, rng: Generator, *, zoom: bool) -> tuple[Image.Image, Image.Image]:
        """A random image and its mask. `zoom` crops both to the object's box and a margin."""
        sample = self._choose_sample(rng)
        image = read_picture(sample.image).composite_on_white()
        mask = Image.fromarray(read_mask(sample.mask)).convert("L").resize(image.size)
        box = None
        if zoom and (bounds := mask.getbbox()):
            left, top, right, bottom = map(float, bounds)
            margin = max(right - left, bottom - top, min(image.size) / 2) * rng.uniform(0.1, 0.5)
            right, bottom = min(right + margin, image.width), min(bottom + margin, image.height)
            box = max(left - margin, 0), max(top - margin, 0), right, bottom
        size = self.size, self.size
        return image.resize(size, box=box), mask.resize(size, Image.Resampling.BILINEAR, box)

    def _synthesize_composite(self, rng: Generator) -> tuple[Image.Image, NDArray[np.uint8]]:
        image, mask = self._read_object(rng, zoom=True)
        if keep_background := rng.random() < 0.2:
            background = np.asarray(image, np.float32)
        else:
            background = self._sample_background(rng)
        if keep_background or rng.random() < 0.72:
            foreground = _extend_colors(np.asarray(image), np.asarray(mask) > 250)
        else:
            foreground = self._sample_pattern(rng, background)
            if rng.random() < 0.5:
                mask = generate_shape(rng, self.size)[1]
        names = list(_STRUCTURE_PROBABILITIES)
        structure = names[rng.choice(len(names), p=list(_STRUCTURE_PROBABILITIES.values()))]
        if keep_background and structure == "holes":  # they would show the object itself
            structure = "fur"
        alpha, gain = draw_structure(rng, mask, structure)
        return _composite_layers(rng, foreground * gain[..., None], background, alpha)

    def _sample_background(self, rng: Generator) -> Floats:
        if rng.random() < 0.12:
            return np.asarray(generate_empty_scene(rng, self.size), np.float32)
        image = read_picture(self._choose_sample(rng).image).composite_on_white()
        side = min(image.size) * rng.uniform(0.35, 1)
        left, top = (rng.uniform(0, length - side) for length in image.size)
        image = image.resize((self.size, self.size), box=(left, top, left + side, top + side))
        if rng.random() < 0.35:
            image = image.filter(ImageFilter.GaussianBlur(sample_log_uniform(rng, 0.7, 10)))
        pixels = np.asarray(image, np.float32)
        if rng.random() < 0.15:  # a studio backdrop
            level = rng.choice([rng.uniform(170, 250), rng.uniform(0, 230)])
            return (pixels * rng.uniform(0, 0.15) + level + rng.normal(0, 8, 3)).astype(np.float32)
        return pixels

    def _sample_pattern(self, rng: Generator, background: Floats) -> Floats:
        """A flat, striped or spotted fill, often with a color of `background`: a hard negative."""
        base, marking = rng.uniform(-30, 285, (2, 3)).clip(0, 255).astype(np.float32)
        if rng.random() < 0.6:
            marking = background.mean(axis=(0, 1))
        kind = rng.choice(["flat", "stripes", "spots"], p=[0.3, 0.5, 0.2])
        if kind == "flat":
            return np.broadcast_to(base, background.shape)
        if kind == "spots":
            field = generate_smooth_noise(rng, int(rng.integers(12, 70)), self.size)
        else:
            rows, columns = np.ogrid[: self.size, : self.size]
            angle, period = rng.uniform(0, np.pi), sample_log_uniform(rng, 5, 40)
            phase = (rows * np.sin(angle) + columns * np.cos(angle)) * 2 * np.pi / period
            phase += rng.uniform(0, 3) * generate_smooth_noise(rng, 7, self.size)
            field = np.sin(phase, dtype=np.float32)
        weight = ((field - rng.uniform(0, 0.7)) * sample_log_uniform(rng, 1.5, 8) + 0.5).clip(0, 1)
        return base + weight[..., None] * (marking - base)


def _extend_colors(pixels: NDArray[np.uint8], mask: NDArray[np.bool_]) -> Floats:
    """Replace every pixel outside the interior of `mask` with the nearest one inside."""
    interior = ndimage.binary_erosion(mask, iterations=2, border_value=1)
    if not interior.any():
        return pixels.astype(np.float32)
    nearest = ndimage.distance_transform_cdt(~interior, return_indices=True)[1]
    extended = Image.fromarray(pixels[tuple(nearest)]).filter(ImageFilter.BoxBlur(2))
    return np.where(interior[..., None], pixels, np.asarray(extended)).astype(np.float32)


def _composite_layers(
    rng: Generator, foreground: Floats, background: Floats, alpha: Floats
) -> tuple[Image.Image, NDArray[np.uint8]]:
    """Blend with random shadow, shading, defocus and noise. Returns the image and 8-bit alpha."""

    def blur_alpha(low: float, high: float) -> Floats:
        return ndimage.gaussian_filter(alpha, sample_log_uniform(rng, low, high), truncate=3)

    if rng.random() < 0.25:  # a cast shadow, which is not part of the object
        shadow = np.roll(blur_alpha(1.5, 7), rng.integers(-12, 13, 2), (0, 1))
        background = background * (1 - rng.uniform(0.1, 0.6) * shadow[..., None])
    if rng.random() < 0.5:  # shading, or a rim light
        foreground = foreground * (1 + rng.uniform(-0.6, 0.5) * (1 - blur_alpha(1.5, 6)))[..., None]
    alpha = (blur_alpha(0.3, 0.8) if rng.random() < 0.85 else blur_alpha(0.8, 2.5)).clip(0, 1)
    foreground, background, weight = foreground.clip(0), background.clip(0), alpha[..., None]
    if rng.random() < 0.5:  # in linear light, at gamma 2
        pixels = np.sqrt(foreground**2 * weight + background**2 * (1 - weight))
    else:
        pixels = foreground * weight + background * (1 - weight)
    pixels += rng.uniform(0, 9) * (rng.random(pixels.shape, dtype=np.float32) - 0.5)
    image = Image.fromarray((pixels + 0.5).clip(0, 255).astype(np.uint8))
    return image, (alpha * 255 + 0.5).astype(np.uint8)
