import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import salnet
from salnet import ConfigError, InputError
from salnet.data import find_samples, read_stack, render_stack
from tests.scenes import create_dataset, generate_scene, save_image

PIXELS, MASK = generate_scene()
SPLIT_COUNTS = {"train": 3, "val": 1, "test": 2}


def create_files(root, pattern, split_names=SPLIT_COUNTS):
    """Empty files that are numbered from 0 in every split, so that a mix-up would still pair."""
    for split, count in zip(split_names, SPLIT_COUNTS.values(), strict=True):
        for role in ("images", "masks", "focal") if split else ():
            directory = root / pattern.format(split=split, role=role)
            directory.mkdir(parents=True)
            for i in range(count):
                (directory / f"{i}.{'mat' if role == 'focal' else 'png'}").touch()


@pytest.mark.parametrize(
    "split_names",
    [SPLIT_COUNTS, ("training", "validation", "testing"), ("Train2017", "valid", "TestSet")],
)
@pytest.mark.parametrize(
    "pattern",
    [
        "{role}/{split}",
        "{split}/{role}",
        "{split}_{role}",
        "{role}_{split}",
        "{role}/cats/{split}",
        "{role}/{split}/cats",
        "DIS-{split}/DIS-{split}-{role}",
    ],
)
def test_each_split_is_found_at_any_depth(tmp_path, pattern, split_names):
    create_files(tmp_path, pattern, split_names)
    for (split, count), name in zip(SPLIT_COUNTS.items(), split_names, strict=True):
        samples = find_samples(tmp_path, split, light_field=True)
        assert len(samples) == count
        for role, field in (("images", "image"), ("masks", "mask"), ("focal", "stack")):
            expected = tmp_path / pattern.format(split=name, role=role)
            assert {getattr(sample, field).parent for sample in samples} == {expected}
    directory = salnet.data.find_image_directory(tmp_path)
    assert all(sample.image == directory / f"{sample.name}.png" for sample in samples)


@pytest.mark.parametrize("pattern", ["{role}/{split}", "{split}/{role}", "{split}_{role}"])
def test_missing_split_is_never_replaced_by_training_or_test_data(tmp_path, pattern):
    create_files(tmp_path / "a", pattern, ("train", "val", None))
    assert find_samples(tmp_path / "a", "test") == find_samples(tmp_path / "a", "val")
    create_files(tmp_path / "b", pattern, ("train", None, "test"))
    create_files(tmp_path / "c", pattern, ("train", None, None))
    create_files(tmp_path / "d", pattern)
    shutil.rmtree(tmp_path / "d" / pattern.format(split="test", role="masks"))
    for name, split in (("b", "val"), ("c", "test"), ("d", "test")):
        with pytest.raises(InputError, match=r"no test split|no val split|no directory|no mask"):
            find_samples(tmp_path / name, split)
    assert not salnet.data.has_split(tmp_path / "b", "val")


def test_abbreviated_splits_and_categories(tmp_path):
    create_files(tmp_path / "DUTS", "DUTS-{split}/DUTS-{split}-{role}", ("TR", None, "TE"))
    assert [len(find_samples(tmp_path / "DUTS", split)) for split in ("train", "test")] == [3, 2]
    assert len(find_samples(tmp_path / "DUTS/DUTS-TR", "test")) == 3
    create_files(tmp_path / "vehicles", "{role}/{split}", ("bus", "train", "test_tube"))
    assert [len(find_samples(tmp_path / "vehicles", s)) for s in ("train", "test")] == [6, 6]
    create_files(tmp_path / "all", "{role}/{split}", ("ECSSD", "SOD", "DUTS-TE"))
    assert len(find_samples(tmp_path / "all", "test")) == 6


def test_directory_of_photographs_is_not_a_dataset(tmp_path):
    path = save_image(PIXELS, tmp_path / "images/a.jpg")
    assert [salnet.data.find_image_directory(p) for p in (tmp_path, path.parent, path)] == [
        None
    ] * 3


def test_files_of_one_stem_must_have_equal_pixels(tmp_path):
    create_dataset(tmp_path, 12)
    for path in list((tmp_path / "images").iterdir()):
        save_image(Image.open(path), path.with_suffix(".bmp"))
    assert len(find_samples(tmp_path, "test")) == 12
    for i in range(1, 12):
        save_image(PIXELS, tmp_path / f"images/{i}.bmp")
    with pytest.raises(InputError, match="same stem") as error:
        find_samples(tmp_path, "test")
    assert [f"/{i}.bmp" in str(error.value) for i in range(12)] == [False] + [True] * 11


