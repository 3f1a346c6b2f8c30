"""SRI-Net: the similarity retrieval-based inference network for light fields (Lv et al.)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from salnet.layers import CoarseSaliencyNetwork, ConvBlock, FocalSliceRetriever, Retrieval
from salnet.layers.conv import resize_like
from salnet.models.base import SaliencyModel
from salnet.models.encoders import Encoder, create_encoder
from salnet.models.inputs import validate_light_fields

_LEVEL_COUNT = 5
_COARSE_LEVELS = (0, 1, 4)


class SRINet(SaliencyModel):
    """Estimates saliency coarsely, retrieves the slice focused on it, and decodes both images.

    Shape: images (B, 3, H, W) and focal_stacks (B, N, 3, H, W), in [0, 1], to logits
    (B, 1, H, W). `valid` (B, N) marks the real slices of a padded batch; without it, slices
    that are entirely black count as padding.

    Args:
        encoder: the timm name of a hierarchical network with five levels. It is built twice.
        width: the decoder's channel count.
        input_size: the side of the square that `Predictor` and `predict_saliency` resize to.
        pretrained_encoder: initialize both encoders with their timm weights from the Hub.
    """

    def __init__(
        self,
        encoder: str = "resnet50.tv_in1k",
        *,
        width: int = 64,
        input_size: int = 256,
        pretrained_encoder: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self.focal_encoder = (
            create_encoder(encoder, _LEVEL_COUNT, pretrained=pretrained_encoder) for _ in range(2)
        )
        channels = self.encoder.channels
        self.coarse = CoarseSaliencyNetwork([channels[i] for i in _COARSE_LEVELS], width)
        self.retriever = FocalSliceRetriever()
        self.squeeze = nn.ModuleList(ConvBlock(c, width, relu=False) for c in channels)
        self.merge = nn.ModuleList(ConvBlock(2 * width, width, bias=True) for _ in channels[1:])
        self.refine = nn.Conv2d(width, width, 3, padding=1)
        self.head = nn.Conv2d(width, 1, 3, padding=1)
        self.side_heads = nn.ModuleList(nn.Conv2d(width, 1, 3, padding=1) for _ in channels)

    def forward(
        self, images: Tensor, focal_stacks: Tensor | None = None, valid: Tensor | None = None
    ) -> Tensor:
        return self.forward_retrieval(images, focal_stacks, valid)[0]

    def forward_retrieval(
        self, images: Tensor, focal_stacks: Tensor | None = None, valid: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the index (B,) of the retrieved slice, and all slices' distances (B, N)."""
        decoded, _, retrieval = self._decode(images, focal_stacks, valid)
        return self._predict_final(decoded[0], images), retrieval.index, retrieval.distances

    def forward_all(  # type: ignore[override]
        self, images: Tensor, focal_stacks: Tensor | None = None, valid: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`final`, `coarse`, and `side0` (finest) to `side4`."""
        decoded, coarse, _ = self._decode(images, focal_stacks, valid)
        maps = {"final": self._predict_final(decoded[0], images), "coarse": coarse}
        for i, head in enumerate(self.side_heads):
            maps[f"side{i}"] = _upsample(head(decoded[i]), images)
        return maps

    def _decode(
        self, images: Tensor, focal_stacks: Tensor | None, valid: Tensor | None
    ) -> tuple[list[Tensor], Tensor, Retrieval]:
        images = validate_light_fields(images, focal_stacks, valid)
        assert focal_stacks is not None
        if valid is None:
            valid = focal_stacks.amax((2, 3, 4)) > 0

        rgb = _extract_levels(self.encoder, images)
        coarse = _upsample(self.coarse([rgb[i] for i in _COARSE_LEVELS]), images)
        # This is the distance between normalized pixels, without normalizing the whole stack.
        retrieval = self.retriever(images, focal_stacks, coarse.sigmoid() / self.encoder.std, valid)
        focal = _extract_levels(self.focal_encoder, retrieval.slices)

        decoded = [squeeze(rgb[i] + focal[i]) for i, squeeze in enumerate(self.squeeze)]
        for i in reversed(range(_LEVEL_COUNT - 1)):
            coarser = _upsample(decoded[i + 1], decoded[i])
            decoded[i] = self.merge[i](torch.cat([coarser, decoded[i]], dim=1))
        return decoded, coarse, retrieval

    def _predict_final(self, finest: Tensor, images: Tensor) -> Tensor:
        return _upsample(self.head(finest + self.refine(finest)), images)


def _extract_levels(encoder: Encoder, x: Tensor) -> list[Tensor]:
    """Level 0 is the stem after its max-pool, at the stride of level 1."""
    stem, *stages = encoder(x)
    return [F.max_pool2d(stem, 3, stride=2, padding=1), *stages]


def _upsample(x: Tensor, like: Tensor) -> Tensor:
    return resize_like(x, like, align_corners=True)
