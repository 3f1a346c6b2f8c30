"""RGB-D scenes as sources of focal stacks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from salnet.data.alignment import check_alignment
from salnet.data.decoding import decode_image
from salnet.data.images import ImageSource, read_picture
from salnet.data.masks import extract_values, resize_map
from salnet.errors import InputError, check_choice

Near = Literal["bright", "dark"]
NEAR_CHOICES = ("bright", "dark")


@dataclass(frozen=True)
class DepthStack:
    """A focal stack that `read_stack` renders from an image and its depth map.

    `near` states whether near points are "bright" or "dark" in the depth map. Datasets differ.
    """

    image: ImageSource
    depth: str | Path
    near: Near

    def __post_init__(self) -> None:
        check_choice("near", self.near, NEAR_CHOICES)

    def render_slices(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """(N, H, W, 3) at `size` (width, height), focused from far to near."""
        from salnet.data.rendering import render_stack

        image, depth = read_picture(self.image), _read_depth(self.depth)
        check_alignment(image, depth, str(self.depth))
        depth = resize_map(depth, size[::-1])
        return render_stack(image.scaled(size), depth if self.near == "bright" else -depth)


def _read_depth(path: str | Path) -> NDArray[np.float32]:
    values, _ = extract_values(decode_image(path))
    if values.ndim == 3:
        raise InputError(f"{path}: a depth map must be grayscale, and this one is in color")
    # Sensors write 0 or NaN where they measured nothing. In 8 bits, 0 is the end of the range.
    if values.dtype != np.uint8 and (missing := (values == 0) | ~np.isfinite(values)).any():
        from scipy.ndimage import distance_transform_edt

        if missing.all():
            raise InputError(f"{path}: has no depth values")
        nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)
        values = values[tuple(nearest)]
    return values.astype(np.float32)
