"""Atomic file writes: a reader sees the old or the new content, never part of either."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write_path(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    With `durable`, the content is flushed to disk first, so that it survives a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".salnet-{uuid.uuid4().hex}.partial")
    try:
        with report_errors_as(path, temporary_path):
            yield temporary_path
            if durable:
                sync_file(temporary_path)
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """Replace the file at `path` atomically."""
    with atomic_write_path(path, durable=durable) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def report_errors_as(path: Path, temporary_path: Path) -> Iterator[None]:
    """Make an `OSError` about `temporary_path` name `path`, which the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path), temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
