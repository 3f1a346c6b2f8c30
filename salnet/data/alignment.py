"""Checking that a mask or a depth map is aligned with its image."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.data.decoding import EXIF_TRANSPOSES
from salnet.data.images import DecodedImage
from salnet.errors import InputError

_ASPECT_TOLERANCE = 0.05
_THUMBNAIL_SIZE = (96, 96)
_MIN_EDGE_SCORE_RATIO = 1.5


def have_equal_aspect(first_shape: tuple[int, ...], second_shape: tuple[int, ...]) -> bool:
    ratio = first_shape[0] * second_shape[1] / (first_shape[1] * second_shape[0])
    return abs(math.log(ratio)) <= _ASPECT_TOLERANCE


def check_alignment(image: DecodedImage, annotation: NDArray[Any], name: str) -> None:
    """Raise an `InputError` if `annotation` (H, W) has another aspect ratio or orientation."""
    (width, height), (rows, columns) = image.size, annotation.shape
    hint = (
        f"; the image has EXIF orientation {image.orientation}, so save this file as the image "
        "is displayed, not as it is stored"
    )
    if not have_equal_aspect((height, width), annotation.shape):
        raise InputError(
            f"{name}: is {columns}×{rows}, but its upright image is {width}×{height}"
            + (hint if image.orientation >= 5 else "")
        )
    # The size does not reveal a flip, a 180° rotation, or any rotation of a square.
    if image.orientation in (2, 3, 4) or (
        image.orientation >= 5 and have_equal_aspect((width, height), annotation.shape)
    ):
        thumbnail = Image.fromarray(annotation.astype(np.float32)).resize(_THUMBNAIL_SIZE)
        transposed = thumbnail.transpose(EXIF_TRANSPOSES[image.orientation])
        edges = _compute_edges(image.scaled(_THUMBNAIL_SIZE))
        score, transposed_score = (
            (edges * _compute_edges(x)).sum() for x in (thumbnail, transposed)
        )
        if transposed_score > _MIN_EDGE_SCORE_RATIO * score:
            raise InputError(f"{name}: its edges do not match those of its upright image{hint}")


def _compute_edges(image: Image.Image) -> NDArray[np.float32]:
    """The gradient magnitude (H, W), summed over the channels."""
    return np.hypot(*np.gradient(np.atleast_3d(np.asarray(image, np.float32)), axis=(0, 1))).sum(2)
