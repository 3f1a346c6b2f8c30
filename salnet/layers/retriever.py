"""The retrieval half of SRI-Net's focal slice retrieval module (FSRM)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from salnet import kernels
from salnet.errors import InputError


class Retrieval(NamedTuple):
    slices: Tensor
    """(B, C, H, W): the chosen slice of each stack."""
    index: Tensor  # type: ignore[assignment]
    """(B,): its position in the stack."""
    distances: Tensor
    """(B, N): every slice's distance; infinite for padding."""


class FocalSliceRetriever(nn.Module):
    """Picks the slice in which the salient region looks most like the all-in-focus image.

    The distance of a slice is mean |saliency·image − saliency·slice|, and the first wins a tie.
    Slices must be registered to the image. No gradient passes the choice.

    Shape: images (B, C, H, W); focal_stacks (B, N, C, H, W); saliency (B, 1, H, W) in [0, 1],
    or (B, C, H, W) to weight each channel; valid (B, N), true for a padded batch's real slices.
    """

    def forward(
        self, images: Tensor, focal_stacks: Tensor, saliency: Tensor, valid: Tensor | None = None
    ) -> Retrieval:
        check_stacks(images, focal_stacks, valid)
        batch, _, height, width = images.shape
        if saliency.shape not in ((batch, 1, height, width), images.shape):
            raise InputError(
                f"saliency must be {(batch, 1, height, width)}, not {tuple(saliency.shape)}"
            )
        distances = kernels.slice_distances(images, focal_stacks, saliency)
        if valid is not None:
            distances = distances.masked_fill(~valid.bool(), torch.inf)
        index = distances.argmin(dim=1)
        slices = focal_stacks[torch.arange(batch, device=index.device), index]
        return Retrieval(slices, index, distances)


def check_stacks(images: Tensor, focal_stacks: Tensor, valid: Tensor | None) -> None:
    """Raise an `InputError` unless the stacks and their padding mask fit the images."""
    shape = focal_stacks.shape
    if len(shape) != 5 or shape[1] == 0 or (shape[0], *shape[2:]) != tuple(images.shape):
        raise InputError(
            f"focal stacks must be (B, N, C, H, W), with N ≥ 1, to match images of "
            f"{tuple(images.shape)}; got {tuple(shape)}"
        )
    if valid is not None and valid.shape != shape[:2]:
        raise InputError(f"valid must be {tuple(shape[:2])}, not {tuple(valid.shape)}")
