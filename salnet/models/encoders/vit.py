"""Plain vision transformers, which have one stride, as feature pyramids."""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from salnet.layers.conv import ConvBlock
from salnet.models.encoders import timm_networks
from salnet.models.encoders.base import Encoder, register_encoder

_TOKEN_STRIDE = 16
# Tensors of the classifier, which is pruned. Checkpoints of salnet 0.1 may hold them.
UNUSED_KEY_PATTERN = re.compile(r"(.*\.)?trunk\.(fc_norm|attn_pool)\.")


@register_encoder
class ViTEncoder(Encoder):
    """A plain vision transformer, turned into levels at strides 4, 8, 16 and 32.

    The image is resized so that tokens lie at stride 16. Each level projects an earlier block
    together with the last one, and is then pixel-shuffled or pooled to its stride. Tokens carry
    little edge detail, so two convolutions on the image add it at stride 4.
    """

    @classmethod
    def supports(cls, name: str) -> bool:
        info = timm_networks.inspect_network(name)
        return info.is_vision_transformer or (
            info.has_token_grid and not timm_networks.uses_single_stride_levels.get()
        )

    def __init__(self, name: str, level_count: int, *, pretrained: bool) -> None:
        is_dynamic = timm_networks.inspect_network(name).has_dynamic_size
        options = {"dynamic_img_size": True} if is_dynamic else {}
        trunk = timm_networks.create_network(name, pretrained=pretrained, num_classes=0, **options)
        # `num_classes=0` leaves pooling parameters, which get no gradient and so stop DDP.
        trunk.prune_intermediate_layers(1, prune_norm=False, prune_head=True)
        config = trunk.pretrained_cfg
        super().__init__(trunk, [32, 64, 128, 128], config["mean"], config["std"])
        self.fixed_size = None if is_dynamic else timm_networks.get_fixed_input_size(trunk)
        self.patch_size = trunk.feature_info[-1]["reduction"]  # includes a hybrid's stem
        self.block_indices = [len(trunk.blocks) * quarter // 4 - 1 for quarter in (1, 2, 3, 4)]
        self.project = nn.ModuleList(
            nn.Conv2d(2 * trunk.embed_dim, channels * subpixel_count, 1)
            for channels, subpixel_count in zip(self.channels, (16, 4, 1, 1), strict=True)
        )
        self.detail = nn.Sequential(ConvBlock(3, 16, stride=2), ConvBlock(16, 32, stride=2))
        self.register_load_state_dict_pre_hook(_remove_unused_keys)

    def specialize_for_size(self, size: int) -> None:
        """Resample the position embedding once, instead of in every call."""
        if not self.fixed_size and hasattr(self.trunk, "set_input_size"):
            self.trunk.set_input_size(img_size=(self.patch_size * _count_tokens(size),) * 2)

    def forward_last_feature(self, images: Tensor) -> Tensor:
        return self._forward_tokens(self._normalize(images))[-1]

    def forward_levels(self, x: Tensor) -> list[Tensor]:
        if x.shape[-2] % _TOKEN_STRIDE or x.shape[-1] % _TOKEN_STRIDE:
            x = _resize_to_token_grid(x, _TOKEN_STRIDE)
        early, middle, late, last = self._forward_tokens(x)
        stride4, stride8, stride16, stride32 = (
            project(torch.cat([tokens, last], dim=1))
            for project, tokens in zip(self.project, (early, middle, late, late), strict=True)
        )
        return [
            F.pixel_shuffle(stride4, 4) + self.detail(x),
            F.pixel_shuffle(stride8, 2),
            stride16,
            F.avg_pool2d(stride32, 2, ceil_mode=True),
        ]

    def _forward_tokens(self, x: Tensor) -> list[Tensor]:
        """The tokens of `block_indices`, each as (B, C, ⌈H / 16⌉, ⌈W / 16⌉)."""
        if not self.fixed_size:
            return self._run_trunk(_resize_to_token_grid(x, self.patch_size))
        grid_size = [_count_tokens(side) for side in x.shape[-2:]]
        tokens = self._run_trunk(F.interpolate(x, self.fixed_size, mode="bilinear"))
        return [F.interpolate(t, grid_size, mode="bilinear") for t in tokens]

    def _run_trunk(self, x: Tensor) -> list[Tensor]:
        return self.trunk.forward_intermediates(
            x, self.block_indices, norm=True, intermediates_only=True
        )


def _count_tokens(side: int) -> int:
    return (side + _TOKEN_STRIDE - 1) // _TOKEN_STRIDE


def _resize_to_token_grid(x: Tensor, pixels_per_token: int) -> Tensor:
    size = [pixels_per_token * _count_tokens(side) for side in x.shape[-2:]]
    return F.interpolate(x, size, mode="bilinear")


def _remove_unused_keys(_: nn.Module, state_dict: dict[str, Tensor], prefix: str, *__: Any) -> None:
    for key in [k for k in state_dict if k.startswith(prefix) and UNUSED_KEY_PATTERN.match(k)]:
        del state_dict[key]
