"""The crop window around an object, for a given aspect ratio and padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.data.decoding import check_size
from salnet.data.images import Box
from salnet.errors import check_range

OBJECT_BOX_KEY = "object_box"
"""In the `info` of a composite, whose alpha no longer shows the object: (box, fill color)."""


class CropTarget(NamedTuple):
    """What a crop should keep of one image."""

    box: Box | None
    profiles: tuple[NDArray[np.float32], NDArray[np.float32]]
    """The column sums and the row sums of the saliency, at any resolution."""
    fill_color: Any = None
    """The background of a cut-out, if it is uniform. The window may then leave the image."""


def check_crop_options(aspect_ratio: float | None, padding: float) -> None:
    if aspect_ratio is not None:
        check_range("aspect_ratio", aspect_ratio, 0.01, 100, integer=False)
    check_range("padding", padding, 0, 10, integer=False)


def merge_targets(targets: Sequence[CropTarget]) -> CropTarget:
    """The target that covers those of all frames of an animation."""
    box = None
    if boxes := [target.box for target in targets if target.box]:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        box = min(lefts), min(tops), max(rights), max(bottoms)
    columns, rows = (np.sum([t.profiles[axis] for t in targets], axis=0) for axis in (0, 1))
    fill_color = next((t.fill_color for t in targets if t.fill_color is not None), None)
    return CropTarget(box, (columns, rows), fill_color)


def compute_window(
    target: CropTarget, image_size: tuple[int, int], aspect_ratio: float | None, padding: float
) -> Box:
    """The window around the target. Without an object, the largest one in the image's center.

    Without a fill color it is shrunk and shifted into the image. If it is then smaller than the
    object, it is placed where it keeps most of the saliency.
    """
    check_crop_options(aspect_ratio, padding)
    left, top, right, bottom = box = target.box or (0, 0, *image_size)
    margin = round(padding * max(right - left, bottom - top))
    width, height = right - left + 2 * margin, bottom - top + 2 * margin
    max_width, max_height = image_size
    if aspect_ratio is not None:
        width, height = (
            max(width, round(height * aspect_ratio)),
            max(height, round(width / aspect_ratio)),
        )
        max_width, max_height = (
            min(max_width, max(1, round(max_height * aspect_ratio))),
            min(max_height, max(1, round(max_width / aspect_ratio))),
        )
    if target.box and target.fill_color is not None:
        left, top = (left + right - width) // 2, (top + bottom - height) // 2
    else:
        width, height = min(width, max_width), min(height, max_height)
        profiles = target.profiles if target.box else np.ones((2, 1), np.float32)
        left = _find_offset(box[0], box[2], width, image_size[0], profiles[0])
        top = _find_offset(box[1], box[3], height, image_size[1], profiles[1])
    return left, top, left + width, top + height


def crop_image(image: Image.Image, window: Box, fill_color: Any) -> Image.Image:
    """`Image.crop`, with `fill_color` outside the image."""
    left, top, right, bottom = window
    check_size(right - left, bottom - top, "the crop window")
    if image.palette:
        cropped = image.crop(window)
    else:  # `crop` rejects a window over Pillow's pixel limit, which is lower than salnet's
        cropped = Image.new(image.mode, (right - left, bottom - top), fill_color)
        cropped.paste(image, (-left, -top))
    cropped.info = {key: value for key, value in image.info.items() if key != OBJECT_BOX_KEY}
    return cropped


def _find_offset(
    start: int, stop: int, window_length: int, image_length: int, profile: NDArray[np.float32]
) -> int:
    """Where the window starts on one axis, for an object from `start` to `stop`."""
    centered = (start + stop - window_length) // 2
    if window_length >= stop - start:
        return min(max(centered, 0), image_length - window_length)
    offsets = np.arange(start, stop - window_length + 1)
    edges = np.linspace(0, image_length, len(profile) + 1)
    cumulative = np.cumulative_sum(profile, dtype=np.float64, include_initial=True)
    kept = np.interp(offsets + window_length, edges, cumulative)
    kept -= np.interp(offsets, edges, cumulative)
    best = offsets[np.isclose(kept, kept.max())]
    return int(best[np.abs(best - centered).argmin()])
