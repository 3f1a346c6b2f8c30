"""Focal stacks for images that have a mask but no depth.

If depth were just the mask, a network would learn that sharp means salient. So the object gets a
depth of its own in a scene that has tilt, layers, and distractors at that same depth.
"""

import zlib
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from salnet.data.datasets import Sample
from salnet.data.images import read_picture
from salnet.data.masks import read_mask
from salnet.data.rendering import compute_blur_radii, quantize_disparity
from salnet.synthesis.batch_rendering import (
    LAYER_COUNT,
    StackRenderParameters,
    draw_perturbations,
    get_identity_parameters,
    render_stack_batch,
)

MAX_SLICE_COUNT = 6

Pixels = NDArray[np.uint8]
Field = NDArray[np.floating]


def with_synthetic_stack(sample: Sample, size: int) -> Sample:
    """The sample with a stack of `size` × `size` pixels, which is the same on every call."""
    rng = np.random.default_rng(zlib.crc32(ascii(sample.name).encode()))
    pixels = np.asarray(read_picture(sample.image).scaled((size, size)))
    mask = np.asarray(Image.fromarray(read_mask(sample.mask)).resize((size, size)))
    return replace(sample, stack=synthesize_stack(rng, pixels, mask))


def synthesize_stack(rng: Generator, pixels: Pixels, mask: NDArray[np.bool_]) -> Pixels:
    """The slices (N, H, W, 3) of `draw_render_parameters`."""
    import torch

    parameters = draw_render_parameters(rng, pixels, mask)
    image, layers, radii, perturbations = (torch.tensor(x)[None] for x in (pixels, *parameters))
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    return np.ascontiguousarray(
        render_stack_batch(image, layers, radii, perturbations, generator)[0].numpy()
    )


def draw_render_parameters(
    rng: Generator, pixels: Pixels, mask: NDArray[np.bool_]
) -> StackRenderParameters:
    """Parameters for `pixels` (H, W, 3), with synthetic depth in which `mask` is an object."""
    disparity = synthesize_disparity(rng, pixels, mask)
    far, near = rng.uniform(0, 0.15), rng.uniform(0.85, 1)
    planes = np.linspace(far, near, rng.integers(4, MAX_SLICE_COUNT + 1))
    if mask.any():  # a real stack has more slices than these, and so one close to the object
        depth = (np.median(disparity[mask]) - disparity.min()) / np.ptp(disparity)
        plane = round(depth * (LAYER_COUNT - 1)) / (LAYER_COUNT - 1) + rng.normal(0, 0.02)
        planes[np.abs(planes - plane).argmin()] = plane
    radii = compute_blur_radii(
        planes.clip(0, 1), rng.uniform(0.012, 0.05) * max(mask.shape), LAYER_COUNT
    )
    return StackRenderParameters(
        quantize_disparity(disparity, LAYER_COUNT), radii, draw_perturbations(rng, len(planes))
    )


def draw_uninformative_parameters(rng: Generator, pixels: Pixels) -> StackRenderParameters:
    """Parameters that carry no depth cue: an exact copy, uniform blur or a ground plane."""
    copy = get_identity_parameters(pixels.shape[:2])
    if (kind := rng.random()) < 0.4:
        return copy
    if kind < 0.6:
        return StackRenderParameters(
            copy.layers, copy.radii + rng.uniform(0, 2.5), draw_perturbations(rng, 1)
        )
    return draw_render_parameters(rng, pixels, np.zeros(pixels.shape[:2], np.bool_))


def synthesize_disparity(rng: Generator, pixels: Pixels, mask: NDArray[np.bool_]) -> Field:
    from scipy import ndimage

    y, x = np.indices(mask.shape) / np.reshape(mask.shape, (2, 1, 1))
    horizon = rng.uniform(-0.3, 0.8)
    ground = rng.uniform(0, 1) * np.maximum(y - horizon, 0) / (1 - horizon)
    scene = (
        ground + rng.normal(0, 0.2) * (x - 0.5) + 0.06 * _generate_smooth_noise(rng, mask.shape, 4)
    )

    # An object stands on the ground, or somewhat in front of it.
    depth = np.quantile(scene[mask] if mask.any() else scene, 0.9) + rng.uniform(0.1, 0.6)
    regions, count = _segment_colors(rng, pixels)
    layers = rng.normal(0, rng.uniform(0, 0.15), count + 1)
    scene += layers[regions]
    small = np.flatnonzero(np.bincount(regions.ravel()) < 0.15 * regions.size)
    distractors = small[rng.random(len(small)) < rng.choice([0, 0.1, 0.25])]
    scene[np.isin(regions, distractors)] = depth + rng.normal(0, 0.1)

    components, count = ndimage.label(mask)
    if count:
        slope = rng.normal(0, 0.25) * x + rng.normal(0, 0.25) * y
        relief = slope - slope[mask].mean() + 0.04 * _generate_smooth_noise(rng, mask.shape, 8)
        scene[mask] = (depth + rng.normal(0, 0.07, count + 1)[components] + relief)[mask]
    return scene


def _generate_smooth_noise(rng: Generator, shape: tuple[int, ...], count: int) -> Field:
    noise = Image.fromarray(rng.standard_normal((count, count), np.float32))
    return np.asarray(noise.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def _segment_colors(rng: Generator, pixels: Pixels) -> tuple[NDArray[np.intp], int]:
    """Connected regions of similar color, so that depth jumps where the image has an edge."""
    from scipy import ndimage

    smooth = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(len(pixels) / 100))
    colors = np.asarray(smooth.quantize(int(rng.integers(3, 7)), Image.Quantize.FASTOCTREE))
    regions, total = np.zeros(colors.shape, np.intp), 0
    for color in np.unique(colors):
        labels, count = ndimage.label(colors == color)
        regions += np.where(labels, labels + total, 0)
        total += count
    return regions, total
