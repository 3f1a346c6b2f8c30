"""Autocast, with overrides for the two operations that are slow in bfloat16 on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MAX_TOKEN_COUNT = 1100  # a 512×512 image; a larger attention matrix takes too much memory


@contextmanager
def mixed_precision(device: torch.device, dtype: torch.dtype | None) -> Iterator[None]:
    """Autocast to `dtype`, or do nothing for None."""
    with (
        torch.autocast(device.type, dtype, dtype is not None, cache_enabled=False),
        _CpuBfloat16Overrides() if dtype and device.type == "cpu" else nullcontext(),
    ):
        yield


class _CpuBfloat16Overrides(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d and args[1].requires_grad and args[1].shape[1] == 1:
            # The gradient of a depthwise convolution is up to ten times as fast in float32.
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **kwargs).bfloat16()
        if func is F.scaled_dot_product_attention and _is_plain_attention(*args, **kwargs):
            # Two matrix products take less than half the time of the fused kernel.
            query, key, value = args
            return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
        return func(*args, **kwargs)


def _is_plain_attention(*tensors: Tensor, **options: Any) -> bool:
    unset = all(not isinstance(option, Tensor) and not option for option in options.values())
    return unset and len(tensors) == 3 and tensors[1].shape[-2] <= _MAX_TOKEN_COUNT
