"""Masks, splits and stacks in the less common forms that users' tools write."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from salnet import InputError
from salnet.data import find_samples, read_mask, read_stack
from tests.scenes import create_dataset, generate_scene, save_image

PIXELS, MASK = generate_scene()


@pytest.mark.parametrize("level", [38, 76, 128])
@pytest.mark.parametrize("scale", [0.5, 2, 3])
def test_resized_dim_mask_equals_the_resized_white_one(level, scale):
    size = [round(side * scale) for side in MASK.shape[::-1]]
    dim, white = (
        Image.fromarray(MASK * np.uint8(value)).resize(
            size, Image.Resampling.BOX if scale < 1 else Image.Resampling.BILINEAR
        )
        for value in (level, 255)
    )
    assert np.array_equal(read_mask(dim), np.asarray(white) > 128)


def test_label_colors_in_grayscale_are_all_foreground():
    colors = np.where(np.arange(MASK.shape[1])[:, None] % 16 < 8, [128, 0, 0], [0, 128, 0])
    image = Image.fromarray((MASK[..., None] * colors).astype(np.uint8))
    assert np.array_equal(read_mask(image), MASK)
    assert np.array_equal(read_mask(image.convert("L")), MASK)


def test_graded_regions_below_the_threshold_are_background():
    values = np.zeros((20, 20), np.uint8)
    values[2:14, 2:18], values[15:19, 2:6] = 85, 21
    assert not read_mask(Image.fromarray(values)).any()


@pytest.mark.parametrize("name", ["eval", "dev", "held-out"])
def test_held_out_directory_beside_train_is_not_trained_on(tmp_path, name):
    create_dataset(tmp_path, 2, "images/train", "masks/train")
    create_dataset(tmp_path, 1, f"images/{name}", f"masks/{name}")
    for split, expected in (("train", ["train"] * 2), ("test", [name])):
        assert [sample.image.parent.name for sample in find_samples(tmp_path, split)] == expected


@pytest.mark.parametrize("convert", [Image.fromarray, np.asarray])
def test_all_in_focus_image_in_memory_is_not_a_slice(tmp_path, convert):
    save_image(PIXELS, tmp_path / "sharp.png")
    for name, divisor in (("far", 2), ("near", 3)):
        save_image(PIXELS // divisor, tmp_path / f"{name}.png")
    stack = read_stack(tmp_path, MASK.shape[::-1], image=convert(PIXELS))
    assert np.array_equal(stack.slices, [PIXELS // 2, PIXELS // 3])


@pytest.mark.parametrize("label", [1, 40, 128])
def test_a_void_border_around_any_label_is_ambiguous(label):
    values = np.where(MASK, label, 255 * ndimage.binary_dilation(MASK, iterations=2))
    with pytest.raises(InputError, match="void border"):
        read_mask(Image.fromarray(values.astype(np.uint8)))
    core = ndimage.binary_erosion(MASK, iterations=6)
    if label > 20:  # graded saliency, with the brightest level inside
        assert np.array_equal(
            read_mask(Image.fromarray(np.uint8(np.where(core, 255, MASK * label)))), core
        )


def test_splits_with_a_letter_suffix(tmp_path):
    for split, count in (("trainA", 3), ("testA", 2)):
        create_dataset(tmp_path, count, f"images/{split}", f"masks/{split}")
    assert [len(find_samples(tmp_path, split)) for split in ("train", "test")] == [3, 2]
