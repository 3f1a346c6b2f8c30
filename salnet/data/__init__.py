"""Reading images, masks, focal stacks and datasets. Importing this does not import torch."""

from typing import TYPE_CHECKING

import lazy_loader

from salnet.data.datasets import Sample, find_samples, find_stacks, read_sample
from salnet.data.depth import DepthStack
from salnet.data.images import DecodedImage, read_picture
from salnet.data.layout import find_image_directory, has_split
from salnet.data.masks import read_map, read_mask
from salnet.data.rendering import render_stack
from salnet.data.stacks import FocalStack, read_stack

if TYPE_CHECKING:
    from salnet.data.torch_dataset import SaliencyDataset

__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"torch_dataset": ["SaliencyDataset"]}
)
__all__ = [
    "DecodedImage",
    "DepthStack",
    "FocalStack",
    "SaliencyDataset",
    "Sample",
    "find_image_directory",
    "find_samples",
    "find_stacks",
    "has_split",
    "read_map",
    "read_mask",
    "read_picture",
    "read_sample",
    "read_stack",
    "render_stack",
]
