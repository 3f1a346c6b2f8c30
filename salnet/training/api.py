"""`train` and `train_zoo`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from salnet._internal.devices import resolve_device
from salnet._internal.threads import get_cpu_count
from salnet.checkpoints.refiner import REFINER_NAME
from salnet.data.depth import Near
from salnet.errors import check_range
from salnet.layers import EdgeRefiner
from salnet.models import SaliencyModel
from salnet.training.distributed import get_rank, join_process_group, wait_for_processes
from salnet.training.loading import get_default_cache_bytes
from salnet.training.recipe import Recipe, load_recipe
from salnet.training.refiner.run import train_refiner
from salnet.training.run_directory import TEACHER_CACHE, lock_directory, remove_temporary_files
from salnet.training.saliency_data import LoadingOptions
from salnet.training.saliency_run import DataSources, train_saliency_model

ZOO_RECIPES = ("lc3net-dinov2-large", "lc3net", "lc3net-dinov2", "lc3net-lite", "sri-net")


def train(
    recipe: Recipe,
    data: str | Path,
    output: str | Path,
    *,
    unlabelled: str | Path | None = None,
    val_data: str | Path | None = None,
    near: Near | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    cache_limit: float | None = None,
    teacher_cache: str | Path | None = None,
    compile: bool | None = None,
    save_every: float = 120,
    progress: bool = True,
) -> SaliencyModel | EdgeRefiner:
    """Train by `recipe` on the dataset in `data`, and save the checkpoint in `output`.

    If `output` holds the state of the same run, that run is resumed. Under `torchrun`, every
    process makes the same call.

    Args:
        unlabelled: a directory of images without masks, which the recipe's teacher labels.
        val_data: a dataset to validate on, in place of the recipe's `holdout`.
        near: train on stacks rendered from depth maps in which near is "bright" or "dark".
        workers: processes that read data; by default none on a CPU, and up to 8 otherwise.
        cache_limit: gigabytes of the device's memory for decoded images and teacher features;
            by default 4 on a CPU, and a quarter of a GPU. Larger data is decoded at each step.
        teacher_cache: a directory that keeps the teacher's outputs for other runs. By default
            they are in `output` until the run ends.
        compile: use `torch.compile`; by default for a long run on a GPU.
        save_every: seconds between saves of the state.
        progress: show progress bars, if standard error is a terminal.
    """
    directory = Path(output)
    optional_paths = [None if path is None else Path(path) for path in (unlabelled, val_data)]
    sources = DataSources(Path(data), optional_paths[0], optional_paths[1], near)
    with join_process_group(resolve_device(device)) as device, torch.random.fork_rng([]):
        if workers is None:
            workers = 0 if device.type == "cpu" else min(8, get_cpu_count())
        check_range("workers", workers, 0, 1024, integer=True)
        if cache_limit is not None:
            check_range("cache_limit", cache_limit, 0.0, 1e6)
        options = LoadingOptions(
            device,
            workers,
            get_default_cache_bytes(device) if cache_limit is None else cache_limit * 1e9,
            Path(teacher_cache or directory / TEACHER_CACHE),
            progress and get_rank() == 0,
        )
        run_training = train_refiner if recipe.model == REFINER_NAME else train_saliency_model
        with lock_directory(directory) if get_rank() == 0 else nullcontext():
            model = run_training(
                recipe, sources, directory, options, save_every=save_every, compile_step=compile
            )
            wait_for_processes()
        return model


def train_zoo(
    data: str | Path,
    output: str | Path,
    *,
    unlabelled: str | Path | None = None,
    overrides: dict[str, Any] | None = None,
    **options: Any,
) -> dict[str, Path]:
    """Train every bundled model in order, each in `output/<name>`, and return those directories.

    The first is the `teacher` of the others, and `borrow` names this call's result. `overrides`
    apply to every recipe, and `options` are those of `train`. Repeat the call to resume it.
    """
    directories = {name: Path(output) / name for name in ZOO_RECIPES}
    recipes = [load_recipe(name, **overrides or {}) for name in ZOO_RECIPES]
    options["teacher_cache"] = options.get("teacher_cache") or Path(output) / TEACHER_CACHE
    with join_process_group(resolve_device(options.pop("device", None))) as device:
        for recipe, directory in zip(recipes, directories.values(), strict=True):
            teacher = recipe.teacher and str(directories[ZOO_RECIPES[0]])
            borrow = str(directories.get(recipe.borrow, recipe.borrow))
            recipe = replace(recipe, teacher=teacher, borrow=borrow)
            images = unlabelled if teacher else None
            train(recipe, data, directory, unlabelled=images, device=device, **options)
            torch.compiler.reset()  # frees the CUDA graphs of the finished run
        if get_rank() == 0:
            remove_temporary_files(Path(output))
    return directories
