"""Encoding images and animations, with a fingerprint in their metadata."""

import io
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from salnet.data import DecodedImage
from salnet.data.animation import Animation
from salnet.errors import InputError
from salnet.inference.png import encode_animated_png, encode_png

IMAGE_EXTENSIONS = ("png", "webp", "jpg", "gif")
ANIMATION_EXTENSIONS = ("png", "webp", "gif")
_MAX_SIDES = {"webp": 16383, "jpg": 65500, "gif": 65535}
_MAX_UINT16 = 65535


def encode_image(
    result: Image.Image | Animation, extension: str, fingerprint: str, source: DecodedImage
) -> bytes:
    """The content of the file, which inherits the resolution and color space of `source`."""
    image, *other_frames = result.frames if isinstance(result, Animation) else [result]
    if max(image.size) > _MAX_SIDES.get(extension, 2**31):
        raise InputError(
            f"{extension} holds at most {_MAX_SIDES[extension]} pixels a side; use png"
        )
    options: dict[str, Any] = source.save_options
    if Image.getmodebase(image.mode) == "L":  # a map or a mask has no color space
        options = {"dpi": source.dpi} if source.dpi else {}
    if extension == "png":
        options.setdefault("pnginfo", PngImagePlugin.PngInfo()).add_text("Software", fingerprint)
        if isinstance(result, Animation):
            return encode_animated_png(result, **options)
        return encode_png(image, **options)
    file = io.BytesIO()
    if extension == "webp":
        if isinstance(result, Animation):
            loop = min(result.play_count, _MAX_UINT16)
            options |= {"append_images": other_frames, "duration": result.durations, "loop": loop}
        xmp = f'<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{fingerprint}"/>'.encode()
        # In lossy WebP, method 0 takes a third of the time of 2, at equal PSNR and 8% more bytes.
        options |= {"lossless": True, "method": 2} if image.mode == "L" else {"method": 0}
        image.save(file, "WEBP", quality=92, xmp=xmp, **options)
    elif extension == "gif":
        options = _convert_to_gif_timing(result) if isinstance(result, Animation) else {}
        # Disposal 2 clears each frame, which would otherwise show through the next one.
        options |= {"comment": fingerprint, "disposal": 2 if image.has_transparency_data else 1}
        frames = map(_binarize_alpha, other_frames)
        _binarize_alpha(image).save(file, "GIF", save_all=True, append_images=frames, **options)
    else:
        if image.has_transparency_data or image.mode == "P":
            image = image.convert("RGBA")
            image = DecodedImage(image.convert("RGB"), image.getchannel("A")).composite_on_white()
        image.save(file, "JPEG", quality=95, subsampling=0, comment=fingerprint, **options)
    return file.getvalue()


def _convert_to_gif_timing(animation: Animation) -> dict[str, Any]:
    """GIF stores hundredths of a second, and the number of repeats after the first play."""
    durations = np.diff(np.cumsum(animation.durations).round(-1), prepend=0)
    # Browsers show a frame of 10 ms or less for 100 ms.
    durations[(durations <= 10) & np.greater(animation.durations, 10)] = 20
    options: dict[str, Any] = {"duration": durations.clip(0, 10 * _MAX_UINT16).tolist()}
    if animation.play_count != 1:
        options["loop"] = min(max(animation.play_count - 1, 0), _MAX_UINT16)
    return options


def _binarize_alpha(image: Image.Image) -> Image.Image:
    """GIF has one transparent palette entry, and no partial opacity."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    is_transparent = image.getchannel("A").point(lambda value: 255 * (value < 128))
    image.putalpha(255)
    image.paste((0, 0, 0, 0), mask=is_transparent)
    return image
