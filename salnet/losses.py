"""Losses on logits. All sums are in float32, so they stay finite in half precision.

Logits are (B, 1, H, W) or (B, H, W). A target has either shape too, with values in [0, 1].
Each loss is defined per image: `reduction` is "mean" or "sum" over the batch, or "none" for (B,).
"""

import re
from collections.abc import Callable, Mapping
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from salnet import kernels
from salnet.errors import InputError, check_choice

__all__ = ["LC3NetLoss", "SRINetLoss", "bce_iou_loss", "bce_loss", "iou_loss", "structure_loss"]

Term = Callable[[Tensor, Tensor], Tensor]
Reduction = Literal["mean", "sum", "none"]

_EDGE_WINDOW = 31
_EDGE_GAIN = 5
_LC3NET_KEY = re.compile(r"final|dominant[1-9]\d*|auxiliary(?P<level>[3-9]|[1-9]\d+)")


def bce_loss(logits: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Binary cross entropy, as the mean over each image's pixels."""
    logits, target = (x.float() for x in _validate_inputs(logits, target))
    bce = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return _reduce_losses(bce.mean((1, 2, 3)), reduction)


def iou_loss(logits: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """1 − (intersection + 1) / (union + 1) of each image."""
    return _reduce_losses(_compute_bce_and_iou(logits, target)[1], reduction)


def bce_iou_loss(logits: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """`bce_loss` plus `iou_loss`: one term of LC³Net's loss."""
    bce, iou = _compute_bce_and_iou(logits, target)
    return _reduce_losses(bce + iou, reduction)


def structure_loss(logits: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """F3Net's BCE + IoU, with each pixel weighted by 1 + 5·|its 31×31 mean target − target|."""
    logits, target = (x.float() for x in _validate_inputs(logits, target))
    radius = _EDGE_WINDOW // 2
    with torch.autocast(logits.device.type, enabled=False):
        local_mean = F.avg_pool2d(F.pad(target, (radius,) * 4), (_EDGE_WINDOW, 1), stride=1)
        local_mean = F.avg_pool2d(local_mean, (1, _EDGE_WINDOW), stride=1)
    weight = 1 + _EDGE_GAIN * (local_mean - target).abs()

    def sum_weighted(x: Tensor) -> Tensor:
        return (weight * x).sum((1, 2, 3))

    bce = sum_weighted(F.binary_cross_entropy_with_logits(logits, target, reduction="none"))
    probability = logits.sigmoid()
    iou = _compute_iou_loss(sum_weighted(probability * target), sum_weighted(probability + target))
    return _reduce_losses(bce / weight.sum((1, 2, 3)) + iou, reduction)


class LC3NetLoss(nn.Module):
    """The mean of the dominant terms, plus 1/2, 1/4 and 1/8 of those at levels 3, 4 and 5.

    Takes the outputs of `LC3Net.forward_all`. `term` scores one map, and may return (B,).
    """

    def __init__(self, term: Term = bce_iou_loss) -> None:
        super().__init__()
        self.term = term

    def forward(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        dominant, auxiliary = [], []
        for name, logits in _validate_outputs(outputs).items():
            level = _parse_auxiliary_level(name)
            loss = self.term(logits, target)
            if level:
                auxiliary.append(loss / 2 ** (level - 2))
            else:
                dominant.append(loss)
        if not dominant:
            raise InputError(
                f"outputs must hold final or dominant<stage>, not only {list(outputs)}"
            )
        return sum(auxiliary, torch.stack(dominant).mean(0))


class SRINetLoss(nn.Module):
    """The sum of one term for each output of `SRINet.forward_all`. `term` scores one map."""

    def __init__(self, term: Term = bce_loss) -> None:
        super().__init__()
        self.term = term

    def forward(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        terms = [self.term(logits, target) for logits in _validate_outputs(outputs).values()]
        return torch.stack(terms).sum(0)


@torch.compiler.assume_constant_result
def _parse_auxiliary_level(name: str) -> int:
    """The level of an auxiliary output, or 0 for a dominant one."""
    if not (match := _LC3NET_KEY.fullmatch(str(name))):
        raise InputError(
            f"unknown output {name!r}; the valid keys are final, dominant<stage> such as "
            "dominant1, and auxiliary<level> from auxiliary3 up"
        )
    return int(match["level"] or 0)


def _reduce_losses(losses: Tensor, reduction: Reduction) -> Tensor:
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    return losses if reduction == "none" else getattr(losses, reduction)()


def _validate_outputs(outputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    if not isinstance(outputs, Mapping):
        raise InputError("this loss takes the result of model.forward_all(...), not model(...)")
    return outputs


def _compute_bce_and_iou(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logits, target = (x.flatten(1) for x in _validate_inputs(logits, target))
    bce, intersection, total_area = kernels.overlap_sums(logits, target).unbind(1)
    return bce / logits.shape[1], _compute_iou_loss(intersection, total_area)


def _compute_iou_loss(intersection: Tensor, total_area: Tensor) -> Tensor:
    return 1 - (intersection + 1) / (total_area - intersection + 1)


def _validate_inputs(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both tensors as floating (B, 1, H, W), or an error where they would broadcast."""
    logits, target = (x[:, None] if x.ndim == 3 else x for x in (logits, target))
    if logits.ndim != 4 or logits.shape[1] != 1 or logits.shape != target.shape:
        raise InputError(
            "logits and target must both be (B, 1, H, W) or (B, H, W), of one size; "
            f"got {tuple(logits.shape)} and {tuple(target.shape)}"
        )
    if not target.is_floating_point():
        target = target.float()
    # The tolerance admits the rounding that resizing a mask leaves.
    in_range = (target.amin() >= -1e-3) & (target.amax() <= 1 + 1e-3)
    message = "target values must lie in [0, 1]; divide an 8-bit mask by 255"
    if target.is_cuda or torch.compiler.is_compiling():
        torch._assert_async(in_range, message)  # reading the flag would stall the GPU
    elif not in_range:
        raise InputError(message)
    return logits, target
