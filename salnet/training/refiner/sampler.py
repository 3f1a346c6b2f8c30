"""Batches of crops around object boundaries, sampled on the device that holds the scenes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from salnet.layers.conv import resize_like

_MAP_SIZE_FRACTIONS = 0.4, 0.5, 0.4, 0.6, 0.3, 0.5, 0.8  # of the scene's size
_CENTERS_PER_SCENE = 32
_NETWORK_MAP_PROBABILITY = 0.7
_MAX_DISTANT_ERROR = 0.025  # above this, the network chose another object than the scene's
_CELL_SIZE_RANGE = 2.0, 14.0  # of a simulated map, in pixels
_CELL_SIZES_PER_BATCH = 4


class RefinerBatch(NamedTuple):
    """Floats in [0, 1]: `images` (B, 3, S, S), `saliency` and `alpha` (B, 1, S, S)."""

    images: Tensor
    saliency: Tensor
    alpha: Tensor


class CropSampler:
    """Keeps the scenes on `device`, each with a map that `network` predicts at reduced size.

    Args:
        scene_batches: uint8 tensors (B, H, H, 4) of RGB and alpha, `scene_count` scenes in all.
        network: a saliency model on `device`, in eval mode.
    """

    @torch.no_grad()
    def __init__(
        self,
        scene_batches: Iterable[Tensor],
        scene_count: int,
        network: nn.Module,
        device: torch.device,
        seed: int,
    ) -> None:
        self.seed, self.generator = seed, torch.Generator(device).manual_seed(seed)
        self.centers = torch.empty(scene_count, _CENTERS_PER_SCENE, dtype=torch.long, device=device)
        start = 0
        for index, batch in enumerate(scene_batches):
            batch, size = batch.to(device), batch.shape[1]
            if index == 0:
                self.scenes = batch.new_empty(scene_count, size, size, 5)
            images, alpha = (batch.permute(0, 3, 1, 2) / 255).split([3, 1], 1)
            fraction = _MAP_SIZE_FRACTIONS[index % len(_MAP_SIZE_FRACTIONS)]
            inputs = _downsample(images, (max(32, round(size * fraction)),) * 2)
            saliency = resize_like(network(inputs).sigmoid(), alpha)
            saliency = (saliency * 255).round().byte().permute(0, 2, 3, 1)
            self.scenes[start : start + len(batch)] = torch.cat([batch, saliency], 3)
            # Crops are centered where blurring changes alpha: edges, and thin parts most of all.
            weights = (alpha - resize_like(_downsample(alpha, (size // 8,) * 2), alpha)).square()
            self.centers[start : start + len(batch)] = torch.multinomial(
                weights.flatten(1) + 1e-5, _CENTERS_PER_SCENE, True, generator=self.generator
            )
            start += len(batch)

    @torch.no_grad()
    def sample_batch(self, step: int, batch_size: int, crop_size: int) -> RefinerBatch:
        """A pure function of the seed and `step`. It never synchronizes with the host."""
        rng = np.random.default_rng([self.seed, step])
        self.generator.manual_seed(int(rng.integers(2**63)))
        crops = self._gather_crops(batch_size, crop_size)
        crops = crops.transpose(1, 2) if rng.random() < 0.3 else crops
        crops = crops.contiguous().permute(0, 3, 1, 2) / 255
        images, alpha, predicted = (part.contiguous() for part in crops.split([3, 1, 1], 1))

        # The refiner is to correct edges, so maps that are wrong far from any edge are replaced.
        lowest, highest = (
            sign * F.max_pool2d(F.max_pool2d(sign * alpha, 4), 5, 1, 2) for sign in (-1, 1)
        )
        pooled = F.avg_pool2d(predicted, 4)
        distant_error = (pooled - pooled.clamp(lowest, highest)).abs().mean((1, 2, 3), keepdim=True)
        use_network = self._sample_uniform(batch_size, 0, 1) < _NETWORK_MAP_PROBABILITY
        use_network &= distant_error < _MAX_DISTANT_ERROR
        saliency = torch.where(use_network, predicted, self._simulate_saliency(alpha, rng))
        images = self._jitter_colors(images, rng).contiguous(memory_format=torch.channels_last)
        return RefinerBatch(images, saliency, alpha)

    def _sample_uniform(self, count: int, low: float, high: float, channels: int = 1) -> Tensor:
        values = torch.empty(count, channels, 1, 1, device=self.scenes.device)
        return values.uniform_(low, high, generator=self.generator)

    def _sample_integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.scenes.device)

    def _gather_crops(self, count: int, crop_size: int) -> Tensor:
        """uint8 (count, crop_size, crop_size, 5), each flipped at random."""
        scene_count, size = self.scenes.shape[:2]
        indices = self._sample_integers(scene_count, count)
        centers = self.centers[indices, self._sample_integers(_CENTERS_PER_SCENE, count)]
        corners = torch.stack([centers // size, centers % size]) - 3 * crop_size // 4
        corners += self._sample_integers(crop_size // 2, 2, count)
        offsets = torch.arange(crop_size, device=self.scenes.device)
        flipped = self._sample_integers(2, 2, count, 1).bool()
        offsets = torch.where(flipped, crop_size - 1 - offsets, offsets)
        rows, columns = corners.clamp(0, size - crop_size)[..., None] + offsets
        return self.scenes[indices[:, None, None], rows[:, :, None], columns[:, None]]

    def _jitter_colors(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        count = len(images)
        images = images.roll(int(rng.integers(3)), 1) if rng.random() < 0.3 else images
        saturation = self._sample_uniform(count, -0.3, 3).clamp(0, 1)
        images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
        gain = self._sample_uniform(count, 0.6, 1.2) + self._sample_uniform(count, -0.06, 0.06, 3)
        return (images * gain + self._sample_uniform(count, -0.04, 0.1)).clamp(0, 1)

    def _simulate_saliency(self, alpha: Tensor, rng: np.random.Generator) -> Tensor:
        """Degrade `alpha` as a network does: thin parts lost, gaps filled, the edge displaced."""
        count, size = len(alpha), alpha.shape[-1]
        fields = []
        for part in alpha.chunk(_CELL_SIZES_PER_BATCH):
            cell_sizes = np.exp(rng.uniform(*np.log(_CELL_SIZE_RANGE)) + rng.normal(0, 0.15, 2))
            small = _downsample(part, tuple(max(4, round(size / cell)) for cell in cell_sizes))
            blurred = F.avg_pool2d(small, 3, 1, 1, count_include_pad=False)
            noise = small.new_empty(len(part), 1, *(side // 3 + 2 for side in small.shape[2:]))
            noise = resize_like(noise.normal_(generator=self.generator), small)
            fields.append(resize_like(torch.cat([small, blurred, noise], 1), part))
        sharp, blurred, noise = torch.cat(fields).split(1, 1)
        signed = torch.lerp(sharp, blurred, self._sample_uniform(count, 0, 1)) - 0.5
        shift = noise * self._sample_uniform(count, 0.02, 0.25)
        shift = (shift + self._sample_uniform(count, -0.14, 0.2)).clamp(-0.4, 0.4)
        logits = (signed + shift) * self._sample_uniform(count, math.log(5), math.log(33)).exp()
        # The cubic term saturates the map away from the edge, however soft the edge is.
        return (logits + signed**3 * self._sample_uniform(count, 0, 50)).sigmoid()


def _downsample(x: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(x, size, mode="bilinear", antialias=True)
