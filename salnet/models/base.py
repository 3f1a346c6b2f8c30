"""The base class of all models: config, record, prediction and saving."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from salnet import checkpoints
from salnet.checkpoints.record import remove_scores
from salnet.errors import InputError
from salnet.models.inputs import validate_images, validate_light_fields
from salnet.models.integrity import check_unmodified
from salnet.registry import DEFAULT_INPUT_SIZE, Config, find_class_spec

if TYPE_CHECKING:
    from salnet.models.encoders import Encoder


class SaliencyModel(nn.Module):
    """A network that maps images (B, 3, H, W) in [0, 1] to saliency logits (B, 1, H, W).

    A subclass defines `forward`. With `register_model`, it can also be saved, loaded and trained.

    Attributes:
        config: the registered name and the constructor's keywords, which rebuild this model.
        record: how its weights were trained and what they score, if known.
    """

    config: Config
    record: dict[str, Any]
    encoder: Encoder  # optional

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__init__ = _capture_options(cls, cls.__init__)  # type: ignore[method-assign]

    def __init__(self) -> None:
        super().__init__()
        default = Config(type(self).__name__, {"input_size": DEFAULT_INPUT_SIZE}, registered=False)
        vars(self).setdefault("config", default)
        vars(self).setdefault("record", {})

    def forward_all(self, images: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Every supervised map as logits (B, 1, H, W). `final` is what `forward` returns."""
        return {"final": self(images, *args, **kwargs)}

    def predict_saliency(
        self, images: Tensor, focal_stacks: Tensor | None = None, valid: Tensor | None = None
    ) -> Tensor:
        """Probabilities (B, 1, H, W), computed at the model's input size. Differentiable.

        The inputs are those of `forward`, at any size and on any device. The result is on the
        device of `images`. The model's train or eval mode applies.
        """
        if focal_stacks is not None and "focal_stacks" not in self.config.spec.inputs:
            raise InputError(f"{self.config.name} takes no focal_stacks")
        if focal_stacks is None:
            images = validate_images(images)
        else:
            images = validate_light_fields(images, focal_stacks, valid)
        parameter = next(self.parameters(), images)
        size = (self.config.input_size,) * 2
        inputs = [_resize(images.to(parameter.device), size).to(parameter.dtype)]
        if focal_stacks is not None:
            slices = _resize(focal_stacks.flatten(0, 1).to(parameter.device), size)
            inputs.append(slices.unflatten(0, focal_stacks.shape[:2]).to(parameter.dtype))
            if valid is not None:
                inputs.append(valid.to(parameter.device))
        probabilities = _promote_to_float32(self(*inputs)).sigmoid()
        return _resize(probabilities, images.shape[-2:]).clamp(0, 1).to(images)

    def set_input_size(self, input_size: int) -> None:
        """Change the size that images are resized to. Scores of another size leave the record."""
        if (config := self.config.with_input_size(input_size)) != self.config:
            self.config, self.record = config, remove_scores(self.record)

    def save_pretrained(self, folder: str | Path, *, compact: bool = False) -> None:
        """Write config.json, model.safetensors and a model card into the directory `folder`.

        `compact` stores the large tensors as int8, at about a quarter of the size.
        """
        checkpoints.save(Path(folder), self._create_checkpoint(), compact=compact)

    def push_to_hub(
        self, repo_id: str, *, private: bool = True, compact: bool = False, token: str | None = None
    ) -> str:
        """Publish the checkpoint in a Hub repository, and return the commit's URL.

        With `private`, a new repository is private, and an existing public one is refused.
        """
        return checkpoints.push(
            repo_id, self._create_checkpoint(), private=private, compact=compact, token=token
        )

    def _create_checkpoint(self) -> checkpoints.Checkpoint:
        check_unmodified(self)
        return checkpoints.Checkpoint(self.config, self.state_dict(), self.record)


def _capture_options(model_class: type, initializer: Callable[..., None]) -> Callable[..., None]:
    """Wrap `__init__`, so that the outermost registered class's arguments become the config."""
    signature = inspect.signature(initializer)

    @functools.wraps(initializer)
    def initialize(self: SaliencyModel, /, *args: Any, **kwargs: Any) -> None:
        if "config" not in vars(self) and (spec := find_class_spec(model_class)):
            options = {}
            if "input_size" in kwargs and "input_size" not in signature.parameters:
                options["input_size"] = kwargs.pop("input_size")
            arguments = signature.bind(self, *args, **kwargs)
            arguments.apply_defaults()
            options.update(list(arguments.arguments.items())[1:])
            pretrained_encoder = options.pop("pretrained_encoder", False)
            vars(self)["config"] = Config.create(spec.name, options)
            vars(self)["record"] = {"pretrained_encoder": True} if pretrained_encoder else {}
        initializer(self, *args, **kwargs)

    return initialize


def _promote_to_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _resize(images: Tensor, size: tuple[int, ...]) -> Tensor:
    # Antialiasing matches Pillow's resizing, and has no half-precision kernel on a CPU.
    return F.interpolate(_promote_to_float32(images), size, mode="bilinear", antialias=True)
