import numpy as np
import pytest
from PIL import Image, ImageFilter

from salnet import InputError, metrics
from salnet.data import read_mask
from tests.scenes import encode_image, generate_scene

PIXELS, MASK = generate_scene(0, 96, 144)
BORDER = np.asarray(Image.fromarray(MASK).convert("L").filter(ImageFilter.MaxFilter(7))) > 0
BORDER &= ~MASK


def read_array(pixels, image_format="PNG", **options):
    return read_mask(encode_image(Image.fromarray(pixels), image_format, **options))


def create_palette_image(indices, colors):
    palette = np.zeros((256, 3), np.uint8)
    palette[list(colors)] = list(colors.values())
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette.tobytes())
    return image


@pytest.mark.parametrize("level", [1, 2, 15, 29, 38, 76, 127, 128, 129, 255])
def test_two_valued_mask_is_the_object_at_any_level(level):
    values = MASK * np.uint8(level)
    for pixels in (
        values,
        np.dstack([values] * 3),
        values * np.uint16(257),
        values * np.uint16(16),
    ):
        assert np.array_equal(read_array(pixels), MASK)
    assert np.array_equal(read_array(np.where(MASK, level, level // 3).astype(np.uint8)), MASK)
    batch = np.stack([values, MASK * np.uint8(255), MASK.astype(np.uint8)])
    for target in (batch, batch / 255):
        assert metrics.mae(np.stack([MASK] * 3), target) == 0


@pytest.mark.parametrize("level", [38, 76, 128])
def test_dim_mask_survives_antialiasing_and_jpeg(level):
    values = MASK * np.uint8(level)
    blurred = np.asarray(Image.fromarray(values).filter(ImageFilter.GaussianBlur(1)))
    for actual in (read_array(blurred), read_array(values, "JPEG", quality=80)):
        assert np.count_nonzero(actual != MASK) < 0.02 * MASK.sum()


@pytest.mark.parametrize(
    "levels", [(21, 43, 64, 106, 128), (43, 85), (21, 149), (128, 170), (21, 255), (85, 213)]
)
def test_multi_level_mask_keeps_the_threshold(levels):
    values = MASK * np.resize(np.uint8(levels), MASK.shape[1])
    assert np.array_equal(read_array(values), values > 128)


@pytest.mark.parametrize("hidden", [0, 255, None])
@pytest.mark.parametrize("tones", [(0, 256), (0, 100), (100, 256), "two"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_grayscale_cutout_is_read_by_its_alpha(tones, hidden, channel_count):
    rng = np.random.default_rng(0)
    gray = rng.choice([30, 220], MASK.shape) if tones == "two" else rng.integers(*tones, MASK.shape)
    gray = (gray if hidden is None else np.where(MASK, gray, hidden)).astype(np.uint8)
    assert np.array_equal(
        read_array(np.dstack([gray] * channel_count + [MASK * np.uint8(255)])), MASK
    )


def test_transparency_that_is_not_the_mask():
    gray, padding = MASK * np.uint8(255), np.pad(np.full((90, 138), 255, np.uint8), 3)
    assert np.array_equal(read_array(np.dstack([gray, padding])), MASK)
    assert not read_array(np.dstack([np.full_like(gray, 255), gray * 0])).any()
    with pytest.raises(InputError, match="fully transparent"):
        read_array(np.dstack([gray, gray * 0]))
    with pytest.raises(InputError, match="only the white within it"):
        read_array(np.dstack([gray, (MASK | BORDER) * np.uint8(255)]))


@pytest.mark.parametrize(("label", "color"), [(1, (128, 0, 0)), (15, (192, 128, 128))])
def test_void_border_is_an_error_in_every_form(label, color):
    indices = MASK * np.uint8(label) + BORDER * np.uint8(255)
    voc = create_palette_image(indices, {label: color, 255: (224, 224, 192)})
    other = create_palette_image(indices, {label: color, 255: (255, 255, 255)})
    for image in (Image.fromarray(indices), voc, voc.convert("RGB"), voc.convert("L"), other):
        with pytest.raises(InputError, match="void border"):
            read_mask(encode_image(image))
    without_border = create_palette_image(MASK * label, {label: color, 255: (224, 224, 192)})
    assert np.array_equal(read_mask(encode_image(without_border)), MASK)
