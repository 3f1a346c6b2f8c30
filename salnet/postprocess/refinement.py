"""Alpha from a saliency map: the edge refiner's prediction, within a band around the map's edge."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from salnet.postprocess.tiles import plan_tiles

type Floats = NDArray[np.float32]
type Bytes = NDArray[np.uint8]
type RefinerFunction = Callable[[Floats, Floats], Floats]
"""Images (1, 3, H, W) and saliency (1, 1, H, W) to alpha logits (1, 1, H, W)."""

REFINER_STRIDE = 16

_BAND_RADIUS = 12  # in pixels of the map
_FEATHER = 3  # over this many pixels of the map, the band's limit fades in
_SALIENCY_MARGIN = 0.3  # saliency this close to 0 or 1 is not an edge
_ALPHA_MARGIN = 0.1  # the refiner's output is stretched so that this close to 0 or 1 is exact
_FAINT_ALPHA_DIVISOR = 7  # outside the object, alpha is lowered by (1 - alpha) / this
_NEGLIGIBLE_SALIENCY, _CONFIDENT_SALIENCY = 0.03, 0.9
_TILE_MARGIN = 1  # context around a tile, in units of REFINER_STRIDE
_MAX_TILE_AREA = 32**2  # in the same units
_EIGHT_CONNECTED = np.ones((3, 3), np.bool_)


def refine_alpha(pixels: Bytes, saliency: Floats, run_refiner: RefinerFunction) -> Bytes:
    """Alpha (H, W) for `pixels` (H, W, 3), from `saliency` (h, w) of the same extent."""
    shape = pixels.shape[:2]
    saliency = _resize(saliency, tuple(np.minimum(saliency.shape, shape)))
    possible_foreground = saliency > _SALIENCY_MARGIN
    upper = _dilate(possible_foreground, _BAND_RADIUS, shape)
    lower = ~_dilate(saliency < 1 - _SALIENCY_MARGIN, _BAND_RADIUS, shape)
    if not (band := lower != upper).any():
        return lower
    coarse = _resize((saliency * 255 + 0.5).astype(np.uint8), shape)
    alpha = _predict_band(pixels, coarse, band, run_refiner).clip(lower, upper)
    # Outside the map's object, faint alpha is more often background texture than hair.
    outside = ~_dilate(possible_foreground, 1, shape)
    penalty = np.multiply(outside, ~alpha, dtype=np.uint16) // (255 * _FAINT_ALPHA_DIVISOR)
    alpha -= np.minimum(alpha, penalty.astype(np.uint8))
    _clear_flat_background(alpha, pixels, coarse)
    return _match_components(alpha, coarse)


def _resize[T: np.generic](values: NDArray[T], shape: tuple[int, ...]) -> NDArray[T]:
    return np.asarray(Image.fromarray(values).resize([*shape[::-1]], Image.Resampling.BILINEAR))


def _dilate(mask: NDArray[np.bool_], radius: int, shape: tuple[int, ...]) -> Bytes:
    """255 within `radius` of `mask` and 0 beyond, with a feathered limit, resized to `shape`."""
    dilated = ndimage.maximum_filter(mask * np.uint8(255), 2 * radius + 1)
    return _resize(ndimage.uniform_filter(dilated, 2 * _FEATHER + 1), shape)


def _predict_band(
    pixels: Bytes, coarse: Bytes, band: NDArray[np.bool_], run_refiner: RefinerFunction
) -> Bytes:
    """The refiner's alpha on tiles that cover `band`, and 0 elsewhere."""
    height, width = band.shape
    rows, columns = math.ceil(height / REFINER_STRIDE), math.ceil(width / REFINER_STRIDE)
    padding = (0, rows * REFINER_STRIDE - height), (0, columns * REFINER_STRIDE - width)
    inputs = np.pad([*np.moveaxis(pixels, 2, 0), coarse], ((0, 0), *padding), "edge")
    active = np.pad(band, padding).reshape(rows, REFINER_STRIDE, -1).any(1)
    active = active.reshape(rows, columns, REFINER_STRIDE).any(2)
    alpha = np.zeros(inputs.shape[1:], np.uint8)
    for cells in plan_tiles(active, _TILE_MARGIN, _MAX_TILE_AREA):
        tile = cells.scale(REFINER_STRIDE)
        context = tile.expand(_TILE_MARGIN * REFINER_STRIDE, alpha.shape)
        values = np.divide(inputs[None, :, *context.slices], 255, dtype=np.float32)
        logits = run_refiner(values[:, :3], values[:, 3:])[0, 0]
        output = alpha[tile.slices]
        logits = logits[tile.top - context.top :, tile.left - context.left :]
        signed = np.tanh(logits[: output.shape[0], : output.shape[1]] / 2)  # 2 * sigmoid - 1
        output[:] = (signed * (127.5 / (1 - 2 * _ALPHA_MARGIN)) + 128).clip(0, 255)
    return alpha[:height, :width]


def _clear_flat_background(alpha: Bytes, pixels: Bytes, coarse: Bytes) -> None:
    """Zero the faint alpha of non-salient pixels that equal a neighbor along both axes.

    A flat background has no strands, but the refiner can bridge one to an object nearby.
    """
    height, width = alpha.shape
    is_candidate = (alpha > 0) & (alpha < 128) & (coarse < 255 * _NEGLIGIBLE_SALIENCY)
    rows, columns = np.divmod(np.flatnonzero(is_candidate), width)
    steps, colors = np.array([[-1], [1]]), pixels[rows, columns]
    vertical = pixels[(rows + steps).clip(0, height - 1), columns] == colors
    horizontal = pixels[rows, (columns + steps).clip(0, width - 1)] == colors
    is_flat = vertical.all(2).any(0) & horizontal.all(2).any(0)
    alpha[rows[is_flat], columns[is_flat]] = 0


def _match_components(alpha: Bytes, coarse: Bytes) -> Bytes:
    """Undo what the refiner does apart from the map's edges: erased objects, specks and holes."""
    confident = coarse > 255 * _CONFIDENT_SALIENCY
    if (erased := _find_unsupported_components(confident, alpha > 127)) is not None:
        alpha = np.where(erased, coarse, alpha)
    agreed = (alpha > 127) & (coarse > 127)
    if (specks := _find_unsupported_components(alpha > 0, agreed)) is not None:
        alpha[specks] = 0
    if (holes := _find_unsupported_components(alpha < 255, ~confident)) is not None:
        alpha[holes] = 255
    return alpha


def _find_unsupported_components(
    mask: NDArray[np.bool_], support: NDArray[np.bool_]
) -> NDArray[np.bool_] | None:
    """The connected components of `mask` that do not overlap `support`; None if there are none."""
    labels, count = ndimage.label(mask, _EIGHT_CONNECTED)
    is_unsupported = np.ones(count + 1, np.bool_)
    is_unsupported[0] = is_unsupported[labels[support]] = False
    return is_unsupported.take(labels) if is_unsupported.any() else None
