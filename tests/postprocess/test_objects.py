import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from skimage.measure import label, regionprops

import salnet
from salnet.data import read_picture
from tests.composites import generate_disc_alpha, simulate_prediction
from tests.scenes import generate_scene

LARGE, SMALL, SPECK = (10, 20, 50, 70), (54, 30, 74, 50), (90, 5, 91, 6)


def create_prediction(boxes, size=(120, 80)):
    """Red rectangles on blue, and their exact map."""
    mask = Image.new("F", size)
    for box in boxes:
        mask.paste(1, box)
    saliency = np.asarray(mask)
    pixels = np.where(saliency[..., None], (220, 30, 30), (20, 40, 200)).astype(np.uint8)
    return salnet.Prediction(read_picture(pixels), saliency)


@pytest.mark.parametrize("seed", range(24))
def test_objects_match_scikit_image(seed):
    rng = np.random.default_rng(seed)
    pixels = np.zeros((*rng.integers(1, 90, 2), 3), np.uint8)
    saliency = rng.random(pixels.shape[:2] if seed % 2 else (12, 12), np.float32)
    result = salnet.Prediction(read_picture(pixels), saliency)
    threshold = rng.uniform(0.45, 0.7) if seed else 0
    labels = label(result.saliency > threshold)
    expected = sorted(regionprops(labels, result.saliency), key=lambda region: -region.area)
    for actual, region in zip(result.objects(threshold, min_area=0), expected, strict=True):
        top, left, bottom, right = region.bbox
        assert (actual.box, actual.area) == ((left, top, right, bottom), region.area)
        assert actual.score == pytest.approx(region.intensity_mean, abs=1e-5)
        assert np.array_equal(actual.mask(), (labels == region.label) * 255)


def test_specks_are_dropped_and_a_small_object_that_is_alone_is_kept():
    small = 100, 10, 102, 13
    result = create_prediction([SPECK, small, SMALL, LARGE])
    assert [item.box for item in result.objects()] == [LARGE, SMALL]
    assert [item.box for item in result.objects(min_area=401)] == [LARGE]
    assert [item.box for item in create_prediction([SPECK, small]).objects()] == [small]
    assert create_prediction([SPECK]).objects() == create_prediction([]).objects() == []
    with pytest.raises(salnet.ConfigError, match="min_area"):
        result.objects(min_area=-1)


def test_the_cutout_of_an_object_has_no_other_object():
    result = create_prediction([SMALL, LARGE, SPECK])
    for item in result.objects():
        cutout = item.cutout()
        assert cutout.size == (120, 80)
        assert np.abs(np.subtract(cutout.getbbox(), item.box)).max() <= 1
        assert result.crop(item.cutout("white")).size == cutout.crop(cutout.getbbox()).size
    assert result.largest().box() == LARGE
    assert result.largest().confidence == result.confidence
    assert create_prediction([SPECK]).largest().box() is None


def test_the_largest_object_keeps_its_soft_edge_and_loses_distant_haze():
    saliency = np.hstack([generate_disc_alpha(64, softness=10), 0.4 * generate_disc_alpha(64)])
    result = salnet.Prediction(read_picture(np.zeros((200, 300, 3), np.uint8)), saliency)
    actual = result.largest().network_map
    assert np.abs(actual[:, :64] - saliency[:, :64]).max() < 1 / 255
    assert not actual[:, 64:].any()


def test_memory_does_not_grow_with_the_object_count():
    boxes = [(x, y, x + 5, y + 5) for x in range(0, 300, 10) for y in range(0, 300, 10)]
    result = create_prediction(boxes, (300, 300))
    tracemalloc.start()
    objects = result.objects()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(objects) == 900
    assert peak_bytes < 30 * 300**2  # a mask for each object would take 900 bytes per pixel


@pytest.mark.parametrize(
    ("boxes", "options", "expected"),
    [
        ([SMALL], {}, SMALL),
        ([SMALL], {"padding": 0.25}, (49, 25, 79, 55)),
        ([SMALL], {"aspect_ratio": 2}, (44, 30, 84, 50)),
        ([SMALL], {"aspect_ratio": 0.5, "padding": 0.1}, (52, 16, 76, 64)),
        ([(0, 0, 10, 20)], {"aspect_ratio": 1, "padding": 0.1}, (0, 0, 24, 24)),
        ([SMALL], {"aspect_ratio": 1, "padding": 5}, (24, 0, 104, 80)),
        ([(0, 39, 120, 41), (100, 0, 120, 80)], {"aspect_ratio": 1}, (40, 0, 120, 80)),
        ([], {"aspect_ratio": 1}, (20, 0, 100, 80)),
        ([], {"padding": 0.1}, (0, 0, 120, 80)),
    ],
)
def test_crop_windows(boxes, options, expected):
    result = create_prediction(boxes)
    assert result.crop_box(**options) == expected
    assert np.array_equal(result.crop(**options), result.original().crop(expected))


