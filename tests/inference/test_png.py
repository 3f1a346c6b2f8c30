import io

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from salnet.inference.png import encode_png


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "1"])
@pytest.mark.parametrize("size", [(1, 1), (7, 3), (601, 900), (140_000, 2)])
def test_pixels_and_metadata_survive(mode, size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 4), np.uint8)
    image, text = (
        Image.fromarray(pixels[..., :3] if mode == "P" else pixels),
        PngImagePlugin.PngInfo(),
    )
    image = image.convert(mode)
    text.add_text("Comment", "IDAT")
    content = encode_png(image, pnginfo=text, dpi=(254, 254))
    Image.open(io.BytesIO(content)).verify()
    actual = Image.open(io.BytesIO(content))
    assert (actual.mode, actual.tobytes()) == (mode, image.tobytes())
    assert (actual.info["Comment"], actual.info["dpi"]) == ("IDAT", (254, 254))
    if mode == "RGBA":  # libpng also verifies the zlib checksum
        decoded = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        assert np.array_equal(decoded[..., [2, 1, 0, 3]], pixels)
