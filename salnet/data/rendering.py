"""Focal stacks rendered from an image and its depth, through a thin lens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from salnet.data.arrays import to_numpy
from salnet.data.images import ImageSource, read_picture
from salnet.data.stacks import MAX_SLICES
from salnet.errors import InputError, check_range

if TYPE_CHECKING:
    from torch import Tensor

_GAMMA = 2.2  # light adds up linearly; pixel values do not


def render_stack(
    picture: ImageSource,
    disparity: Any,
    focus: int | Sequence[float] = 12,
    *,
    blur: float = 0.025,
    layers: int = 12,
) -> NDArray[np.uint8]:
    """The slices (N, H, W, 3) that refocusing would give.

    Args:
        disparity: (H, W) at any scale, larger for nearer points; 1 / depth will do.
        focus: a number of slices, spread from far to near; or each one's plane, from 0 (the
            farthest point) to 1 (the nearest).
        blur: the radius of the largest blur circle, as a fraction of the image's longer side.
        layers: how many planes the scene is cut into. Nearer ones hide those behind them.
    """
    import torch

    pixels, disparity = np.asarray(read_picture(picture).composite_on_white()), to_numpy(disparity)
    if disparity.shape != pixels.shape[:2] or not np.isfinite(disparity).all():
        raise InputError(f"disparity must be finite, and {pixels.shape[:2]} as the image is")
    focus = np.asarray(focus).tolist()
    count = len(focus) if isinstance(focus, list) else focus
    check_range("the number of slices", count, 1, MAX_SLICES, integer=True)
    check_range("blur", blur, 0.0, 0.25)
    check_range("layers", layers, 2, 256, integer=True)
    planes = np.linspace(0, 1, focus) if isinstance(focus, int) else np.clip(focus, 0, 1)
    radii = compute_blur_radii(planes, blur * max(disparity.shape), layers)
    inputs = (torch.tensor(x)[None] for x in (pixels, quantize_disparity(disparity, layers), radii))
    return render_slices(*inputs)[0].numpy()


def quantize_disparity(disparity: NDArray[Any], count: int) -> NDArray[np.uint8]:
    """Each pixel's layer, from 0 for the farthest."""
    disparity = disparity.astype(np.float64)
    index = (disparity - disparity.min()) / (np.ptp(disparity) or 1) * (count - 1)
    return np.rint(index).astype(np.uint8)


def compute_blur_radii(planes: NDArray[Any], largest: float, layers: int) -> NDArray[np.float32]:
    """(N, layers): each layer's blur in pixels, with the focus on each of N planes."""
    return (largest * np.abs(np.linspace(0, 1, layers) - planes[:, None])).astype(np.float32)


def render_slices(pixels: Tensor, layers: Tensor, radii: Tensor) -> Tensor:
    """Pixels (B, H, W, 3), their layers (B, H, W) and radii (B, N, layers) to (B, N, H, W, 3).

    With `radii` on the CPU, this never waits for a GPU.
    """
    import torch
    from scipy.fft import next_fast_len
    from torch.fft import fftfreq, irfft2, rfft2
    from torch.nn.functional import pad

    (batch, height, width), margin = layers.shape, int(radii.max()) + 2
    shape = [next_fast_len(side + 2 * margin, real=True) for side in (height, width)]
    padding = margin, shape[1] - width - margin, margin, shape[0] - height - margin
    index = pad(layers[:, None].float(), padding, "replicate")
    light = pad((pixels.movedim(3, 1).contiguous() / 255) ** _GAMMA, padding, "replicate")
    rows, columns = (fftfreq(n, 1 / n, device=pixels.device) for n in shape)
    distance = rows[:, None].hypot(columns)

    slices = light.new_zeros((radii.shape[1], batch, 3, height, width))
    radii = radii.to(pixels.device, non_blocking=True)
    occupied = layers.unique().tolist() if layers.is_cpu else range(radii.shape[2])
    for layer in occupied:  # from far to near
        is_in_layer = index == layer
        spectrum = rfft2(torch.cat([light * is_in_layer, is_in_layer, index <= layer], 1))
        for canvas, radius in zip(slices, radii[..., layer].T, strict=True):
            disc = (radius.view(-1, 1, 1, 1) + 1 - distance).clamp_(0, 1)
            spread = irfft2(spectrum * rfft2(disc / disc.sum((2, 3), keepdim=True)), shape)
            spread = spread[..., margin : margin + height, margin : margin + width]
            # Dividing by what is not hidden continues the layer behind nearer layers.
            color, cover = (spread[:, :4] / spread[:, 4:].clamp_min(1e-4)).split(3, 1)
            canvas.addcmul_(canvas, cover.clamp(0, 1), value=-1).add_(color)
    slices = slices.clamp_(0, 1).pow_(1 / _GAMMA).mul_(255).round_().byte()
    return slices.permute(1, 0, 3, 4, 2).contiguous()
