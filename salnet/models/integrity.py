"""Verifying that a model's config rebuilds that model, since a checkpoint holds no code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from timm.layers import DropPath
from torch import nn

from salnet.errors import CheckpointError
from salnet.models.construction import (
    construct_skeleton,
    find_state_dict_problems,
    load_model_from_state_dict,
)
from salnet.models.encoders.timm_networks import match_encoder_layout

if TYPE_CHECKING:
    from salnet.models.base import SaliencyModel

_IDENTITY_IN_EVAL = (nn.Dropout, nn.Dropout2d, DropPath)
_TRAINING_ATTRIBUTES = {"training", "momentum", "grad_checkpointing"}
_COMPARED_TYPES = (bool, int, float, str, tuple, list, type(None))
_MAX_PROBE_SIZE = 256


def find_modification(model: SaliencyModel) -> str:
    """How `model` differs from what its config and state dict rebuild, or an empty string."""
    if not model.config.registered or type(model) is not model.config.spec.get_model_class():
        return f"its class {type(model).__name__} is not registered"
    state_dict = model.state_dict()
    with match_encoder_layout(state_dict):
        skeleton = construct_skeleton(model.config)
    if problems := find_state_dict_problems(state_dict, skeleton.state_dict(), check_values=False):
        return problems
    actual, expected = (dict(m.named_modules(remove_duplicate=False)) for m in (model, skeleton))
    suspects = []
    for name in expected | actual:
        # An added or removed module without tensors may never be called.
        if name not in actual or name not in expected:
            suspects.append(f"{name} was added or removed")
        elif _get_eval_type(actual[name]) is not _get_eval_type(expected[name]):
            type_names = [type(modules[name]).__name__ for modules in (actual, expected)]
            return f"{name} is a {type_names[0]}, not a {type_names[1]}"
        elif change := _find_attribute_change(actual[name], expected[name]):
            suspects.append(f"{name or 'the model'} has {change}")
    return suspects[0] if suspects and not _gives_same_logits(model) else ""


def check_unmodified(model: SaliencyModel) -> None:
    if modification := find_modification(model):
        raise CheckpointError(
            f"cannot save this model, because it would load as another network: {modification}. "
            "Define it in the __init__ and forward of a SaliencyModel subclass, and decorate that "
            'class with @salnet.register_model("my-net")'
        )


def _get_eval_type(module: nn.Module) -> type:
    if type(module) in _IDENTITY_IN_EVAL:
        return nn.Identity
    # SyncBatchNorm replaces these in distributed training, and computes the same in eval mode.
    is_batch_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
    if is_batch_norm and type(module).__module__.startswith(("torch.nn.", "timm.layers.")):
        return nn.SyncBatchNorm
    return type(module)


def _find_attribute_change(actual: nn.Module, expected: nn.Module) -> str:
    """A change that may affect the output, unless it is a logger's hook or a counter, say."""
    if actual._forward_hooks or actual._forward_pre_hooks:
        return "a forward hook"
    for key, value in vars(actual).items():
        if key not in vars(expected):
            if callable(value) and hasattr(type(actual), key) and key != "_compiled_call_impl":
                return f"its {key} method replaced"
        elif _is_compared(key, value) and repr(value) != repr(vars(expected)[key]):
            return f"{key}={value!r}, not {vars(expected)[key]!r}"
    return ""


def _is_compared(key: str, value: Any) -> bool:
    return key not in _TRAINING_ATTRIBUTES and (
        isinstance(value, _COMPARED_TYPES) or callable(value)
    )


@torch.no_grad()
def _gives_same_logits(model: SaliencyModel) -> bool:
    state_dict = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
    rebuilt = load_model_from_state_dict(model.config, state_dict, "the model")
    parameter = next(model.parameters(), torch.empty(0))
    size = min(model.config.input_size, _MAX_PROBE_SIZE)
    images = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0)).to(parameter)
    inputs = (images, images[:, None])[: len(model.config.spec.inputs)]
    modes = {module: module.training for module in model.modules()}
    try:
        actual, expected = model.eval()(*inputs), rebuilt.to(parameter)(*inputs)
    finally:
        for module, training in modes.items():
            module.training = training
    rtol = max(1e-3, 8 * torch.finfo(expected.dtype).eps)
    atol = rtol * expected.abs().median().item()
    return actual.shape == expected.shape and actual.to(expected).allclose(expected, rtol, atol)
