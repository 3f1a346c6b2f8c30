"""Saliency metrics that match the published ones. Importing this does not import torch.

A prediction is uint8 from 0 to 255 or float from 0 to 1, and is min–max normalized
before it is scored. A target is boolean, 0/1, 8-bit or float. Both are arrays or tensors of
shape (H, W), (B, H, W) or (B, 1, H, W), or lists of them. A batch is scored as a dataset is.
"""

from typing import TYPE_CHECKING

import lazy_loader

from salnet.metrics.evaluator import Curves, Evaluator
from salnet.metrics.functions import (
    ber,
    dice,
    e_measure,
    f_measure,
    iou,
    mae,
    s_measure,
    weighted_f_measure,
)

if TYPE_CHECKING:
    from salnet.metrics.torch_metric import SaliencyMetrics as SaliencyMetrics

__getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"torch_metric": ["SaliencyMetrics"]})
# SaliencyMetrics is omitted, so that a star import works without its extra.
__all__ = [
    "Curves",
    "Evaluator",
    "ber",
    "dice",
    "e_measure",
    "f_measure",
    "iou",
    "mae",
    "s_measure",
    "weighted_f_measure",
]
