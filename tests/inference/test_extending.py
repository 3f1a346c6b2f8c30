import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import salnet
from salnet.backends import register_backend
from salnet.backends.registry import BACKENDS
from salnet.inference import register_format
from salnet.inference.formats import FORMATS
from tests.scenes import PHOTO


@pytest.fixture(autouse=True)
def _restore_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snapshots = [(table, dict(table)) for table in (BACKENDS, FORMATS)]
    yield
    for table, snapshot in snapshots:
        table.clear()
        table.update(snapshot)


def test_a_registered_backend_and_format_reach_the_command_line(cli, tiny_checkpoint):
    @register_backend("constant")
    class ConstantBackend:
        batch_size = 4

        def __init__(self, model, options):
            self.size = model.input_size

        def __call__(self, inputs):
            return [np.full((len(inputs.images), 1, self.size, self.size), np.log(4))]

    @register_format("inverse")
    def render_inverse(prediction, options):
        return ImageOps.invert(prediction.map())

    options = "--model", tiny_checkpoint, "--backend", "constant", "--format", "inverse"
    assert cli("predict", PHOTO, "-o", "a.png", *options)[0] == 0
    assert Image.open("a.png").getextrema() == (51, 51)


def test_a_json_format_is_protected_like_an_image(tiny, tmp_path):
    @register_format("box", extension="json")
    def render_box(prediction, options):
        return {"box": prediction.box(options.threshold)}

    def predict(**options):
        return salnet.predict_files(tiny, PHOTO, "out", format="box", **options)

    path = tmp_path / predict().written[PHOTO]
    assert path.name == "astronaut.json"
    assert json.loads(path.read_text())["box"] == list(tiny(PHOTO).box())
    assert predict(skip_existing=True).skipped == 1
    assert predict(threshold=0.1).written
    path.write_text(path.read_text().replace("box", "edited"))
    assert "may have been edited" in predict().errors[0]
    with pytest.raises(salnet.ConfigError, match="cannot be cropped"):
        predict(crop=True)


def test_built_in_names_are_reserved_and_a_wrong_result_is_named(tiny):
    for register, name in ((register_backend, "torch"), (register_format, "mask")):
        with pytest.raises(salnet.ConfigError, match="built in"):
            register(name)(print)
    register_format("array")(lambda prediction, options: prediction.saliency)
    with pytest.raises(salnet.ConfigError, match="not a ndarray"):
        salnet.predict_files(tiny, PHOTO, "out", format="array")
