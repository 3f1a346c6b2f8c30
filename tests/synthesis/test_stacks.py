import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch.nn.utils.rnn import pad_sequence

import salnet
from salnet.data import find_samples, read_picture
from salnet.synthesis.batch_rendering import get_identity_parameters, render_stack_batch
from salnet.synthesis.stacks import (
    draw_render_parameters,
    draw_uninformative_parameters,
    synthesize_disparity,
    synthesize_stack,
    with_synthetic_stack,
)
from tests.scenes import PHOTO, create_dataset, generate_scene

PIXELS = np.asarray(read_picture(PHOTO).scaled((192, 192)))
MASK = generate_scene(0, 192, 192)[1]


def test_depth_helps_to_find_the_object_but_is_not_its_mask():
    overlaps = []
    for seed in range(40):
        disparity = synthesize_disparity(np.random.default_rng(seed), PIXELS, MASK)
        in_focus = np.abs(disparity - np.median(disparity[MASK])) < 0.15 * np.ptp(disparity)
        overlaps.append(salnet.metrics.iou(in_focus, MASK))
    low, middle, high = np.quantile(overlaps, [0.15, 0.5, 0.85])
    assert low < 0.55
    assert MASK.mean() * 2 < middle < 0.9
    assert high > 0.7


def test_some_slice_has_the_object_sharp_and_another_blurs_it():
    inner, ratios = ndimage.binary_erosion(MASK, iterations=3), []
    for seed in range(7):
        stack = synthesize_stack(np.random.default_rng(seed), PIXELS, MASK)
        original, *edges = (ndimage.sobel(s.mean(2))[inner].std() for s in (PIXELS, *stack))
        ratios.append([min(edges) / original, max(edges) / original])
    blurred, sharp = np.median(ratios, axis=0)
    assert blurred < 0.5 < 0.8 < sharp


def render_stacks(parameter_sets, device="cpu"):
    fields = [
        [torch.tensor(x) for x in field]
        for field in ([PIXELS] * len(parameter_sets), *zip(*parameter_sets, strict=True))
    ]
    return render_stack_batch(
        *(pad_sequence(rows, batch_first=True).to(device) for rows in fields)
    ).cpu()


def test_empty_and_full_masks_and_uninformative_stacks():
    rng = np.random.default_rng(0)
    parameter_sets = [
        draw_render_parameters(rng, PIXELS, mask) for mask in (MASK & False, MASK | True)
    ]
    parameter_sets += [
        draw_uninformative_parameters(rng, pixels) for pixels in (PIXELS, PIXELS * 0) * 3
    ]
    stacks = render_stacks([get_identity_parameters(MASK.shape), *parameter_sets])
    assert stacks.any((2, 3, 4)).sum(1).tolist() == [
        1,
        *(len(parameters.radii) for parameters in parameter_sets),
    ]
    assert np.abs(stacks[0, 0].numpy().astype(int) - PIXELS).mean() < 0.01


def test_perturbations_are_a_crop_a_gain_and_noise():
    perturbations = np.float32([[0.25, 0, 0.125, 0.5, 0.5, 0], [0, 0, 0, 0, 1, 3]])
    copy = get_identity_parameters(MASK.shape)
    [(cropped, noisy)] = (
        render_stacks([(copy.layers, copy.radii[[0, 0]], perturbations)]).numpy().astype(int)
    )
    expected = Image.fromarray(PIXELS).resize((192, 192), Image.BICUBIC, (48, 0, 168, 96))
    assert np.abs(cropped - np.asarray(expected) / 2).mean() < 0.6
    assert (noisy - PIXELS)[PIXELS > 10].std() == pytest.approx(3, abs=0.1)


@pytest.mark.gpu
def test_a_gpu_renders_the_cpus_stacks():
    rng = np.random.default_rng(0)
    parameter_sets = [
        get_identity_parameters(MASK.shape),
        *(draw_render_parameters(rng, PIXELS, MASK) for _ in range(4)),
    ]
    for parameters in parameter_sets:
        parameters.perturbations[:, 5] = 0  # each device has its own random numbers
    assert (
        render_stacks(parameter_sets, "cuda").float() - render_stacks(parameter_sets)
    ).abs().mean() < 0.05


def test_scores_on_synthetic_stacks_repeat_and_are_labelled(tmp_path, cli, tiny_sri_checkpoint):
    root = create_dataset(tmp_path / "set", 2)
    first, second = (with_synthetic_stack(find_samples(root, "test")[0], 32) for _ in range(2))
    np.testing.assert_array_equal(first.stack, second.stack)
    assert "no directory of stacks" in cli("evaluate", tiny_sri_checkpoint, root)[2]
    status, table, _ = cli(
        "evaluate", tiny_sri_checkpoint, root, "--invent-stacks", "--format", "csv"
    )
    assert (status, "set with invented stacks" in table) == (0, True)
