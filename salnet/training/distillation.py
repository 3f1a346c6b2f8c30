"""Feature distillation (FitNets, Romero et al.): the encoder predicts a teacher's last features."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from salnet.layers.conv import resize_like


class FeatureDistillationLoss(nn.Module):
    """1 − cosine between teacher features and a linear probe of the two coarsest levels.

    Shape: the student's levels, finest first, and teacher features (B, C, h, w), to a scalar.
    Positions at which the teacher features are zero count as 0.
    """

    def __init__(self, level_channels: Sequence[int], teacher_channels: int) -> None:
        super().__init__()
        self.project = nn.ModuleList(nn.Conv2d(c, teacher_channels, 1) for c in level_channels[-2:])

    def forward(self, levels: Sequence[Tensor], teacher_features: Tensor) -> Tensor:
        finer, coarser = (
            resize_like(project(level), teacher_features).float()
            for project, level in zip(self.project, levels[-2:], strict=True)
        )
        cosine = F.cosine_similarity(finer + coarser, teacher_features, eps=1e-3)
        return ((1 - cosine) * (teacher_features.abs().amax(1) > 0)).mean()
