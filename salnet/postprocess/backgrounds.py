"""Compositing a cut-out on a color, on its own blurred background, or on another image."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageOps

from salnet.data import DecodedImage, read_picture
from salnet.errors import ConfigError

Background = Any
"""A color (a name, "#rrggbb" or a tuple), "blur", or an image in any form."""

_BLUR_SIZE, _BLUR_SIGMA = 256, 4


def resolve_background(background: Background) -> Background:
    """None, "blur", an RGBA tuple or a `DecodedImage`."""
    if background is None or (isinstance(background, str) and background == "blur"):
        return background
    if isinstance(background, tuple | list):
        if len(background) not in (3, 4) or not all(
            isinstance(value, int | np.integer) and 0 <= value <= 255 for value in background
        ):
            raise ConfigError(f"a color is 3 or 4 integers from 0 to 255, not {background}")
        return (*map(int, background), 255)[:4]
    if isinstance(background, str):
        try:
            return ImageColor.getcolor(background, "RGBA")
        except ValueError:
            if "." not in background:
                raise ConfigError(
                    f"background {background!r} is not a color, 'blur' or an image file"
                ) from None
    return read_picture(background)


def composite_background(
    cutout: Image.Image, background: Background, original: DecodedImage
) -> Image.Image:
    """The RGBA `cutout` over a resolved background. It is RGB unless that is translucent."""
    if isinstance(background, tuple):
        if background[3] < 255:
            return Image.alpha_composite(Image.new("RGBA", cutout.size, background), cutout)
        color = _convert_profile(
            Image.new("RGB", (1, 1), background[:3]), None, original.icc_profile
        )
        canvas = color.resize(cutout.size, Image.Resampling.NEAREST)
    elif isinstance(background, DecodedImage):
        fitted = ImageOps.fit(background.composite_on_white(), cutout.size)
        canvas = _convert_profile(fitted, background.icc_profile, original.icc_profile)
    else:
        canvas = _blur_background(original, cutout.getchannel("A"))
    canvas.paste(cutout, mask=cutout)
    return canvas


def _blur_background(image: DecodedImage, alpha: Image.Image) -> Image.Image:
    """Only the background is blurred, so that the object's color leaves no halo."""
    from scipy.ndimage import gaussian_filter

    scale = min(1, _BLUR_SIZE / max(image.size))
    size = max(1, round(alpha.width * scale)), max(1, round(alpha.height * scale))
    opacity = np.asarray(alpha.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)) / 255
    weight, sigma = (1 - opacity[..., None]) ** 8 + 1e-6, (_BLUR_SIGMA, _BLUR_SIGMA, 0)
    colors = gaussian_filter(np.asarray(image.scaled(size)) * weight, sigma)
    colors /= gaussian_filter(weight, sigma)
    small = Image.fromarray(colors.round().astype(np.uint8))
    return small.resize(image.size, Image.Resampling.BILINEAR)


def _convert_profile(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    """Convert between two RGB profiles. None stands for sRGB."""
    if source == target:
        return image
    from PIL import ImageCms

    profiles = [io.BytesIO(p) if p else ImageCms.createProfile("sRGB") for p in (source, target)]
    try:
        return ImageCms.profileToProfile(image, profiles[0], profiles[1]) or image
    except ImageCms.PyCMSError:  # viewers ignore a damaged profile too
        return image
