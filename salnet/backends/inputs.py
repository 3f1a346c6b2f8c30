"""From images and focal stacks in any form to the arrays that a backend takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from salnet.backends.handle import ModelHandle
from salnet.data import DecodedImage, FocalStack, read_picture, read_stack
from salnet.data.decoding import get_source_name
from salnet.data.images import ImageSource
from salnet.data.stacks import StackSource
from salnet.errors import InputError


class ModelInputs(NamedTuple):
    """A model's arguments: images (B, 3, S, S), focal_stacks (B, N, 3, S, S) and valid (B, N)."""

    images: NDArray[np.float32]
    focal_stacks: NDArray[np.float32] | None = None
    valid: NDArray[np.bool_] | None = None

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """The arguments that are present, by name."""
        return {name: value for name, value in self._asdict().items() if value is not None}


@dataclass(frozen=True)
class PreprocessedImage:
    """A decoded image, with its pixels (S, S, 3) and focal stack at the model's input size."""

    source: ImageSource
    image: DecodedImage
    pixels: NDArray[np.uint8]
    stack: FocalStack | None

    @property
    def pixel_count(self) -> int:
        width, height = self.image.size
        return width * height + (self.stack.slices.size // 3 if self.stack else 0)


def preprocess_image(
    source: ImageSource, focal_stack: StackSource, model: ModelHandle
) -> PreprocessedImage:
    name, size = get_source_name(source), (model.input_size, model.input_size)
    if model.takes_focal_stack and focal_stack is None:
        raise InputError(f"{name}: {model.name} needs the image's focal stack too")
    if focal_stack is not None and not model.takes_focal_stack:
        raise InputError(f"{name}: {model.name} takes no focal stack; sri-net does")
    image, stack = read_picture(source), None
    if focal_stack is not None:
        is_path = isinstance(source, str | os.PathLike)
        stack = read_stack(focal_stack, size, image=source if is_path else image)
    return PreprocessedImage(source, image, np.asarray(image.scaled(size)), stack)


def collate_inputs(batch: Sequence[PreprocessedImage]) -> ModelInputs:
    """Floats in [0, 1], channels first in shape but last in memory. Short stacks are padded."""
    images = _convert_to_float(np.stack([item.pixels for item in batch]))
    if not (stacks := [item.stack for item in batch if item.stack]):
        return ModelInputs(images)
    valid = np.zeros((len(stacks), max(len(stack.valid) for stack in stacks)), np.bool_)
    slices = np.zeros(valid.shape + batch[0].pixels.shape, np.uint8)
    for i, stack in enumerate(stacks):
        slices[i, : len(stack.valid)], valid[i, : len(stack.valid)] = stack.slices, stack.valid
    return ModelInputs(images, _convert_to_float(slices), valid)


def generate_example_inputs(
    input_size: int, takes_focal_stack: bool, batch_size: int = 1, slice_count: int = 2
) -> ModelInputs:
    """Seeded noise, for tracing a model and for comparing two forms of it."""
    rng, shape = np.random.default_rng(0), (3, input_size, input_size)
    images = rng.random((batch_size, *shape), np.float32)
    if not takes_focal_stack:
        return ModelInputs(images)
    stacks = rng.random((batch_size, slice_count, *shape), np.float32)
    # One slice is clearly the nearest, so that rounding cannot change which is retrieved.
    stacks[:, -1] = (stacks[:, -1] + images) / 2
    return ModelInputs(images, stacks, np.ones((batch_size, slice_count), np.bool_))


def _convert_to_float(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.moveaxis(np.divide(pixels, 255, dtype=np.float32), -1, -3)
