"""Reading masks and saved saliency maps, in any image mode."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from salnet.data.arrays import check_unit_range
from salnet.data.decoding import File, decode_image, get_source_name, open_file
from salnet.data.images import HIGH_BIT_DEPTH_MODES
from salnet.errors import InputError

_THRESHOLD = 128
_LOSSY_TOLERANCE = 24  # the error that lossy formats leave in a flat region
_MAX_LABEL = 32
# PASCAL VOC's conventions, which other segmentation datasets follow.
_MAX_VOC_LABEL, _VOID_INDEX, _VOID_COLOR, _VOID_GRAY = 20, 255, (224, 224, 192), 220
_LABEL_GRAYS = {0, 15, 38, 53, 75, 90, 113, 128}  # the first eight label colors, in grayscale
_VOID_CAUSE = "it holds class labels with a void border, which could be object or background"


def binarize(mask: NDArray[Any], name: str = "the mask") -> NDArray[np.bool_]:
    """Foreground is above 128 of 255, or above 0.5 in floats.

    In a two-valued mask that would then be empty, such as 0/1 or 0/76, it is the larger value.
    """
    if mask.dtype == np.bool_:
        return mask
    if mask.dtype.kind not in "iuf":
        raise InputError(f"{name}: expected an array of numbers, not of {mask.dtype}")
    peak, threshold = mask.max(), float(_THRESHOLD)
    if mask.dtype.kind == "f":
        check_unit_range(mask, name)
        threshold = 0.5
    elif peak >= 2**16 or (mask.dtype.kind == "i" and mask.min() < 0):
        raise InputError(f"{name}: integer values must be 0/1, 8-bit or 16-bit")
    elif peak > 255:
        threshold *= 257
    if peak > threshold:
        return mask > mask.dtype.type(threshold)
    foreground = mask > (low := mask.min())
    if peak == low:
        return mask == 1
    if np.array_equal(foreground, mask == peak):
        return foreground
    if mask.dtype.kind != "f" and (peak <= _MAX_LABEL or peak > 255):
        raise _create_ambiguity_error(
            name, f"its values end at {peak}, like class labels or a lossy 0/1 mask"
        )
    return np.zeros(mask.shape, np.bool_)


def read_mask(file: File | Image.Image) -> NDArray[np.bool_]:
    """A mask file as a boolean array (H, W). An ambiguous one is an `InputError`."""
    image, name = decode_image(file), get_source_name(file)
    if image.mode == "P" and _has_void_label(_count_levels(np.asarray(image))):
        raise _create_ambiguity_error(name, _VOID_CAUSE)
    values, alpha = extract_values(image)
    if alpha is not None:
        return _binarize_transparent(values, alpha, name)
    if image.mode in ("RGB", "RGBA") and not values.any() and _has_16_bit_color(file):
        raise _create_ambiguity_error(
            name, "it has 16-bit color, and values under 256 cannot be read from that"
        )
    return _binarize_color(values, name) if values.ndim == 3 else _binarize_gray(values, name)


def read_map(file: File | Image.Image) -> NDArray[Any]:
    """A saved saliency map (H, W): uint8, or float in [0, 1] from a file of higher bit depth."""
    (values, alpha), name = extract_values(decode_image(file)), get_source_name(file)
    if alpha is not None and not np.ptp(values, axis=(0, 1)).any():
        return alpha
    if values.ndim == 3:
        raise InputError(f"{name}: a saliency map must be grayscale, and this image is in color")
    if alpha is not None:
        return np.minimum(values, alpha)
    if values.dtype.kind in "iu" and values.dtype != np.uint8:
        values = values / (65535 if values.max() > 255 else 255)
    if values.dtype.kind == "f":
        check_unit_range(values, name)
    return values


def resize_map(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A uint8 or float map, resized bilinearly to (H, W)."""
    if values.shape == shape:
        return values
    image = Image.fromarray(values.astype(np.float32) if values.dtype.kind == "f" else values)
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def extract_values(image: Image.Image) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
    """Gray values (H, W), or RGB (H, W, 3) if the channels differ; and alpha if it hides pixels."""
    alpha = None
    if image.has_transparency_data and image.mode not in HIGH_BIT_DEPTH_MODES:
        image = image.convert("RGBA")
        opacity = np.asarray(image.getchannel("A"))
        alpha = opacity if opacity.min() <= opacity.max() // 2 else None
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L") if image.mode == "1" else image), alpha
    if image.mode in HIGH_BIT_DEPTH_MODES:
        return np.asarray(image), alpha
    image = image.convert("RGB")
    red, green, blue = (np.asarray(band) for band in image.split())
    brightest = np.maximum(np.maximum(red, green), blue)
    if (brightest - np.minimum(np.minimum(red, green), blue)).max() > _LOSSY_TOLERANCE:
        return np.asarray(image), alpha
    return brightest if brightest.max() <= 1 else np.asarray(image.convert("L")), alpha


