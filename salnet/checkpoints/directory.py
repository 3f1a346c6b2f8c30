"""A checkpoint directory in the Hub's layout: config.json, model.safetensors and README.md."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salnet.checkpoints import transaction
from salnet.checkpoints.base import FORMAT_1_BASES, Base
from salnet.checkpoints.card import is_salnet_card, render_card
from salnet.checkpoints.record import compute_weights_hash, remove_scores, validate_record
from salnet.errors import CheckpointError, ConfigError
from salnet.registry import Config

if TYPE_CHECKING:
    from torch import Tensor

# Only a checkpoint with a base needs format 2, so every other one is written in format 1.
MAX_FORMAT_VERSION = 2
CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
_MAX_CONFIG_BYTES = 10_000_000


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    tensors: Mapping[str, Tensor]
    record: dict[str, Any]
    """Training history and scores. If it has a `digest`, it describes only those tensors."""
    base: Base | None = None


@dataclass(frozen=True)
class Metadata:
    """The content of config.json."""

    config: Config
    record: dict[str, Any]
    base: Base | None = None


def get_current_record(checkpoint: Checkpoint) -> dict[str, Any]:
    """The record, without its scores if the weights have changed since it was written."""
    if "digest" not in checkpoint.record:
        return checkpoint.record
    return _update_record(checkpoint.record, compute_weights_hash(checkpoint.tensors))


def _update_record(record: dict[str, Any], weights_hash: str) -> dict[str, Any]:
    if record.get("digest", weights_hash) == weights_hash:
        return record
    provenance: dict[str, Any] = {
        key: record[key] for key in ("training", "pretrained_encoder") if key in record
    }
    return {"training": [], **provenance, "modified": True}


def save(directory: Path, checkpoint: Checkpoint, *, compact: bool = False) -> None:
    """Write the three files. If interrupted, `directory` holds the old or the new checkpoint."""
    from safetensors.torch import save as serialize

    from salnet.checkpoints.compact import dequantize_state_dict, quantize_state_dict

    check_writable(directory)
    tensors = _prepare_for_serialization(checkpoint.tensors)
    weights_hash = compute_weights_hash(tensors)
    record = _update_record(checkpoint.record, weights_hash)
    if compact:
        tensors = quantize_state_dict(tensors)
        if (stored_hash := compute_weights_hash(dequantize_state_dict(tensors))) != weights_hash:
            record, weights_hash = remove_scores(record), stored_hash
    metadata = Metadata(checkpoint.config, record | {"digest": weights_hash}, checkpoint.base)
    contents = {WEIGHTS: serialize(tensors, {"format": "pt"})} | _render_text_files(metadata)
    transaction.replace_files(directory, contents, commit_file=WEIGHTS)


def _prepare_for_serialization(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous CPU tensors that share no storage, as safetensors requires."""
    prepared, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        prepared[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return prepared


def add_scores(directory: Path, entry: dict[str, Any]) -> None:
    """Add measured scores to a checkpoint's record and card, replacing those of that dataset."""
    check_writable(directory)
    metadata = read_metadata(directory)
    scores = [
        old for old in metadata.record.get("scores", []) if old["dataset"] != entry["dataset"]
    ]
    metadata.record["scores"] = [*scores, entry]
    transaction.replace_files(directory, _render_text_files(metadata), commit_file=WEIGHTS)


def _render_text_files(metadata: Metadata) -> dict[str, bytes]:
    validate_record(metadata.record)
    document = {
        "format_version": 2 if metadata.base else 1,
        "model": metadata.config.name,
        "options": metadata.config.options,
        **({"base": asdict(metadata.base)} if metadata.base else {}),
        "record": metadata.record,
    }
    return {
        CONFIG: f"{json.dumps(document, indent=2)}\n".encode(),
        CARD: render_card(metadata.config, metadata.record, metadata.base).encode(),
    }


def get_file_path(directory: Path, name: str) -> Path:
    """The path of the file `name` that belongs to the directory's current weights."""
    return transaction.get_current_path(directory, name, commit_file=WEIGHTS)


def is_salnet_config(content: bytes) -> bool:
    try:
        document = json.loads(content)
    except ValueError, RecursionError:
        return False
    return isinstance(document, dict) and {"format_version", "model", "options"} <= document.keys()


def check_writable(directory: Path) -> None:
    """Refuse a directory in which saving would replace files that salnet did not write."""
    config_path, card_path = (get_file_path(directory, name) for name in (CONFIG, CARD))
    has_own_config = config_path.exists() and is_salnet_config(config_path.read_bytes())
    has_own_card = card_path.exists() and is_salnet_card(card_path.read_bytes())
    for name, is_own in ((CONFIG, has_own_config), (WEIGHTS, has_own_config), (CARD, has_own_card)):
        if (directory / name).exists() and not is_own:
            raise CheckpointError(
                f"{directory / name} was not written by salnet, or was edited, and would be "
                "replaced; rename that file, or save the model in another directory"
            )


def read_config(directory: Path) -> tuple[Config, dict[str, Any]]:
    """The validated config and record of a checkpoint directory."""
    metadata = read_metadata(directory)
    return metadata.config, metadata.record


def read_metadata(directory: Path) -> Metadata:
    path = get_file_path(directory, CONFIG)
    if not path.is_file():
        raise CheckpointError(f"{directory}: not a salnet checkpoint: it has no {CONFIG}")
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise CheckpointError(f"{path}: too large to be a salnet config")
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"{path}: cannot be read as JSON: {error}") from error
    try:
        return _parse_metadata(document, directory / WEIGHTS)
    except ConfigError as error:
        raise CheckpointError(f"{path}: {error}") from error


def _parse_metadata(document: Any, weights_path: Path) -> Metadata:
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ConfigError("not a salnet config: it has no valid format_version")
    if version > MAX_FORMAT_VERSION:
        raise ConfigError(
            f"format version {version} is newer than the {MAX_FORMAT_VERSION} that this "
            "salnet reads; upgrade salnet"
        )
    options, record = document.get("options"), document.get("record", {})
    if not isinstance(options, dict):
        raise ConfigError("options must be a JSON object")
    config = Config.create(document.get("model"), options)
    if missing := config.options.keys() - options.keys():
        raise ConfigError(f"options lack {', '.join(sorted(missing))}")
    validate_record(record)
    if version == 1:
        size = weights_path.stat().st_size if weights_path.is_file() else 0
        return Metadata(config, record, FORMAT_1_BASES.get((record.get("digest", ""), size)))
    return Metadata(config, record, Base.from_json(document.get("base"), config))


def read_tensors(directory: Path) -> dict[str, Tensor]:
    """The tensors of the directory's own file, dequantized."""
    path = directory / WEIGHTS
    if not path.is_file():
        raise CheckpointError(
            f"{directory}: has no {WEIGHTS}; salnet reads no other format, "
            "since pickles can run code"
        )
    return read_safetensors(path)


def read_safetensors(path: Path, *, copy: bool = True) -> dict[str, Tensor]:
    """Dequantized tensors. Without `copy`, they may be views of a memory map of the file."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from salnet.checkpoints.compact import dequantize_state_dict

    try:
        mapped = load_file(path)
        tensors = dequantize_state_dict(mapped)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise CheckpointError(f"{path}: damaged, or not a safetensors file: {error}") from error
    return {name: t.clone() if copy and t is mapped[name] else t for name, t in tensors.items()}
