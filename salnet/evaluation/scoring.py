"""Scoring one method on one dataset, on every core."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from salnet._internal.progress import create_progress_bar
from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.data import Sample, read_map, read_mask, read_sample
from salnet.data.alignment import check_alignment, have_equal_aspect
from salnet.data.decoding import get_orientation, open_file
from salnet.data.directories import IMAGE_SUFFIXES, check_matching_stems, index_by_stem
from salnet.data.layout import enter_split_directory, index_split
from salnet.data.masks import resize_map
from salnet.errors import InputError
from salnet.evaluation.datasets import EvaluationDataset, find_dataset
from salnet.evaluation.processes import CHUNK_SIZE, is_fork_safe, map_in_processes
from salnet.metrics import Evaluator
from salnet.synthesis.stacks import with_synthetic_stack

if TYPE_CHECKING:
    from salnet.inference import Prediction, Predictor

Map = NDArray[Any]
Pair = tuple[Map, NDArray[np.bool_]]
_MAX_WORKER_COUNT = 16


@dataclass
class Result:
    """The scores of one method on one dataset."""

    method: str
    dataset: str
    evaluator: Evaluator
    masks: dict[str, Path]
    load_map: Callable[[str], Map]
    """Reads or predicts the map of a stem again, for a sheet of the worst cases."""
    per_image: dict[str, dict[str, float]] = field(default_factory=dict)
    images: Path | None = None
    """The directory of the dataset's images, if known."""
    dataset_index: int = 0
    """The dataset's position in tables and plots."""

    def scores(self) -> dict[str, float]:
        """`Evaluator.compute()`, plus `count`."""
        return self.evaluator.compute() | {"count": self.evaluator.count}


def list_dataset_names(results: Iterable[Result]) -> list[str]:
    ordered = sorted(results, key=lambda result: result.dataset_index)
    return list(dict.fromkeys(result.dataset for result in ordered))


def score_maps(
    maps: str | Path, masks: str | Path, *, weighted_f: bool = True, progress: bool = True
) -> Result:
    """Score a directory of maps. Every mask needs a map of its stem; other maps are ignored."""
    return score_map_directory(Path(maps), find_dataset(Path(masks), "test"), weighted_f, progress)


def score_map_directory(
    directory: Path, dataset: EvaluationDataset, weighted_f: bool, progress: bool
) -> Result:
    maps, images = _index_maps(directory, dataset), {}
    with suppress(InputError):  # the images serve only to check the masks' orientation
        images = dataset.images

    def load_map(stem: str) -> Map:
        return read_map(maps[stem])

    def read_pair(stem: str) -> Pair:
        values, mask_path = load_map(stem), dataset.masks[stem]
        if stem in images and _has_orientation(images[stem]):
            return values, read_sample(Sample(stem, images[stem], mask_path))[1]
        mask = read_mask(mask_path)
        _check_not_transposed(values, mask, maps[stem], mask_path)
        return values, mask

    result = Result(directory.name, dataset.name, Evaluator(weighted_f), dataset.masks, load_map)
    result.images = dataset.image_directory
    return _accumulate_scores(result, read_pair, list(dataset.masks), progress)


def score_model(
    predictor: Predictor,
    samples: Sequence[Sample],
    *,
    weighted_f: bool = True,
    invent_stacks: bool = False,
    progress: bool = True,
) -> Result:
    """Score a model's maps in eight bits, exactly as if `salnet predict` had saved them.

    With `invent_stacks`, a light-field model gets stacks synthesized from the images and masks.
    """
    config, sample_by_stem = predictor.config, {sample.name: sample for sample in samples}

    def predict_samples(selected: Iterable[Sample]) -> Iterator[Prediction]:
        if invent_stacks and "focal_stacks" in config.spec.inputs:
            selected = (with_synthetic_stack(sample, config.input_size) for sample in selected)
        return predictor.stream((sample.image, sample.stack) for sample in selected)

    def load_map(stem: str) -> Map:
        return np.asarray(next(predict_samples([sample_by_stem[stem]])).map())

    def read_pair(item: tuple[Path, Prediction]) -> Pair:
        mask_path, prediction = item
        mask = read_mask(mask_path)
        check_alignment(prediction.picture, mask, str(mask_path))
        return np.asarray(prediction.map()), mask

    masks = {stem: sample.mask for stem, sample in sample_by_stem.items()}
    result = Result(config.name, "", Evaluator(weighted_f), masks, load_map)
    items = zip(masks.values(), predict_samples(sample_by_stem.values()), strict=True)
    return _accumulate_scores(result, read_pair, items, progress)


def _accumulate_scores[Item](
    result: Result, read_pair: Callable[[Item], Pair], items: Iterable[Item], progress: bool
) -> Result:
    """Add the scores of `items`, one for each of `result.masks`, to `result`."""

    def score_item(item: Item) -> tuple[Evaluator, dict[str, float]]:
        values, mask = read_pair(item)
        evaluator = Evaluator(result.evaluator.weighted_f)
        return evaluator, evaluator.update(resize_map(values, mask.shape), mask).compute()

    worker_count = min(get_cpu_count(), _MAX_WORKER_COUNT)
    process_count = min(worker_count, len(result.masks) // CHUNK_SIZE)
    if isinstance(items, list) and process_count > 1 and is_fork_safe():
        scored_items = map_in_processes(score_item, items, process_count)
    else:
        scored_items = map_in_order(score_item, items, worker_count, 4 * worker_count)
    bar = create_progress_bar(
        scored_items, enabled=progress, desc=result.method, total=len(result.masks)
    )
    for stem, (evaluator, scores) in zip(result.masks, bar, strict=True):
        result.evaluator.merge(evaluator)
        result.per_image[stem] = scores
    return result


def _index_maps(directory: Path, dataset: EvaluationDataset) -> dict[str, Path]:
    maps = index_split(directory, None)
    if not dataset.masks.keys() <= maps.keys():
        directory = enter_split_directory(directory, dataset.split)
        maps = index_split(directory, None)
        # For 1.bmp beside 1.jpg, `salnet predict` writes 1.bmp.png and 1.jpg.png.
        parts = ((*os.path.splitext(stem), path) for stem, path in maps.items())
        maps |= index_by_stem(
            (stem, path)
            for stem, suffix, path in parts
            if suffix.lower() in IMAGE_SUFFIXES and stem in dataset.masks and stem not in maps
        )
    check_matching_stems(dataset.masks, maps, f"no map in {directory}")
    return maps


def _has_orientation(path: Path) -> bool:
    """Whether the header of a readable image has an EXIF orientation."""
    with suppress(InputError), open_file(path) as image:
        # Without the chunk in its header, Pillow would decode a PNG to look for it.
        return (image.format != "PNG" or "exif" in image.info) and get_orientation(image) != 1
    return False


def _check_not_transposed(values: Map, mask: Map, map_path: Path, mask_path: Path) -> None:
    """A map of any other size is resized, since many methods save theirs at the network's size."""
    if have_equal_aspect(values.shape[::-1], mask.shape) and not have_equal_aspect(
        values.shape, mask.shape
    ):
        raise InputError(
            f"{mask_path}: is {mask.shape[1]}×{mask.shape[0]}, but {map_path} is "
            f"{values.shape[1]}×{values.shape[0]}; one of them ignores the image's EXIF orientation"
        )
