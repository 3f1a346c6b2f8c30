"""Scoring several methods on several datasets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from salnet.data.datasets import pair_samples
from salnet.data.depth import NEAR_CHOICES, Near
from salnet.data.layout import SPLITS, Split
from salnet.errors import ConfigError, InputError, check_choice
from salnet.evaluation.datasets import EvaluationDataset, find_dataset
from salnet.evaluation.methods import (
    Method,
    create_predictor,
    is_checkpoint_directory,
    is_map_directory,
    label_methods,
)
from salnet.evaluation.recording import record_scores
from salnet.evaluation.scoring import Result, score_map_directory, score_model

if TYPE_CHECKING:
    from salnet.inference import Predictor


def evaluate(
    methods: Sequence[Method] | Mapping[str, Method],
    masks: str | Path,
    *,
    datasets: Sequence[str] = (),
    split: Split = "test",
    images: str | Path | None = None,
    weighted_f: bool = True,
    invent_stacks: bool = False,
    near: Near | None = None,
    input_size: int | None = None,
    device: str | None = None,
    backend: str = "torch",
    calibration: str | Path | None = None,
    record: str | None = None,
    progress: bool = True,
) -> list[Result]:
    """Score every method on every dataset.

    Args:
        methods: directories of maps, zoo names, checkpoint directories, Hub repositories,
            `nn.Module`s and `Predictor`s; or a mapping from labels to those.
        masks: a directory of masks, or a dataset that holds one.
        datasets: subdirectories of `masks`, of `images`, and of each directory of maps. A
            directory of maps that lacks one has no result for it.
        split: the split to score, in a dataset that has several.
        images: the directory of images, if it is not in the dataset or beside the masks.
        invent_stacks: give light-field models stacks synthesized from the images and their masks.
        near: give light-field models stacks rendered from the dataset's depth maps, in which near
            points are "bright" or "dark".
        input_size, device, backend, calibration: as for `Predictor`. They apply to each model that
            is not already one.
        record: a note on the test set. With it, the scores go into each model's config and card.
    """
    labeled_methods = label_methods(methods)
    check_choice("split", split, SPLITS)
    if near is not None:
        check_choice("near", near, NEAR_CHOICES)
        if invent_stacks:
            raise ConfigError("near and invent_stacks each make the focal stacks; pass only one")
    if record is not None:
        _check_recordable(list(labeled_methods.values()), backend, input_size)
    dataset_by_subdirectory = {
        name: find_dataset(Path(masks, name), split, Path(images, name) if images else None, name)
        for name in ([datasets] if isinstance(datasets, str) else datasets) or [""]
    }
    _check_coverage(list(labeled_methods.values()), list(dataset_by_subdirectory))
    options = {
        "input_size": input_size,
        "device": device,
        "backend": backend,
        "calibration": calibration,
    }

    results = []
    for label, method in labeled_methods.items():
        predictor = None if is_map_directory(method) else create_predictor(method, **options)
        for index, (subdirectory, dataset) in enumerate(dataset_by_subdirectory.items()):
            if predictor is not None:
                result = _score_predictor(
                    predictor, dataset, near, invent_stacks, weighted_f, progress
                )
            elif (maps := Path(method, subdirectory)).is_dir():
                result = score_map_directory(maps, dataset, weighted_f, progress)
            else:
                continue
            result.method, result.dataset_index = label, index
            results.append(result)
            if record is not None:
                record_scores(Path(method), result, dataset, record)
    return results


def _score_predictor(
    predictor: Predictor,
    dataset: EvaluationDataset,
    near: Near | None,
    invent_stacks: bool,
    weighted_f: bool,
    progress: bool,
) -> Result:
    if dataset.image_directory is None:
        raise InputError(
            f"{dataset.mask_directory}: found no images beside it for {predictor.config.name}; "
            "name their directory with --images"
        )
    takes_stacks = "focal_stacks" in predictor.config.spec.inputs
    invent_stacks &= takes_stacks
    samples = pair_samples(
        dataset.image_directory,
        dataset.images,
        dataset.masks,
        light_field=takes_stacks and not invent_stacks,
        near=near if takes_stacks else None,
    )
    result = score_model(
        predictor, samples, weighted_f=weighted_f, invent_stacks=invent_stacks, progress=progress
    )
    # Such stacks are derived from the masks, so their scores are not comparable with others.
    result.dataset = dataset.name + (" with invented stacks" if invent_stacks else "")
    result.images = dataset.image_directory
    return result


def _check_recordable(methods: list[Method], backend: str, input_size: int | None) -> None:
    from salnet.backends.registry import BACKENDS

    if not all(map(is_checkpoint_directory, methods)):
        raise ConfigError("scores can be recorded only in checkpoint directories")
    if (backend in BACKENDS and BACKENDS[backend].quantized) or input_size is not None:
        raise ConfigError(
            "scores in int8 or at another input_size are not the checkpoint's own, "
            "and cannot be recorded"
        )


def _check_coverage(methods: list[Method], subdirectories: list[str]) -> None:
    """A table may have gaps, but an empty row or column is a wrong path."""
    if not methods:
        raise ConfigError("methods is empty; pass at least one directory of maps or one model")
    covered = set()
    for method in methods:
        names = [
            name
            for name in subdirectories
            if not is_map_directory(method) or Path(method, name).is_dir()
        ]
        if not names:
            raise InputError(f"{method}: has no subdirectory named {' or '.join(subdirectories)}")
        covered.update(names)
    if missing := [name for name in subdirectories if name not in covered]:
        raise InputError(f"no directory of maps has a subdirectory named {' or '.join(missing)}")
