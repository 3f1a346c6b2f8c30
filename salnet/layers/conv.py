"""The two steps that every layer is built from: the papers' Γ, and bilinear resizing."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvBlock(nn.Module):
    """Γ: convolution, batch normalization and ReLU. At stride 1 the size is kept."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 3,
        *,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__()
        height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        padding = (height // 2 * dilation, width // 2 * dilation)
        self.conv = nn.Conv2d(
            in_channels, out_channels, (height, width), stride, padding, dilation, bias=bias
        )
        self.bn = nn.BatchNorm2d(out_channels)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.conv(x))
        return F.relu(x, inplace=True) if self.relu else x


def resize_like(x: Tensor, like: Tensor, *, align_corners: bool = False) -> Tensor:
    """Resize `x` bilinearly to the height and width of `like`."""
    if x.shape[-2:] == like.shape[-2:]:
        return x
    if x.is_cuda and x.requires_grad:
        return resize_by_matmul(x, *like.shape[-2:], align_corners=align_corners)
    # On CUDA, autocast would widen this to float32.
    with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
        return F.interpolate(x, like.shape[-2:], mode="bilinear", align_corners=align_corners)


def resize_by_matmul(x: Tensor, height: int, width: int, *, align_corners: bool = False) -> Tensor:
    """Bilinear resizing of (B, C, H, W), whose backward pass needs no atomic additions."""
    batch, channels, source_height, source_width = x.shape
    if channels == 1:  # a map of logits, which keeps its precision
        x = x.to(torch.promote_types(x.dtype, torch.float32))
    rows = _compute_bilinear_weights(source_height, height, align_corners, x)
    columns = _compute_bilinear_weights(source_width, width, align_corners, x)
    with torch.autocast(x.device.type, enabled=False):
        if channels == 1:
            x = x.reshape(batch, source_height, source_width) @ columns.T
        else:
            x = x.permute(0, 2, 3, 1).reshape(-1, source_width, channels)
            x = columns.expand(len(x), -1, -1).bmm(x)
        x = rows.expand(batch, -1, -1).bmm(x.view(batch, source_height, width * channels))
    return x.view(batch, height, width, channels).permute(0, 3, 1, 2)


def _compute_bilinear_weights(source: int, target: int, align_corners: bool, x: Tensor) -> Tensor:
    """(target, source), with the device and dtype of `x`."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    sources, targets = (torch.arange(n, device=x.device, dtype=dtype) for n in (source, target))
    if align_corners:
        centers = targets * ((source - 1) / max(target - 1, 1))
    else:
        centers = ((targets + 0.5) * (source / target) - 0.5).clamp(0, source - 1)
    return (1 - (centers[:, None] - sources).abs()).clamp_min(0).to(x.dtype)
