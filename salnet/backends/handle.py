"""A model to run, described without loading it: the ONNX backends may never need torch."""

from __future__ import annotations

import copy
import os
import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from salnet.checkpoints.directory import WEIGHTS, Checkpoint, get_current_record, read_config
from salnet.checkpoints.record import compute_file_hash, compute_weights_hash, remove_scores
from salnet.errors import CheckpointError, ConfigError
from salnet.registry import Config
from salnet.zoo import sources
from salnet.zoo.factory import from_pretrained

if TYPE_CHECKING:
    from torch import nn


@dataclass
class ModelHandle:
    """A checkpoint directory, or a private copy of a built model. It can be pickled."""

    config: Config
    record: dict[str, Any]
    weights_hash: str | None
    directory: Path | None = None
    _module: nn.Module | None = None

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def input_size(self) -> int:
        """The side of the square that images are resized to."""
        return self.config.input_size

    @property
    def takes_focal_stack(self) -> bool:
        return "focal_stacks" in self.config.spec.inputs

    @property
    def is_bundled(self) -> bool:
        """Whether the checkpoint is one of those in the package."""
        return (
            self.directory is not None
            and self.directory.parent == sources.BUNDLED_WEIGHTS_DIRECTORY.resolve()
        )

    @cached_property
    def runs_only_salnet_code(self) -> bool:
        """Whether the config and the weights determine the network. A user's code can change."""
        if self.directory is not None or not self.config.spec.bundled:
            return self.config.spec.bundled
        from salnet.models.integrity import find_modification

        return not find_modification(cast(Any, self.load()))

    def load(self) -> nn.Module:
        """The model in float32 and eval mode, on the CPU. It is shared: copy it to modify it."""
        if self._module is None:
            assert self.directory is not None
            module = _prepare_module(from_pretrained(self.directory, input_size=self.input_size))
            if hash_weights_file(self.directory) != self.weights_hash:
                raise CheckpointError(f"{self.directory}: has changed since it was opened")
            self._module = module
        return self._module

    def __getstate__(self) -> dict[str, Any]:
        # As bytes, since multiprocessing would pass a file descriptor for each tensor.
        return vars(self) | {"_module": pickle.dumps(None if self.is_bundled else self._module)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _module=pickle.loads(state["_module"]))


def resolve_model(
    model: sources.Source | nn.Module, revision: str | None = None, input_size: int | None = None
) -> ModelHandle:
    """Locate or download a checkpoint and read its config, or copy a built model."""
    if isinstance(model, str | os.PathLike):
        directory = sources.resolve_checkpoint(model, revision)
        handle = ModelHandle(
            *read_config(directory), hash_weights_file(directory), directory.resolve()
        )
    else:
        handle = _copy_model(model, input_size)
    if input_size is not None and input_size != handle.input_size:
        handle.config = handle.config.with_input_size(input_size)
        handle.record = remove_scores(handle.record)
    return handle


def hash_weights_file(directory: Path) -> str | None:
    """The SHA-256 of a checkpoint's weights file, or None if it has none."""
    if not (directory / WEIGHTS).is_file():
        return None
    return compute_file_hash(directory / WEIGHTS)


def _copy_model(model: nn.Module, input_size: int | None) -> ModelHandle:
    from torch import nn

    if not isinstance(model, nn.Module):
        raise ConfigError(
            "model must be a zoo name, a directory, a Hub repository or a torch.nn.Module, "
            f"not a {type(model).__name__}"
        )
    config: Any = getattr(model, "config", None)
    if isinstance(config, Config):
        checkpoint = Checkpoint(config, model.state_dict(), getattr(model, "record", {}))
        record = get_current_record(checkpoint)
    elif input_size is None:
        raise ConfigError(
            f"{type(model).__name__} is not a salnet model, so it needs input_size: the side of "
            "the square images that it takes"
        )
    else:
        config = Config(type(model).__name__, {"input_size": None}, registered=False)
        record = {}
    module = _prepare_module(copy.deepcopy(model))
    return ModelHandle(config, record, compute_weights_hash(module.state_dict()), None, module)


def _prepare_module(module: nn.Module) -> nn.Module:
    module.float().cpu().requires_grad_(False).eval()
    return module
