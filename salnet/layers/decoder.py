"""LC³Net's bidirectional compression decoder (BCD)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from salnet.errors import InputError, check_range
from salnet.layers.conv import ConvBlock, resize_like
from salnet.layers.dense_cross import DenseCross


class DecoderOutput(NamedTuple):
    """One feature of each kind per stage, first stage first."""

    dominant: list[Tensor]
    """Each stage's finest level."""
    auxiliary: list[Tensor]
    """Each stage's coarsest level."""


class PyramidStep(nn.Module):
    """What stands in for a dense cross module in the ablations: Γ(feature + adjacent level)."""

    def __init__(self, channels: int, adjacent: int) -> None:
        super().__init__()
        self.adjacent = adjacent
        self.merge = ConvBlock(channels, channels)

    def forward(self, feature: Tensor, sources: Sequence[Tensor]) -> Tensor:
        return self.merge(feature + resize_like(sources[self.adjacent], feature))


class LadderStage(nn.Module):
    """One top-down pass and one bottom-up pass. Each update sees those before it.

    `top_down[i]` updates level i from all coarser levels, and `bottom_up[i]` updates level
    i + 1 from all finer ones.
    """

    def __init__(self, channels: int, num_levels: int, dcm_up: bool, dcm_down: bool) -> None:
        super().__init__()
        self.top_down = nn.ModuleList(
            DenseCross(channels, coarser) if dcm_up else PyramidStep(channels, adjacent=0)
            for coarser in range(num_levels - 1, 0, -1)
        )
        self.bottom_up = nn.ModuleList(
            DenseCross(channels, finer) if dcm_down else PyramidStep(channels, adjacent=-1)
            for finer in range(1, num_levels)
        )

    def forward(self, features: Sequence[Tensor], keep: int) -> list[Tensor]:
        """Return the `keep` finest levels, and skip the updates that only feed the others."""
        levels = list(features)
        for i in reversed(range(len(levels) - 1)):
            levels[i] = self.top_down[i](levels[i], levels[i + 1 :])
        for i in range(1, keep):
            levels[i] = self.bottom_up[i - 1](levels[i], levels[:i])
        return levels[:keep]


class BidirectionalCompressionDecoder(nn.Module):
    """A ladder of stages, each of which drops the coarsest level of the one before.

    Args:
        channels: the width of every level.
        num_levels: how many levels come in, from 2 up.
        num_stages: from 1 to `num_levels - 1`, which is the default.
        dcm_up, dcm_down: False makes the top-down or bottom-up pass a plain pyramid.

    Shape: `num_levels` features (B, channels, any, any), finest first, to a `DecoderOutput`.
    """

    def __init__(
        self,
        channels: int,
        num_levels: int = 4,
        *,
        num_stages: int | None = None,
        dcm_up: bool = True,
        dcm_down: bool = True,
    ) -> None:
        super().__init__()
        check_range("num_levels", num_levels, 2, 32, integer=True)
        num_stages = num_levels - 1 if num_stages is None else num_stages
        check_range("num_stages", num_stages, 1, num_levels - 1, integer=True)
        self.num_levels = num_levels
        self.stages = nn.ModuleList(
            LadderStage(channels, num_levels - i, dcm_up, dcm_down) for i in range(num_stages)
        )

    def forward(self, features: Sequence[Tensor]) -> DecoderOutput:
        levels = self._validate_levels(features)
        dominant, auxiliary = [], []
        for stage in self.stages:
            *levels, coarsest = stage(levels, len(levels))
            dominant.append(levels[0])
            auxiliary.append(coarsest)
        return DecoderOutput(dominant, auxiliary)

    def final(self, features: Sequence[Tensor]) -> Tensor:
        """The last dominant feature, without the work that only the other outputs need."""
        levels = self._validate_levels(features)
        for i, stage in enumerate(self.stages, 1):
            levels = stage(levels, 1 if i == len(self.stages) else len(levels) - 1)
        return levels[0]

    def _validate_levels(self, features: Sequence[Tensor]) -> list[Tensor]:
        if len(features) != self.num_levels:
            raise InputError(f"expected {self.num_levels} feature levels, got {len(features)}")
        if features[0].shape[-1] < features[-1].shape[-1]:
            raise InputError("feature levels must be listed finest first")
        return list(features)
