import json

import numpy as np
import pytest
from PIL import Image, ImageCms

import salnet
from salnet.inference import formats, register_format
from tests.scenes import generate_scene, save_image

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("name", ["out.jpg", "out.png"])
def test_a_plain_save_keeps_the_resolution_and_the_profile(tiny, tmp_path, name):
    source = tmp_path / "in.jpg"
    result = tiny(save_image(generate_scene()[0], source, dpi=(300, 300), icc_profile=PROFILE))
    cutout = result.cutout("white")
    for image in (cutout, result.overlay(), result.crop(), result.crop(cutout, padding=0.3)):
        image.save(tmp_path / name)
        with Image.open(tmp_path / name) as saved:
            assert (round(saved.info["dpi"][0]), saved.info["icc_profile"]) == (300, PROFILE)
    assert cutout.copy() == cutout
    cutout.save(tmp_path / name, dpi=(72, 72))
    with Image.open(tmp_path / name) as saved:
        assert round(saved.info["dpi"][0]) == 72


def test_a_json_format_may_return_numpy_values(tiny, tmp_path, request):
    request.addfinalizer(lambda: formats.FORMATS.pop("numbers"))
    register_format("numbers", extension="json")(lambda *_: {"a": np.int64(3), "b": np.ones(2)})
    source = save_image(generate_scene()[0], tmp_path / "in.png")
    salnet.predict_files(tiny, source, tmp_path / "out", format="numbers")
    document = json.loads((tmp_path / "out/in.json").read_text())
    assert (document["a"], document["b"]) == (3, [1, 1])
