import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import salnet
from tests.inference.rectangles import draw_rectangles
from tests.scenes import save_image

LARGE, SMALL = [8, 16, 28, 56], [40, 8, 56, 24]


@pytest.fixture(autouse=True)
def _write_image(tmp_path):
    save_image(draw_rectangles(SMALL, LARGE), tmp_path / "a.png")


def read_json(path):
    return json.loads(Path(path).read_text())


def test_json(predict_red):
    assert predict_red("a.png", "-o", "out", "--format", "json") == (0, "out: 1 written\n", "")
    content = read_json("out/a.json")
    assert content.keys() == {"fingerprint", "size", "confidence", "objects"}
    assert content["size"] == [64, 64]
    assert 0.9 < content["confidence"] <= 1
    assert content["objects"] == [
        {"box": LARGE, "area": 800, "score": 1},
        {"box": SMALL, "area": 256, "score": 1},
    ]
    draw_rectangles().save("empty.png")
    options = "--format", "json", "--aspect-ratio", "2:1", "--largest"
    assert predict_red("empty.png", "-o", "empty.json", *options)[0] == 0
    content = read_json("empty.json")
    assert (content["objects"], content["confidence"]) == ([], 0)
    assert content["crop_box"] == [0, 16, 64, 48]


def test_several_formats_share_one_pass_and_equal_single_runs(predict_red, red_backend):
    options = "--extension", "webp", "--largest", "--padding", "0.1"
    formats = "--format", "cutout,json", "--format", "mask,json", "--background", "white"
    assert predict_red("a.png", "-o", "out", *formats, *options) == (0, "out: 3 written\n", "")
    assert red_backend.image_count == 1
    assert [item["box"] for item in read_json("out/json/a.json")["objects"]] == [LARGE]
    assert read_json("out/json/a.json")["crop_box"] == [4, 12, 32, 60]
    assert Image.open("out/cutout/a.webp").mode == "RGB"
    assert predict_red("a.png", "-o", "single", "--format", "mask", *options)[0] == 0
    assert Path("single/a.webp").read_bytes() == Path("out/mask/a.webp").read_bytes()


@pytest.mark.parametrize(
    ("options", "size", "area"),
    [
        (["--largest"], (64, 64), 800),
        (["--largest", "--crop"], (20, 40), 800),
        (["--largest", "--aspect-ratio", "3/2"], (60, 40), 800),
        (["--largest", "--aspect-ratio", "1", "--padding", "0.1"], (48, 48), 800),
        (["--padding", "0.125"], (60, 60), 1056),
    ],
)
def test_largest_and_crop_options(predict_red, options, size, area):
    assert predict_red("a.png", "-o", "mask.png", "--format", "mask", *options)[0] == 0
    assert (Image.open("mask.png").size, np.count_nonzero(Image.open("mask.png"))) == (size, area)


def test_each_format_is_protected_and_resumed_on_its_own(predict_red, red_backend):
    arguments = "a.png", "-o", "out", "--format", "map,json,mask"
    predict_red(*arguments)
    edited = Path("out/json/a.json").read_text().replace('"area": 800', '"area": 801')
    Path("out/json/a.json").write_text(edited)
    Path("out/map/a.png").write_text("someone else's")
    status, output, errors = predict_red(*arguments)
    assert (status, output) == (1, "out: 1 written, 2 failed\n")
    assert "is not its result" in errors
    assert "may have been edited" in errors
    assert Path("out/json/a.json").read_text() == edited
    assert Path("out/map/a.png").read_text() == "someone else's"
    Path("out/map/a.png").unlink()
    assert predict_red(*arguments, "--skip-existing")[1] == "out: 1 written, 2 skipped\n"
    assert predict_red(*arguments, "--skip-existing")[1] == "out: 3 skipped\n"
    assert red_backend.image_count == 3


def test_no_format_replaces_an_input(tiny, tmp_path):
    source = save_image(draw_rectangles(SMALL), tmp_path / "mask/a.png")
    content = source.read_bytes()
    report = salnet.predict_files(tiny, source, tmp_path, format=["map", "mask"], overwrite=True)
    assert report.written == {source: tmp_path / "map/a.png"}
    assert report.written_by_format["mask"] == {source: tmp_path / "mask/a.png.png"}
    assert source.read_bytes() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o b.png --format map,mask", "pass a directory for several formats"),
        ("-o - --format map,json", "pass a directory for several formats"),
        ("-o out --format map,jsno", "did you mean 'json'"),
        ("-o out --format map,", "unknown format ''"),
        ("-o out --format json --extension png", "unknown extension"),
        ("-o out --format map,json --background red", "takes no background"),
        ("-o out --aspect-ratio 0", "aspect_ratio must be"),
        ("-o out --padding nan", "padding must be"),
    ],
)
def test_invalid_options_write_nothing(predict, tmp_path, options, message):
    status, _, errors = predict("a.png", *options.split())
    assert status == 1
    assert message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


@pytest.mark.parametrize("text", ["wide", "1:0", "16:"])
def test_a_malformed_ratio_is_a_usage_error(predict, capsys, text):
    with pytest.raises(SystemExit):
        predict("a.png", "-o", "out", "--aspect-ratio", text)
    assert "such as 16:9" in capsys.readouterr().err
