"""Validating the caller's predictions and targets, and grouping them into batches."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet.data.arrays import check_unit_range, to_numpy
from salnet.data.masks import binarize, read_map, read_mask
from salnet.errors import InputError

Maps = NDArray[Any]
"""(B, H, W): uint8, or float in [0, 1]."""
Masks = NDArray[np.bool_]
"""(B, H, W)"""

# Enough to amortize the cost of each NumPy call, with temporaries that still fit in the cache.
MAX_BATCH_PIXELS, MAX_BATCH_SIZE = 2**18, 256


def prepare_input_pairs(prediction: Any, target: Any) -> list[tuple[Maps, Masks]]:
    """The validated inputs, as one pair of batches or one for each item of a list."""
    if _is_image_list(prediction) or _is_image_list(target):
        predictions, targets = (
            x if _is_image_list(x) else _to_batch(x, name)[:, None, None]
            for x, name in ((prediction, "prediction"), (target, "target"))
        )
        if len(predictions) != len(targets):
            raise InputError(f"got {len(predictions)} predictions and {len(targets)} targets")
        items = zip(predictions, targets, strict=True)
        return [pair for item in items for pair in prepare_input_pairs(*item)]
    prediction = read_map(prediction) if isinstance(prediction, Image.Image) else prediction
    target = read_mask(target) if isinstance(target, Image.Image) else target
    maps, masks = _to_batch(prediction, "prediction"), _to_batch(target, "target")
    if maps.shape != masks.shape:
        raise InputError(
            f"prediction and target differ in shape: {maps.shape} and {masks.shape} as (B, H, W); "
            "resize the prediction to its mask"
        )
    return [(_validate_maps(maps), _binarize_batch(masks))]


def iterate_batches(pairs: list[tuple[Maps, Masks]]) -> Iterator[tuple[Maps, Masks]]:
    """The same images, regrouped into batches of one shape and type and of bounded size."""
    groups = defaultdict(list)
    for maps, masks in pairs:
        groups[maps.shape[1:], maps.dtype].append((maps, masks))
    for ((height, width), _), group in groups.items():
        size = min(max(MAX_BATCH_PIXELS // (height * width), 1), MAX_BATCH_SIZE)
        if size > 1 and len(group) > 1:
            group = [(np.concatenate([p[0] for p in group]), np.concatenate([p[1] for p in group]))]
        for maps, masks in group:
            for start in range(0, len(maps), size):
                yield maps[start : start + size], masks[start : start + size]


def get_value_range(maps: Maps, normalize: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values (B,) that are scored as 0 and as 1: each map's extremes, unless it is constant."""
    low, high = np.zeros(len(maps), maps.dtype), np.ones(len(maps), maps.dtype)
    high *= 255 if maps.dtype == np.uint8 else 1
    if not normalize:
        return low, high
    minimum, maximum = maps.min(axis=(1, 2)), maps.max(axis=(1, 2))
    varies = minimum != maximum
    return np.where(varies, minimum, low), np.where(varies, maximum, high)


def normalize_values(values: NDArray[Any], low: Any, high: Any) -> NDArray[np.float64]:
    """Min–max normalization of uint8 or float `values`.

    The order of the operations is PySODMetrics': another order moves values between bins.
    """
    scale = 255 if values.dtype == np.uint8 else 1
    result, low, high = (np.divide(x, scale, dtype=np.float64) for x in (values, low, high))
    result -= low
    result /= high - low
    return result


def _is_image_list(value: Any) -> bool:
    """Whether `value` lists images or batches, and not the rows of one image."""
    return isinstance(value, list | tuple) and all(
        isinstance(item, Image.Image) or getattr(item, "ndim", 0) >= 2 for item in value
    )


def _to_batch(value: Any, name: str) -> NDArray[Any]:
    array = to_numpy(value)
    if array.ndim == 4 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2:
        array = array[None]
    elif array.ndim != 3 or (array.shape[2] in (1, 3, 4) and min(array.shape[:2]) > 4):
        raise InputError(
            f"{name} must be (H, W), (B, H, W) or (B, 1, H, W), with no color channels; "
            f"got {array.shape}"
        )
    if array.size == 0:
        raise InputError(f"{name} has no pixels")
    return array


def _validate_maps(values: NDArray[Any]) -> Maps:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f":
        check_unit_range(values, "prediction")
        return values.clip(0, 1)
    if values.dtype == np.bool_:
        return values * np.uint8(255)
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= 255:
        return values.astype(np.uint8)
    raise InputError("prediction must hold integers from 0 to 255, or floats from 0 to 1")


def _binarize_batch(values: NDArray[Any]) -> Masks:
    """As `binarize` on each mask. True is stored as 1, though Pillow's arrays store 255."""
    if values.dtype == np.bool_:
        return values.view(np.uint8) != 0
    if values.dtype.kind == "f":
        check_unit_range(values, "target")
        masks = values > 0.5
    else:
        masks = values > 128 if values.dtype == np.uint8 else np.zeros(values.shape, np.bool_)
    for index, has_foreground in enumerate(masks.any(axis=(1, 2)).tolist()):
        if not has_foreground:
            masks[index] = binarize(values[index], "target")
    return masks
