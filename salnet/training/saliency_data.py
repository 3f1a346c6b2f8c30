"""The data side of a saliency run: from samples and a teacher to batches and validation scores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.checkpoints.adapters import merge_adapters
from salnet.data import Sample, read_map
from salnet.models import SaliencyModel
from salnet.models.construction import load_model_from_state_dict
from salnet.registry import Config
from salnet.training import loading, schedule
from salnet.training.batches import Batch, BatchAssembler, BatchReader
from salnet.training.distributed import get_process_count, get_rank
from salnet.training.engine import TrainingEngine, get_autocast_dtype
from salnet.training.recipe import Recipe
from salnet.training.rows import RowReader
from salnet.training.samples import check_images, check_samples
from salnet.training.sampling import RowSampler, repeat_small_objects
from salnet.training.teacher import Teacher
from salnet.training.validation import score_samples


@dataclass(frozen=True)
class LoadingOptions:
    """Where and how data is read. None of this changes the weights beyond rounding."""

    device: torch.device
    worker_count: int
    max_cache_bytes: float
    teacher_cache: Path
    progress: bool


class SaliencyData:
    """Checks every file, runs the teacher, and caches the decoded rows if all of them fit."""

    def __init__(
        self,
        recipe: Recipe,
        config: Config,
        samples: Sequence[Sample],
        held_out: Sequence[Sample],
        unlabelled: Sequence[Path],
        options: LoadingOptions,
    ) -> None:
        self.recipe, self.config, self.held_out, self.options = recipe, config, held_out, options
        self.phases = schedule.get_phases(recipe, config.input_size)
        areas = check_samples([*samples, *held_out], progress=options.progress)[: len(samples)]
        check_images(unlabelled, progress=options.progress)
        pseudo_labelled, features = self._run_teacher(samples, unlabelled)
        self.teacher_channels = 0 if features is None else features.shape[-1]

        rows = RowReader(samples, pseudo_labelled, recipe, max(schedule.get_sizes(self.phases)))
        pseudo_areas = map_in_order(
            lambda s: (read_map(s.mask) > 127).mean(), pseudo_labelled, get_cpu_count()
        )
        self.sampler = RowSampler(
            repeat_small_objects(rows.labelled, areas, recipe.repeat_small),
            repeat_small_objects(rows.unlabelled, list(pseudo_areas), recipe.repeat_small),
            recipe.unlabelled_share if unlabelled else 0,
            recipe.batch_size * recipe.accumulate * get_process_count(),
            recipe.seed,
        )
        self.steps_per_epoch = self.sampler.steps_per_epoch
        caches = self._load_caches(rows, features)
        self.reader = BatchReader(
            rows, self.sampler, recipe, features, rank=get_rank(), is_cached=bool(caches)
        )
        self.assembler = BatchAssembler(recipe, options.device, len(rows.samples), *caches)

    def load_steps(self, steps: Iterable[int]) -> Iterator[list[Any]]:
        worker_count = 0 if self.reader.is_cached else self.options.worker_count
        return loading.load_items(self.reader, steps, worker_count, self.options.device)

    def assemble_batch(self, host_batch: Any, size: int) -> Batch:
        return self.assembler(host_batch, size)

    def validate(self, engine: TrainingEngine) -> dict[str, float]:
        if not self.held_out:
            return {}
        return score_samples(
            create_result_model(self.config, engine),
            self.held_out,
            engine.device,
            engine.autocast_dtype,
            invent_stacks=self.recipe.invent_stacks,
        )

    def _run_teacher(
        self, samples: Sequence[Sample], unlabelled: Sequence[Path]
    ) -> tuple[list[Sample], NDArray[np.int8] | None]:
        recipe, options = self.recipe, self.options
        if not (recipe.teacher and (unlabelled or recipe.hint_weight)):
            return [], None
        dtype = get_autocast_dtype(recipe, options.device)
        teacher = Teacher(
            recipe.teacher, options.teacher_cache, options.device, dtype, progress=options.progress
        )
        paths = [*(sample.image for sample in samples), *unlabelled]
        features = (
            teacher.extract_features(paths, recipe.hint_channels) if recipe.hint_weight else None
        )
        return teacher.label_images(unlabelled), features

    def _load_caches(self, rows: RowReader, features: NDArray[np.int8] | None) -> list[Tensor]:
        """Nothing for a model with focal stacks, whose workers need the rows themselves."""
        options = self.options
        byte_count = len(rows) * rows.side**2 * 4 + (0 if features is None else features.nbytes)
        if byte_count > options.max_cache_bytes or "focal_stacks" in self.config.spec.inputs:
            return []
        return [
            loading.load_cache(source, worker_count, options.device, progress=options.progress)
            for source, worker_count in ((rows, options.worker_count), (features, 0))
            if source is not None
        ]


def create_result_model(config: Config, engine: TrainingEngine) -> SaliencyModel:
    """An ordinary model in eval mode, with the engine's result and any adapters merged."""
    tensors = merge_adapters(engine.compute_result())
    return load_model_from_state_dict(config, tensors, "the trained model").to(engine.device)
