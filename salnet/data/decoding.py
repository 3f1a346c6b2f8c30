"""Opening image files: the accepted formats, the pixel limit, and errors that name the cause."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from salnet.errors import InputError, SalnetError, import_extra

MAX_PIXELS = 250_000_000
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mos"}
    | {".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"}
)
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_RAW_SIGNATURES = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILM", b"II*\0\x10\0\0\0CR")
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

File = str | os.PathLike[str] | bytes


class _PillowLimits:
    """Raises two process-wide limits of Pillow's for as long as any thread is reading. They reject
    200-megapixel phone images, and the metadata that editors accumulate in a PNG."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reader_count = 0
        self._saved = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK

    def __enter__(self) -> None:
        with self._lock:
            if self._reader_count == 0:
                self._saved = pixels, text = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
                Image.MAX_IMAGE_PIXELS = pixels and max(pixels, 2 * MAX_PIXELS)
                PngImagePlugin.MAX_TEXT_CHUNK = max(text, PngImagePlugin.MAX_TEXT_MEMORY)
            self._reader_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reader_count -= 1
            if self._reader_count == 0:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = self._saved


_raised_limits = _PillowLimits()


def get_source_name(source: object) -> str:
    """The name of a source in an error message."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    return getattr(source, "filename", "") or "the image"


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an `InputError` that names the file and the cause."""
    try:
        with _raised_limits:
            yield
    except SalnetError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # on damaged files, decoders raise nearly every built-in type
        raise InputError(f"{name}: {_diagnose_error(error)}") from error


@contextmanager
def open_file(source: File) -> Iterator[ImageFile.ImageFile]:
    """The file with only its header read."""
    name = get_source_name(source)
    with (
        translate_errors(name),
        io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
    ):
        yield _identify_file(file, name)


@contextmanager
def open_image(source: File | Image.Image, name: str) -> Iterator[Image.Image]:
    """A file or a PIL image, once its header has been validated."""
    if isinstance(source, Image.Image):
        with translate_errors(name):
            yield _validate_header(source, name)
    else:
        with open_file(source) as image:
            yield _validate_header(image, name)


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name}: {width}×{height} is over the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise InputError(f"{name}: has no pixels")


def decode_image(source: File | Image.Image) -> Image.Image:
    """The EXIF-transposed pixels, in the file's own mode. The result may be `source` itself."""
    with open_image(source, get_source_name(source)) as image:
        return load_pixels(image)


def load_pixels(image: Image.Image) -> Image.Image:
    """Decode an open image and apply its EXIF orientation. The result may be `image` itself."""
    image.load()
    transpose = EXIF_TRANSPOSES.get(get_orientation(image))
    if image.mode.startswith("I;16") and image.format == "TIFF":
        image = _expand_tiff_range(image)
    return image if transpose is None else image.transpose(transpose)


def get_orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8."""
    # ImageOps.exif_transpose also rewrites the tags, and fails on malformed ones from cameras.
    with suppress(Exception):
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in EXIF_TRANSPOSES:
            return int(orientation)
    return 1


def _diagnose_error(error: Exception) -> str:
    if system_message := getattr(error, "strerror", None):
        return system_message
    if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
        return "out of memory while decoding"
    if "truncated" not in str(error).lower():
        # libwebp, libavif and libjpeg report a failed allocation as a generic error.
        try:
            np.empty(2**30, np.uint8)  # never written, so it takes only address space
        except MemoryError:
            return f"probably out of memory while decoding ({error})"
    return f"damaged or truncated ({error})"


def _identify_file(file: IO[bytes], name: str) -> ImageFile.ImageFile:
    header = file.read(12)
    if header.startswith(_RAW_SIGNATURES) or header[4:] == b"ftypcrx ":
        raise _create_raw_error(name)
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if Path(name).suffix.lower() in RAW_SUFFIXES:
            raise _create_raw_error(name) from None
        if header[8:] not in _HEIF_BRANDS:
            raise InputError(
                f"{name}: not an image, or a damaged one (salnet reads {', '.join(_FORMATS)}, HEIC)"
            ) from None
    try:
        pillow_heif = import_extra("pillow_heif", "heif")
    except ImportError as error:  # an InputError, so that the rest of a directory is processed
        raise InputError(f"{name}: is a HEIC file; {error}") from error
    file.seek(0)
    return pillow_heif.HeifImageFile(file)


def _validate_header(image: Image.Image, name: str) -> Image.Image:
    check_size(*image.size, name)
    # Most raw formats are TIFF files whose first page is a preview.
    if (tags := getattr(image, "tag_v2", None)) is not None and image.tell() == 0:
        is_preview = tags.get(ExifTags.Base.NewSubfileType, 0) & 1
        if (
            ExifTags.Base.DNGVersion in tags
            or Path(name).suffix.lower() in RAW_SUFFIXES
            or (is_preview and (ExifTags.Base.SubIFDs in tags or getattr(image, "is_animated", 0)))
        ):
            raise _create_raw_error(name)
    return image


def _create_raw_error(name: str) -> InputError:
    return InputError(f"{name}: camera raw files are not read; export it as JPEG, PNG or TIFF")


def _expand_tiff_range(image: Image.Image) -> Image.Image:
    """Pillow returns a grayscale TIFF of 9 to 16 bits as stored: not scaled, and not inverted."""
    tags, pixels = getattr(image, "tag_v2", {}), np.asarray(image)
    white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    declared_white = int(np.max(tags.get(ExifTags.Base.MaxSampleValue, white)))
    if declared_white in (1023, 4095, 16383) and pixels.max() <= declared_white:
        white = declared_white  # a sensor's bit depth, in 16-bit samples
    if white != 65535:
        pixels = ((pixels * np.uint32(65535) + white // 2) // white).astype(np.uint16)
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(~pixels if white_is_zero else pixels)
