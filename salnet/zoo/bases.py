"""Reading and writing checkpoints that take some of their tensors from a base."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from salnet import checkpoints
from salnet.checkpoints import hub
from salnet.checkpoints.adapters import merge_adapters
from salnet.checkpoints.base import Base
from salnet.checkpoints.directory import WEIGHTS, read_safetensors
from salnet.checkpoints.record import compute_file_hash, remove_scores
from salnet.errors import CheckpointError
from salnet.registry import Config
from salnet.zoo import sources


def complete_state_dict(
    tensors: Mapping[str, Tensor], base: Base, keys: set[str], token: str | None = None
) -> dict[str, Tensor]:
    """`tensors`, plus the missing `keys` from the verified `base`, with adapters merged."""
    path = _resolve_base(base, token)
    # Both take about a second for each gigabyte, and neither holds the GIL.
    with ThreadPoolExecutor(1) as pool:
        verification = pool.submit(_verify_base, base, path)
        try:
            mapped = {k: t for k, t in _map_base(base, path).items() if k in keys}
            merged = merge_adapters(mapped | dict(tensors))
            # Each tensor is copied out of the memory map once: by its merge, or here.
            return {k: t.clone() if t is mapped.get(k) else t for k, t in merged.items()}
        finally:
            verification.result()


def save_with_base(
    directory: Path,
    config: Config,
    tensors: Mapping[str, Tensor],
    record: dict[str, Any],
    base: Base,
) -> None:
    """Write an int8 checkpoint of the trained `tensors`, without those that equal the base's.

    The record's digest covers only the stored tensors, because merging adapters rounds
    differently on each CPU. Its scores are removed: they were measured before quantization.
    """
    base = Base.from_json(asdict(base), config)
    path = _resolve_base(base, None)
    _verify_base(base, path)
    inherited = _map_base(base, path)
    stored = {
        name: tensor
        for name, tensor in tensors.items()
        if name not in inherited or not torch.equal(tensor.cpu(), inherited[name])
    }
    record = {key: value for key, value in remove_scores(record).items() if key != "digest"}
    checkpoints.save(directory, checkpoints.Checkpoint(config, stored, record, base), compact=True)


def _resolve_base(base: Base, token: str | None) -> Path:
    if base.revision:
        return hub.download_base(base, token)
    if not (path := sources.BUNDLED_WEIGHTS_DIRECTORY / base.source / WEIGHTS).is_file():
        raise CheckpointError(f"the base of this checkpoint is missing: {path}")
    return path


def _verify_base(base: Base, path: Path) -> None:
    if path.stat().st_size == base.size and compute_file_hash(path) == base.sha256:
        return
    if base.revision:
        raise CheckpointError(
            f"{path} does not have the SHA-256 that the checkpoint declares, {base.sha256}; "
            f"run `hf download {base.source} {WEIGHTS} --revision {base.revision} "
            "--force-download` to replace a damaged download"
        )
    raise CheckpointError(
        f"this checkpoint stores only its differences from another version of the bundled "
        f"{base.source} weights (SHA-256 {base.sha256}); load it with the salnet release that it "
        "came from, and call save_pretrained to get a complete checkpoint"
    )


def _map_base(base: Base, path: Path) -> dict[str, Tensor]:
    """The base's tensors under the model's keys, as views of the file where possible."""
    tensors = read_safetensors(path, copy=False)
    return {
        prefix + name.removeprefix(base_prefix): tensor
        for prefix, base_prefix in base.prefixes.items()
        for name, tensor in tensors.items()
        if name.startswith(base_prefix)
    }
