from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from salnet.synthesis.images import generate_shape
from salnet.training import Recipe, augmentation
from tests.scenes import create_dataset
from tests.training.helpers import create_data, load_batch

EVERYTHING = {"zoom_out": 0.5, "rotate": 0.5, "recolour": 0.5, "noise": 0.5, "clutter": 0.5}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("dataset"), 8, stacks="focal_stack")


def draw_parameters(count=30, **keys):
    rng, recipe = np.random.default_rng(0), Recipe("lc3net", **keys)
    arrays = augmentation.draw_parameters(rng, recipe, np.ones(count, np.bool_))
    return augmentation.AugmentationParameters(*map(torch.from_numpy, arrays))


def test_warping_matches_pillows_affine_transform():
    noise = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    image = Image.fromarray(noise).resize((64, 64), Image.BICUBIC)
    parameters = draw_parameters(8, crop=0.3, rotate=0.5, clutter=0.5)
    actual = augmentation.warp_rows(
        torch.tensor(np.asarray(image)).expand(8, -1, -1)[..., None], parameters, 64
    )
    for warped, transform in zip(actual, parameters.source_transform.numpy(), strict=True):
        linear, offset = transform[:, :2], 32 * (transform[:, 2] + 1 - transform[:, :2].sum(1))
        coefficients = np.c_[linear, offset].ravel().tolist()
        expected = image.convert("F").transform(
            (64, 64), Image.AFFINE, coefficients, Image.BILINEAR, fillcolor=-1
        )
        is_inside = np.asarray(expected) >= 0
        np.testing.assert_allclose(warped[0][is_inside], np.asarray(expected)[is_inside], atol=0.01)


@pytest.mark.parametrize("size", [32, 75])
def test_clutter_fits_the_whole_row_into_one_of_four_corners(size):
    parameters = draw_parameters(clutter=1.0, crop=0.0)
    corners = parameters.destination_box.view(-1, 2, 2).mT
    sources = parameters.source_transform[..., :2] @ corners + parameters.source_transform[..., 2:]
    torch.testing.assert_close(sources.abs(), torch.ones_like(sources))
    inside = augmentation.compute_box_mask(parameters, size)[:, 0]
    assert all(0.1 < fraction < 0.85 for fraction in inside.float().mean((1, 2)))
    assert len(inside[:, [0, 0, -1, -1], [0, -1, 0, -1]].unique(dim=0)) == 4


def test_color_jitter_keeps_gray_gray():
    images = (torch.tensor([[90, 160], [90, 60], [90, 60]]) / 255).expand(30, 3, 2)[..., None]
    jittered = augmentation.transform_colors(images.contiguous(), draw_parameters(recolour=1.0))
    gray_chroma, red_chroma = 255 * (jittered.amax(1) - jittered.amin(1))[..., 0].T
    assert gray_chroma.max() < 1
    assert red_chroma.min() < 1
    assert red_chroma.max() > 100


def test_noise_has_the_drawn_deviation():
    parameters = draw_parameters(noise=1.0)
    noisy = augmentation.perturb_detail(torch.full((30, 3, 64, 64), 0.5), parameters)
    assert 5 < parameters.noise.count_nonzero() < 25
    torch.testing.assert_close(noisy.std((1, 2, 3)), parameters.noise, rtol=0.05, atol=1e-6)


def test_clutter_shrinks_objects(root):
    recipe = Recipe("lc3net", batch_size=16)
    plain, cluttered = (load_batch(create_data(replace(recipe, clutter=p), root)) for p in (0, 1))
    assert 0 < cluttered.masks.sum() < 0.7 * plain.masks.sum()


def test_image_mask_and_stack_stay_aligned(root):
    keys = {"crop": 0.3, "rotate": 0.5, "zoom_out": 0.5, "negatives": 0.4}
    batch = load_batch(create_data(Recipe("sri-net", batch_size=64, **keys), root))
    (images, stacks), masks = batch.inputs, batch.masks[:, 0]
    has_object = masks.amax((1, 2)) > 0
    assert 10 < (~has_object).sum() < 40
    agreement = ((images.mean(1) > 0.5) == (masks > 0.5)).float().mean((1, 2))
    assert agreement[has_object].min() > 0.97
    assert (stacks[:, 0] - images).abs().mean((1, 2, 3)).max() < 0.01
    assert set(stacks.flatten(2).any(2).sum(1).tolist()) == {1, 2, 3}


def test_the_cache_has_a_limit_and_changes_no_batch(root, tiny_checkpoint):
    keys = {"negatives": 0.1, "shapes": 0.1, "teacher": str(tiny_checkpoint), **EVERYTHING}
    recipe = Recipe("lc3net", batch_size=16, **keys)
    cached = create_data(recipe, root)
    byte_count = cached.assembler.row_cache.nbytes + cached.assembler.feature_cache.nbytes
    uncached = create_data(recipe, root, max_cache_bytes=byte_count - 1)
    assert uncached.assembler.row_cache is None
    torch.testing.assert_close(load_batch(cached), load_batch(uncached), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["lc3net", "sri-net"])
def test_a_gpu_assembles_the_cpus_batches_without_a_synchronization(root, model):
    keys = EVERYTHING | {"noise": 0.0, "invent_stacks": model == "sri-net"}
    recipe = Recipe(model, batch_size=8, **keys)
    expected, data = (
        load_batch(create_data(recipe, root)),
        create_data(recipe, root, device=torch.device("cuda")),
    )
    [host_batch] = next(data.load_steps([0]))
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = data.assemble_batch(host_batch, 64)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual.masks.cpu(), expected.masks, rtol=0, atol=1e-3)
    torch.testing.assert_close(actual.inputs[0].cpu(), expected.inputs[0], rtol=0, atol=1e-3)


def test_generated_shapes_differ_from_their_background():
    rng = np.random.default_rng(0)
    pairs = [map(np.asarray, generate_shape(rng, 64)) for _ in range(30)]
    contrasts = [np.abs(x[m > 128].mean(0) - x[m <= 128].mean(0)).max() for x, m in pairs]
    assert np.median(contrasts) > 80
