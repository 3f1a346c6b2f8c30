"""Statistics of 8-bit maps on a GPU, from which only the histograms are copied."""

from typing import Any

from salnet.data.arrays import is_tensor
from salnet.metrics.statistics import Statistics, summarize_histograms


def compute_device_statistics(prediction: Any, target: Any, normalize: bool) -> Statistics | None:
    """None unless these are uint8 maps and boolean masks on one GPU, and histograms suffice."""
    if not (_is_on_gpu(prediction) and _is_on_gpu(target)):
        return None
    import torch

    from salnet import kernels

    shape = prediction.shape
    if (
        (prediction.dtype, target.dtype) != (torch.uint8, torch.bool)
        or (shape, prediction.device) != (target.shape, target.device)
        or not (len(shape) in (2, 3) or (len(shape) == 4 and shape[1] == 1))
        or min(shape[-2:]) <= 4  # these might be color channels
        or prediction.numel() == 0
    ):
        return None
    maps, masks = (tensor.reshape(-1, *shape[-2:]) for tensor in (prediction, target))
    masks = masks.view(torch.uint8) != 0  # in a boolean array from Pillow, true is 255
    profiles = masks.sum(2), masks.sum(1)
    moments = torch.stack([(p * torch.arange(p.shape[1]).to(p)).sum(1) for p in profiles], dim=1)
    splits = (moments.double() / profiles[0].sum(1, keepdim=True).clamp_min(1)).round().int() + 1
    histograms = kernels.block_histograms(maps, masks, splits).double().cpu().numpy()
    statistics, inexact = summarize_histograms(histograms, normalize)
    return None if inexact.any() else statistics


def _is_on_gpu(value: Any) -> bool:
    return is_tensor(value) and value.is_cuda
