"""The default loss of a registered model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from salnet.losses import Term, bce_iou_loss


class MultiOutputLoss(nn.Module):
    """The sum of `term` over the maps of `forward_all`."""

    def __init__(self, term: Term = bce_iou_loss) -> None:
        super().__init__()
        self.term = term

    def forward(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        return torch.stack([self.term(logits, target) for logits in outputs.values()]).sum()
