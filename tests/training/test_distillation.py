import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import salnet
from salnet.data import read_map, read_picture
from salnet.training import Phase, Recipe, train
from salnet.training.distillation import FeatureDistillationLoss
from salnet.training.teacher import Teacher
from tests.scenes import create_dataset, generate_scene, save_image
from tests.training.helpers import (
    CPU,
    SMALL_OPTIONS,
    assert_same_weights,
    create_data,
    load_batch,
    train_until_step,
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = create_dataset(tmp_path_factory.mktemp("dataset"), 6)
    for index in range(4):
        save_image(generate_scene(50 + index)[0], root / f"unlabelled/{index}.png")
    return root


@pytest.fixture
def paths(root):
    return sorted((root / "unlabelled").iterdir())


def read_images(paths):
    pixels = np.stack([read_picture(path).scaled((64, 64)) for path in paths])
    return torch.from_numpy(pixels).movedim(3, 1) / 255


@torch.no_grad()
def test_masks_are_the_teachers_mean_over_a_flip_and_are_computed_once(
    paths, tiny_checkpoint, tmp_path
):
    model, images = salnet.from_pretrained(tiny_checkpoint), read_images(paths)
    expected = ((model(images) + model(images.flip(3)).flip(3)) / 2).sigmoid()[:, 0] * 255
    teacher = Teacher(str(tiny_checkpoint), tmp_path, CPU, None, progress=False)
    samples = teacher.label_images(paths)
    np.testing.assert_allclose([read_map(s.mask) for s in samples], expected, atol=0.52)
    teacher.model.forward = None
    assert teacher.label_images(paths) == samples


@torch.no_grad()
def test_features_are_centered_directions_or_principal_components(paths, tiny_checkpoint, tmp_path):
    features = salnet.from_pretrained(tiny_checkpoint).encoder.forward_last_feature(
        read_images(paths)
    )
    vectors = F.interpolate(features, 4, mode="bilinear").movedim(1, 3).flatten(0, 2)
    vectors -= vectors.mean(0)
    teacher = Teacher(str(tiny_checkpoint), tmp_path, CPU, None, progress=False)
    whole, reduced = (
        torch.tensor(teacher.extract_features(paths, n)).flatten(0, 2) for n in (0, 3)
    )
    assert F.cosine_similarity(whole.float(), vectors).min() > 0.999
    left, singular_values, _ = torch.linalg.svd(vectors, full_matrices=False)
    expected = (left * singular_values.sqrt())[:, :3].flip(1)
    assert F.cosine_similarity(reduced.float().abs(), expected.abs()).min() > 0.999


def test_batches_hold_the_unlabelled_share_and_features_follow_their_image(
    root, paths, tiny_checkpoint
):
    keys = {"teacher": str(tiny_checkpoint), "unlabelled_share": 0.25, "crop": 0.0, "shapes": 0.2}
    data = create_data(Recipe("lc3net", batch_size=32, **keys), root, unlabelled=paths)
    assert (data.sampler.draw_rows(0) >= 6).sum() == 8
    [plan], flip_count = data.reader[0], 0
    for index, transform, actual in zip(
        plan["indices"], plan["source_transform"], load_batch(data).teacher_features, strict=True
    ):
        if index >= 10:
            assert not actual.any()
            continue
        expected = torch.tensor(data.reader.teacher_features[index]).movedim(2, 0).float()
        flip_count += (is_flipped := transform[0, 0] < 0)
        torch.testing.assert_close(actual, expected.flip(2) if is_flipped else expected)
    assert 0 < flip_count < (plan["indices"] < 10).sum() < 32


def test_a_distilled_run_learns_resumes_exactly_and_says_so(
    root, tmp_path, tiny_checkpoint, monkeypatch
):
    recipe = Recipe(
        "lc3net",
        SMALL_OPTIONS,
        init="random",
        teacher=str(tiny_checkpoint),
        hint_channels=8,
        phases=[Phase(1, [64, 72])],
        epochs=3,
        batch_size=3,
        encoder_lr=2e-3,
        drop_path=0.2,
        noise=0.5,
    )
    losses, forward, options = (
        [],
        FeatureDistillationLoss.forward,
        {"unlabelled": root / "unlabelled"},
    )
    monkeypatch.setattr(
        FeatureDistillationLoss, "forward", lambda *a: losses.append(forward(*a)) or losses[-1]
    )
    expected = train(recipe, root, tmp_path / "a", device="cpu", **options)
    assert len(losses) == 12
    assert losses[-1] < losses[0] - 0.05
    train_until_step(2, recipe, root, tmp_path / "b", **options)
    with pytest.raises(salnet.TrainingError, match="differs in unlabelled"):
        train(recipe, root, tmp_path / "b", device="cpu")
    for _ in range(2):  # the second call finds the run finished
        assert_same_weights(train(recipe, root, tmp_path / "b", device="cpu", **options), expected)
        assert not list((tmp_path / "b").glob(".*"))
    assert str(tiny_checkpoint.parent) not in (tmp_path / "b/config.json").read_text()
    assert "model-labelled" in (tmp_path / "b/README.md").read_text()


def test_unusable_unlabelled_images_are_refused(root, tmp_path, tiny_checkpoint):
    images = shutil.copytree(root / "unlabelled", tmp_path / "images")
    (images / "text.jpg").write_text("text")
    for teacher, message in (
        ("", "need a recipe with a teacher"),
        (str(tiny_checkpoint), "text.jpg"),
    ):
        recipe = Recipe("lc3net", SMALL_OPTIONS, init="random", teacher=teacher)
        with pytest.raises(salnet.SalnetError, match=message):
            train(recipe, root, tmp_path / "run", unlabelled=images, device="cpu")


def test_a_transformer_teaches_with_its_last_tokens():
    encoder = salnet.build("lc3net", encoder="test_vit", width=4).encoder.eval()
    images = torch.rand(2, 3, 64, 64)
    tokens = encoder.trunk.forward_features((images - encoder.mean) / encoder.std)[:, 1:]
    torch.testing.assert_close(encoder.forward_last_feature(images).flatten(2).mT, tokens)
