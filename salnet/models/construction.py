"""Constructing a model from its config, with new weights or with a state dict."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from salnet.errors import CheckpointError, ConfigError
from salnet.models.encoders.timm_networks import match_encoder_layout
from salnet.models.encoders.vit import UNUSED_KEY_PATTERN
from salnet.registry import Config

if TYPE_CHECKING:
    from salnet.models.base import SaliencyModel

_MAX_REPORTED_PROBLEMS = 3


def construct_model(config: Config, *, pretrained_encoder: bool = False) -> SaliencyModel:
    model_class = config.spec.get_model_class()
    parameters = inspect.signature(model_class).parameters
    keywords: dict[str, Any] = {k: v for k, v in config.options.items() if k in parameters}
    if "pretrained_encoder" in parameters:
        keywords["pretrained_encoder"] = pretrained_encoder
    elif pretrained_encoder:
        raise ConfigError(f"{config.name} has no pretrained_encoder keyword")
    model = model_class(**keywords)
    model.config = config  # a class can be registered under several names
    return model


def construct_skeleton(config: Config) -> SaliencyModel:
    """The model of `config` on the meta device, where its tensors take no memory."""
    with torch.random.fork_rng([]):
        try:
            with torch.device("meta"):
                return construct_model(config)
        except RuntimeError:  # the constructor reads a tensor's values
            return construct_model(config)


def load_model_from_state_dict(
    config: Config, tensors: Mapping[str, Tensor], origin: str
) -> SaliencyModel:
    """The model of `config` with exactly these tensors, in eval mode, or a `CheckpointError`."""
    try:
        # Shapes are compared first, so a config cannot allocate more than its weights hold.
        with match_encoder_layout(tensors):
            model = construct_skeleton(config)
    except ConfigError as error:
        raise CheckpointError(f"{origin}: {error}") from error
    expected = model.state_dict()
    tensors = {k: t for k, t in tensors.items() if k in expected or not UNUSED_KEY_PATTERN.match(k)}
    if problems := find_state_dict_problems(tensors, expected):
        raise CheckpointError(f"{origin}: the weights do not fit {config.name}: {problems}")
    # Assigning avoids a copy, but would untie shared parameters and skip unstored tensors.
    assign = config.spec.bundled and not _has_unstored_tensors(model, expected)
    if not assign:
        with torch.random.fork_rng([]), match_encoder_layout(tensors):
            model = construct_model(config)
    tensors = {name: tensors[name].to(tensor.dtype) for name, tensor in expected.items()}
    model.load_state_dict(tensors, assign=assign)
    return model.eval()


def find_state_dict_problems(
    actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], *, check_values: bool = True
) -> str:
    """A description of the first mismatches, or an empty string."""
    problems = [f"{name} is unexpected" for name in actual if name not in expected]
    for name, expected_tensor in expected.items():
        if (tensor := actual.get(name)) is None:
            problems.append(f"{name} is missing")
        elif tensor.shape != expected_tensor.shape:
            problems.append(f"{name} is {tuple(tensor.shape)}, not {tuple(expected_tensor.shape)}")
        elif tensor.is_floating_point() != expected_tensor.is_floating_point():
            problems.append(f"{name} is {tensor.dtype}")
        elif check_values and not _is_finite(tensor):
            problems.append(f"{name} is not finite")
    if (excess := len(problems) - _MAX_REPORTED_PROBLEMS) > 0:
        problems[_MAX_REPORTED_PROBLEMS:] = [f"and {excess} more"]
    return "; ".join(problems)


def _is_finite(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or not tensor.numel():
        return True
    return all(bound.isfinite() for bound in tensor.float().aminmax())  # NaN propagates to both


def _has_unstored_tensors(model: SaliencyModel, state_dict: Mapping[str, Tensor]) -> bool:
    attributes = (value for module in model.modules() for value in vars(module).values())
    return any(isinstance(value, Tensor) for value in attributes) or any(
        name not in state_dict for name, _ in model.named_buffers()
    )
