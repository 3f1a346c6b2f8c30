"""Hair, fur, limbs and holes drawn on an object's mask, with exact fractional coverage."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

type Structure = Literal["plain", "hair", "fur", "limbs", "spokes", "holes"]

_SUPERSAMPLING = 3
_SEGMENT_COUNT = 8
_NEUTRAL_TONE = 128


class _PathRanges(NamedTuple):
    """Log-uniform ranges. Lengths and widths are in output pixels."""

    path_count: tuple[float, float]
    length: tuple[float, float]
    width: tuple[float, float]
    curvature: float


_PATH_RANGES = {
    "hair": _PathRanges((400, 4500), (20, 100), (0.3, 0.8), 0.2),
    "fur": _PathRanges((1500, 5000), (6, 26), (0.3, 1.0), 0.14),
    "limbs": _PathRanges((14, 130), (28, 100), (3.5, 20), 0.14),
    "spokes": _PathRanges((5, 40), (25, 90), (1.2, 4), 0.03),
    "holes": _PathRanges((8, 60), (14, 70), (3, 20), 0.1),
}


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_smooth_noise(rng: Generator, cell_count: int, size: int) -> NDArray[np.float32]:
    """Gaussian noise on a `cell_count` × `cell_count` grid, interpolated to (size, size)."""
    noise = Image.fromarray(rng.standard_normal((cell_count, cell_count), dtype=np.float32))
    return np.asarray(noise.resize((size, size), Image.Resampling.BICUBIC))


def draw_structure(
    rng: Generator, mask: Image.Image, structure: Structure
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Add `structure` along the boundary of the square `mask` (mode L).

    Returns:
        Alpha in [0, 1], and a brightness gain that varies between strands, (H, W) each.
    """
    size = mask.width * _SUPERSAMPLING
    body = mask.filter(ImageFilter.GaussianBlur(0.8))
    body = body.resize((size, size), Image.Resampling.BILINEAR)
    # The L band holds the tone premultiplied by the coverage in the a band.
    tone, coverage = (body.point([0] * 128 + [level] * 128) for level in (_NEUTRAL_TONE, 255))
    canvas = Image.merge("La", (tone, coverage))
    if structure != "plain":
        _draw_paths(rng, ImageDraw.Draw(canvas), mask, structure)
    tones, alpha = np.moveaxis(np.asarray(canvas.reduce(_SUPERSAMPLING), np.float32), 2, 0)
    alpha = alpha / 255
    gain = (tones + 4) / (_NEUTRAL_TONE * alpha + 4)
    if structure in ("hair", "fur"):  # isolated strands can be thinner than a subpixel
        alpha **= rng.uniform(1, 1.6)
    return alpha, gain


def _draw_paths(
    rng: Generator, draw: ImageDraw.ImageDraw, mask: Image.Image, structure: Structure
) -> None:
    ranges = _PATH_RANGES[structure]
    paths = _SUPERSAMPLING * _sample_paths(rng, np.asarray(mask), structure)
    width = _SUPERSAMPLING * sample_log_uniform(rng, *ranges.width)
    tones = _NEUTRAL_TONE * np.exp(rng.normal(0, rng.uniform(0.03, 0.3), len(paths)))
    fills = [(0, 0) if structure == "holes" else (min(int(tone), 255), 255) for tone in tones]
    if structure in ("hair", "fur"):
        for points, fill in zip(paths.view(np.float64).tolist(), fills, strict=True):
            draw.line(points, fill, round(width))
        return
    position = np.linspace(0, 1, _SEGMENT_COUNT + 1)
    profiles = (1 - position**12) ** 0.5, 1 - position, np.sin(np.pi * (0.05 + 0.95 * position))
    tangents = np.gradient(paths, axis=1)
    normals = 0.5j * width * tangents / np.abs(tangents) * rng.uniform(0.6, 1.2, (len(paths), 1))
    normals *= profiles[rng.integers(len(profiles))]
    outlines = np.concatenate([paths + normals, (paths - normals)[:, ::-1]], axis=1)
    for points, fill in zip(outlines.view(np.float64).tolist(), fills, strict=True):
        draw.polygon(points, fill)


def _sample_paths(
    rng: Generator, mask: NDArray[np.uint8], structure: Structure
) -> NDArray[np.complex128]:
    """Polylines (N, _SEGMENT_COUNT + 1) as x + iy, which start just inside the boundary."""
    ranges, is_strand = _PATH_RANGES[structure], structure in ("hair", "fur")
    smooth = ndimage.uniform_filter(mask, int(rng.integers(9, 31)), np.float32)
    rows, columns = np.nonzero((mask > 127) & (smooth < 245))
    if not len(rows):
        return np.empty((0, _SEGMENT_COUNT + 1), np.complex128)
    count = int(sample_log_uniform(rng, *ranges.path_count))
    density = np.exp(rng.uniform(0, 2) * generate_smooth_noise(rng, 4, len(mask))[rows, columns])
    chosen = rng.choice(len(rows), count, p=density / density.sum())
    roots = rows[chosen], columns[chosen]
    gradient_y, gradient_x = (gradient[roots] for gradient in np.gradient(smooth))
    # Neighboring strands share their direction, curvature and length, and so form locks.
    direction, bend, growth = (
        generate_smooth_noise(rng, int(rng.integers(5, 30)), len(mask))[roots] for _ in range(3)
    )
    angles = np.arctan2(-gradient_y, -gradient_x) + 0.3 * direction
    angles += rng.normal(0, rng.uniform(0.05, 0.3), count)
    angles += rng.uniform(-1.2, 1.2) * is_strand + np.pi * (structure == "holes")
    curvature = ranges.curvature * rng.uniform(0.2, 1)
    turns = rng.normal(0, curvature / 2, (count, _SEGMENT_COUNT))
    turns += curvature / 2 * (bend + rng.normal(0, 0.7, count))[:, None]
    lengths = sample_log_uniform(rng, *ranges.length) * rng.uniform(0.3, 1, count)
    lengths *= np.exp(0.35 * growth) / _SEGMENT_COUNT
    steps = lengths[:, None] * np.exp(1j * (angles[:, None] + turns.cumsum(axis=1)))
    starts = roots[1] + rng.random(count) + 1j * (roots[0] + rng.random(count))
    if structure == "holes":  # some open to the outside, as gaps between fingers do
        starts -= steps[:, 0] * rng.uniform(0, 3, count)
    return np.column_stack([starts, steps]).cumsum(axis=1)
