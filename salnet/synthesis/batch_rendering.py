"""The parameters of a focal stack, apart from the costly work of rendering it.

Data workers draw them, and the device that trains renders them a batch at a time.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from salnet.data.rendering import render_slices

if TYPE_CHECKING:
    import torch
    from torch import Tensor

LAYER_COUNT = 7


class StackRenderParameters(NamedTuple):
    layers: NDArray[np.uint8]
    """(H, W): each pixel's depth layer."""
    radii: NDArray[np.float32]
    """(N, LAYER_COUNT): each layer's blur in each slice."""
    perturbations: NDArray[np.float32]
    """(N, 6): the fractions cropped from the left, top, right and bottom; the gain; the noise."""


def get_identity_parameters(shape: tuple[int, ...]) -> StackRenderParameters:
    identity = np.array([[0, 0, 0, 0, 1, 0]], np.float32)
    return StackRenderParameters(
        np.zeros(shape, np.uint8), np.zeros((1, LAYER_COUNT), np.float32), identity
    )


def draw_perturbations(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """A slight shift, a change of exposure and sensor noise, for each of `count` slices."""
    margins = np.abs(rng.normal(0, 0.002, (count, 4)))
    return np.c_[margins, rng.normal(1, 0.01, count), rng.uniform(0, 3, count)].astype(np.float32)


def render_stack_batch(
    pixels: Tensor,
    layers: Tensor,
    radii: Tensor,
    perturbations: Tensor,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The stacks (B, N, H, W, 3) of a batch of images. Perturbations of zero give a black slice."""
    import torch
    import torch.nn.functional as F

    if pixels.is_cpu and len(pixels) > 1:  # one at a time stays in the cache, and has no padding
        stacks = [
            render_stack_batch(
                p[None], layer[None], r[None, f.any(1)], f[None, f.any(1)], generator
            )[0]
            for p, layer, r, f in zip(pixels, layers, radii, perturbations, strict=True)
        ]
        return torch.nn.utils.rnn.pad_sequence(stacks, batch_first=True)

    slices = render_slices(pixels, layers, radii).flatten(0, 1).movedim(3, 1).float()
    before, after, gain, noise = perturbations.flatten(0, 1).split([2, 2, 1, 1], 1)
    crop = torch.cat([(1 - before - after).diag_embed(), (before - after)[..., None]], 2)
    moved = F.grid_sample(
        slices, F.affine_grid(crop, list(slices.shape), False), "bicubic", "border", False
    )
    unit_noise = torch.randn(moved.shape, generator=generator, device=moved.device)
    captured = moved * gain[..., None, None] + unit_noise * noise[..., None, None]
    return captured.round_().clamp_(0, 255).byte().movedim(1, 3).unflatten(0, radii.shape[:2])
