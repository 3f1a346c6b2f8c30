"""The coarse network of SRI-Net's focal slice retrieval module (FSRM)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from salnet.layers.conv import ConvBlock, resize_like


class ContextBlock(nn.Module):
    """Four branches of growing receptive field, merged and added to a projection of the input."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(ConvBlock(in_channels, channels, 1, relu=False)) for _ in range(4)
        )
        for k in (3, 5, 7):
            self.branches[k // 2].extend(  # type: ignore[operator]
                [
                    ConvBlock(channels, channels, (1, k), relu=False),
                    ConvBlock(channels, channels, (k, 1), relu=False),
                    ConvBlock(channels, channels, dilation=k, relu=False),
                ]
            )
        self.merge = ConvBlock(4 * channels, channels, relu=False)
        self.shortcut = ConvBlock(in_channels, channels, 1, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        context = self.merge(torch.cat([branch(x) for branch in self.branches], dim=1))
        return (context + self.shortcut(x)).relu()


class GatedFusion(nn.Module):
    """Concatenates a level with a coarser one, gates the channels, and merges them with a Γ."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 1)
        self.squeeze = nn.Conv2d(2 * channels, hidden, 1, bias=False)
        self.excite = nn.Conv2d(hidden, 2 * channels, 1, bias=False)
        self.merge = ConvBlock(2 * channels, channels, bias=True)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        x = torch.cat([fine, resize_like(coarse, fine, align_corners=True)], dim=1)
        gate = self.excite(self.squeeze(x.amax((2, 3), keepdim=True)).relu()).sigmoid()
        return self.merge(x * gate)


class CoarseSaliencyNetwork(nn.Module):
    """A first saliency estimate, which tells `FocalSliceRetriever` where to look.

    Shape: one feature per entry of `in_channels`, finest first, to logits (B, 1, H, W) at the
    finest level's size.
    """

    def __init__(self, in_channels: Sequence[int], channels: int = 64) -> None:
        super().__init__()
        self.context = nn.ModuleList(ContextBlock(width, channels) for width in in_channels)
        self.fuse = nn.ModuleList(GatedFusion(channels) for _ in in_channels[1:])
        self.head = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1), nn.Conv2d(channels, 1, 1)
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        *levels, x = [block(f) for block, f in zip(self.context, features, strict=True)]
        for i in reversed(range(len(levels))):
            x = self.fuse[i](levels[i], x)
        return self.head(x)
