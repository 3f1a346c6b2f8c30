"""The trainer's view of the refiner's data: scenes synthesized once, and crops for each step."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import torch
from torch import nn

from salnet._internal.progress import create_progress_bar
from salnet.data import Sample
from salnet.layers import EdgeRefiner
from salnet.training.distributed import get_process_count, get_rank
from salnet.training.engine import TrainingEngine
from salnet.training.loading import load_items
from salnet.training.recipe import Phase, Recipe
from salnet.training.refiner.options import RefinerOptions
from salnet.training.refiner.sampler import CropSampler, RefinerBatch
from salnet.training.refiner.scenes import SceneDataset
from salnet.training.saliency_data import LoadingOptions

_SCENE_BATCH_SIZE = 64
_VALIDATION_BATCH_SIZE = 16


class RefinerData:
    """A host batch is only a batch's index, since the crops are sampled on the device."""

    def __init__(
        self,
        recipe: Recipe,
        samples: Sequence[Sample],
        held_out: Sequence[Sample],
        network: nn.Module,
        loading: LoadingOptions,
    ) -> None:
        self.recipe, self.options = recipe, RefinerOptions.from_dict(recipe.options)
        self.phases = recipe.phases or [Phase(1, [self.options.scene_size // 2])]
        self.crops_per_step = recipe.batch_size * recipe.accumulate * get_process_count()
        self.steps_per_epoch = self.options.scene_count / self.crops_per_step
        network = network.to(loading.device)
        self.sampler = self._create_sampler(samples, self.options.scene_count, network, loading)
        self.validation_sampler = None
        if held_out and recipe.validations:
            scene_count = min(len(held_out), self.options.scene_count)
            self.validation_sampler = self._create_sampler(held_out, scene_count, network, loading)

    def load_steps(self, steps: Iterable[int]) -> Iterator[list[int]]:
        for step in steps:
            first = (step * get_process_count() + get_rank()) * self.recipe.accumulate
            yield list(range(first, first + self.recipe.accumulate))

    def assemble_batch(self, host_batch: int, size: int) -> RefinerBatch:
        return self.sampler.sample_batch(host_batch, self.recipe.batch_size, size)

    @torch.no_grad()
    def validate(self, engine: TrainingEngine) -> dict[str, float]:
        """The MAE of alpha, on crops of scenes made from the held-out samples."""
        if (sampler := self.validation_sampler) is None:
            return {}
        refiner, errors = create_result_refiner(engine).to(engine.device), []
        for index in range(0, len(sampler.scenes), _VALIDATION_BATCH_SIZE):
            batch = sampler.sample_batch(index, _VALIDATION_BATCH_SIZE, self.phases[-1].sizes[-1])
            errors.append((refiner(*batch[:2]).sigmoid() - batch.alpha).abs().mean())
        return {"mae": torch.stack(errors).mean().item()}

    def _create_sampler(
        self, samples: Sequence[Sample], count: int, network: nn.Module, loading: LoadingOptions
    ) -> CropSampler:
        dataset = SceneDataset(samples, count, self.options.scene_size, self.recipe.seed)
        scenes = load_items(dataset, range(count), loading.worker_count, loading.device)
        bar = create_progress_bar(scenes, enabled=loading.progress, desc="scenes", total=count)
        batches = map(torch.stack, batched(bar, _SCENE_BATCH_SIZE))  # noqa: B911 (Python 3.12)
        return CropSampler(batches, count, network, loading.device, self.recipe.seed)


def create_result_refiner(engine: TrainingEngine) -> EdgeRefiner:
    """The engine's result on the CPU, in eval mode."""
    refiner = EdgeRefiner(engine.model.widths)
    refiner.load_state_dict(engine.compute_result())
    return refiner.eval()