@pytest.mark.parametrize("shape", [(48, 72), (64, 64)])
@pytest.mark.parametrize(
    ("orientation", "store"), [(2, np.fliplr), (3, lambda a: np.rot90(a, 2)), (6, np.rot90)]
)
def test_mask_in_the_stored_orientation_is_an_error(tmp_path, orientation, store, shape):
    pixels, mask = (np.roll(array, 8, axis=1) for array in generate_scene(4, *shape))
    exif = Image.Exif()
    exif[274] = orientation
    image = save_image(store(pixels), tmp_path / "a.jpg", exif=exif)
    sample = salnet.data.Sample("a", image, tmp_path / "a.png")
    for stored_mask, options in ((mask, {}), (store(mask), {"exif": exif})):
        save_image(stored_mask, sample.mask, **options)
        assert np.array_equal(salnet.data.read_sample(sample)[1], mask)
    save_image(store(mask), sample.mask)
    with pytest.raises(InputError, match=rf"a\.png: .*EXIF orientation {orientation}"):
        salnet.data.read_sample(sample)


def test_depth_maps_are_rendered_as_stacks(tmp_path):
    disparity = MASK * np.uint8(200) + np.uint8(20)
    metric_depth = (255 - disparity) * np.uint16(10)
    metric_depth[:4, :4] = 0  # no measurement
    create_dataset(tmp_path, 1)
    expected = render_stack(tmp_path / "images/0.jpg", disparity)
    for near, depth in (("bright", disparity), ("dark", ~disparity), ("dark", metric_depth)):
        save_image(depth, tmp_path / "depths/0.png")
        [sample] = find_samples(tmp_path, "test", near=near)
        assert np.array_equal(read_stack(sample.stack, (72, 48)).slices, expected)
    assert find_samples(tmp_path, "test")[0].stack is None
    with pytest.raises(InputError, match=r"--near bright\|dark"):
        find_samples(tmp_path, "test", light_field=True)
    with pytest.raises(ConfigError, match="choose from bright, dark"):
        find_samples(tmp_path, "test", near="white")
    for depth, message in ((PIXELS, "must be grayscale"), (disparity.T, "is 48×72")):
        save_image(depth, tmp_path / "depths/0.png")
        with pytest.raises(InputError, match=message):
            read_stack(sample.stack, (8, 8))


def test_saliency_dataset_items(tmp_path):
    create_dataset(tmp_path, 2)
    save_image(np.kron(generate_scene(1)[1], np.ones((2, 2), bool)), tmp_path / "masks/1.png")
    dataset = salnet.data.SaliencyDataset(tmp_path)
    assert len(dataset) == 2
    for i, (image, mask) in enumerate(dataset):
        assert (type(image), type(mask)) == (tv_tensors.Image, tv_tensors.Mask)
        expected = v2.functional.pil_to_tensor(Image.open(tmp_path / f"images/{i}.jpg")) / 255
        torch.testing.assert_close(image, expected, rtol=0, atol=0)
        torch.testing.assert_close(
            mask, torch.tensor(generate_scene(i)[1])[None].float(), rtol=0, atol=0
        )


def test_transforms_give_image_mask_and_stack_one_geometry(tmp_path):
    for name in ("images/0", "masks/0", "focal_stack/0/1", "focal_stack/0/2"):
        save_image(MASK, tmp_path / f"{name}.png")
    transform = v2.Compose(
        [v2.RandomHorizontalFlip(), v2.RandomRotation(30), v2.RandomResizedCrop(32, (0.6, 1))]
    )
    dataset = salnet.data.SaliencyDataset(tmp_path, "train", transform)
    torch.manual_seed(0)
    images, masks, stacks = next(iter(torch.utils.data.DataLoader(dataset, 4, sampler=[0] * 4)))
    assert len(masks.unique(dim=0)) == 4
    torch.testing.assert_close(stacks, images[:, None].expand(4, 2, 3, 32, 32))
    assert (images - masks).abs().mean() < 0.03
    assert len(salnet.data.SaliencyDataset(tmp_path, focal_stacks=False)[0]) == 2
