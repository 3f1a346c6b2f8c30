"""Batched augmentation. Parameters are drawn on the host, and applied on the device that trains."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from salnet.training.recipe import Recipe

_LUMA = np.array([0.299, 0.587, 0.114])
_MAX_ANGLE = np.radians(13)
_MAX_ZOOM_OUT_MARGIN = 0.25
_MAX_NOISE = 0.03
_MAX_ALIASED_RATIO = 1.5  # rows that are larger than this against the output are filtered first


class AugmentationParameters(NamedTuple):
    """One row per image: arrays when drawn, and tensors when applied. Coordinates span [-1, 1]."""

    source_transform: Any
    """(B, 2, 3): from output coordinates to those of the source row."""
    destination_box: Any
    """(B, 4): left, top, right and bottom of the output region that shows the source row."""
    color_transform: Any
    """(B, 3, 4): an affine map of RGB."""
    sharpness: Any
    """(B,): the gain of an unsharp mask; a negative one blurs."""
    noise: Any
    """(B,): the standard deviation of Gaussian noise."""


def draw_parameters(
    rng: np.random.Generator, recipe: Recipe, can_recolor: NDArray[np.bool_]
) -> AugmentationParameters:
    """Parameters for as many images as `can_recolor` has entries."""
    count = len(can_recolor)

    def draw_flags(probability: float, *shape: int) -> NDArray[np.bool_]:
        return rng.random((count, *shape)) < probability

    margins = rng.uniform(0, recipe.crop, (count, 2, 2))  # (image, before or after, x or y)
    margins -= draw_flags(recipe.zoom_out, 1, 1) * rng.uniform(
        0, _MAX_ZOOM_OUT_MARGIN, margins.shape
    )
    angle = draw_flags(recipe.rotate) * rng.uniform(-_MAX_ANGLE, _MAX_ANGLE, count)
    linear = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1)
    linear = linear.reshape(count, 2, 2) * (1 - margins.sum(1))[..., None]
    linear[draw_flags(0.5 * recipe.flip), :, 0] *= -1

    extent = rng.uniform(0.45, 0.8, (count, 1)) * rng.uniform(0.85, 1.15, (count, 2))
    extent = np.where(draw_flags(recipe.clutter, 1), extent, 1)
    center = rng.choice([-1, 1], (count, 2)) * (1 - extent)
    linear /= extent[:, None]
    offset = (margins[:, 0] - margins[:, 1])[..., None] - linear @ center[..., None]

    is_recolored = (draw_flags(recipe.recolour) & can_recolor)[:, None, None]
    parameters = (
        np.concatenate([linear, offset], 2),
        np.concatenate([center - extent, center + extent], 1),
        np.where(is_recolored, _draw_color_transforms(rng, count), np.eye(3, 4)),
        draw_flags(recipe.noise) * rng.uniform(-0.7, 0.9, count),
        draw_flags(recipe.noise / 2) * rng.uniform(0, _MAX_NOISE, count),
    )
    return AugmentationParameters(*(array.astype(np.float32) for array in parameters))


def warp_rows(
    rows: Tensor, parameters: AugmentationParameters, size: int, mode: str = "bilinear"
) -> Tensor:
    """Rows (B, H, W, C) to floats (B, C, size, size). Beyond its border, a row is mirrored."""
    source = rows.permute(0, 3, 1, 2).float()
    if mode == "bilinear" and source.shape[-1] > _MAX_ALIASED_RATIO * size:
        source = F.interpolate(source, round(_MAX_ALIASED_RATIO * size), mode=mode, antialias=True)
    axis = _get_pixel_centers(size, rows.device)
    by_x, by_y, offset = parameters.source_transform[:, None, None].unbind(4)
    grid = (by_x * axis[:, None] + offset) + by_y * axis[:, None, None]
    return F.grid_sample(source, grid, mode, "reflection", align_corners=False)


def compute_box_mask(parameters: AugmentationParameters, size: int) -> Tensor:
    """(B, 1, size, size): true inside the destination box."""
    axis = _get_pixel_centers(size, parameters.destination_box.device)
    starts, stops = parameters.destination_box[..., None].split(2, 1)
    columns, rows = ((axis >= starts) & (axis <= stops)).unbind(1)
    return (rows[:, :, None] & columns[:, None])[:, None]


def transform_colors(images: Tensor, parameters: AugmentationParameters) -> Tensor:
    """Apply each image's color transform to floats (B, 3, H, W) in [0, 1]."""
    linear, offset = parameters.color_transform.split(3, 2)
    return torch.baddbmm(offset, linear, images.flatten(2)).view(images.shape).clamp_(0, 1)


def perturb_detail(images: Tensor, parameters: AugmentationParameters) -> Tensor:
    """Blur or sharpen floats (B, 3, H, W) in [0, 1], and add noise."""
    sharpness, noise = (x.view(-1, 1, 1, 1) for x in (parameters.sharpness, parameters.noise))
    blurred = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return images.lerp(blurred, -sharpness).addcmul_(torch.randn_like(images), noise).clamp_(0, 1)


def _get_pixel_centers(size: int, device: torch.device) -> Tensor:
    return torch.linspace(1 / size - 1, 1 - 1 / size, size, dtype=torch.float32, device=device)


def _draw_color_transforms(rng: np.random.Generator, count: int) -> NDArray[np.floating]:
    """(count, 3, 4): changes of hue, saturation (at times to none), contrast and brightness."""
    shape, identity = (count, 1, 1), np.eye(3)
    to_gray, angle = np.tile(_LUMA, (3, 1)), rng.normal(0, 0.35, shape)
    hue = np.cos(angle) * identity + np.sin(angle) * np.cross(identity, np.full(3, 3**-0.5))
    saturation = (rng.random(shape) >= 0.15) * rng.uniform(0.5, 1.5, shape)
    contrast, brightness = rng.uniform(0.7, 1.3, (2, *shape))
    linear = brightness * contrast * (to_gray + saturation * (identity - to_gray) @ hue)
    return np.concatenate([linear, (brightness * (1 - contrast) * 0.45).repeat(3, 1)], 2)
