"""The edge refiner's training loss."""

import torch.nn.functional as F
from torch import Tensor, nn


class AlphaLoss(nn.Module):
    """Binary cross-entropy, plus the L1 errors of alpha and of its spatial gradient."""

    def forward(self, logits: Tensor, alpha: Tensor) -> Tensor:
        """`logits` and `alpha` (B, 1, H, W) to a scalar."""
        logits = logits.float()
        error = logits.sigmoid() - alpha
        gradient_error = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
        cross_entropy = F.binary_cross_entropy_with_logits(logits, alpha)
        return 0.5 * cross_entropy + 2 * error.abs().mean() + gradient_error


class RefinerObjective(nn.Module):
    """The fields of a `RefinerBatch` to the loss of `model`, as `TrainingEngine` expects."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.loss = model, AlphaLoss()

    def forward(self, images: Tensor, saliency: Tensor, alpha: Tensor) -> Tensor:
        return self.loss(self.model(images, saliency), alpha)
