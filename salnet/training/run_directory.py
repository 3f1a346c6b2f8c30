"""A run's output directory: one run at a time, and only the run that it already holds."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from salnet.checkpoints.adapters import ADAPTERS
from salnet.checkpoints.directory import CARD, WEIGHTS, check_writable
from salnet.errors import TrainingError
from salnet.training.recipe import Recipe
from salnet.training.report import CURVES, LOG
from salnet.training.state import STATE, Progress, load_progress

TEACHER_CACHE = ".salnet-teacher-cache"
_LOCK = ".salnet-train.lock"
_KEYS_WITHOUT_EFFECT = ("validations", "datasets", "data_terms")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Refuse a second run. The operating system releases the lock of a process that is killed."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK, blocking=False).acquire()
    except Timeout:
        raise TrainingError(
            f"another run is training in {directory}; wait for it, or use another directory"
        ) from None
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows deletes it on release
                    (directory / _LOCK).unlink()
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def find_saved_progress(directory: Path) -> Progress | None:
    """The progress of the run in `directory`. Files that no such run wrote are an error."""
    if (directory / STATE).exists():
        check_writable(directory)
        return load_progress(directory)
    if names := [name for name in (WEIGHTS, ADAPTERS, LOG, CURVES) if (directory / name).exists()]:
        raise TrainingError(f"{directory} already holds a {names[0]}; train into another directory")
    check_writable(directory)
    return None


def check_same_run(directory: Path, saved: Progress, run: dict[str, Any]) -> None:
    # A state holds no recipe key that is newer than it: its run had that key's default.
    stored = asdict(Recipe(init="checkpoint")) | {"unlabelled": ""} | saved.run
    changed = [
        key
        for key, value in run.items()
        if key not in _KEYS_WITHOUT_EFFECT and stored.get(key, value) != value
    ]
    if changed:
        raise TrainingError(
            f"{directory} holds a run that differs in {', '.join(changed)}; to resume it, give "
            "that directory as the recipe, with the same data, or train into another directory"
        )


def is_finished(directory: Path) -> bool:
    """A run saves its checkpoint after its last step, and the card last."""
    return (directory / CARD).exists()


def remove_temporary_files(directory: Path) -> None:
    shutil.rmtree(directory / TEACHER_CACHE, ignore_errors=True)
    for path in directory.glob(".salnet-*.partial"):  # left by a killed run
        path.unlink()
