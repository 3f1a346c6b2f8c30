"""A dataset on disk as a PyTorch `Dataset`, for torchvision's v2 transforms."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision import tv_tensors

from salnet.data.datasets import find_samples, read_sample
from salnet.data.depth import Near
from salnet.data.layout import Split, find_role_directory
from salnet.data.masks import resize_map
from salnet.data.stacks import read_stack


class SaliencyDataset(torch.utils.data.Dataset[tuple[Tensor, ...]]):
    """Items are `(image, mask)`, or `(image, mask, stack)` in a dataset with focal stacks.

    They are an `Image` (3, H, W), a `Mask` (1, H, W) and a `Video` (N, 3, H, W) of
    `torchvision.tv_tensors`, as float32 in [0, 1] and all at the image's size.

    Args:
        root: the dataset's directory.
        split: "train", "val" or "test".
        transform: called with an item's tensors, so that a v2 transform gives them one geometry.
        focal_stacks: whether to load stacks. By default, if the dataset has a directory of them.
        near: render stacks from depth maps, in which near points are "bright" or "dark".
    """

    def __init__(
        self,
        root: str | Path,
        split: Split = "train",
        transform: Callable[..., Any] | None = None,
        *,
        focal_stacks: bool | None = None,
        near: Near | None = None,
    ) -> None:
        if focal_stacks is None:
            focal_stacks = find_role_directory(Path(root), "stacks", split) is not None
        self.samples = find_samples(root, split, light_field=focal_stacks, near=near)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        sample = self.samples[index]
        image, mask = read_sample(sample)
        if mask.shape != image.size[::-1]:
            mask = resize_map(mask * np.uint8(255), image.size[::-1]) > 127
        item: tuple[Tensor, ...] = (
            tv_tensors.Image(_convert_to_float(np.asarray(image.composite_on_white()))),
            tv_tensors.Mask(mask[None].astype(np.float32)),
        )
        if sample.stack is not None:
            stack = read_stack(sample.stack, image.size)
            item += (tv_tensors.Video(_convert_to_float(stack.slices)),)
        return tuple(self.transform(*item)) if self.transform else item


def _convert_to_float(pixels: NDArray[np.uint8]) -> Tensor:
    """(..., H, W, 3) to a contiguous (..., 3, H, W) in [0, 1]."""
    return torch.from_numpy(
        np.divide(np.moveaxis(pixels, -1, -3), 255, dtype=np.float32, order="C")
    )
