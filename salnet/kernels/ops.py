"""The Triton kernels as PyTorch operators, so that autograd and `torch.compile` can use them.

Triton itself is imported when a kernel first runs.
"""

from typing import Any

import torch
from torch import Tensor

BLOCK = 4096
MAX_PIXEL_COUNT = 65535 * BLOCK  # CUDA's limit on a grid's second axis
OPTIONS = {"enable_fp_fusion": True}  # Triton warns unless this is stated


def _launch_kernel(name: str, rows: int, pixels: int, *arguments: Any) -> None:
    from salnet.kernels import triton_kernels

    with torch.cuda.device_of(arguments[0]):
        getattr(triton_kernels, name)[rows, _count_blocks(pixels)](
            *arguments, BLOCK=BLOCK, **OPTIONS
        )


def _count_blocks(pixels: int) -> int:
    return -(-pixels // BLOCK)


@torch.library.custom_op("salnet::slice_distances", mutates_args=())
def slice_distances(images: Tensor, stacks: Tensor, weights: Tensor) -> Tensor:
    batch, slices, channels, height, width = stacks.shape
    pixels, inputs = height * width, (images, stacks, weights.expand_as(images))
    partial = images.new_empty((batch, slices, _count_blocks(pixels)), dtype=torch.float32)
    layout = *(x.stride() for x in inputs), slices, width, pixels, channels
    _launch_kernel("slice_distances", batch * slices, pixels, *inputs, partial, *layout)
    return partial.sum(2) / (channels * pixels)


@slice_distances.register_fake
def _(images: Tensor, stacks: Tensor, weights: Tensor) -> Tensor:
    return images.new_empty(stacks.shape[:2], dtype=torch.float32)


@torch.library.custom_op("salnet::overlap_sums", mutates_args=())
def overlap_sums(logits: Tensor, target: Tensor) -> Tensor:
    batch, pixels = logits.shape
    partial = logits.new_empty((batch, _count_blocks(pixels), 3), dtype=torch.float32)
    layout = logits.stride(), target.stride(), pixels
    _launch_kernel("overlap_sums", batch, pixels, logits, target, partial, *layout)
    return partial.sum(1)


@overlap_sums.register_fake
def _(logits: Tensor, target: Tensor) -> Tensor:
    return logits.new_empty((logits.shape[0], 3), dtype=torch.float32)


@torch.library.custom_op("salnet::overlap_sums_backward", mutates_args=())
def _overlap_sums_backward(logits: Tensor, target: Tensor, upstream: Tensor) -> Tensor:
    (batch, pixels), gradient = logits.shape, logits.new_empty(logits.shape)
    tensors = logits, target, upstream.contiguous(), gradient
    _launch_kernel(
        "overlap_sums_backward", batch, pixels, *tensors, logits.stride(), target.stride(), pixels
    )
    return gradient


@_overlap_sums_backward.register_fake
def _(logits: Tensor, target: Tensor, upstream: Tensor) -> Tensor:
    return logits.new_empty(logits.shape)


overlap_sums.register_autograd(
    lambda ctx, upstream: (_overlap_sums_backward(*ctx.saved_tensors, upstream), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("salnet::block_histograms", mutates_args=())
def block_histograms(maps: Tensor, masks: Tensor, cuts: Tensor) -> Tensor:
    batch, height, width = maps.shape
    counts = maps.new_zeros((batch, 4, 2, 256), dtype=torch.int32)
    tensors = maps, masks.view(torch.uint8), cuts.contiguous(), counts
    layout = maps.stride(), masks.stride(), width, height * width
    _launch_kernel("block_histograms", batch, height * width, *tensors, *layout)
    return counts


@block_histograms.register_fake
def _(maps: Tensor, masks: Tensor, cuts: Tensor) -> Tensor:
    return maps.new_empty((maps.shape[0], 4, 2, 256), dtype=torch.int32)
