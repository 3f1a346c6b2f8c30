"""A run that trains a saliency model: set-up, training, and saving the checkpoint."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from salnet import kernels
from salnet.checkpoints.adapters import ADAPTERS, merge_adapters
from salnet.data import Sample, find_samples
from salnet.data.depth import Near
from salnet.data.directories import list_image_files
from salnet.errors import ConfigError, InputError
from salnet.models import SaliencyModel
from salnet.models.construction import load_model_from_state_dict
from salnet.registry import Config
from salnet.training import adaptation, run_directory, schedule
from salnet.training.budget import create_budget
from salnet.training.distributed import describe_hardware, get_process_count, get_rank
from salnet.training.engine import TrainingEngine, filter_by_prefix
from salnet.training.initialization import create_initial_model
from salnet.training.objective import SaliencyObjective
from salnet.training.parameters import freeze_parameters
from salnet.training.recipe import Recipe
from salnet.training.report import plot_curves
from salnet.training.saliency_data import LoadingOptions, SaliencyData, create_result_model
from salnet.training.samples import compute_fingerprints, hash_files
from salnet.training.sampling import hold_out
from salnet.training.state import Progress, load_tensors, write_tensors
from salnet.training.trainer import Trainer
from salnet.zoo.factory import from_pretrained

# Each size is compiled once, so only a long run amortizes it. These thresholds are estimates.
_MIN_COMPILED_IMAGES, _MIN_COMPILED_MINUTES = 100_000, 3


@dataclass(frozen=True)
class DataSources:
    labelled: Path
    unlabelled: Path | None = None
    validation: Path | None = None
    near: Near | None = None


def train_saliency_model(
    recipe: Recipe,
    sources: DataSources,
    directory: Path,
    options: LoadingOptions,
    *,
    save_every: float,
    compile_step: bool | None,
) -> SaliencyModel:
    """Start or resume the run in `directory`, which the caller has locked."""
    saved = run_directory.find_saved_progress(directory)
    state = load_tensors(directory) if saved else {}
    model = _create_model(recipe, saved, state)
    config = model.config
    samples, held_out, fingerprints = _find_labelled_samples(recipe, config, sources)
    unlabelled = _find_unlabelled_images(recipe, config, sources)
    run = asdict(recipe) | fingerprints | {"processes": get_process_count()}
    run["unlabelled"] = hash_files(unlabelled) if unlabelled else ""
    if saved:
        run_directory.check_same_run(directory, saved, run)
        if run_directory.is_finished(directory):
            return from_pretrained(directory)
    progress = saved or Progress(run, config.name, config.options, model.record.get("training", []))

    data = SaliencyData(recipe, config, samples, held_out, unlabelled, options)
    budget = create_budget(recipe, data.sampler.count_steps(recipe.epochs), progress)
    if compile_step is None:
        compile_step = _is_worth_compiling(recipe, data)
    torch.manual_seed(recipe.seed)
    objective = SaliencyObjective(model, recipe, data.teacher_channels)
    engine = TrainingEngine(objective, recipe, options.device, compile_step=compile_step)
    if state:
        engine.load_state_dict(state)
    Trainer(engine, data, budget, progress, directory).run(
        save_every, show_progress=options.progress
    )

    result = create_result_model(config, engine)
    stage = _describe_stage(recipe, sources, data, progress, len(samples), len(unlabelled))
    result.record = {"training": [*progress.earlier, stage]}
    if get_rank() == 0:
        if recipe.lora_rank:
            trained = adaptation.select_trained_tensors(engine.compute_result())
            write_tensors(directory / ADAPTERS, trained, {"format": "pt"})
        plot_curves(directory, progress.log)
        result.save_pretrained(directory)
        run_directory.remove_temporary_files(directory)
    return result


def _create_model(recipe: Recipe, saved: Progress | None, state: dict[str, Any]) -> SaliencyModel:
    """The model in training mode. Mistakes in the recipe are refused before any data is read."""
    if saved:
        tensors = merge_adapters(filter_by_prefix(state, "model"))  # the engine loads them apart
        model = load_model_from_state_dict(
            Config.create(saved.model, saved.options), tensors, "the training state"
        )
    else:
        model = create_initial_model(recipe)
    if recipe.invent_stacks and "focal_stacks" not in model.config.spec.inputs:
        raise ConfigError(f"invent_stacks is for sri-net; {model.config.name} takes no stacks")
    if recipe.lora_rank:
        adaptation.add_adapters(model, recipe.lora_rank)
    if recipe.drop_path:
        adaptation.add_stochastic_depth(model, recipe.drop_path)
    freeze_parameters(model.train(), recipe)
    return model


def _find_labelled_samples(
    recipe: Recipe, config: Config, sources: DataSources
) -> tuple[list[Sample], list[Sample], dict[str, Any]]:
    """The training samples, the validation samples, and what identifies the former."""
    reads_stacks = "focal_stacks" in config.spec.inputs and not recipe.invent_stacks
    if sources.near and not reads_stacks:
        raise ConfigError("near is for a model that reads focal stacks, without invent_stacks")
    keywords: dict[str, Any] = {"light_field": reads_stacks, "near": sources.near}
    samples = find_samples(sources.labelled, "train", **keywords)
    fingerprints = compute_fingerprints(samples) | {"near": sources.near}
    if sources.validation is None:
        return *hold_out(samples, recipe.holdout), fingerprints
    held_out = find_samples(sources.validation, "val", **keywords)
    if shared := {s.image.resolve() for s in samples} & {s.image.resolve() for s in held_out}:
        raise InputError(f"{min(shared)} is in both the training data and the validation data")
    return hold_out(samples, 0)[0], held_out, fingerprints | {"holdout": 0}


def _find_unlabelled_images(recipe: Recipe, config: Config, sources: DataSources) -> list[Path]:
    if sources.unlabelled is None:
        return []
    if not (recipe.teacher and recipe.unlabelled_share):
        raise ConfigError("unlabelled images need a recipe with a teacher and an unlabelled_share")
    if "focal_stacks" in config.spec.inputs and not recipe.invent_stacks:
        raise ConfigError("unlabelled images have no focal stacks; set invent_stacks=true")
    if not (paths := list_image_files(sources.unlabelled)):
        raise InputError(f"{sources.unlabelled}: holds no images")
    return paths


def _is_worth_compiling(recipe: Recipe, data: SaliencyData) -> bool:
    size_count = len(schedule.get_sizes(data.phases))
    image_count = recipe.epochs * data.steps_per_epoch * recipe.batch_size * recipe.accumulate
    is_long = (
        recipe.minutes >= _MIN_COMPILED_MINUTES * size_count
        if recipe.minutes
        else image_count >= _MIN_COMPILED_IMAGES * size_count
    )
    has_fixed_shapes = data.reader.rows.samples[0].stack is None
    is_cuda = data.options.device.type == "cuda"
    return is_cuda and is_long and has_fixed_shapes and kernels.is_triton_usable()


def _describe_stage(
    recipe: Recipe,
    sources: DataSources,
    data: SaliencyData,
    progress: Progress,
    sample_count: int,
    unlabelled_count: int,
) -> dict[str, Any]:
    """What was really run, for the checkpoint's record. It names no path of this machine."""
    keys = asdict(recipe) | {
        k: Path(getattr(recipe, k)).name for k in ("init", "borrow", "teacher")
    }
    keys |= {
        "unlabelled_share": data.sampler.unlabelled_fraction,
        "holdout": progress.run["holdout"],
    }
    if recipe.minutes:
        keys["epochs"] = round(progress.step / data.steps_per_epoch, 2)
    if not (unlabelled_count or data.teacher_channels):
        keys["teacher"] = ""
    stage = {
        "recipe": keys,
        "data": sources.labelled.resolve().name,
        "samples": sample_count,
        "images_seen": progress.step * data.sampler.images_per_step,
        "minutes": round(progress.seconds / 60, 1),
        "hardware": describe_hardware(data.options.device),
    }
    if sources.unlabelled:
        stage["unlabelled_data"] = sources.unlabelled.resolve().name
        stage["unlabelled_samples"] = unlabelled_count
    if "mae" in (last_row := progress.log[-1] if progress.log else {}):
        scores = {key: round(last_row[key], 4) for key in ("s_measure", "mae")}
        stage["held_out"] = {"count": len(data.held_out), **scores}
    return stage
