"""A small U-Net that predicts alpha from an image and its upsampled saliency map."""

import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from salnet.errors import CheckpointError, InputError
from salnet.layers.conv import ConvBlock, resize_like

_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "zoo" / "edge-refiner"
_INPUT_CHANNELS = 11  # image (3), saliency (1), color differences (6), projected alpha (1)


class EdgeRefiner(nn.Module):
    """Recovers the fine structure that a low-resolution saliency map lacks at its edges.

    Args:
        widths: channels of the U-Net's levels, at strides 2, 4, 8 and so on.

    Attributes:
        record: how the weights were trained, if known.
    """

    def __init__(self, widths: Sequence[int] = (16, 32, 48, 64)) -> None:
        super().__init__()
        self.widths = tuple(widths)
        self.record: dict[str, Any] = {}
        self.down = nn.ModuleList(
            nn.Sequential(ConvBlock(previous, width, stride=2), ConvBlock(width, width))
            for previous, width in pairwise((_INPUT_CHANNELS, *widths))
        )
        self.context = nn.Sequential(
            ConvBlock(widths[-1], widths[-1], dilation=2), ConvBlock(widths[-1], widths[-1])
        )
        self.reduce = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(ConvBlock(width, width), ConvBlock(width, width)) for width in widths[:-1]
        )
        self.head = nn.Conv2d(widths[0], 8, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    @classmethod
    def from_pretrained(cls, directory: str | Path | None = None) -> Self:
        """The bundled refiner, or the one that a run saved in `directory`, in eval mode."""
        directory = _BUNDLED_DIRECTORY if directory is None else Path(directory)
        try:
            config = json.loads((directory / "config.json").read_bytes())
            if config["model"] != "edge-refiner":
                raise ValueError(f"it holds {config['model']}")
            with torch.device("meta"):
                refiner = cls(config["options"]["widths"])
            tensors = load((directory / "model.safetensors").read_bytes())
            refiner.load_state_dict(tensors, assign=True)
            refiner.record = dict(config["record"])
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            RuntimeError,
            SafetensorError,
        ) as error:
            raise CheckpointError(
                f"{directory}: not an edge-refiner checkpoint: {error}"
            ) from error
        return refiner.float().eval()

    def forward(self, images: Tensor, saliency: Tensor) -> Tensor:
        """`images` (B, 3, H, W) and `saliency` (B, 1, H, W), in [0, 1], to logits (B, 1, H, W)."""
        if images.ndim != 4 or (images.shape[1], saliency.shape) != (3, images[:, :1].shape):
            raise InputError(
                "images must be (B, 3, H, W) and saliency (B, 1, H, W), "
                f"not {tuple(images.shape)} and {tuple(saliency.shape)}"
            )
        foreground, background = _estimate_local_colors(images, saliency)
        contrast = foreground - background
        centered = images - (foreground + background) / 2
        projection = (centered * contrast).sum(1, keepdim=True)
        projection = projection / ((contrast * contrast).sum(1, keepdim=True) + 0.003)
        projection = 2 * projection.clamp(-1, 1)
        differences = 3 * (images - foreground), 3 * (images - background)
        x = torch.cat([4 * images - 2, 2 * saliency - 1, *differences, projection], 1)

        skips = []
        for stage in self.down:
            skips.append(x := stage(x))
        x = x + self.context(x)
        for level in reversed(range(len(self.up))):
            x = self.up[level](resize_like(self.reduce[level](x), skips[level]) + skips[level])

        # The logits are locally linear in color, so features at stride 2 resolve single pixels.
        offsets, slopes = self.head(x).to(images.dtype).split(4, 1)
        offsets = F.pixel_shuffle(offsets, 2)[..., : images.shape[2], : images.shape[3]]
        guides = torch.cat([3 * centered, projection], 1)
        residual = offsets + (resize_like(slopes, images) * guides).sum(1, keepdim=True)
        return 6 * saliency - 3 + 2 * residual


def _estimate_local_colors(images: Tensor, saliency: Tensor) -> tuple[Tensor, Tensor]:
    """The mean foreground and background color near each pixel, (B, 3, H, W) each."""
    foreground, background = ((p * p) * (p * p) for p in (saliency, 1 - saliency))
    # Eight channels in one tensor, which ONNX Runtime pools in its vectorized layout.
    sums = torch.cat([images * foreground, images * background, foreground, background], 1)
    sums = F.avg_pool2d(F.avg_pool2d(sums, 8, ceil_mode=True), 3, 1, 1)
    sums = sums + 0.3 * F.avg_pool2d(sums, 9, 1, 4)
    return (
        resize_like(sums[:, :3] / (sums[:, 6:7] + 1e-5), images),
        resize_like(sums[:, 3:6] / (sums[:, 7:] + 1e-5), images),
    )
