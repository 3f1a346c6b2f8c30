"""Generated images, datasets and small models for the tests."""

import copy
import functools
import io
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
PHOTO = ROOT / "examples/astronaut.jpg"
TINY = {"encoder": "test_resnet", "width": 4, "input_size": 64}


def create_tiny_model(name="lc3net", **options):
    """A small model whose random map depends clearly on its input."""
    import torch

    model, rng_state = _build_tiny_model(name, **options)
    torch.set_rng_state(rng_state)  # later random inputs do not depend on the cache
    return copy.deepcopy(model)


@functools.cache
def _build_tiny_model(name, **options):
    import torch

    import salnet

    torch.manual_seed(0)
    model = salnet.build(name, **TINY | options)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    images = (
        torch.from_numpy(np.stack([generate_scene(i, 64, 64)[0] for i in range(8)])).movedim(3, 1)
        / 255
    )
    with torch.no_grad():
        model.forward_all(*([images, images[:, None]] if name == "sri-net" else [images]))
    return model.eval(), torch.get_rng_state()


def generate_scene(seed=0, height=48, width=72):
    """A bright ellipse on a dark, noisy background, and its mask."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    row, column = rng.uniform(0.3, 0.7, 2)
    mask = np.hypot(y / height - row, x / width - column) < rng.uniform(0.15, 0.28)
    pixels = np.where(mask[..., None], rng.uniform(170, 235, 3), rng.uniform(20, 90, 3))
    return (pixels + rng.uniform(-20, 20, pixels.shape)).astype(np.uint8), mask


def save_image(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def encode_image(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def create_dataset(root, count=10, images="images", masks="masks", stacks=None):
    """Images and masks and, if `stacks` names a directory, flat stacks of 1 to 3 slices."""
    for i in range(count):
        pixels, mask = generate_scene(i)
        save_image(pixels, root / images / f"{i}.jpg")
        save_image(mask * np.uint8(255), root / masks / f"{i}.png")
        for k in range(1 + i % 3 if stacks else 0):
            save_image(pixels // (k + 1), root / stacks / f"{i}__refocus_{k:02}.jpg")
    return root
