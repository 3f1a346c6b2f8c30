"""A checkpoint's record: its training stages, its scores, and the hash of the scored weights."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salnet.errors import ConfigError

if TYPE_CHECKING:
    from torch import Tensor


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_weights_hash(tensors: Mapping[str, Tensor]) -> str:
    """A SHA-256 of the tensors' names and values, whatever their device or memory layout."""
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(tensors[name].detach().cpu().float().contiguous().numpy().data)
    return hasher.hexdigest()


def remove_scores(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "scores"}


def validate_record(record: object) -> None:
    """Raise a `ConfigError` unless the keys that salnet reads have the expected types."""
    _check_fields("record", record, optional={"training": list, "scores": list, "digest": str})
    assert isinstance(record, dict)
    for stage in record.get("training", []):
        _check_fields("record.training", stage, optional={"recipe": dict})
        _check_fields("record.training.recipe", stage.get("recipe", {}), {"datasets": list | tuple})
    for entry in record.get("scores", []):
        required = {"dataset": str, "method": str, "count": int, "metrics": dict}
        _check_fields("record.scores", entry, required=required)
        metric_types = dict.fromkeys(entry["metrics"], int | float)
        _check_fields("record.scores.metrics", entry["metrics"], required=metric_types)


def _check_fields(
    path: str,
    document: object,
    optional: Mapping[str, Any] | None = None,
    required: Mapping[str, Any] | None = None,
) -> None:
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must be a JSON object, not {type(document).__name__}")
    present = {key: kind for key, kind in (optional or {}).items() if key in document}
    for key, expected_type in {**present, **(required or {})}.items():
        if not isinstance(document.get(key), expected_type):
            type_name = getattr(expected_type, "__name__", expected_type)
            raise ConfigError(f"{path}.{key} must be of type {type_name}")
