"""Building a run's data, and interrupting a run."""

import pytest
import torch

from salnet.data import find_samples
from salnet.registry import Config
from salnet.training import train
from salnet.training.engine import TrainingEngine
from salnet.training.saliency_data import LoadingOptions, SaliencyData

CPU = torch.device("cpu")
SMALL_OPTIONS = {"encoder": "test_resnet", "width": 4, "input_size": 64, "fcb": False, "stages": 1}


class InterruptionError(Exception):
    pass


def create_data(recipe, root, *, unlabelled=(), max_cache_bytes=1e9, device=CPU):
    config = Config.create(recipe.model, {"input_size": 64})
    light_field = recipe.model == "sri-net" and not recipe.invent_stacks
    samples = find_samples(root, "train", light_field=light_field)
    options = LoadingOptions(device, 0, max_cache_bytes, root / "teacher-cache", False)
    return SaliencyData(recipe, config, samples, [], unlabelled, options)


def load_batch(data, step=0, size=64):
    torch.manual_seed(0)
    return data.assemble_batch(next(data.load_steps([step]))[0], size)


def train_until_step(stop_step, *args, **options):
    """Run `train`, saving every step, and stop it before step `stop_step`."""
    take_step = TrainingEngine.step

    def take_step_or_stop(engine, batches, lr_factor, step):
        if step >= stop_step:
            raise InterruptionError
        return take_step(engine, batches, lr_factor, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingEngine, "step", take_step_or_stop)
        with pytest.raises(InterruptionError):
            train(*args, device="cpu", save_every=0, **options)


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)
