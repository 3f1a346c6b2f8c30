"""LC³Net's dense cross module (DCM)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from salnet.errors import ConfigError, InputError
from salnet.layers.conv import ConvBlock, resize_like


class DenseCross(nn.Module):
    """Updates one level from several others: DCM-U if they are coarser, DCM-D if finer.

        context = Σ Γ(resize(source))
        output  = Γ(concat(Γ(Γ(Γ(feature) ⊗ context) ⊕ feature), context))

    Shape: a feature (B, channels, H, W) and `num_sources` tensors (B, channels, any, any),
    to (B, channels, H, W).
    """

    def __init__(self, channels: int, num_sources: int) -> None:
        super().__init__()
        if num_sources < 1:
            raise ConfigError(f"num_sources must be at least 1, not {num_sources}")
        self.gather = nn.ModuleList(ConvBlock(channels, channels) for _ in range(num_sources))
        self.own = ConvBlock(channels, channels)
        self.product = ConvBlock(channels, channels)
        self.residual = ConvBlock(channels, channels)
        self.merge = ConvBlock(2 * channels, channels)

    def forward(self, feature: Tensor, sources: Sequence[Tensor]) -> Tensor:
        if len(sources) != len(self.gather):
            raise InputError(f"expected {len(self.gather)} sources, got {len(sources)}")
        first, *others = [
            gather(resize_like(source, feature))
            for gather, source in zip(self.gather, sources, strict=True)
        ]
        context = sum(others, first)
        crossed = self.residual(self.product(self.own(feature) * context) + feature)
        return self.merge(torch.cat([crossed, context], dim=1))
