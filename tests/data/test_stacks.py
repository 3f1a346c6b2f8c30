import numpy as np
import pytest
import torch
from PIL import Image
from PIL.ImageFilter import GaussianBlur
from scipy.io import savemat

from salnet import InputError
from salnet.data import find_samples, read_stack
from salnet.data.stacks import MAX_SLICES
from tests.scenes import create_dataset, generate_scene, save_image

SLICES = np.stack([generate_scene(i)[0] for i in range(11)])
PACKED = np.concatenate(SLICES, axis=2)
SIZE = (72, 48)


def test_every_form_of_one_stack(tmp_path):
    for i, pixels in enumerate(SLICES):
        save_image(pixels, tmp_path / "own" / f"slice {i + 1}.png")
        save_image(pixels, tmp_path / "scenes/7" / f"{i}.png")
        save_image(pixels, tmp_path / "flat" / f"7__refocus_{i + 1}.png")
        save_image(pixels // 2, tmp_path / "flat" / f"17__refocus_{i:02}.png")
    savemat(tmp_path / "a.mat", {"img": PACKED})
    savemat(tmp_path / "double.mat", {"img": PACKED.astype(float)})
    first, *others = images = [Image.fromarray(pixels) for pixels in SLICES]
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    first.save(tmp_path / "7.tif", save_all=True, append_images=others)
    save_image(SLICES[0], tmp_path / "own/previews/7.png")
    forms = [tmp_path]
    forms += [tmp_path / n for n in ("own", "scenes", "flat", "a.mat", "double.mat", "a.tif")]
    for form in (*forms, images, SLICES, PACKED, torch.from_numpy(SLICES).movedim(3, 1) / 255):
        assert np.array_equal(read_stack(form, SIZE, "7").slices, SLICES)
    with pytest.raises(InputError, match="none is named '8'"):
        read_stack(tmp_path / "flat", SIZE, "8")


def test_padding_is_marked_and_sizes_may_differ():
    black, large = SLICES[0] * 0, generate_scene(5, 96, 144)[0]
    stack = read_stack([black, SLICES[0], large, SLICES[0], black + 1], SIZE)
    assert stack.valid.tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("count", [0, MAX_SLICES + 1])
def test_slice_limit_comes_before_reading(count):
    with pytest.raises(InputError, match=f"has {count} slices"):
        read_stack(["absent.jpg"] * count, SIZE)


def test_wrong_mat_file(tmp_path):
    savemat(tmp_path / "a.mat", {"other": PACKED})
    with pytest.raises(InputError, match="a variable 'img'"):
        read_stack(tmp_path / "a.mat", SIZE)


@pytest.mark.parametrize(
    "names",
    [
        ("all_focus_images", "ground_truth", "focal_stack"),
        ("All-in-focus", "GT", "Focal stack"),
        ("DUT-OMRON-image", "pixelwiseGT-new-PNG", "focal"),
        ("allfocus", "GT", "focus_stack"),
        ("DUTS-TR-Image", "DUTS-TR-Mask", "focalstack"),
    ],
)
def test_raw_layouts(tmp_path, names):
    create_dataset(tmp_path, 3, *names)
    save_image(SLICES[0], tmp_path / names[2] / "spare__refocus_00.jpg")
    samples = find_samples(tmp_path, "train", light_field=True)
    assert [len(read_stack(s.stack, SIZE).slices) for s in samples] == [1, 2, 3]
    (tmp_path / names[2] / "0__refocus_00.jpg").unlink()
    with pytest.raises(InputError, match=r"no focal stack .*0\.png"):
        find_samples(tmp_path, "train", light_field=True)


def test_packed_layout(tmp_path):
    for split, count in (("train", 3), ("test", 2)):
        create_dataset(tmp_path, count, f"{split}_images", f"{split}_masks")
        (tmp_path / f"{split}_focal").mkdir()
        for i in range(count):
            savemat(tmp_path / f"{split}_focal/{i}.mat", {"img": PACKED})
    for split, count in (("train", 3), ("test", 2)):
        stacks = [s.stack for s in find_samples(tmp_path, split, light_field=True)]
        assert stacks == [tmp_path / f"{split}_focal/{i}.mat" for i in range(count)]


def save_slices(directory, pattern, slices):
    for i, pixels in enumerate(slices):
        save_image(pixels, directory / f"{pattern.format(i)}.png")


@pytest.mark.parametrize(
    "pattern", ["{scene}/{{}}", "{scene}__refocus_{{:02}}", "{scene}_{{:02}}", "{scene}-slice{{}}"]
)
def test_slices_of_another_scene_are_never_used(tmp_path, pattern):
    image = save_image(SLICES[0], tmp_path / "cat.png")
    for other_scenes in (["dog"], ["dog", "cat_2"]):
        for name in other_scenes:
            save_slices(tmp_path / "stacks", pattern.format(scene=name), SLICES[3:6])
        for options in ({"scene": "cat"}, {"image": image}):
            with pytest.raises(InputError, match="'cat'"):
                read_stack(tmp_path / "stacks", SIZE, **options)
    save_slices(tmp_path / "stacks", pattern.format(scene="cat"), SLICES[1:3])
    assert np.array_equal(read_stack(tmp_path / "stacks", SIZE, "cat").slices, SLICES[1:3])
    save_image(generate_scene()[1], tmp_path / "masks/cat.png")
    save_image(SLICES[0], tmp_path / "images/cat.png")
    [sample] = find_samples(tmp_path, "test", light_field=True)
    assert np.array_equal(read_stack(sample.stack, SIZE).slices, SLICES[1:3])


def test_file_of_another_scene_is_an_error(tmp_path):
    savemat(tmp_path / "dog.mat", {"img": PACKED})
    with pytest.raises(InputError, match="none is named 'cat'"):
        read_stack(tmp_path, SIZE, "cat")


def test_slices_may_have_any_prefix_if_they_show_the_scene(tmp_path):
    slices = [np.asarray(Image.fromarray(SLICES[0]).filter(GaussianBlur(r))) for r in (0.5, 1, 2)]
    save_slices(tmp_path / "stack", "board_{:03}", slices)
    image = save_image(SLICES[0], tmp_path / "fused.png")
    assert np.array_equal(read_stack(tmp_path / "stack", SIZE, image=image).slices, slices)


@pytest.mark.parametrize("pattern", ["{}", "slice_{}", "42__refocus_{:02}"])
@pytest.mark.parametrize("name", ["42.png", "all-in-focus.jpg", "42_allfocus.png", "fused.png"])
def test_all_in_focus_image_is_not_a_slice(tmp_path, pattern, name):
    directory = tmp_path / "stacks/42"
    save_slices(directory, pattern, SLICES[1:4])
    inside, outside = (
        save_image(SLICES[0], directory / name),
        save_image(SLICES[0], tmp_path / "images/42.png"),
    )
    save_image(generate_scene()[1], directory / "mask.png")
    save_image(generate_scene()[1], tmp_path / "masks/42.png")
    [sample] = find_samples(tmp_path, "test", light_field=True)
    for source, image in ((directory, inside), (directory, outside), (sample.stack, None)):
        assert np.array_equal(read_stack(source, SIZE, image=image).slices, SLICES[1:4])
