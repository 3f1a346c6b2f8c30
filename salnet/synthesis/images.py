"""Generated training images, for two cases that saliency datasets lack.

Without empty scenes, a model finds an object everywhere. With empty scenes alone, it learns that
nothing flat is salient, and leaves holes in plain objects; shapes correct that.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Field = NDArray[np.floating]


def generate_empty_scene(rng: Generator, size: int) -> Image.Image:
    """A flat color, gradient, noise, periodic pattern or dead-leaves texture, of side `size`."""
    generators = (
        _generate_flat_field,
        _generate_gradient,
        _generate_spectral_noise,
        _generate_spectral_noise,
        _generate_pattern,
        _generate_pattern,
        _generate_dead_leaves,
        _generate_dead_leaves,
        _generate_dead_leaves,
    )
    field = generators[rng.integers(len(generators))](rng, size)
    colors = rng.choice([0.0, 255.0], (2, 3)) if rng.random() < 0.2 else rng.uniform(0, 255, (2, 3))
    if rng.random() < 0.3:
        colors[:] = colors[:, :1]
    pixels = colors[0] + field * (colors[1] - colors[0])
    if rng.random() < 0.5:
        noise = rng.standard_normal((size, size, rng.choice([1, 3])), dtype=np.float32)
        pixels = pixels + noise * np.exp(rng.uniform(0, np.log(90)))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generate_shape(rng: Generator, size: int) -> tuple[Image.Image, Image.Image]:
    """An ellipse, polygon, star or blob on a background that it differs from, and its mask."""
    corners = int(rng.choice([3, 4, 4, 5, 6, 10, 90, 90, 90, 90]))
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    radius = rng.uniform(0.12, 0.45)
    wave = rng.choice([0, 0, 0.25]) * np.cos(rng.integers(2, 6) * angles + rng.uniform(0, 6))
    outline = radius * (1 + wave) * np.exp(1j * angles)
    outline.imag *= rng.choice([1, rng.uniform(0.5, 1)])
    outline *= np.exp(1j * rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]))
    outline += complex(*rng.uniform(radius, 1 - radius, 2))
    mask = Image.new("L", (2 * size, 2 * size))
    ImageDraw.Draw(mask).polygon([(2 * size * z.real, 2 * size * z.imag) for z in outline], 255)
    mask = mask.reduce(2)

    def generate_fill() -> Image.Image:
        if rng.random() < 0.4:
            return generate_empty_scene(rng, size)
        return Image.new(
            "RGB", (size, size), tuple(rng.integers(-60, 316, 3).clip(0, 255).tolist())
        )

    background, foreground = generate_fill(), generate_fill()
    while (
        np.abs(np.mean(np.asarray(background, float) - np.asarray(foreground), (0, 1))).max() < 40
    ):
        foreground = generate_fill()
    alpha = mask.filter(ImageFilter.GaussianBlur(float(rng.choice([0, 0.5, 1, 2]))))
    return Image.composite(foreground, background, alpha), mask


def crop_background(
    rng: Generator, image: Image.Image, mask: NDArray[np.bool_], size: int
) -> Image.Image | None:
    """A part of `image` that does not overlap its mask, sometimes mirrored into a texture."""
    mask = np.asarray(Image.fromarray(mask).resize(image.size))
    height, width = mask.shape
    for _ in range(20):
        rows, columns = (max(1, int(side * rng.uniform(0.2, 0.7))) for side in mask.shape)
        top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
        if not mask[top : top + rows, left : left + columns].any():
            tile = -(-size // int(rng.choice([1, 1, 1, 2, 3, 5])))
            part = image.crop((int(left), int(top), int(left + columns), int(top + rows)))
            pixels = np.asarray(part.resize((tile, tile), Image.Resampling.BICUBIC))
            rest = size - tile
            return Image.fromarray(np.pad(pixels, ((0, rest), (0, rest), (0, 0)), "symmetric"))
    return None


def _generate_flat_field(rng: Generator, size: int) -> Field:
    return np.zeros((size, size, 1))


def _draw_rotated_axes(rng: Generator, size: int) -> tuple[Field, Field]:
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    y, x = np.mgrid[:size, :size][..., None] / size - 0.5
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _normalize_range(field: Field) -> Field:
    return (field - field.min(axis=(0, 1))) / (np.ptp(field, axis=(0, 1)) + 1e-9)


def _generate_gradient(rng: Generator, size: int) -> Field:
    u, v = _draw_rotated_axes(rng, size)
    radial = np.hypot(u + rng.normal(0, 0.1), v + rng.normal(0, 0.1))
    return _normalize_range((u, radial, np.concatenate([u, v, u + v], axis=2))[rng.integers(3)])


def _generate_spectral_noise(rng: Generator, size: int) -> Field:
    """Noise whose spectrum falls with frequency, from white to smooth, sometimes anisotropic."""
    rows, columns = np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)[None]
    stretch = np.exp(rng.choice([0, rng.normal(0, 1.2)]))
    frequency = np.hypot(rows * stretch, columns / stretch) + rng.uniform(2, 20) / size
    noise = rng.standard_normal((rng.choice([1, 3]), size, size))
    spectrum = np.fft.rfft2(noise) / frequency ** rng.uniform(0, 4)
    field = _normalize_range(np.fft.irfft2(spectrum, (size, size)).transpose(1, 2, 0))
    return (field - 0.5) * rng.choice([1, 2, 5]) + 0.5


def _generate_pattern(rng: Generator, size: int) -> Field:
    """Stripes, checks, dots, a grid or bricks."""
    u, v = (axis * 2 * np.pi for axis in _draw_rotated_axes(rng, size))
    count = np.exp(rng.uniform(np.log(4), np.log(50)))
    across, along = np.sin(count * u), np.sin(count * v + rng.uniform(0, 6))
    courses = np.cos(count * v / 2 + np.pi * np.floor(count * u / (2 * np.pi)))
    wave = (
        across,
        across * along,
        across + along - 1,
        np.maximum(across, along) - 0.9,
        np.maximum(np.cos(count * u) - 0.85, courses - 0.96),
    )[rng.integers(5)]
    return (wave * rng.choice([0.5, 30]) + 0.5).clip(0, 1)


def _generate_dead_leaves(rng: Generator, size: int) -> Field:
    """The dead-leaves model: overlapping polygons with shadows, like gravel or foliage."""
    count = np.exp(rng.uniform(np.log(7), np.log(28)))  # polygons along a side
    draw = ImageDraw.Draw(canvas := Image.new("L", (size, size)))
    corners, shadow = rng.integers(5, 14), rng.uniform(0.05, 0.6)
    for _ in range(int(3 * count**2)):
        radii = size / count * rng.uniform(0.25, 0.75) * rng.uniform(0.75, 1.25, corners)
        outline = radii * np.exp(2j * np.pi * np.arange(corners) / corners)
        outline = (outline.real + 0.7j * outline.imag) * np.exp(1j * rng.uniform(0, np.pi))
        center, tone = complex(*rng.uniform(0, size, 2)), rng.uniform(110, 255)
        for scale, fill in ((1.2, tone * shadow), (1, tone * 0.8), (0.7, tone)):
            draw.polygon([(z.real, z.imag) for z in center + scale * outline], int(fill))
    soft = np.asarray(canvas.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2))))
    return soft[..., None] / 255 * (0.7 + 0.3 * _generate_spectral_noise(rng, size).clip(0, 1))
