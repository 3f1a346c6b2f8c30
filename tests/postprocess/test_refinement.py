import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from salnet.layers import EdgeRefiner
from salnet.postprocess import matting
from salnet.postprocess.refinement import refine_alpha
from salnet.postprocess.refiner_runtime import run_onnx_refiner, run_torch_refiner
from salnet.postprocess.tiles import plan_tiles
from tests.composites import generate_disc_alpha, simulate_prediction
from tests.scenes import PHOTO, ROOT

SIZE, MAP_SIZE = 256, 104
ORANGE, BLACK = np.array([[230, 140, 40], [25, 25, 20]])
Y, X = np.mgrid[:SIZE, :SIZE]


def read_texture(name):
    return np.asarray(Image.open(ROOT / f"examples/{name}.jpg").resize((SIZE, SIZE)))


def compute_alpha(*arguments):
    return np.asarray(simulate_prediction(*arguments, MAP_SIZE).cutout())[..., 3] / 255


def test_thin_parts_and_gaps_that_the_map_lacks_are_recovered():
    finger = (abs(X - 128) < 2) & (Y > 34) & (Y < 70)
    gap = (abs(X - 128) < 3) & (Y > 188)
    alpha = np.maximum(generate_disc_alpha(SIZE), finger) * ~gap
    result = simulate_prediction(
        alpha, ORANGE, read_texture("chelsea") // 4 + [40, 90, 170], MAP_SIZE
    )
    actual = np.asarray(result.cutout())[..., 3] / 255
    assert result.saliency[36:46, 128].max() < 0.5 < result.saliency[190:200, 128].min()
    assert actual[36:46, 128].min() > 0.8
    assert actual[190:200, 128].max() < 0.3


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee"])
def test_no_specks_in_a_textured_background(name):
    alpha = compute_alpha(
        generate_disc_alpha(SIZE), read_texture("coffee")[::-1, :, ::-1], read_texture(name)
    )
    assert ndimage.label(alpha > 0, np.ones((3, 3)))[1] == 1
    assert alpha[np.hypot(X - 128, Y - 128) > 0.3 * SIZE + 8].max() < 0.1


@pytest.mark.parametrize("period", [6, 14, 30, SIZE * 8])
def test_no_holes_in_flat_objects_or_in_stripes_of_the_backgrounds_color(period):
    stripes = np.where(np.sin((X + Y / 2) * 2 * np.pi / period)[..., None] > -0.5, ORANGE, BLACK)
    alpha = compute_alpha(generate_disc_alpha(SIZE), stripes, BLACK + read_texture("coffee") // 8)
    assert alpha[np.hypot(X - 128, Y - 128) < 0.3 * SIZE - 6].min() > 0.9


@pytest.mark.parametrize("peak", [0.1, 0.45])
def test_empty_scene_stays_empty(peak):
    saliency = peak * generate_disc_alpha(MAP_SIZE, 30).astype(np.float32)
    assert not np.asarray(
        matting.compute_cutout(Image.fromarray(read_texture("astronaut")), saliency)
    ).any()


@pytest.mark.parametrize("logit", [-20, 20])
def test_refiner_runs_and_takes_effect_only_near_the_edge(logit):
    areas = []

    def run_constant_refiner(images, saliency):
        areas.append(saliency.size)
        return np.full_like(saliency, logit)

    saliency = np.zeros((400, 400), np.float32)
    saliency[:, :200] = 1
    alpha = refine_alpha(np.zeros((800, 800, 3), np.uint8), saliency, run_constant_refiner)
    assert (alpha[:, :360] == 255).all()
    assert not alpha[:, 440:].any()
    assert (alpha[:, 394:406] == 255 * (logit > 0)).all()
    assert 0 < sum(areas) < 0.2 * alpha.size


def test_refiner_cannot_erase_a_confident_object():
    saliency = np.zeros((64, 64), np.float32)
    saliency[30:34, 30:34] = 1
    alpha = refine_alpha(np.zeros((64, 64, 3), np.uint8), saliency, lambda _, x: 0 * x - 20)
    assert np.array_equal(alpha, 255 * saliency)


def test_refiner_cannot_add_a_speck_or_a_hole():
    saliency = np.zeros((64, 64), np.float32)
    saliency[:, :32] = 1

    def run_faulty_refiner(images, coarse):
        logits = 40 * coarse - 20
        logits[..., 30, [27, 36]] *= -1
        return logits

    alpha = refine_alpha(np.zeros((64, 64, 3), np.uint8), saliency, run_faulty_refiner)
    assert np.array_equal(alpha, 255 * saliency)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_each_active_cell_once(seed):
    rng = np.random.default_rng(seed)
    active = rng.random(rng.integers(1, 40, 2)) < rng.choice([0, 0.01, 0.1, 1])
    max_area, counts = int(rng.integers(1, 200)), np.zeros(active.shape, int)
    for tile in plan_tiles(active, int(rng.integers(3)), max_area):
        counts[tile.slices] += 1
        assert tile.area <= max_area
    assert counts.max() <= 1
    assert counts[active].all()


def test_strip_height_has_no_effect(monkeypatch):
    result = simulate_prediction(
        generate_disc_alpha(SIZE), read_texture("coffee"), read_texture("chelsea"), 40
    )
    expected = np.asarray(result.cutout()).astype(int)
    monkeypatch.setattr(matting, "_STRIP_PIXELS", 1)
    assert np.abs(np.asarray(result.cutout()) - expected).max() <= 1


def test_matte_takes_a_users_refiner():
    refiner = EdgeRefiner((4, 4)).eval()
    torch.nn.init.constant_(refiner.head.bias[:4], 20)
    image, saliency = Image.new("RGB", (128, 128)), generate_disc_alpha(128).astype(np.float32)
    assert matting.compute_cutout(image, saliency, refiner).getpixel((64, 22))[3] == 255
    assert matting.compute_cutout(image, saliency).getpixel((64, 22))[3] == 0


@pytest.mark.parametrize("shape", [(16, 16), (48, 144)])
def test_bundled_graph_equals_the_bundled_layer(shape):
    """If this fails, run `python -m salnet.postprocess.generate_graph`."""
    images, saliency = np.split(np.random.default_rng(0).random((1, 4, *shape), np.float32), [3], 1)
    expected = run_torch_refiner(None, images, saliency)
    np.testing.assert_allclose(run_onnx_refiner(images, saliency), expected, rtol=1e-3, atol=1e-3)


def test_cutout_without_torch_equals_the_one_with_it(tmp_path):
    saliency = generate_disc_alpha(48).astype(np.float32)
    np.save(tmp_path / "map.npy", saliency)
    script = """
import sys, numpy, salnet, salnet.data
result = salnet.Prediction(salnet.data.read_picture(sys.argv[1]), numpy.load(sys.argv[2]))
numpy.save(sys.argv[2], result.cutout())
assert "torch" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script, PHOTO, tmp_path / "map.npy"], check=True, cwd=ROOT
    )
    expected = np.asarray(matting.compute_cutout(Image.open(PHOTO), saliency))
    difference = np.abs(np.load(tmp_path / "map.npy").astype(int) - expected)
    assert difference[..., 3].max() <= 4
    assert difference.mean() < 0.01
