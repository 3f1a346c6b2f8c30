import numpy as np
import pytest
from PIL import Image, ImageCms

import salnet
from salnet.data import read_picture
from tests.composites import (
    compute_errors,
    cut_out_bilinearly,
    generate_disc_alpha,
    simulate_prediction,
)
from tests.scenes import encode_image, generate_scene

RED, GREEN, WHITE = np.array([[220, 20, 20], [20, 200, 20], [255, 255, 255]])


def test_white_object_on_white_stays_white():
    for background in (WHITE, GREEN * 0):
        assert (
            np.asarray(
                simulate_prediction(generate_disc_alpha(400, 4), WHITE, background).cutout("white")
            ).min()
            >= 250
        )


@pytest.mark.parametrize("size", [128, 700])
def test_no_fringe_of_the_old_background(size):
    red, green, _ = np.asarray(
        simulate_prediction(generate_disc_alpha(size, 4), RED, GREEN).cutout("black")
    ).T.astype(int)
    assert red.max() > 200
    assert (green - red * 20 / 220).max() <= 6


def test_edge_follows_a_large_image():
    rng, alpha = np.random.default_rng(0), generate_disc_alpha(2000, lobes=0.1)
    foreground, background = (c + rng.integers(-15, 16, (2000, 2000, 3)) for c in (RED, GREEN))
    result = simulate_prediction(alpha, foreground, background)
    refined, upsampled = (
        compute_errors(x, alpha, foreground) for x in (result.cutout(), cut_out_bilinearly(result))
    )
    assert (np.array(refined) < 0.2 * np.array(upsampled)).all()


def test_interior_is_unchanged_and_exterior_is_zero():
    foreground = np.random.default_rng(0).integers(0, 256, (601, 601, 3))
    cutout = np.asarray(simulate_prediction(generate_disc_alpha(601), foreground, GREEN).cutout())
    assert np.array_equal(cutout[200:400, 200:400, :3], foreground[200:400, 200:400])
    assert (cutout[200:400, 200:400, 3] == 255).all()
    assert not cutout[:80].any()
    assert not cutout[cutout[..., 3] == 0].any()


@pytest.mark.parametrize(
    "background", ["blue", "#0000ff", (0, 0, 255), Image.new("RGB", (5, 9), "blue")]
)
def test_backgrounds_are_opaque(background):
    image = simulate_prediction(generate_disc_alpha(200), RED, GREEN).cutout(background)
    assert image.mode == "RGB"
    assert (image.getpixel((0, 0)), image.getpixel((100, 100))) == ((0, 0, 255), tuple(RED))


def test_blurred_background_has_no_halo_of_the_object():
    alpha = generate_disc_alpha(300)
    image = np.asarray(simulate_prediction(alpha, RED, GREEN).cutout("blur"))
    assert np.abs(image[alpha == 0] - GREEN).max() <= 6


def test_empty_full_and_line_maps():
    picture, line = read_picture(generate_scene()[0]), np.zeros((48, 72), np.float32)
    empty, full = salnet.Prediction(picture, line.copy()), salnet.Prediction(picture, line + 1)
    line[20, 5:30] = 1
    assert (empty.box(), empty.cutout().getbbox(), empty.crop().size) == (None, None, (72, 48))
    assert np.array_equal(full.cutout("blur"), picture.rgb)
    result = salnet.Prediction(picture, line)
    assert (result.box(), result.crop().size) == ((5, 20, 30, 21), (25, 1))
    assert result.cutout().getpixel((15, 20))[3] > 128


def test_transparent_pixels_stay_transparent():
    alpha = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (48, 72))
    rgba = np.dstack([generate_scene()[0], alpha])
    cutout = salnet.Prediction(read_picture(rgba), np.ones((8, 8), np.float32)).cutout()
    assert np.array_equal(cutout, rgba * (alpha > 0)[..., None])


def test_profile_is_kept_and_exif_is_not(tiny):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[0x0112] = 6
    exif.get_ifd(0x8825)[1] = "N"
    result = tiny(
        encode_image(Image.fromarray(generate_scene()[0]), "JPEG", icc_profile=profile, exif=exif)
    )
    for image in (result.cutout(), result.cutout("red"), result.overlay(), result.crop()):
        image.info.pop("object_box", None)  # what crop() reads of a composite
        assert image.info == {"icc_profile": profile, "dpi": (72, 72)}
        assert not image.getexif()


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4000, 30), (30, 4001)])
def test_extreme_sizes(size):
    saliency = np.zeros((320, 320), np.float32)
    saliency[:288, :288] = 1
    cutout = salnet.Prediction(read_picture(Image.new("RGB", size, "red")), saliency).cutout()
    assert cutout.size == size
    *color, alpha = cutout.getpixel((0, 0))
    assert color == [255, 0, 0]
    assert alpha > 128


def test_one_pixel_line_is_cut_out_exactly():
    alpha = np.zeros((48, 72), np.float32)
    alpha[20, 5:60] = 1
    pixels = np.where(alpha[..., None], RED, WHITE).astype(np.uint8)
    cutout = salnet.Prediction(read_picture(pixels), alpha).cutout()
    assert np.array_equal(np.asarray(cutout)[..., 3] > 127, alpha)


@pytest.mark.parametrize("seed", range(3))
def test_cells_that_overhang_the_image_do_not_darken_its_border(seed):
    height, width = np.random.default_rng(seed).integers(200, 400, 2)
    alpha = np.ones((height, width))
    alpha[:, : width // 2] = 0
    cutout = np.asarray(simulate_prediction(alpha, WHITE, GREEN, map_size=32).cutout()).astype(int)
    assert np.abs(cutout[-1] - cutout[height // 2]).max() <= 24
    assert (cutout[:, -1] == 255).all()
