"""The base class of encoders, and the table of encoder kinds."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from salnet.errors import ConfigError
from salnet.models.encoders.timm_networks import describe_unsupported_name

_MIN_SIDE = 64


class Encoder(nn.Module):
    """A network, the `trunk`, with the input normalization that its weights expect.

    Images (B, 3, H, W) in [0, 1] give one feature for each entry of `channels`, finest first.
    A kind defines `supports`, `__init__(name, level_count, *, pretrained)` and `forward_levels`.
    """

    trunk: Any
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        trunk: nn.Module,
        channels: Sequence[int],
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
    ) -> None:
        super().__init__()
        self.trunk, self.channels = trunk, list(channels)
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor([float(x) for x in values]).view(3, 1, 1))

    @classmethod
    def supports(cls, name: str) -> bool:
        """Whether this kind builds the encoder `name`, which may come from an untrusted config."""
        raise NotImplementedError

    def forward_levels(self, x: Tensor) -> list[Tensor]:
        """The features of normalized images."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.forward_levels(self._normalize(images))

    def forward_last_feature(self, images: Tensor) -> Tensor:
        """The trunk's own last feature (B, C, H, W)."""
        return self(images)[-1]

    def specialize_for_size(self, size: int) -> None:
        """Specialize an inference copy for images of `size` × `size`."""

    def _normalize(self, images: Tensor) -> Tensor:
        x = (images.to(self.mean.dtype) - self.mean) / self.std
        if max(x.shape[-2:]) < _MIN_SIDE:
            # The coarsest level would be one pixel, on which batch normalization cannot train.
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear")
        return x


_ENCODER_KINDS: list[Any] = []


def register_encoder[Kind: type[Encoder]](kind: Kind) -> Kind:
    """A decorator that adds an encoder kind. Later registrations take precedence."""
    _ENCODER_KINDS.insert(0, kind)
    return kind


def create_encoder(name: str, level_count: int = 4, *, pretrained: bool = False) -> Encoder:
    """The encoder `name` with `level_count` levels, and its published weights if `pretrained`."""
    kind = next((kind for kind in _ENCODER_KINDS if kind.supports(name)), None)
    if kind is None:
        raise ConfigError(describe_unsupported_name(name))
    encoder = kind(name, level_count, pretrained=pretrained)
    if len(encoder.channels) != level_count:
        raise ConfigError(
            f"encoder {name!r} has {len(encoder.channels)} feature levels; {level_count} are needed"
        )
    return encoder
