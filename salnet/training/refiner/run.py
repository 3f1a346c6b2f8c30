"""A run that trains an edge refiner: set-up, training, and saving the checkpoint."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from salnet.checkpoints.refiner import REFINER_NAME, save_refiner
from salnet.data import find_samples
from salnet.errors import ConfigError
from salnet.layers import EdgeRefiner
from salnet.training import run_directory, schedule
from salnet.training.budget import create_budget
from salnet.training.distributed import describe_hardware, get_process_count, get_rank
from salnet.training.engine import TrainingEngine
from salnet.training.recipe import Recipe
from salnet.training.refiner.data import RefinerData, create_result_refiner
from salnet.training.refiner.loss import RefinerObjective
from salnet.training.refiner.options import RefinerOptions
from salnet.training.report import plot_curves
from salnet.training.saliency_data import LoadingOptions
from salnet.training.saliency_run import DataSources
from salnet.training.samples import check_samples, compute_fingerprints
from salnet.training.sampling import hold_out
from salnet.training.state import Progress, load_tensors
from salnet.training.trainer import Trainer
from salnet.zoo.factory import from_pretrained

_SUPPORTED_KEYS = (
    *("model", "options", "init", "epochs", "minutes", "phases", "batch_size", "accumulate"),
    *("optimizer", "lr", "weight_decay", "momentum", "clip", "warmup", "decay", "drop_after"),
    *("average", "blend", "precision", "holdout", "validations", "seed", "datasets", "data_terms"),
)


def train_refiner(
    recipe: Recipe,
    sources: DataSources,
    directory: Path,
    loading: LoadingOptions,
    *,
    save_every: float,
    compile_step: bool | None,
) -> EdgeRefiner:
    """Start or resume the run in `directory`, which the caller has locked."""
    options = RefinerOptions.from_dict(recipe.options)
    _check_settings(recipe, options, sources)
    saved = run_directory.find_saved_progress(directory)
    samples = find_samples(sources.labelled, "train")
    run = asdict(recipe) | compute_fingerprints(samples) | {"processes": get_process_count()}
    if saved:
        run_directory.check_same_run(directory, saved, run)
        if run_directory.is_finished(directory):
            return EdgeRefiner.from_pretrained(directory)
    torch.manual_seed(recipe.seed)
    refiner = EdgeRefiner(options.widths) if saved else _create_initial_refiner(recipe, options)
    progress = saved or Progress(run, REFINER_NAME, {}, refiner.record.get("training", []))

    network = from_pretrained(options.saliency_model)
    check_samples(samples, progress=loading.progress)
    samples, held_out = hold_out(samples, recipe.holdout)
    data = RefinerData(recipe, samples, held_out, network, loading)
    step_count = max(1, round(recipe.epochs * data.steps_per_epoch))
    objective = RefinerObjective(refiner.train())
    engine = TrainingEngine(objective, recipe, loading.device, compile_step=bool(compile_step))
    if saved:
        engine.load_state_dict(load_tensors(directory))
    trainer = Trainer(
        engine, data, create_budget(recipe, step_count, progress), progress, directory
    )
    trainer.run(save_every, show_progress=loading.progress)

    result = create_result_refiner(engine)
    stage = {"data": sources.labelled.resolve().name, "samples": len(samples)}
    stage |= _describe_stage(data, progress, loading.device)
    result.record = {"training": [*progress.earlier, stage]}
    if get_rank() == 0:
        plot_curves(directory, progress.log)
        save_refiner(directory, result)
        run_directory.remove_temporary_files(directory)
    return result


def _check_settings(recipe: Recipe, options: RefinerOptions, sources: DataSources) -> None:
    defaults = asdict(Recipe(model=REFINER_NAME))
    names = [k for k, v in asdict(recipe).items() if k not in _SUPPORTED_KEYS and v != defaults[k]]
    names += [name for name, value in asdict(sources).items() if value and name != "labelled"]
    if names:
        raise ConfigError(f"{REFINER_NAME} does not support {', '.join(names)}")
    if (size := max(schedule.get_sizes(recipe.phases), default=0)) > options.scene_size:
        raise ConfigError(f"a phase's size, {size}, exceeds scene_size={options.scene_size}")


def _create_initial_refiner(recipe: Recipe, options: RefinerOptions) -> EdgeRefiner:
    if not recipe.starts_from_checkpoint:
        return EdgeRefiner(options.widths)
    refiner = EdgeRefiner.from_pretrained(None if recipe.init == REFINER_NAME else recipe.init)
    if list(refiner.widths) != options.widths:
        raise ConfigError(f"{recipe.init} has widths {list(refiner.widths)}, not {options.widths}")
    return refiner


def _describe_stage(data: RefinerData, progress: Progress, device: torch.device) -> dict[str, Any]:
    """What was really run, for the checkpoint's record. It names no path of this machine."""
    keys = {key: value for key, value in asdict(data.recipe).items() if key in _SUPPORTED_KEYS}
    options = asdict(data.options) | {"saliency_model": Path(data.options.saliency_model).name}
    keys |= {"init": Path(data.recipe.init).name, "options": options}
    keys["epochs"] = round(progress.step / data.steps_per_epoch, 2)
    stage = {
        "recipe": keys,
        "crops_seen": progress.step * data.crops_per_step,
        "minutes": round(progress.seconds / 60, 1),
        "hardware": describe_hardware(device),
    }
    if data.validation_sampler:
        count = len(data.validation_sampler.scenes)
        stage["held_out"] = {"count": count, "mae": round(progress.log[-1]["mae"], 4)}
    return stage