def _binarize_gray(values: NDArray[Any], name: str) -> NDArray[np.bool_]:
    mask = binarize(values, name)
    if values.dtype != np.uint8:
        return mask
    peak = int(values.max())
    if peak == _VOID_INDEX and _is_outlined_by_void(values):
        raise _create_ambiguity_error(name, _VOID_CAUSE)
    # Counting levels is slow, so ordinary masks are ruled out first. 0 - 1 wraps to 255.
    has_labels = peak == _VOID_INDEX and (values - np.uint8(1)).min() < _MAX_VOC_LABEL
    if not (has_labels or peak == _VOID_GRAY or peak <= _THRESHOLD + _LOSSY_TOLERANCE):
        return mask
    counts = _count_levels(values)
    levels = np.flatnonzero(counts)
    # Converted to grayscale, the colors of the labels are at most 147.
    if _has_void_label(counts) or (
        peak == _VOID_GRAY and 2 < len(levels) <= _MAX_VOC_LABEL and levels[-2] <= 147
    ):
        raise _create_ambiguity_error(name, _VOID_CAUSE)
    if len(levels) > 2 and _LABEL_GRAYS.issuperset(levels.tolist()):
        return values > 0
    if peak > _THRESHOLD + _LOSSY_TOLERANCE or len(levels) <= 2:
        return mask
    if _find_region_levels(values) == [0, peak]:  # the other levels are antialiasing
        return values > peak // 2
    if len(levels) > 16:
        # A dim two-valued mask after resampling or lossy compression. The masks that grade
        # saliency have one level per observer: at most 13 in PASCAL-S.
        bright = values[values > peak // 2]
        level = np.median(bright)
        if np.mean(np.abs(bright - level) <= level / 8) > 0.5:
            return values > level / 2
    return mask


def _binarize_color(values: NDArray[np.uint8], name: str) -> NDArray[np.bool_]:
    """Labeling tools paint objects in color on a dark background."""
    brightness = values.max(axis=2)
    background, peak = brightness.min(), brightness.max()
    if background > peak // 2:
        raise _create_ambiguity_error(name, "this color mask has no dark background")
    labels = Image.fromarray(values).getcolors(_MAX_LABEL)
    if labels and len(labels) > 2 and _VOID_COLOR in (color for _, color in labels):
        raise _create_ambiguity_error(name, _VOID_CAUSE)
    return brightness > (background if labels else peak // 2)


def _binarize_transparent(
    values: NDArray[np.uint8], alpha: NDArray[np.uint8], name: str
) -> NDArray[np.bool_]:
    """A cut-out's alpha is its mask, whatever colors it shows or hides."""
    opaque = alpha > (_THRESHOLD if alpha.max() == 255 else alpha.max() // 2)
    if not opaque.any():
        if np.ptp(values, axis=(0, 1)).any():
            raise _create_ambiguity_error(name, "it is fully transparent, but hides an image")
        return opaque
    if values.ndim == 3:
        return opaque
    visible = values[opaque]
    black, white = np.mean(visible <= 1), np.mean(visible >= 254)
    if black == 1 and values[~opaque].min() > _THRESHOLD:
        raise _create_ambiguity_error(
            name, "either the opaque dark part or the transparent light part is the object"
        )
    if black + white < 0.9 or not (black and white):
        return opaque
    if opaque[np.ix_(opaque.any(axis=1), opaque.any(axis=0))].all():
        return opaque & (values > _THRESHOLD)  # a mask with transparent padding
    if min(black, white) > 0.02 and black + white > 0.98:
        raise _create_ambiguity_error(
            name, "either the opaque part or only the white within it is the object"
        )
    return opaque


def _count_levels(values: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.array(Image.fromarray(values).histogram())


def _find_region_levels(values: NDArray[np.uint8]) -> list[int]:
    """The values that fill a 3×3 neighborhood, in ascending order."""
    image = Image.fromarray(values)
    low, high = (np.asarray(image.filter(ImageFilter.RankFilter(3, rank))) for rank in (0, 8))
    return np.unique(values[low == high]).tolist()


def _has_void_label(counts: NDArray[np.int64]) -> bool:
    """Whether a histogram has class labels and the void index, and no other value but 0."""
    label_count, void_count = counts[1 : _MAX_VOC_LABEL + 1].sum(), counts[_VOID_INDEX]
    return 0 < void_count < 10 * label_count and not counts[_MAX_VOC_LABEL + 1 : _VOID_INDEX].any()


def _is_outlined_by_void(values: NDArray[np.uint8]) -> bool:
    """Whether 255 only separates larger regions of dim labels from the background."""
    sample = values[::4, ::4]  # rules out most masks at a sixteenth of the cost
    if np.count_nonzero(sample - np.uint8(1) < _THRESHOLD) <= np.count_nonzero(sample == 255):
        return False
    is_label, is_background = values - np.uint8(1) < _THRESHOLD, values == 0
    exposed_count, covered_count = (
        np.count_nonzero(is_label[1:] & other[:-1]) + np.count_nonzero(is_label[:-1] & other[1:])
        for other in (is_background, values == _VOID_INDEX)
    )
    return bool(is_background.any() and exposed_count < covered_count / 10)


def _has_16_bit_color(file: File | Image.Image) -> bool:
    if isinstance(file, Image.Image):
        return False
    with open_file(file) as header:
        return re.search(r"(RGBA?|LA);16", str(header.tile)) is not None


def _create_ambiguity_error(name: str, cause: str) -> InputError:
    return InputError(f"{name}: {cause}; save the object as white (255) on black, in PNG")
