"""The fused operations in plain PyTorch. These define what the Triton kernels must compute."""

import torch
from torch import Tensor


def slice_distances(images: Tensor, stacks: Tensor, weights: Tensor) -> Tensor:
    """Mean |weight·(image − slice)|: (B, C, H, W), (B, N, C, H, W), (B, 1 or C, H, W) to (B, N)."""
    difference = stacks.float() - images.float()[:, None]
    return difference.mul_(weights[:, None]).abs_().mean((2, 3, 4))


def overlap_sums(logits: Tensor, target: Tensor) -> Tensor:
    """Per-image sums of BCE, p·g and p + g, with p = sigmoid(logits): (B, P) to float32 (B, 3)."""
    logits, target = logits.float(), target.float()
    probability = logits.sigmoid()
    size = logits.abs()
    # torch's own BCE calls log1p, which takes a CPU ten times as long as log.
    bce = (logits + size) / 2 - logits * target - size.sigmoid().log()
    sums = bce.sum(1), (probability * target).sum(1), probability.sum(1) + target.sum(1)
    return torch.stack(sums, dim=1)


def block_histograms(maps: Tensor, masks: Tensor, cuts: Tensor) -> Tensor:
    """Pixel counts (B, block, mask bit, value), from uint8 maps and boolean masks (B, H, W).

    `cuts` (B, 2) holds the first row of the two lower blocks and the first column of the two on
    the right. Blocks are numbered in reading order.
    """
    item, y, x = (torch.arange(side, device=maps.device) for side in maps.shape)
    lower, right = (y >= cuts[:, :1])[:, :, None], (x >= cuts[:, 1:])[:, None]
    bins = (item[:, None, None] * 8 + lower * 4 + right * 2 + masks) * 256 + maps
    return bins.flatten().bincount(minlength=len(maps) * 2048).view(-1, 4, 2, 256).int()
