"""Low-rank adapters: `P.weight + P.lora_up.T @ P.lora_down` for a Linear at prefix P."""

from collections.abc import Mapping

import torch
from torch import Tensor

ADAPTERS = "adapters.safetensors"
DOWN_SUFFIX, UP_SUFFIX = ".lora_down", ".lora_up"


def merge_adapters(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Add each pair, `lora_down` (rank, in) and `lora_up` (rank, out), to a copy of its weight.

    An adapter that fits no weight is kept, so that the strict load rejects it.
    """
    merged = dict(tensors)
    for name, down in tensors.items():
        prefix = name.removesuffix(DOWN_SUFFIX)
        up, weight = tensors.get(prefix + UP_SUFFIX), tensors.get(f"{prefix}.weight")
        if prefix == name or up is None or weight is None:
            continue
        is_float_matrix = all(t.ndim == 2 and t.is_floating_point() for t in (up, down, weight))
        if is_float_matrix and (len(up), up.shape[1], down.shape[1]) == (len(down), *weight.shape):
            with torch.autocast(weight.device.type, enabled=False):
                merged[f"{prefix}.weight"] = torch.addmm(weight.float(), up.float().T, down.float())
            del merged[name], merged[prefix + UP_SUFFIX]
    return merged
