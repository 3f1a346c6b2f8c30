"""One image's result, and the images that can be made of it."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from salnet._internal.sheets import create_contact_sheet
from salnet.data import DecodedImage, FocalStack
from salnet.data.arrays import to_uint8
from salnet.data.images import Box, ImageSource
from salnet.data.masks import resize_map
from salnet.errors import InputError, check_range
from salnet.inference.objects import SalientObject
from salnet.inference.result_image import attach_metadata
from salnet.postprocess.backgrounds import Background, composite_background, resolve_background
from salnet.postprocess.components import ComponentMap
from salnet.postprocess.confidence import estimate_confidence
from salnet.postprocess.crops import (
    OBJECT_BOX_KEY,
    CropTarget,
    compute_window,
    crop_image,
)
from salnet.postprocess.inversion import invert_cutout

_TINT, _TINT_OPACITY = (255, 40, 90), 0.55
_PREVIEW_SIDE, _CHECKER_SIDE = 512, 16


@dataclass(eq=False)
class Prediction:
    """Every image made here is EXIF-transposed and at full size, and has no EXIF data."""

    picture: DecodedImage = field(repr=False)
    network_map: NDArray[np.float32] = field(repr=False)
    """The saliency at the network's own size."""
    source: ImageSource = field(default=None, repr=False)
    """The argument that the predictor was given."""
    stack: FocalStack | None = field(default=None, repr=False)
    slice_index: int | None = None
    """From a light-field model: the retrieved slice, counted from 0 in the stack as given."""
    slice_distances: NDArray[np.float32] | None = None
    """From a light-field model: every slice's distance; infinite for padding."""

    @cached_property
    def saliency(self) -> NDArray[np.float32]:
        """(H, W) in [0, 1]. It is not min-max normalized, so an empty scene stays near 0."""
        return _resize_saliency(self.network_map, *self.picture.size)

    @cached_property
    def confidence(self) -> float:
        """The estimated probability that the mask has an IoU of 0.7 or more; 0 if it is empty."""
        return estimate_confidence(self.network_map)

    def original(self) -> Image.Image:
        """The image as 8-bit RGB, with any transparent parts white."""
        return self._set_metadata(self.picture.composite_on_white().copy())

    def map(self) -> Image.Image:
        """`saliency` as an 8-bit grayscale image."""
        return Image.fromarray(to_uint8(self.saliency, "the map"))

    def mask(self, threshold: float = 0.5) -> Image.Image:
        """White where the saliency is above `threshold`, and black elsewhere."""
        return Image.fromarray(self._binarize(threshold) * np.uint8(255))

    def box(self, threshold: float = 0.5) -> Box | None:
        """(left, top, right, bottom) of the mask, as `Image.crop` takes it; None if it is empty."""
        return Image.fromarray(self._binarize(threshold).view(np.uint8)).getbbox()

    def objects(
        self, threshold: float = 0.5, *, min_area: float | None = None
    ) -> list[SalientObject]:
        """The connected components of the mask, largest first.

        Those under `min_area` pixels are left out. By default that is a tenth of the largest
        one's area, clamped to 0.02% to 0.1% of the image.
        """
        if min_area is not None:
            check_range("min_area", min_area, 0, math.inf)
        components = ComponentMap(self._binarize(threshold), self.saliency, self.network_map)
        return [SalientObject(*c, components, self) for c in components.list_components(min_area)]

    def largest(self, threshold: float = 0.5) -> Prediction:
        """This prediction with only its largest object, and with its `confidence` unchanged."""
        if objects := self.objects(threshold):
            result = objects[0].isolate()
        else:
            result = replace(self, network_map=np.zeros_like(self.network_map))
        result.confidence = self.confidence
        return result

    def crop(
        self,
        image: Image.Image | None = None,
        threshold: float = 0.5,
        *,
        aspect_ratio: float | None = None,
        padding: float = 0.0,
    ) -> Image.Image:
        """The original, or an `image` made from it, cropped to the window around the object.

        A cut-out's window is around its visible pixels, and leaves the image if it must and the
        background is transparent or a color. Any other image is cropped to `crop_box`.

        Args:
            aspect_ratio: width over height. By default, whatever the object's box has.
            padding: the margin on every side, as a fraction of that box's longer side.
        """
        original = image or self.picture.composite_on_white()
        target = self.find_crop_target(original, threshold)
        window = compute_window(target, original.size, aspect_ratio, padding)
        cropped = crop_image(original, window, target.fill_color)
        return attach_metadata(cropped, cropped.info) if image else self._set_metadata(cropped)

    def crop_box(
        self, threshold: float = 0.5, *, aspect_ratio: float | None = None, padding: float = 0.0
    ) -> Box:
        """The window that `crop` takes of the original. It is always inside the image."""
        target = self.find_crop_target(self.picture.rgb, threshold)
        return compute_window(target, self.picture.size, aspect_ratio, padding)

    def find_crop_target(self, image: Image.Image, threshold: float) -> CropTarget:
        """What a crop should keep of `image`, which was made from this prediction."""
        if image.size != self.picture.size:
            raise InputError(
                f"image must have the input's size {self.picture.size}, not {image.size}"
            )
        profiles = self.network_map.sum(0), self.network_map.sum(1)
        if OBJECT_BOX_KEY in image.info:
            box, fill_color = image.info[OBJECT_BOX_KEY]
            return CropTarget(box, profiles, fill_color)
        if "A" in image.getbands() and image.getchannel("A").getextrema()[0] != 255:
            return CropTarget(image.getbbox(), profiles, fill_color=0)
        return CropTarget(self.box(threshold), profiles)

    def overlay(self) -> Image.Image:
        """The image, tinted where it is salient."""
        tinted = self.original()
        tinted.paste(_TINT, mask=self.map().point(lambda value: value * _TINT_OPACITY))
        return tinted

    def cutout(self, background: Background = None, *, invert: bool = False) -> Image.Image:
        """The object, with its edge refined against the full-size image.

        Without a `background` the result is RGBA. Otherwise it is composited on a color (a name,
        "#rrggbb" or a tuple), on its own blurred background ("blur"), or on another image.
        `invert` keeps the background instead, and removes the object.
        """
        from salnet.postprocess.matting import compute_cutout

        background = resolve_background(background)
        image = self.picture.composite_on_white()
        cutout = compute_cutout(image, self.network_map)
        if invert:
            cutout = invert_cutout(image, cutout)
        if (alpha := self.picture.alpha) is not None:
            cutout = self._apply_source_alpha(cutout, alpha)
        if background is None:
            return self._set_metadata(cutout)
        composite = self._set_metadata(composite_background(cutout, background, self.picture))
        fill_color = None
        if isinstance(background, tuple):  # in the image's color space
            fill_color = composite_background(
                Image.new("RGBA", (1, 1)), background, self.picture
            ).getpixel((0, 0))
        composite.info[OBJECT_BOX_KEY] = cutout.getbbox(), fill_color
        return composite

    def stack_sheet(self) -> Image.Image:
        """The focal stack with each slice's distance, and a frame around the retrieved one."""
        if self.stack is None or self.slice_distances is None:
            raise InputError("only a light-field model's result has a focal stack to show")
        width, height = self.picture.size
        size = max(1, 256 * width // max(width, height)), max(1, 256 * height // max(width, height))
        cells = [
            (
                Image.fromarray(pixels).resize(size),
                f"{i}: {distance:.4f}" if is_valid else f"{i}: padding",
            )
            for i, (pixels, is_valid, distance) in enumerate(
                zip(self.stack.slices, self.stack.valid, self.slice_distances, strict=True)
            )
        ]
        return create_contact_sheet(cells, min(len(cells), 4), self.slice_index)

    def _repr_png_(self) -> bytes:
        """What a notebook shows: the image, the map and the cut-out, at a reduced size."""
        factor = math.ceil(max(self.picture.size) / _PREVIEW_SIDE)
        rgb, alpha = self.picture.rgb.reduce(factor), self.picture.alpha
        preview = Prediction(DecodedImage(rgb, alpha and alpha.reduce(factor)), self.network_map)
        rows, columns = np.indices(rgb.size[::-1]) // _CHECKER_SIDE
        checkerboard = np.where((rows + columns) % 2, 215, 255).astype(np.uint8)
        cells = [
            (preview.original(), "image, {} x {}".format(*self.picture.size)),
            (preview.map(), f"map, confidence {self.confidence:.2f}"),
            (preview.cutout(Image.fromarray(checkerboard)), "cut-out"),
        ]
        create_contact_sheet(cells, len(cells)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def _binarize(self, threshold: float) -> NDArray[np.bool_]:
        check_range("threshold", float(threshold), 0.0, 1.0)
        return self.saliency > threshold

    def _apply_source_alpha(self, cutout: Image.Image, alpha: Image.Image) -> Image.Image:
        opacity = ImageChops.darker(cutout.getchannel("A"), alpha)
        # Partly transparent pixels had their true color before compositing on white.
        cutout.paste(self.picture.rgb, mask=alpha.point(lambda value: 255 * (value < 255)))
        cutout.putalpha(opacity)
        cutout.paste((0, 0, 0, 0), mask=opacity.point(lambda value: 255 * (value == 0)))
        return cutout

    def _set_metadata(self, image: Image.Image) -> Image.Image:
        return attach_metadata(image, dict(self.picture.save_options))


def _resize_saliency(values: NDArray[np.float32], width: int, height: int) -> NDArray[np.float32]:
    """As `resize_map`, but a large result is written once, where Pillow makes three copies."""
    if height < 2 * len(values):
        return resize_map(values, (height, width)).clip(0, 1)
    rows = resize_map(values, (len(values), width))
    position = ((np.arange(height) + 0.5) * len(rows) / height - 0.5).clip(0, len(rows) - 1)
    starts = position.searchsorted(np.arange(len(rows) + 1))
    fractions, result = (position % 1).astype(np.float32), np.empty((height, width), np.float32)
    for i, row in enumerate(rows):
        band = slice(starts[i], starts[i + 1])
        np.outer(fractions[band], rows[min(i + 1, len(rows) - 1)] - row, out=result[band])
        result[band] += row
    return result
