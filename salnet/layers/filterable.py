"""LC³Net's filterable convolution block (FCB)."""

import torch
from torch import Tensor, nn

from salnet.layers.conv import ConvBlock

_BRANCH_SIZES = (1, 3, 5, 7, 9)


class FilterableConvBlock(nn.Module):
    """Five parallel views of a feature, each with a wider receptive field, merged by a Γ.

    Branch k, for k = 1, 3, 5, 7, 9, is a k×k Γ and then a 3×3 Γ with dilation k.

    Shape: (B, channels, H, W) to the same.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                ConvBlock(channels, channels, k), ConvBlock(channels, channels, dilation=k)
            )
            for k in _BRANCH_SIZES
        )
        self.merge = ConvBlock(len(_BRANCH_SIZES) * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([branch(x) for branch in self.branches], dim=1))
