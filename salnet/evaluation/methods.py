"""The methods under comparison: directories of maps, and models in any form."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salnet.checkpoints.directory import WEIGHTS
from salnet.errors import CheckpointError, ConfigError, InputError
from salnet.registry import get_model_names

if TYPE_CHECKING:
    from salnet.inference import Predictor

Method = Any
"""A directory of maps, a `Predictor`, or anything that `Predictor` takes as its model."""


def label_methods(methods: Method | Sequence[Method] | Mapping[str, Method]) -> dict[str, Method]:
    """The methods by a unique label."""
    if isinstance(methods, Mapping):
        return dict(methods)
    if is_path(methods) or callable(methods):
        methods = [methods]
    methods = list(methods)
    names = list(map(_get_method_name, methods))
    labeled, occurrences = {}, Counter[str]()
    for name, method in zip(names, methods, strict=True):
        label = str(method) if names.count(name) > 1 and is_path(method) else name
        occurrences[label] += 1
        labeled[label if occurrences[label] == 1 else f"{label} ({occurrences[label]})"] = method
    return labeled


def is_path(method: Method) -> bool:
    return isinstance(method, str | os.PathLike)


def is_checkpoint_directory(method: Method) -> bool:
    return is_path(method) and Path(method, WEIGHTS).is_file()


def is_map_directory(method: Method) -> bool:
    return is_path(method) and Path(method).is_dir() and not is_checkpoint_directory(method)


def create_predictor(method: Method, **options: Any) -> Predictor:
    """A `Predictor` is returned as it is. Anything else is passed to one, with `options`."""
    from salnet.inference import Predictor

    if isinstance(method, Predictor):
        return method
    if not is_path(method) or Path(method).exists() or method in get_model_names():
        return Predictor(method, **options)
    # A missing path in an existing directory is a typo, not a Hub repository.
    if Path(method).parent.is_dir():
        names = ", ".join(get_model_names())
        raise InputError(f"{method}: no such directory, and not one of {names}")
    try:
        return Predictor(method, **options)
    except (CheckpointError, ConfigError) as error:
        raise InputError(f"{method}: no such directory of maps; as a model: {error}") from error


def _get_method_name(method: Method) -> str:
    if is_path(method):
        return Path(method).resolve().name
    name = getattr(getattr(method, "config", None), "name", None)
    return name if isinstance(name, str) else type(method).__name__
