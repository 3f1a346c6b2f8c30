"""A fast PNG encoder. Pillow's tries four filters on every row, which takes most of its time.

For an animation, Pillow's also merges equal frames, as masks often are.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from typing import Any

import numpy as np
from PIL import Image

from salnet.data.animation import Animation

_STRIP_BYTES = 2**19  # filtered and compressed at once, to stay in the cache
_UP_FILTER = 2  # each byte less the one above it
_HEADER_END = 33  # the signature and IHDR
_MODES = "L", "LA", "RGB", "RGBA"


def encode_png(image: Image.Image, **options: Any) -> bytes:
    """What `image.save(file, "PNG", **options)` writes, with other compression."""
    if image.mode not in _MODES:
        image.save(file := io.BytesIO(), "PNG", **options)
        return file.getvalue()
    chunks = [_pack_chunk(b"IDAT", data) for data in _compress_rows(image) if data]
    return _assemble_file(image, chunks, options)


def encode_animated_png(animation: Animation, **options: Any) -> bytes:
    """An APNG in which every frame replaces the whole canvas. `options` are as in `encode_png`."""
    frames = [
        frame if frame.mode in _MODES else frame.convert("RGBA") for frame in animation.frames
    ]
    chunks = [_pack_chunk(b"acTL", struct.pack(">II", len(frames), animation.play_count))]
    sequence_numbers = count()
    for index, (frame, duration) in enumerate(zip(frames, animation.durations, strict=True)):
        # The delay is a ratio of two 16-bit integers, in seconds.
        delay = Fraction(duration / 1000).limit_denominator(int(65535 / max(1, duration / 1000)))
        fields = next(sequence_numbers), *frame.size, 0, 0, *delay.as_integer_ratio(), 0, 0
        chunks.append(_pack_chunk(b"fcTL", struct.pack(">5I2H2B", *fields)))
        data = b"".join(_compress_rows(frame))
        if index == 0:
            chunks.append(_pack_chunk(b"IDAT", data))
        else:
            chunks.append(_pack_chunk(b"fdAT", next(sequence_numbers).to_bytes(4) + data))
    return _assemble_file(frames[0], chunks, options)


def _assemble_file(image: Image.Image, data_chunks: list[bytes], options: dict[str, Any]) -> bytes:
    # Pillow writes the metadata, for an image of one pixel. Its size and data are then replaced.
    Image.new(image.mode, (1, 1)).save(file := io.BytesIO(), "PNG", **options)
    template = file.getvalue()
    header = struct.pack(">II", *image.size) + template[24 : _HEADER_END - 4]
    metadata = template[_HEADER_END : template.rindex(b"IDAT") - 4]
    parts = [template[:8], _pack_chunk(b"IHDR", header), metadata]
    return b"".join([*parts, *data_chunks, _pack_chunk(b"IEND", b"")])


def _compress_rows(image: Image.Image) -> Iterator[bytes]:
    row_bytes = image.width * len(image.mode)
    row_count = max(1, _STRIP_BYTES // row_bytes)
    filtered = np.full((row_count, 1 + row_bytes), _UP_FILTER, np.uint8)
    compressor = zlib.compressobj(level=1)
    for top in range(0, image.height, row_count):
        # The row above the image is zero, both in PNG and in `crop`.
        strip = image.crop((0, top - 1, image.width, min(top + row_count, image.height)))
        rows = np.frombuffer(strip.tobytes(), np.uint8).reshape(-1, row_bytes)
        np.subtract(rows[1:], rows[:-1], out=filtered[: len(rows) - 1, 1:])
        yield compressor.compress(filtered[: len(rows) - 1].data)
    yield compressor.flush()


def _pack_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(data, zlib.crc32(chunk_type))
    return b"".join([len(data).to_bytes(4), chunk_type, data, checksum.to_bytes(4)])