def test_a_window_has_its_shape_stays_in_the_image_and_holds_the_object_if_it_can():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size = rng.integers(1, 60, 2)
        start = rng.integers(0, size)
        stop = rng.integers(start, size) + 1
        result = create_prediction([(*start, *stop)], tuple(size))
        ratio = 2 ** rng.uniform(-3, 3)
        window = np.reshape(result.crop_box(aspect_ratio=ratio, padding=rng.random()), (2, 2))
        width, height = window[1] - window[0]
        assert (window[0] >= 0).all()
        assert (window[1] <= size).all()
        assert min(width, height) >= 1
        assert abs(width - height * ratio) <= max(1, ratio)
        contains = (window[0] <= start) & (window[1] >= stop)
        assert np.array_equal(contains, window[1] - window[0] >= stop - start)
        assert contains.all() or (window[1] - window[0] == size).any()


@pytest.mark.parametrize(
    ("background", "fill"), [(None, (0, 0, 0, 0)), ("lime", (0, 255, 0)), ((1, 2, 3, 9),) * 2]
)
def test_a_cutout_gets_a_larger_canvas_where_the_image_is_too_small(background, fill):
    result = create_prediction([(0, 30, 120, 50)])
    cutout = result.cutout(background)
    cropped = result.crop(cutout, aspect_ratio=1, padding=0.1)
    assert (cropped.size, cropped.getpixel((0, 0)), cropped.info) == ((144, 144), fill, {})
    assert np.array_equal(cropped.crop((12, 62, 132, 82)), cutout.crop((0, 30, 120, 50)))
    assert result.crop(result.cutout("blur"), aspect_ratio=1).size == (80, 80)
    with pytest.raises(salnet.InputError, match="over the limit"):
        result.crop(cutout, aspect_ratio=100, padding=10)


@pytest.mark.parametrize(
    "options", [{"aspect_ratio": 0}, {"aspect_ratio": np.nan}, {"padding": -0.1}, {"padding": "1"}]
)
def test_invalid_crop_options(options):
    with pytest.raises(salnet.ConfigError, match=next(iter(options))):
        create_prediction([]).crop(**options)


def test_the_inverse_cutout_has_the_complementary_alpha_and_the_background_color():
    result = simulate_prediction(
        generate_disc_alpha(96, softness=4), (220, 30, 30), (20, 40, 200), map_size=64
    )
    cutout, inverse = np.asarray(result.cutout()), np.asarray(result.cutout(invert=True))
    alpha = inverse[..., 3]
    assert np.array_equal(alpha, 255 - cutout[..., 3])
    assert not inverse[alpha == 0].any()
    assert (inverse[alpha == 255] == (20, 40, 200, 255)).all()
    is_mixed = (alpha > 64) & (alpha < 192)
    assert is_mixed.sum() > 100
    assert np.abs(inverse[is_mixed][:, :3] - [20, 40, 200]).mean() < 8  # the image's is about 65
    assert result.cutout("lime", invert=True).getpixel((48, 48)) == (0, 255, 0)


def test_the_inverse_cutout_of_an_empty_scene_is_the_image_with_its_transparency():
    pixels = np.dstack([generate_scene()[0], np.full((48, 72), 100, np.uint8)])
    result = salnet.Prediction(read_picture(pixels), np.zeros((8, 8), np.float32))
    assert np.array_equal(result.cutout(invert=True), pixels)


def test_notebook_display_shows_the_image_the_map_and_the_cutout():
    sheet = Image.open(io.BytesIO(create_prediction([(40, 20, 80, 60)])._repr_png_()))
    centers = [sheet.getpixel((sheet.width * i // 6, 100)) for i in (1, 3, 5)]
    assert centers == [(220, 30, 30), (255, 255, 255), (220, 30, 30)]
    image, saliency, cutout = (sheet.getpixel((sheet.width * i // 3 + 20, 100)) for i in range(3))
    assert (image, saliency) == ((20, 40, 200), (0, 0, 0))
    assert min(cutout) > 190
