"""A step's batches: planned and read on the host, then assembled on the device that trains."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from salnet.data import read_stack
from salnet.synthesis.batch_rendering import get_identity_parameters, render_stack_batch
from salnet.synthesis.stacks import (
    MAX_SLICE_COUNT,
    draw_render_parameters,
    draw_uninformative_parameters,
)
from salnet.training import augmentation
from salnet.training.augmentation import AugmentationParameters
from salnet.training.recipe import Recipe
from salnet.training.rows import RowReader
from salnet.training.sampling import AUGMENTATION_STREAM, STACK_STREAM, Indices, RowSampler

HostBatch = dict[str, Any]
"""Arrays or tensors by name, with one entry per image. Cached rows are given by index alone."""

_DEPTH_SIDE = 256  # synthetic depth is drawn at this size at most, and then warped like the mask


class Batch(NamedTuple):
    masks: Tensor
    """(B, 1, H, W) in [0, 1]"""
    inputs: tuple[Tensor, ...]
    """The model's arguments: images (B, 3, H, W), and maybe focal stacks (B, N, 3, H, W)."""
    teacher_features: Tensor | None = None
    """(B, C, h, w), and zero where the teacher has not seen the pixels."""


class BatchReader:
    """Item `step` is the list of host batches whose gradients this process accumulates in it."""

    def __init__(
        self,
        rows: RowReader,
        sampler: RowSampler,
        recipe: Recipe,
        teacher_features: NDArray[np.int8] | None = None,
        *,
        rank: int = 0,
        is_cached: bool = False,
    ) -> None:
        self.rows, self.sampler, self.recipe = rows, sampler, recipe
        self.teacher_features, self.rank, self.is_cached = teacher_features, rank, is_cached

    def __getitem__(self, step: int) -> list[HostBatch]:
        recipe, plan = self.recipe, self._plan_step(step)
        batches = []
        for index in range(self.rank * recipe.accumulate, (self.rank + 1) * recipe.accumulate):
            part = slice(index * recipe.batch_size, (index + 1) * recipe.batch_size)
            batch = {name: array[part] for name, array in plan.items()}
            rng = np.random.default_rng([recipe.seed, STACK_STREAM, step, index])
            batches.append(batch if self.is_cached else batch | self._read_rows(batch, rng))
        return batches

    def _plan_step(self, step: int) -> HostBatch:
        """The rows and augmentation parameters of all processes."""
        recipe, rows = self.recipe, self.rows
        rng = np.random.default_rng([recipe.seed, AUGMENTATION_STREAM, step])
        indices = self.sampler.draw_rows(step)

        def draw_from(pool: range) -> Indices:
            return pool.start + rng.integers(len(pool) or 1, size=len(indices))

        kind = rng.random(len(indices))
        is_negative = kind < recipe.negatives
        is_shape = ~is_negative & (kind < recipe.negatives + recipe.shapes)
        pools = [draw_from(rows.negatives), draw_from(rows.shapes)]
        plan = {"indices": np.select([is_negative, is_shape], pools, indices)}
        if recipe.clutter:
            plan["background_indices"] = draw_from(rows.backgrounds)
        # A shape may differ from its background in hue alone.
        return plan | augmentation.draw_parameters(rng, recipe, ~is_shape)._asdict()

    def _read_rows(self, plan: HostBatch, rng: np.random.Generator) -> HostBatch:
        indices = plan["indices"]
        batch: HostBatch = {"rows": np.stack([self.rows[index] for index in indices])}
        if self.recipe.clutter:
            batch["backgrounds"] = np.zeros_like(batch["rows"])
            for position in np.flatnonzero((np.abs(plan["destination_box"]) < 1).any(1)):
                batch["backgrounds"][position] = self.rows[plan["background_indices"][position]]
        if self.teacher_features is not None:
            batch["teacher_features"] = self.teacher_features.take(indices, 0, mode="clip")
        if self.recipe.invent_stacks or self.rows.samples[0].stack is not None:
            items = [
                self._draw_stack(index, row, rng)
                if self.recipe.invent_stacks
                else self._read_stack(index, row)
                for index, row in zip(indices, batch["rows"], strict=True)
            ]
            for name in items[0]:  # only the slice count differs, and zeros give a black slice
                tensors = [torch.from_numpy(item[name]) for item in items]
                batch[name] = pad_sequence(tensors, batch_first=True)
        return batch

    def _read_stack(self, index: int, row: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        if index not in self.rows.labelled:
            return {"stacks": row[None, ..., :3]}
        sample = self.rows.samples[index]
        stack = read_stack(sample.stack, (self.rows.side,) * 2, sample.name)
        return {"stacks": stack.slices[stack.valid]}

    def _draw_stack(
        self, index: int, row: NDArray[np.uint8], rng: np.random.Generator
    ) -> dict[str, NDArray[Any]]:
        size = (min(self.rows.side, _DEPTH_SIDE),) * 2
        pixels = np.asarray(Image.fromarray(row[..., :3]).resize(size, Image.Resampling.BILINEAR))
        if index >= len(self.rows.samples):
            parameters = get_identity_parameters(size)
        elif rng.random() < self.recipe.silent_stacks:
            parameters = draw_uninformative_parameters(rng, pixels)
        else:
            mask = np.asarray(Image.fromarray(row[..., 3]).resize(size)) > 127
            parameters = draw_render_parameters(rng, pixels, mask)
        layers, radii, perturbations = parameters
        padding = (0, MAX_SLICE_COUNT - len(radii)), (0, 0)  # one shape, for the compiled step
        return {
            "layers": layers,
            "relative_radii": np.pad(radii / size[0], padding),
            "perturbations": np.pad(perturbations, padding),
        }


class BatchAssembler:
    """Turns host batches into augmented batches on `device`, without waiting for that device."""

    def __init__(
        self,
        recipe: Recipe,
        device: torch.device,
        real_row_count: int,
        row_cache: Tensor | None = None,
        feature_cache: Tensor | None = None,
    ) -> None:
        self.recipe, self.device, self.real_row_count = recipe, device, real_row_count
        self.row_cache, self.feature_cache = row_cache, feature_cache

    def __call__(self, host_batch: HostBatch, size: int) -> Batch:
        batch = {name: x.to(self.device, non_blocking=True) for name, x in host_batch.items()}
        self._gather_cached(batch)
        parameters = AugmentationParameters(*map(batch.get, AugmentationParameters._fields))
        images, masks = (augmentation.warp_rows(batch["rows"], parameters, size) / 255).split(3, 1)
        inside = background = None
        if self.recipe.clutter:
            inside = augmentation.compute_box_mask(parameters, size)
            background = batch["backgrounds"].permute(0, 3, 1, 2)[:, :3].contiguous() / 255
            background = F.interpolate(background, size, mode="bilinear")
            masks = masks * inside

        def finish_images(images: Tensor) -> Tensor:
            if inside is not None and background is not None:
                images = torch.where(inside, images, background)
            if self.recipe.recolour:
                images = augmentation.transform_colors(images, parameters)
            return images

        images = finish_images(images)
        if self.recipe.noise:
            images = augmentation.perturb_detail(images, parameters)
        inputs = [images.contiguous(memory_format=torch.channels_last)]
        if "stacks" in batch:
            slices = [
                finish_images(augmentation.warp_rows(rows, parameters, size) / 255)
                for rows in batch["stacks"].unbind(1)
            ]
            is_valid = batch["stacks"].flatten(2).amax(2) > 0
            inputs.append(torch.stack(slices, 1) * is_valid[..., None, None, None])
        elif "layers" in batch:
            layers = augmentation.warp_rows(batch["layers"][..., None], parameters, size, "nearest")
            stacks = render_stack_batch(
                (inputs[0] * 255).round().byte().movedim(1, 3),
                (layers if inside is None else layers * inside)[:, 0].byte(),
                host_batch["relative_radii"] * size,
                batch["perturbations"],
            )
            inputs.append(stacks.movedim(4, 2) / 255)
        features = self._warp_features(batch, parameters, size)
        return Batch(masks.contiguous(), tuple(inputs), features)

    def _gather_cached(self, batch: dict[str, Tensor]) -> None:
        if self.row_cache is not None:
            batch["rows"] = self.row_cache[batch["indices"]]
            if "background_indices" in batch:
                batch["backgrounds"] = self.row_cache[batch["background_indices"]]
        if self.feature_cache is not None:
            indices = batch["indices"].clamp_max(self.real_row_count - 1)
            batch["teacher_features"] = self.feature_cache[indices]

    def _warp_features(
        self, batch: dict[str, Tensor], parameters: AugmentationParameters, size: int
    ) -> Tensor | None:
        if "teacher_features" not in batch:
            return None
        side = -(-size // 16)
        is_real = (batch["indices"] < self.real_row_count).view(-1, 1, 1, 1)
        is_seen = is_real & augmentation.compute_box_mask(parameters, side)
        return augmentation.warp_rows(batch["teacher_features"], parameters, side) * is_seen
