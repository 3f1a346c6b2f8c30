"""Seeded views of labelled images on which a network fails more often than on the originals."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from salnet.data.datasets import read_sample


def generate_views(samples):
    """(image, mask) for each function in `VIEWS`, sample by sample."""
    pairs = [(image.rgb, Image.fromarray(mask)) for image, mask in map(read_sample, samples)]
    backgrounds = [crop for pair in pairs if (crop := crop_background(*pair))]
    for index, (image, mask) in enumerate(pairs):
        rng = np.random.default_rng(index)
        for view in VIEWS:
            yield view(image, mask.convert("L"), backgrounds[rng.integers(len(backgrounds))], rng)


def crop_background(image, mask):
    """The largest strip beside the object's box, or None if that is under 100 pixels wide."""
    (left, top, right, bottom), (width, height) = mask.getbbox() or (0, 0, 0, 0), image.size
    boxes = (0, 0, left, height), (right, 0, width, height)
    boxes += (0, 0, width, top), (0, bottom, width, height)
    strip = max(map(image.crop, boxes), key=lambda strip: min(strip.size))
    return strip if min(strip.size) >= 100 else None


def keep_original(image, mask, background, rng):
    return image, mask


def zoom_out(image, mask, background, rng):
    """The whole image at a smaller scale, fading into another image's background."""
    opacity = Image.new("L", image.size)
    opacity.paste(255, (30, 30, image.width - 30, image.height - 30))
    opacity = opacity.filter(ImageFilter.GaussianBlur(15))
    opacity.paste(255, mask=mask)
    return paste_scaled(image, mask, opacity, background.resize(image.size), rng)


def add_clutter(image, mask, background, rng):
    """The object alone at a smaller scale, on a mirrored tiling of another background."""
    tiles = np.pad(
        np.asarray(background), [(0, image.height), (0, image.width), (0, 0)], "symmetric"
    )
    canvas = Image.fromarray(tiles[: image.height, : image.width])
    return paste_scaled(image, mask, mask.filter(ImageFilter.GaussianBlur(2)), canvas, rng)


def degrade(image, mask, background, rng):
    """Lower resolution, contrast and saturation, and noise."""
    small = image.reduce(int(rng.integers(2, 5)))
    small = ImageEnhance.Contrast(small).enhance(rng.uniform(0.4, 1))
    pixels = np.asarray(ImageEnhance.Color(small).enhance(rng.uniform(0, 1)))
    pixels = pixels + rng.normal(0, rng.uniform(0, 8), pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def crop_off_center(image, mask, background, rng):
    size = np.array(image.size) * rng.uniform(0.55, 0.8)
    corner = (image.size - size) * rng.integers(0, 2, 2)
    box = (*corner, *(corner + size))
    return image.crop(box), mask.crop(box)


def rotate(image, mask, background, rng):
    angle = 90 * int(rng.integers(1, 4))
    return image.rotate(angle, expand=True), mask.rotate(angle, expand=True)


def paste_scaled(image, mask, opacity, canvas, rng):
    size = tuple((np.array(image.size) * rng.uniform(0.3, 0.65)).astype(int).tolist())
    corner = tuple(rng.integers(0, np.subtract(image.size, size)).tolist())
    canvas.paste(image.resize(size), corner, opacity.resize(size))
    canvas_mask = Image.new("L", image.size)
    canvas_mask.paste(mask.resize(size), corner)
    return canvas, canvas_mask


VIEWS = keep_original, zoom_out, add_clutter, degrade, crop_off_center, rotate
