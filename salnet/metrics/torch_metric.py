"""`Evaluator` as a torchmetrics metric. Needs the `torchmetrics` extra."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from salnet.errors import import_extra
from salnet.metrics.evaluator import Evaluator

if TYPE_CHECKING:
    from torchmetrics import Metric
else:
    Metric = import_extra("torchmetrics", "torchmetrics").Metric

# States are fixed-point integers. Apple's GPUs have no float64, and integer sums do not depend on
# the order in which processes are reduced. This scale leaves room for 2**27 images.
_SCALE = 2**35


class SaliencyMetrics(Metric):
    """Every score of `Evaluator`, as a dict of scalar tensors. It synchronizes under DDP.

    Args:
        weighted_f, normalize: as for `Evaluator`.
        options: keywords of `torchmetrics.Metric`.
    """

    is_differentiable = False
    full_state_update = False
    sums: Tensor

    def __init__(self, weighted_f: bool = True, *, normalize: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.weighted_f, self.normalize = weighted_f, normalize
        size = len(self._create_evaluator().sums)
        self.add_state("sums", torch.zeros(size, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Any, target: Any) -> None:
        """Add probabilities and masks, in any form that `Evaluator.update` takes."""
        sums = self._create_evaluator().update(preds, target).sums
        self.sums += torch.from_numpy(sums * _SCALE).round().long().to(self.device)

    def compute(self) -> dict[str, Tensor]:
        evaluator = self._create_evaluator()
        evaluator.sums[:] = self.sums.cpu().numpy() / _SCALE
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        return {
            name: torch.tensor(score, dtype=dtype, device=self.device)
            for name, score in evaluator.compute().items()
        }

    def _create_evaluator(self) -> Evaluator:
        return Evaluator(self.weighted_f, normalize=self.normalize)
