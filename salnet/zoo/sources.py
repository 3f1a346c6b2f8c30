"""Resolving a model name, a directory or a Hub repository to a checkpoint. Imports no torch."""

import os
import re
from pathlib import Path

from salnet.checkpoints import hub
from salnet.checkpoints.directory import WEIGHTS
from salnet.errors import CheckpointError, ConfigError
from salnet.registry import MODEL_SPECS, NAME_PATTERN, ModelSpec, get_model_names

BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
DEFAULT_MODEL = "lc3net-dinov2"  # the most accurate that needs no download
_CALIBRATION_DIRECTORY = Path(__file__).with_name("calibration")

Source = str | os.PathLike[str]


def has_weights(spec: ModelSpec) -> bool:
    return (
        (BUNDLED_WEIGHTS_DIRECTORY / spec.name / WEIGHTS).is_file()
        if spec.bundled
        else spec.weights is not None
    )


def get_weights_source(spec: ModelSpec) -> Source:
    """The directory or Hub repository of a registered model's trained weights."""
    if not has_weights(spec):
        raise CheckpointError(
            f"{spec.name} has no trained weights; train it with `salnet train`, or name a "
            "checkpoint directory or repository"
        )
    return spec.weights or BUNDLED_WEIGHTS_DIRECTORY / spec.name


def resolve_checkpoint(
    source: Source, revision: str | None = None, token: str | None = None
) -> Path:
    """A checkpoint's directory. A string is a model name, else a directory, else a repository."""
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"expected a model name, a directory or a Hub repository, not {source!r}")
    if spec := _find_spec(source):
        source = get_weights_source(spec)
    path = Path(source)
    if not path.exists() and not (spec and spec.bundled):
        if isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
            return hub.download_checkpoint(source, revision, token)
        raise ConfigError(
            f"unknown model {str(source)!r}: no such directory; the zoo has "
            f"{', '.join(get_model_names())}, and a Hub repository is written user/repo"
        )
    if revision is not None:
        raise ConfigError(f"{source} is not a Hub repository, so it has no revision {revision!r}")
    if path.is_file():
        raise CheckpointError(
            f"{path} is a file, and a checkpoint is a directory with config.json and {WEIGHTS}; "
            "for the SRI-Net authors' .pth, run `salnet convert` first"
        )
    return path


def _find_spec(source: Source) -> ModelSpec | None:
    """The model that `source` names. A directory takes precedence over all but bundled models."""
    if not isinstance(source, str) or not NAME_PATTERN.fullmatch(source):
        return None
    if source in MODEL_SPECS and MODEL_SPECS[source].bundled:
        return MODEL_SPECS[source]
    return (
        MODEL_SPECS[source] if not Path(source).exists() and source in get_model_names() else None
    )


def get_calibration_directory(model: object) -> Path:
    """The calibration images for a resolved checkpoint, if it is bundled and supports int8."""
    if not isinstance(model, Path) or model.resolve().parent != BUNDLED_WEIGHTS_DIRECTORY.resolve():
        raise ConfigError(
            "int8 needs a directory of typical images to calibrate on; none was named"
        )
    if not MODEL_SPECS[model.resolve().name].supports_int8:
        raise ConfigError(f"int8 is not offered for {model.name}, which it makes less accurate")
    return _CALIBRATION_DIRECTORY
