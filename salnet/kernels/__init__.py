"""Fused operations: a Triton kernel for tensors on a GPU, and a PyTorch reference elsewhere."""

import math
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from salnet.kernels import ops, reference

_HAS_TRITON = find_spec("triton") is not None


def slice_distances(images: Tensor, stacks: Tensor, weights: Tensor) -> Tensor:
    """See `reference.slice_distances`. No gradient passes."""
    inputs = images.detach(), stacks.detach(), weights.detach()
    return ops.slice_distances(*inputs) if _can_fuse(images) else reference.slice_distances(*inputs)


def overlap_sums(logits: Tensor, target: Tensor) -> Tensor:
    """See `reference.overlap_sums`."""
    if _can_fuse(logits) and not target.requires_grad:  # the kernel gives the target no gradient
        return ops.overlap_sums(logits, target)
    return reference.overlap_sums(logits, target)


def block_histograms(maps: Tensor, masks: Tensor, cuts: Tensor) -> Tensor:
    """See `reference.block_histograms`."""
    return (ops if _can_fuse(maps) else reference).block_histograms(maps, masks, cuts)


def _can_fuse(tensor: Tensor) -> bool:
    return (
        _HAS_TRITON
        and tensor.is_cuda
        and math.prod(tensor.shape[1:]) <= ops.MAX_PIXEL_COUNT
        and not torch.compiler.is_exporting()  # an exported graph must run without salnet
        and (torch.compiler.is_compiling() or is_triton_usable())
    )


@cache
def is_triton_usable() -> bool:
    """Triton builds its driver at first use, which fails where there is no C compiler."""
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception:
        return False
    return True
