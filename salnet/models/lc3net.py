"""LC³Net: the ladder context correlation complementary network (Fang et al.)."""

from torch import Tensor, nn

from salnet.layers import BidirectionalCompressionDecoder, ConvBlock, FilterableConvBlock
from salnet.layers.conv import resize_like
from salnet.models.base import SaliencyModel
from salnet.models.encoders import create_encoder
from salnet.models.inputs import validate_images

_LEVEL_COUNT = 4  # the paper's levels 2 to 5


class LC3Net(SaliencyModel):
    """Encoder, then a squeeze and an FCB on each level, then the BCD and its heads.

    Shape: images (B, 3, H, W) in [0, 1] to logits (B, 1, H, W).

    Args:
        encoder: the timm name of a hierarchical network or a plain vision transformer.
        width: the decoder's channel count.
        input_size: the side of the square that `Predictor` and `predict_saliency` resize to.
        stages: the number of decoder stages, from 1 to 3.
        fcb: apply a filterable convolution block to each level.
        dcm_up: use dense cross modules in the top-down pass.
        dcm_down: use dense cross modules in the bottom-up pass.
        pretrained_encoder: initialize the encoder with its timm weights from the Hub.
    """

    def __init__(
        self,
        encoder: str = "resnet50.tv_in1k",
        *,
        width: int = 64,
        input_size: int = 352,
        stages: int = 3,
        fcb: bool = True,
        dcm_up: bool = True,
        dcm_down: bool = True,
        pretrained_encoder: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = create_encoder(encoder, _LEVEL_COUNT, pretrained=pretrained_encoder)
        self.squeeze = nn.ModuleList(ConvBlock(c, width, 1) for c in self.encoder.channels)
        self.filters = nn.ModuleList(
            FilterableConvBlock(width) if fcb else nn.Identity() for _ in range(_LEVEL_COUNT)
        )
        self.decoder = BidirectionalCompressionDecoder(
            width, _LEVEL_COUNT, num_stages=stages, dcm_up=dcm_up, dcm_down=dcm_down
        )
        self.dominant_heads, self.auxiliary_heads = (
            nn.ModuleList(nn.Conv2d(width, 1, 3, padding=1) for _ in range(stages))
            for _ in range(2)
        )

    def forward(self, images: Tensor) -> Tensor:
        feature = self.decoder.final(self._extract_levels(images))
        return resize_like(self.dominant_heads[-1](feature), images)

    def forward_all(self, images: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        """`final`, `dominant<stage>` for the earlier stages, and `auxiliary<level>`."""
        dominant, auxiliary = self.decoder(self._extract_levels(images))
        maps = {}
        for i in range(len(dominant)):
            name = "final" if i == len(dominant) - 1 else f"dominant{i + 1}"
            maps[name] = self.dominant_heads[i](dominant[i])
            maps[f"auxiliary{5 - i}"] = self.auxiliary_heads[i](auxiliary[i])
        return {name: resize_like(logits, images) for name, logits in maps.items()}

    def _extract_levels(self, images: Tensor) -> list[Tensor]:
        features = self.encoder(validate_images(images))
        return [self.filters[i](self.squeeze[i](features[i])) for i in range(_LEVEL_COUNT)]
