"""The metadata that a result inherits from its source image: resolution and color space."""

import struct
from typing import IO

from PIL import Image, PngImagePlugin

PngChunks = tuple[tuple[bytes, bytes], ...]
"""Pairs of a chunk's type and its data."""

_MAX_DPI = 65535  # the largest that JPEG stores
_UNSPECIFIED = 2  # in the code points of ITU-T H.273


def count_frames(image: Image.Image) -> int:
    """The frames of an animation, or the pages of a document."""
    # The further images of an MPO file are a JPEG's previews, gain maps and depth maps.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def read_dpi(image: Image.Image, orientation: int) -> tuple[float, float] | None:
    """The horizontal and vertical resolution after EXIF transposition."""
    horizontal, vertical = map(float, image.info.get("dpi", (0, 0)))
    if not (1 < horizontal <= _MAX_DPI and 1 < vertical <= _MAX_DPI):  # TIFF's default is 1
        return None
    return (vertical, horizontal) if orientation >= 5 else (horizontal, vertical)


def read_color_chunks(image: Image.Image) -> PngChunks:
    """The color space as PNG chunks. Call it before the image is loaded, which closes the file."""
    info, chunks = image.info, {}
    if image.format == "PNG":
        if "gamma" in info:
            chunks[b"gAMA"] = struct.pack(">I", round(info["gamma"] * 1e5))
        if len(info.get("chromaticity", ())) == 8:
            chunks[b"cHRM"] = struct.pack(">8I", *(round(x * 1e5) for x in info["chromaticity"]))
        if "srgb" in info:
            chunks[b"sRGB"] = bytes([info["srgb"]])
        if (file := getattr(image, "fp", None)) and (cicp := _find_cicp_chunk(file)):
            chunks[b"cICP"] = cicp
    elif (nclx := info.get("nclx_profile")) and not info.get("icc_profile"):
        code_points = nclx["color_primaries"], nclx["transfer_characteristics"]
        if _UNSPECIFIED not in code_points:
            chunks[b"cICP"] = bytes([*code_points, 0, 1])  # decoded to full-range RGB
    return tuple(chunks.items())


def _find_cicp_chunk(file: IO[bytes]) -> bytes | None:
    """Pillow writes this chunk, but skips it when reading."""
    file.seek(8)
    stream = PngImagePlugin.ChunkStream(file)
    while True:
        chunk_type, position, length = stream.read()
        if chunk_type == b"cICP":
            return file.read(4)
        if chunk_type in (b"IDAT", b"IEND"):
            return None
        file.seek(position + length + 4)
