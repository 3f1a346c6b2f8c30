import numpy as np
import pytest
import torch
from PIL import Image

import salnet
from salnet.data import find_samples
from salnet.layers import EdgeRefiner
from salnet.training import load_recipe, train
from salnet.training.refiner.loss import AlphaLoss
from salnet.training.refiner.sampler import CropSampler
from salnet.training.refiner.scenes import SceneDataset
from salnet.training.refiner.structures import draw_structure
from salnet.training.state import load_progress
from tests.composites import generate_disc_alpha
from tests.scenes import create_dataset
from tests.training.helpers import CPU, assert_same_weights, train_until_step


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("refiner"), 5)


@pytest.fixture
def settings(tiny_checkpoint):
    options = {"widths": [4, 8], "scene_count": 4, "scene_size": 64}
    return {
        "options": options | {"saliency_model": str(tiny_checkpoint)},
        "phases": [],
        "batch_size": 4,
        "epochs": 4,
        "holdout": 0.2,
        "validations": 1,
    }


@pytest.mark.parametrize("structure", ["hair", "fur", "limbs", "spokes", "holes"])
def test_structures_add_to_the_mask_and_holes_remove_from_it(structure):
    mask = Image.fromarray((generate_disc_alpha(96) * 255).astype(np.uint8))
    plain, alpha = (
        draw_structure(np.random.default_rng(0), mask, s)[0] for s in ("plain", structure)
    )
    assert np.abs(plain - generate_disc_alpha(96)).mean() < 0.01
    assert (alpha - plain).sum() * (-1 if structure == "holes" else 1) > 20
    assert not draw_structure(np.random.default_rng(0), Image.new("L", (8, 8)), structure)[0].any()


def test_scenes_depend_only_on_seed_and_index(root):
    first, second, other = (SceneDataset(find_samples(root, "train"), 20, 64, s) for s in (0, 0, 1))
    scenes = [first[index] for index in range(20)]
    assert {(scene.shape, scene.dtype.name) for scene in scenes} == {((64, 64, 4), "uint8")}
    assert np.array_equal(second[7], scenes[7])
    assert not np.array_equal(other[7], scenes[7])


def test_crops_are_aligned_and_depend_only_on_seed_and_step():
    scene = (
        torch.from_numpy(generate_disc_alpha(64, lobes=0.3) * 255)
        .byte()[None, ..., None]
        .expand(2, -1, -1, 4)
    )
    sampler = CropSampler([scene], 2, lambda images: 20 * images[:, :1] - 10, CPU, 0)
    batch, other = sampler.sample_batch(3, 16, 32), sampler.sample_batch(4, 16, 32)
    torch.testing.assert_close(sampler.sample_batch(3, 16, 32), batch, rtol=0, atol=0)
    assert not torch.equal(other.alpha, batch.alpha)
    assert batch.images[:, :1][batch.alpha == 1].min() > batch.images[:, :1][batch.alpha == 0].max()
    assert 0.01 < (batch.saliency - batch.alpha).abs().mean() < 0.15


def test_loss_of_a_known_case():
    alpha = torch.tensor([[[[0.0, 1.0], [0.0, 1.0]]]])
    expected = 0.5 * np.log(2) + 2 * 0.5 + 1  # cross-entropy, L1, horizontal gradient
    assert AlphaLoss()(torch.zeros_like(alpha), alpha).item() == pytest.approx(expected)


def test_run_resumes_exactly(root, tmp_path, settings, cli):
    recipe = load_recipe("edge-refiner", **settings, accumulate=2)
    expected = train(recipe, root, tmp_path / "a", device="cpu")
    assert expected.head.weight.any()
    train_until_step(1, recipe, root, tmp_path / "b")
    assert load_progress(tmp_path / "b").step == 1
    arguments = "train", tmp_path / "b", "--data", root, "-o", tmp_path / "b", "--device", "cpu"
    status, output, _ = cli(*arguments)
    assert (status, output.count("saved edge-refiner"), output.count("images: MAE")) == (0, 1, 1)
    actual = EdgeRefiner.from_pretrained(tmp_path / "b")
    assert_same_weights(actual, expected)
    assert actual.record["training"][0]["crops_seen"] == 16
    assert str(tmp_path.parent) not in (tmp_path / "b/README.md").read_text()
    assert cli(*arguments)[:2] == (0, output)


def test_fine_tuning_starts_from_the_bundled_refiner(root, tmp_path, settings):
    del settings["options"]["widths"]
    recipe = load_recipe(
        "edge-refiner", **settings | {"init": "edge-refiner", "lr": 0, "epochs": 1}
    )
    actual, bundled = train(recipe, root, tmp_path, device="cpu"), EdgeRefiner.from_pretrained()
    assert torch.equal(actual.head.weight, bundled.head.weight)
    assert actual.record["training"][:-1] == bundled.record["training"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"teacher": "lc3net"}, "does not support teacher"),
        ({"options": {"width": 8}}, "did you mean 'widths'"),
        ({"options": {"widths": 8}}, "widths must be a list"),
        ({"options": {"scene_size": 64}}, "exceeds scene_size=64"),
        ({"init": "edge-refiner", "options": {"widths": [4]}}, "has widths"),
    ],
)
def test_invalid_settings_are_refused(root, tmp_path, overrides, message):
    with pytest.raises(salnet.ConfigError, match=message):
        train(load_recipe("edge-refiner", **overrides), root, tmp_path, device="cpu")
