from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageSequence

from tests.inference.rectangles import draw_rectangles

BOXES = (4, 8, 24, 28), (20, 12, 40, 32), (36, 16, 56, 36)
DURATIONS = [40, 250, 1200]


def write_clip(name, frames=None, **options):
    first, *others = frames or map(draw_rectangles, BOXES)
    options = {"duration": DURATIONS, "lossless": True} | options
    first.save(name, save_all=True, append_images=others, **options)
    return name


def read_clip(path):
    """The RGBA frames, their durations and the stored loop count."""
    with Image.open(path) as image:
        frames = [frame.convert("RGBA") for frame in ImageSequence.Iterator(image)]
        return frames, [frame.info["duration"] for frame in frames], image.info.get("loop")


def list_mask_boxes(frames):
    return tuple(frame.convert("L").point(lambda x: x > 127).getbbox() for frame in frames)


@pytest.mark.parametrize("source", ["gif", "webp", "png"])
@pytest.mark.parametrize("extension", ["gif", "webp", "png"])
def test_frames_and_timing_are_kept(predict_red, red_backend, source, extension):
    arguments = write_clip(f"a.{source}", loop=0), "-o", "out", "--extension", extension
    assert predict_red(*arguments, "--format", "mask,cutout") == (0, "out: 2 written\n", "")
    assert red_backend.image_count == 3
    masks, *timing = read_clip(f"out/mask/a.{extension}")
    assert (list_mask_boxes(masks), timing) == (BOXES, [DURATIONS, 0])
    cutouts, *timing = read_clip(f"out/cutout/a.{extension}")
    assert timing == [DURATIONS, 0]
    assert list_mask_boxes(frame.getchannel("A") for frame in cutouts) == BOXES
    assert predict_red(*arguments, "--format", "mask,map") == (0, "out: 2 written\n", "")


@pytest.mark.parametrize(("gif_loop", "play_count"), [(None, 1), (1, 2), (4, 5)])
def test_a_gif_counts_repeats_and_the_others_count_plays(predict_red, gif_loop, play_count):
    write_clip("a.gif", **({"loop": gif_loop} if gif_loop else {}))
    for source, output, expected in [
        ("a.gif", "b.png", play_count),
        ("b.png", "c.webp", play_count),
        ("c.webp", "d.gif", gif_loop),
    ]:
        assert predict_red(source, "-o", output, "--format", "picture")[0] == 0
        assert read_clip(output)[2] == expected


def test_png_keeps_equal_frames_and_opens_in_another_decoder(predict_red):
    frames = [draw_rectangles(BOXES[0], size=(64, 64)) for _ in range(3)]
    for index, frame in enumerate(frames):
        frame.putpixel((60, 60), (0, 100 + 50 * index, 0))
    write_clip("a.webp", frames, duration=[17, 33, 100_000])
    predict_red("a.webp", "-o", "out.png", "--format", "mask")
    assert read_clip("out.png")[1] == pytest.approx([17, 33, 100_000])
    predict_red("a.webp", "-o", "picture.png", "--format", "picture")
    is_read, animation = cv2.imreadanimation("picture.png")
    assert is_read
    assert np.array_equal(np.array(animation.frames)[..., 2::-1], frames)


def test_gif_delays_are_rounded_without_drift(predict_red):
    write_clip("a.png", duration=100 / 3)
    predict_red("a.png", "-o", "out.gif")
    assert read_clip("out.gif")[1] == [30, 40, 30]


@pytest.mark.parametrize("extension", ["gif", "webp", "png"])
def test_frames_without_a_delay(predict_red, extension):
    write_clip("a.gif", duration=0)
    assert predict_red("a.gif", "-o", f"out.{extension}", "--format", "mask")[0] == 0
    with Image.open(f"out.{extension}") as image:
        assert list_mask_boxes(ImageSequence.Iterator(image)) == BOXES


def test_all_frames_share_one_crop_window(predict_red):
    write_clip("a.gif", [draw_rectangles(), *map(draw_rectangles, BOXES)], duration=50)
    assert predict_red("a.gif", "-o", "out.png", "--format", "mask", "--crop")[0] == 0
    frames = read_clip("out.png")[0]
    assert frames[0].size == (52, 28)
    assert list_mask_boxes(frames) == (None, (0, 0, 20, 20), (16, 4, 36, 24), (32, 8, 52, 28))


def test_a_default_image_is_no_frame_and_orientation_applies_to_every_frame(predict_red):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 5
    frames = [draw_rectangles(), *map(draw_rectangles, BOXES)]
    write_clip("a.png", frames, default_image=True, exif=exif)
    assert predict_red("a.png", "-o", "out.png", "--format", "mask")[0] == 0
    masks, durations, _ = read_clip("out.png")
    assert list_mask_boxes(masks) == tuple((t, left, b, r) for left, t, r, b in BOXES)
    assert durations == DURATIONS


def test_only_the_formats_without_animation_report_the_first_frame(predict_red):
    _, output, errors = predict_red(write_clip("a.gif"), "-o", "out", "--format", "map,json")
    assert output == "out: 2 written\n"
    assert errors == f"salnet: a.gif: used the first of 3 frames for {Path('out/json/a.json')}\n"


def test_a_phone_jpeg_with_previews_is_one_image(predict_red):
    write_clip("a.jpg", format="MPO")
    assert predict_red("a.jpg", "-o", "out.png") == (0, "out.png: 1 written\n", "")
    assert Image.open("out.png").n_frames == 1


@pytest.mark.parametrize(("limit", "value"), [("MAX_PIXELS", 3 * 64 * 64 - 1), ("MAX_FRAMES", 2)])
def test_a_clip_over_the_limit_is_refused_at_its_first_frame(
    predict_red, red_backend, monkeypatch, limit, value
):
    monkeypatch.setattr(f"salnet.data.animation.{limit}", value)
    status, output, errors = predict_red(write_clip("a.gif"), "-o", "out")
    assert (status, output, red_backend.image_count) == (1, "out: 1 failed\n", 1)
    assert "a.gif: 3 frames of 64×64 are over the limit" in errors
    assert not any(Path("out").iterdir())


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_a_truncated_clip_is_an_error_and_the_other_images_are_written(predict_red, name):
    Path(name).write_bytes(Path(write_clip(name)).read_bytes()[:-40])
    draw_rectangles().save("b.png")
    status, output, errors = predict_red(name, "b.png", "-o", "out")
    assert (status, output) == (1, "out: 1 written, 1 failed\n")
    assert errors.startswith(f"salnet: {name}: damaged or truncated")
    assert [path.name for path in Path("out").iterdir()] == ["b.png"]
