"""The Triton kernels. Each program handles one block of pixels, at any strides.

Programs write partial sums in float32, and the caller adds those up: unlike atomic additions of
floats, that gives the same result on every run.
"""

import triton
import triton.language as tl


@triton.jit
def slice_distances(
    images: tl.tensor,
    stacks: tl.tensor,
    weights: tl.tensor,
    partial: tl.tensor,
    image_strides: tl.tuple,
    stack_strides: tl.tuple,
    weight_strides: tl.tuple,
    slices: tl.tensor,
    width: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    item, pixel, inside = _own_pixels(pixels, BLOCK)
    b, n, y, x = item // slices, item % slices, pixel // width, pixel % width
    images += b * image_strides[0] + y * image_strides[2] + x * image_strides[3]
    weights += b * weight_strides[0] + y * weight_strides[2] + x * weight_strides[3]
    stacks += (
        b * stack_strides[0] + n * stack_strides[1] + y * stack_strides[3] + x * stack_strides[4]
    )
    total = tl.zeros([BLOCK], tl.float32)
    for c in tl.static_range(CHANNELS):
        image = tl.load(images + c * image_strides[1], inside, 0).to(tl.float32)
        focal = tl.load(stacks + c * stack_strides[2], inside, 0).to(tl.float32)
        weight = tl.load(weights + c * weight_strides[1], inside, 0).to(tl.float32)
        total += tl.abs(weight * (focal - image))
    tl.store(partial + item * tl.num_programs(1) + tl.program_id(1), tl.sum(total))


@triton.jit
def _own_pixels(pixels: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's item, its pixels, and which of those exist."""
    pixel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    return tl.program_id(0).to(tl.int64), pixel, pixel < pixels


@triton.jit
def _load_row(
    matrix: tl.tensor, strides: tl.tuple, row: tl.tensor, columns: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    return tl.load(matrix + row * strides[0] + columns * strides[1], inside, 0).to(tl.float32)


@triton.jit
def overlap_sums(
    logits: tl.tensor,
    target: tl.tensor,
    partial: tl.tensor,
    logit_strides: tl.tuple,
    target_strides: tl.tuple,
    pixels: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b, pixel, inside = _own_pixels(pixels, BLOCK)
    x = _load_row(logits, logit_strides, b, pixel, inside)
    g = _load_row(target, target_strides, b, pixel, inside)
    p = tl.where(inside, tl.sigmoid(x), 0.0)
    bce = tl.where(inside, tl.maximum(x, 0.0) - x * g + tl.log(1 + tl.exp(-tl.abs(x))), 0.0)
    partial += 3 * (b * tl.num_programs(1) + tl.program_id(1))
    tl.store(partial, tl.sum(bce))
    tl.store(partial + 1, tl.sum(p * g))
    tl.store(partial + 2, tl.sum(p + g))


@triton.jit
def overlap_sums_backward(
    logits: tl.tensor,
    target: tl.tensor,
    upstream: tl.tensor,
    gradient: tl.tensor,
    logit_strides: tl.tuple,
    target_strides: tl.tuple,
    pixels: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b, pixel, inside = _own_pixels(pixels, BLOCK)
    x = _load_row(logits, logit_strides, b, pixel, inside)
    g = _load_row(target, target_strides, b, pixel, inside)
    p = tl.sigmoid(x)
    upstream += 3 * b
    overlap = tl.load(upstream + 1) * g + tl.load(upstream + 2)
    result = tl.load(upstream) * (p - g) + overlap * p * (1 - p)
    tl.store(gradient + b * pixels + pixel, result, inside)


@triton.jit
def block_histograms(
    maps: tl.tensor,
    masks: tl.tensor,
    cuts: tl.tensor,
    counts: tl.tensor,
    map_strides: tl.tuple,
    mask_strides: tl.tuple,
    width: tl.tensor,
    pixels: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b, pixel, inside = _own_pixels(pixels, BLOCK)
    y, x = pixel // width, pixel % width
    value = tl.load(maps + b * map_strides[0] + y * map_strides[1] + x * map_strides[2], inside, 0)
    bit = tl.load(
        masks + b * mask_strides[0] + y * mask_strides[1] + x * mask_strides[2], inside, 0
    )
    lower = tl.where(y >= tl.load(cuts + 2 * b), 1024, 0)
    right = tl.where(x >= tl.load(cuts + 2 * b + 1), 512, 0)
    marked = tl.where(bit != 0, 256, 0)  # in a boolean array from Pillow, true is 255
    # A map is mostly long runs, so a block is counted by itself and adds to only a few bins.
    own = tl.histogram(lower + right + marked + value.to(tl.int32), 2048, inside)
    tl.atomic_add(counts + b * 2048 + tl.arange(0, 2048), own, own > 0, sem="relaxed")
