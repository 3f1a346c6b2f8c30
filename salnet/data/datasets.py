"""A dataset's samples: pairing its files by stem, and reading each image with its mask."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from salnet.data.alignment import check_alignment
from salnet.data.depth import DepthStack, Near
from salnet.data.directories import check_matching_stems
from salnet.data.images import DecodedImage, read_picture
from salnet.data.layout import (
    SPLITS,
    Split,
    find_paired_image_directory,
    find_role_directory,
    index_split,
    locate_dataset,
    require_role_directory,
)
from salnet.data.masks import read_mask
from salnet.data.stack_directories import index_stacks
from salnet.data.stacks import StackSource
from salnet.errors import InputError, check_choice


@dataclass(frozen=True)
class Sample:
    name: str
    image: Path
    mask: Path
    stack: StackSource = None


def find_samples(
    root: str | Path, split: Split, *, light_field: bool = False, near: Near | None = None
) -> list[Sample]:
    """The samples of one split of the dataset in `root`. Every image needs a mask, and vice versa.

    Args:
        split: "train", "val" or "test". A dataset that names no splits serves as any of them,
            and one that names no test split is tested on "val".
        light_field: pair each image with its focal stack.
        near: pair each image with a stack rendered from its depth map, in which near points are
            "bright" or "dark".
    """
    check_choice("split", split, SPLITS)
    root = Path(root)
    image_directory = require_role_directory(root, "images", split)
    mask_directory = require_role_directory(root, "masks", split)
    image_directory = find_paired_image_directory(root, mask_directory, split) or image_directory
    images, masks = index_split(image_directory, split), index_split(mask_directory, split)
    check_matching_stems(images, masks, f"no mask in {mask_directory}")
    return pair_samples(image_directory, images, masks, light_field=light_field, near=near)


def pair_samples(
    image_directory: Path,
    images: Mapping[str, Path],
    masks: Mapping[str, Path],
    *,
    light_field: bool = False,
    near: Near | None = None,
) -> list[Sample]:
    """A sample for each of `masks`, from the `images` of `image_directory`. Both are by stem."""
    check_matching_stems(masks, images, f"no image in {image_directory}")
    stacks = {}
    if light_field or near:
        stacks = find_stacks(image_directory, images, near)
        missing = "depth map" if near else "focal stack"
        check_matching_stems(masks, stacks, f"no {missing} beside {image_directory}")
    return [Sample(name, images[name], mask, stacks.get(name)) for name, mask in masks.items()]


def find_stacks(
    image_directory: Path, images: Mapping[str, Path], near: Near | None = None
) -> dict[str, StackSource]:
    """The focal stacks of a dataset's `images`, by stem. Images that have none are omitted.

    With `near`, the stacks are rendered from the dataset's depth maps.
    """
    root, split = locate_dataset(image_directory)
    if near is not None:
        directory = require_role_directory(root, "depths", split)
        depths = index_split(directory, None)
        return {
            stem: DepthStack(image, depths[stem], near)
            for stem, image in images.items()
            if stem in depths
        }
    has_stacks = find_role_directory(root, "stacks", split) is not None
    if not has_stacks and find_role_directory(root, "depths", split):
        raise InputError(
            f"{root}: has depth maps and no focal stacks; to render stacks from them, state "
            "whether near points are bright or dark: --near bright|dark, or near= in Python"
        )
    stacks = index_stacks(require_role_directory(root, "stacks", split), images)
    return {stem: stacks[stem] for stem in images if stem in stacks}


def read_sample(sample: Sample) -> tuple[DecodedImage, NDArray[np.bool_]]:
    """The decoded image and its boolean mask (H, W), which may have another resolution.

    A mask that cannot belong to the image, by its aspect ratio or orientation, is an `InputError`.
    """
    image, mask = read_picture(sample.image), read_mask(sample.mask)
    check_alignment(image, mask, str(sample.mask))
    return image, mask
