"""The bundled weights."""

import numpy as np
import pytest
from PIL import Image

import salnet
from salnet.checkpoints.directory import read_metadata, read_tensors
from salnet.checkpoints.record import compute_weights_hash
from salnet.evaluation import evaluate
from salnet.zoo.sources import resolve_checkpoint
from tests.composites import generate_disc_alpha
from tests.scenes import PHOTO, ROOT

METADATA = {
    name: read_metadata(resolve_checkpoint(name)) for name in salnet.list_models(pretrained=True)
}
OFFLINE = [name for name, item in METADATA.items() if not (item.base and item.base.revision)]
TRAINED = [n if n in OFFLINE else pytest.param(n, marks=pytest.mark.network) for n in METADATA]


@pytest.fixture(scope="module", params=TRAINED)
def predictor(request):
    """A light-field model gets the image itself as its stack."""
    run = salnet.Predictor(request.param, device="cpu", backend="torch")
    return lambda image: run(image, [image] if "focal_stacks" in run.config.spec.inputs else None)


def test_finds_the_astronaut(predictor):
    saliency = predictor(PHOTO).saliency
    assert min(saliency[120, 225], saliency[330, 180]) > 0.9  # her face, her suit
    assert max(saliency[40, 40], saliency[30, 330]) < 0.1  # the flag, the wall


def test_empty_scenes_give_empty_maps(predictor):
    rng, ramp = np.random.default_rng(0), np.linspace(0, 1, 300)
    y, x = np.mgrid[:200, :300]
    images = [np.zeros((99, 99)), np.ones((99, 99)), Image.new("RGB", (200, 99), "teal")]
    images += [rng.random((240, 320, 3)), np.tile(ramp, (200, 1)), (x // 20 + y // 20) % 2 == 0]
    assert max(result.saliency.mean() for result in map(predictor, images)) <= 0.03


def test_the_models_with_weights_and_the_error_without():
    assert list(METADATA) == ["lc3net", "lc3net-dinov2", "lc3net-lite", "sri-net"]
    with pytest.raises(salnet.CheckpointError, match="no trained weights; train it"):
        salnet.Predictor("lc3net-dinov2-large")


def test_the_default_is_the_most_accurate_that_needs_no_download():
    entries = {name: METADATA[name].record["scores"][0] for name in OFFLINE}
    scores = {k: e["metrics"]["s_measure"] for k, e in entries.items() if e["dataset"] == "DUTS-TE"}
    assert salnet.Predictor(backend="torch").config.name == max(scores, key=scores.get)


@pytest.mark.parametrize("name", METADATA)
def test_the_record_describes_the_bundled_tensors(name):
    if name in OFFLINE:
        model = salnet.build(name, pretrained=True)
        record, tensors = model.record, model.state_dict()
    else:
        record, tensors = METADATA[name].record, read_tensors(resolve_checkpoint(name))
    assert record["digest"] == compute_weights_hash(tensors)


def test_the_readme_shows_the_checkpoints_figures(cli):
    assert cli("models", "--markdown")[1] in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_recorded_scores(name, data):
    [entry] = salnet.build(name, pretrained=True).record["scores"]
    [result] = evaluate([name], data / "DUTS-TE", invent_stacks=True)
    assert result.dataset == entry["dataset"]
    assert result.scores() == pytest.approx(entry["metrics"] | {"count": entry["count"]}, abs=3e-4)


@pytest.mark.parametrize("size", [256, 2000])
def test_a_red_disc_leaves_its_green_background_out(predictor, size):
    alpha = generate_disc_alpha(size, softness=4)
    image = np.dstack([alpha * 220, (1 - alpha) * 200, alpha * 0]).round().astype(np.uint8)
    cutout = np.asarray(predictor(image).cutout()) / 255
    assert np.abs(cutout[..., 3] - alpha).sum() < 0.3 * np.pi * 0.6 * size  # 0.3 pixels of edge
    assert (cutout[..., 1] * cutout[..., 3]).max() < 0.04
