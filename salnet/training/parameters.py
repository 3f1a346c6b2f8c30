"""Which parameters train, at which learning rate, and with which optimizer."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import torch
from torch import nn

from salnet.errors import ConfigError
from salnet.training.recipe import Recipe

_BLOCK_NAME = re.compile(r"trunk\.(blocks\.\d+|layer\d+|(stages|layers)[._]\d+)")


def freeze_parameters(model: nn.Module, recipe: Recipe) -> None:
    """Apply `freeze` and `freeze_norms` to a model that is in training mode."""
    parameters = dict(model.named_parameters())
    for pattern in recipe.freeze:
        if not (names := [name for name in parameters if fnmatchcase(name, str(pattern))]):
            raise ConfigError(f"freeze pattern {pattern!r} matches no parameter of this model")
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise ConfigError("freeze leaves no parameter to train")
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and (
            recipe.freeze_norms or not any(p.requires_grad for p in module.parameters())
        ):
            module.eval()


def compute_peak_lrs(names: Iterable[str], recipe: Recipe) -> dict[str, float]:
    """`lr`, or in a timm network `encoder_lr` times `layer_decay` for each block that follows.

    Parameters outside any block count with the block before them, or as one block before the first.
    """
    peak_lrs, depths, blocks = dict.fromkeys(names, recipe.lr), {}, dict[str, int]()
    depth = 0
    for name in peak_lrs:
        if "encoder.trunk." not in name:
            depth = 0
            continue
        if match := _BLOCK_NAME.search(name):
            depth = blocks.setdefault(match[1], len(blocks) + 1)
        depths[name] = depth
    return peak_lrs | {
        name: recipe.encoder_lr * recipe.layer_decay ** (len(blocks) - depth)
        for name, depth in depths.items()
    }


def create_optimizer(
    parameters: Mapping[str, nn.Parameter], recipe: Recipe
) -> torch.optim.Optimizer:
    """An optimizer of the trainable parameters. Each group holds its `peak_lr`."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, peak_lr in compute_peak_lrs(parameters, recipe).items():
        if (parameter := parameters[name]).requires_grad:
            is_exempt = recipe.optimizer == "adamw" and parameter.ndim < 2
            weight_decay = 0 if is_exempt else recipe.weight_decay
            groups.setdefault((peak_lr, weight_decay), []).append(parameter)
    specs = [{"params": p, "peak_lr": lr, "weight_decay": wd} for (lr, wd), p in groups.items()]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(specs, momentum=recipe.momentum)
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(specs, alpha=recipe.momentum)
    return torch.optim.AdamW(specs, betas=(recipe.momentum, 0.99), fused=True)
