"""Quantization of stored weights to int8, with one scale for each output channel."""

from collections.abc import Mapping

import torch
from torch import Tensor

SCALE_SUFFIX = ":scale"
# Short filters, such as depthwise ones, lose the most to rounding and save the fewest bytes.
_MIN_ROW_LENGTH = 64
_MIN_ELEMENT_COUNT = 4096


def quantize_state_dict(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replace each large float tensor `name` by int8 values and a float `name:scale`."""
    quantized = dict(tensors)
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or tensor.ndim < 2 or tensor.numel() < _MIN_ELEMENT_COUNT:
            continue
        # A table of embeddings, (1, tokens, channels), gets a scale for each token.
        axes = tuple(range(2 if tensor.ndim == 3 and len(tensor) == 1 else 1, tensor.ndim))
        scale = tensor.float().abs().amax(axes, keepdim=True) / 127
        if tensor.numel() // scale.numel() >= _MIN_ROW_LENGTH:
            quantized[name] = (tensor / scale.clamp_min(1e-30)).round().to(torch.int8)
            quantized[name + SCALE_SUFFIX] = scale
    return quantized


def dequantize_state_dict(quantized: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undo `quantize_state_dict`. An unpaired scale is kept, so that the strict load rejects it."""
    tensors = dict(quantized)
    for name, tensor in quantized.items():
        if tensor.dtype == torch.int8 and name + SCALE_SUFFIX in quantized:
            scale = tensors.pop(name + SCALE_SUFFIX)
            # Broadcasting in place fails for any scale that would enlarge the tensor.
            if scale.ndim != tensor.ndim or scale.shape[:1] != tensor.shape[:1]:
                raise RuntimeError(f"the scale of {name} has the wrong shape")
            tensors[name] = tensor.float().mul_(scale)
    return tensors
