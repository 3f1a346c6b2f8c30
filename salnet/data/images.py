"""Any image, as EXIF-transposed 8-bit RGB."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from salnet.data.arrays import is_tensor, to_numpy, to_uint8
from salnet.data.decoding import (
    check_size,
    get_orientation,
    get_source_name,
    load_pixels,
    open_image,
    translate_errors,
)
from salnet.data.metadata import PngChunks, count_frames, read_color_chunks, read_dpi
from salnet.errors import InputError

ImageSource = Any
"""A path, bytes, a binary file, a PIL image, an array, a tensor or a `DecodedImage`."""

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

HIGH_BIT_DEPTH_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")


@dataclass(frozen=True)
class DecodedImage:
    """A decoded image, with its resolution and color space and no other metadata."""

    rgb: Image.Image
    alpha: Image.Image | None = None
    icc_profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    color_chunks: PngChunks = ()
    """The cICP, gAMA, cHRM and sRGB chunks that describe `rgb`."""
    frame_count: int = 1
    """The frames or pages in the file, of which this is the first."""
    orientation: int = 1
    """The EXIF orientation that has been applied."""
    is_animated: bool = False
    """Whether the file is a GIF, WebP or PNG with more than one frame."""

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.size

    @property
    def save_options(self) -> dict[str, Any]:
        """Keywords for `PIL.Image.Image.save`: `dpi`, `icc_profile` and `pnginfo`, if present.

        Each access returns new objects, so the caller may add chunks to `pnginfo`. A map or a
        mask has no color space, and takes only `dpi`.
        """
        options: dict[str, Any] = {"dpi": self.dpi, "icc_profile": self.icc_profile}
        if self.color_chunks:
            options["pnginfo"] = PngImagePlugin.PngInfo()
            for chunk_type, data in self.color_chunks:
                options["pnginfo"].add(chunk_type, data)
        return {key: value for key, value in options.items() if value is not None}

    def composite_on_white(self) -> Image.Image:
        """The image composited on white."""
        if self.alpha is None:
            return self.rgb
        return Image.composite(self.rgb, Image.new("RGB", self.size, "white"), self.alpha)

    def scaled(self, size: tuple[int, int]) -> Image.Image:
        """The image composited on white and resized to (width, height), antialiased."""
        return self.composite_on_white().resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)


def read_picture(source: ImageSource, name: str | None = None) -> DecodedImage:
    """Read an image in any form. Errors are `InputError`s that refer to it as `name`."""
    if isinstance(source, DecodedImage):
        return source
    name = name or get_source_name(source)
    if hasattr(source, "read"):
        source = source.read()
    if isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if isinstance(source, np.ndarray) or is_tensor(source):
        image = _convert_array(source, name)
        with translate_errors(name):
            return _convert_to_rgb(image, name)
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise InputError(
            f"cannot read a {type(source).__name__} as an image; pass a path, bytes, a PIL image, "
            "an array or a tensor, or give several to Predictor.stream"
        )
    with open_image(source, name) as image:
        # A caller who passes a PIL image has already selected its frame.
        frame_count = 1 if image is source else count_frames(image)
        is_animated = frame_count > 1 and image.format in ("GIF", "WEBP", "PNG")
        color_chunks, orientation = read_color_chunks(image), get_orientation(image)
        dpi, pixels = read_dpi(image, orientation), load_pixels(image)
        decoded = _convert_to_rgb(pixels.copy() if pixels is source else pixels, name, color_chunks)
    return replace(
        decoded, dpi=dpi, frame_count=frame_count, orientation=orientation, is_animated=is_animated
    )


def _convert_array(source: Any, name: str) -> Image.Image:
    pixels = to_numpy(source)
    if pixels.ndim == 3:
        # If the first and the last axis could be the channels, follow the library's convention.
        for axis in (0, 2) if is_tensor(source) else (2, 0):
            if pixels.shape[axis] in (1, 3, 4):
                pixels = np.moveaxis(pixels, axis, 2)
                break
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"{name}: unknown layout {pixels.shape}; pass one image as (H, W), (H, W, C) or "
            "(C, H, W), with 1, 3 (RGB) or 4 (RGBA) channels"
        )
    check_size(pixels.shape[1], pixels.shape[0], name)
    return Image.fromarray(to_uint8(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels, name))


def _convert_to_rgb(image: Image.Image, name: str, color_chunks: PngChunks = ()) -> DecodedImage:
    profile = image.info.get("icc_profile") or None
    alpha = None
    if image.mode in HIGH_BIT_DEPTH_MODES:  # Pillow's own conversion clips these at 255
        pixels = np.asarray(image)
        if "transparency" in image.info:
            alpha = Image.fromarray(pixels != image.info["transparency"]).convert("L")
        if image.mode == "I" and pixels.min() >= 0 and pixels.max() < 2**16:
            pixels = pixels.astype(np.uint16)
        image = Image.fromarray(to_uint8(pixels, name))
    elif image.has_transparency_data:
        is_grayscale = Image.getmodebase(image.mode) == "L"
        image = image.convert("LA" if is_grayscale else "RGBA")
        alpha = image.getchannel("A")
        image = image.convert("L" if is_grayscale else "RGB")
    if alpha is not None and alpha.getextrema()[0] == 255:
        alpha = None

    color_space = profile[16:20] if profile else None
    if profile and (image.mode, color_space) in (("CMYK", b"CMYK"), ("L", b"GRAY")):
        from PIL import ImageCms

        # Such a profile cannot describe RGB output, so it is applied here.
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # viewers ignore a damaged profile too
            image = ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
            color_chunks = ()
    # Converting copies. Pillow's WebP reader keeps state in `info`, and fails once that is cleared.
    rgb = image if image.mode == "RGB" and image.format != "WEBP" else image.convert("RGB")
    rgb.info = {}
    if alpha is not None:
        alpha.info = {}
    return DecodedImage(
        rgb, alpha, profile if color_space == b"RGB " else None, color_chunks=color_chunks
    )
