"""A run's saved state: one safetensors file, with everything else as JSON in its header."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from salnet._internal.atomic import write_atomically
from salnet.errors import CheckpointError

STATE = "state.safetensors"
FORMAT_VERSION = 1


@dataclass
class Progress:
    run: dict[str, Any]
    """The recipe, data and process count, which a resumed run must share."""
    model: str
    options: dict[str, Any]
    earlier: list[dict[str, Any]]
    """The training records of the checkpoint that the run started from."""
    step: int = 0
    seconds: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)


def save_state(directory: Path, progress: Progress, tensors: dict[str, Tensor]) -> None:
    header = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))}
    write_tensors(directory / STATE, tensors, header)


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, str]) -> None:
    stored = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
    write_atomically(path, save(stored, header), durable=True)


def load_progress(directory: Path) -> Progress:
    with _open_state(directory) as file:
        return Progress(**json.loads(file.metadata()["progress"]))


def load_tensors(directory: Path) -> dict[str, Tensor]:
    with _open_state(directory) as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


@contextmanager
def _open_state(directory: Path) -> Iterator[Any]:
    path = directory / STATE
    try:
        with safe_open(path, "pt") as file:
            if int(file.metadata()["format_version"]) > FORMAT_VERSION:
                raise CheckpointError(f"{path}: written by a newer salnet; upgrade to resume it")
            yield file
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path}: not a readable training state: {error}") from error
