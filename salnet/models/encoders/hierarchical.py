"""timm networks whose stages already form a pyramid."""

import torch.nn.functional as F
from torch import Tensor

from salnet.models.encoders import timm_networks
from salnet.models.encoders.base import Encoder, register_encoder


@register_encoder
class HierarchicalEncoder(Encoder):
    """The last stages of a hierarchical network."""

    @classmethod
    def supports(cls, name: str) -> bool:
        info = timm_networks.inspect_network(name)
        return info.is_hierarchical or (
            bool(info.strides) and timm_networks.uses_single_stride_levels.get()
        )

    def __init__(self, name: str, level_count: int, *, pretrained: bool) -> None:
        indices = tuple(range(len(timm_networks.inspect_network(name).strides)))[-level_count:]
        trunk = timm_networks.create_network(
            name, pretrained=pretrained, features_only=True, out_indices=indices
        )
        config = trunk.pretrained_cfg
        super().__init__(trunk, trunk.feature_info.channels(), config["mean"], config["std"])
        self.fixed_size = timm_networks.get_fixed_input_size(trunk)
        self.channels_last = getattr(trunk, "output_fmt", None) == "NHWC"

    def forward_levels(self, x: Tensor) -> list[Tensor]:
        if self.fixed_size:
            x = F.interpolate(x, self.fixed_size, mode="bilinear")
        return [f.permute(0, 3, 1, 2) if self.channels_last else f for f in self.trunk(x)]
