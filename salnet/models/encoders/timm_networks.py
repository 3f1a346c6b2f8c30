"""Inspecting and creating timm networks by name."""

import difflib
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import VisionTransformer

from salnet.errors import CheckpointError

# In salnet 0.1, a transformer of any class but VisionTransformer gave four levels of one stride.
uses_single_stride_levels = ContextVar("uses_single_stride_levels", default=False)


@dataclass(frozen=True)
class NetworkInfo:
    strides: tuple[int, ...] = ()
    """Of the levels that `features_only` gives; empty if timm offers none."""
    is_vision_transformer: bool = False
    has_token_grid: bool = False
    has_dynamic_size: bool = False

    @property
    def is_hierarchical(self) -> bool:
        return len(set(self.strides)) > 2


@contextmanager
def match_encoder_layout(state_dict: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, encoders are built in the layout that `state_dict` was saved from."""
    has_pyramid = any(".project." in key and ".trunk." not in key for key in state_dict)
    token = uses_single_stride_levels.set(not has_pyramid)
    try:
        yield
    finally:
        uses_single_stride_levels.reset(token)


def inspect_network(name: str) -> NetworkInfo:
    # Only timm's own names are admitted: it reads a prefixed one as a repository or a path.
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture) or ("." in name and not _has_tag(architecture, tag)):
        return NetworkInfo()
    return _inspect_architecture(architecture)


def _has_tag(architecture: str, tag: str) -> bool:
    return f"{architecture}.{tag}" in timm.models.get_arch_pretrained_cfgs(architecture)


@functools.cache
def _inspect_architecture(architecture: str) -> NetworkInfo:
    with torch.device("meta"), torch.random.fork_rng([]):
        try:
            network: Any = timm.create_model(architecture)
            if type(network) is VisionTransformer:
                return NetworkInfo((), True, True, True)
            features: Any = timm.create_model(architecture, features_only=True)
            strides = tuple(
                features.feature_info.reduction(i) for i in range(len(features.feature_info))
            )
        except RuntimeError, AssertionError, AttributeError, TypeError:
            return NetworkInfo()
    required = ("blocks", "patch_embed", "embed_dim", "forward_intermediates")
    has_token_grid = len(set(strides)) == 1 and all(hasattr(network, key) for key in required)
    has_token_grid &= not hasattr(network, "neck")  # SAM's changes the last block's channel count
    return NetworkInfo(strides, False, has_token_grid, hasattr(network, "dynamic_img_size"))


def create_network(name: str, *, pretrained: bool, **options: Any) -> Any:
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the Hub client propagates its HTTP library's own errors
        if not pretrained:
            raise
        raise CheckpointError(f"cannot fetch the weights of encoder {name!r}: {error}") from error


def get_fixed_input_size(network: Any) -> tuple[int, ...] | None:
    config = network.pretrained_cfg
    return tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None


def describe_unsupported_name(name: str) -> str:
    known = timm.list_pretrained() if "." in name else timm.list_models()
    if name in known:
        return (
            f"encoder {name!r} offers no feature pyramid: it is neither a hierarchical network "
            "nor a plain vision transformer"
        )
    similar = ", ".join(difflib.get_close_matches(name, known, n=5)) or "resnet50"
    return (
        f"unknown encoder {name!r}; use a name from timm.list_models() or "
        f"timm.list_pretrained(), such as {similar}, or import the module that registers it"
    )
