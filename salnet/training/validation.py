"""Scoring the held-out samples on the device that trains, so that no map has to leave a GPU."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from salnet._internal.precision import mixed_precision
from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.data import Sample, read_sample, read_stack
from salnet.metrics import Evaluator
from salnet.synthesis.stacks import with_synthetic_stack


@torch.no_grad()
def score_samples(
    model: Any,
    samples: Sequence[Sample],
    device: torch.device,
    autocast_dtype: torch.dtype | None,
    *,
    invent_stacks: bool,
) -> dict[str, float]:
    """The S-measure and MAE of `model`, which is on `device` and in eval mode."""
    side, evaluator = model.config.input_size, Evaluator(weighted_f=False)

    def read_tensors(sample: Sample) -> list[Tensor]:
        if invent_stacks:
            sample = with_synthetic_stack(sample, side)
        image, mask = read_sample(sample)
        arrays = [mask, np.asarray(image.scaled((side, side)))]
        if sample.stack is not None:
            stack = read_stack(sample.stack, (side, side), sample.name)
            arrays.append(stack.slices[stack.valid])
        return [torch.tensor(array) for array in arrays]

    items = map_in_order(read_tensors, samples, min(get_cpu_count(), 8), 32)
    for batch in batched(items, 1 if device.type == "cpu" else 16, strict=False):
        masks, *fields = zip(*batch, strict=True)
        inputs = (pad_sequence(list(field), batch_first=True).to(device) for field in fields)
        with mixed_precision(device, autocast_dtype):
            logits = model(*(pixels.movedim(-1, -3) / 255 for pixels in inputs))
        for saliency, mask in zip(logits.float().sigmoid(), masks, strict=True):
            saliency = F.interpolate(saliency[None], mask.shape, mode="bilinear", antialias=True)
            evaluator.update((saliency[0, 0] * 255).round().byte(), mask.to(device))
    scores = evaluator.compute()
    return {key: scores[key] for key in ("s_measure", "mae")}
