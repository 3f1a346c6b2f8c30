"""The inverse of a cut-out: the background without the object."""

import numpy as np
from PIL import Image

_STRIP_PIXELS = 2**18  # processed at once, to stay in the cache


def invert_cutout(image: Image.Image, cutout: Image.Image) -> Image.Image:
    """RGBA with the complement of the alpha of `cutout`, which was made from the RGB `image`.

    The object's color is removed from mixed pixels, and transparent pixels keep no color.
    """
    inverse = image.convert("RGBA")
    left, top, right, bottom = cutout.getbbox() or (0, 0, 1, 0)
    row_count = max(1, _STRIP_PIXELS // (right - left))
    for row in range(top, bottom, row_count):
        box = left, row, right, min(row + row_count, bottom)
        pixels, foreground = np.array(inverse.crop(box)), np.asarray(cutout.crop(box))
        alpha = foreground[..., 3]
        index = np.divmod(np.flatnonzero((alpha > 0) & (alpha < 255)), alpha.shape[1])
        opacity = alpha[index][:, None] / np.float32(255)
        # The compositing equation, solved for the background.
        color = (pixels[index] - opacity * foreground[index]) / (1 - opacity)
        color[:, 3] = 255 - alpha[index]
        pixels[index] = color.clip(0, 255) + 0.5
        pixels.view(np.uint32)[..., 0] *= alpha < 255
        inverse.paste(Image.fromarray(pixels), box)
    return inverse
