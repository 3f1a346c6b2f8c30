"""Replacing several files of a directory as one transaction.

All files are first written to a staging directory. Moving the commit file out of it commits the
transaction. Until the others have followed, readers take them from the staging directory.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from salnet._internal import atomic

_PARTIAL, _STAGED, _LOCK = ".salnet-save.writing", ".salnet-save.staged", ".salnet-save.lock"


def get_current_path(directory: Path, name: str, commit_file: str) -> Path:
    """The path of the committed version of the file `name`."""
    staged = directory / _STAGED
    is_pending = (staged / name).exists() and not (staged / commit_file).exists()
    return staged / name if is_pending else directory / name


def replace_files(directory: Path, contents: Mapping[str, bytes], commit_file: str) -> None:
    """Write `contents` by file name. Without `commit_file` among them, staging commits."""
    from filelock import FileLock

    directory.mkdir(parents=True, exist_ok=True)
    partial, staged = directory / _PARTIAL, directory / _STAGED
    with FileLock(directory / _LOCK):
        try:
            _recover(directory, commit_file)
            partial.mkdir()
            for name, content in contents.items():
                with atomic.report_errors_as(directory / name, partial / name):
                    (partial / name).write_bytes(content)
                    atomic.sync_file(partial / name)
            partial.replace(staged)
            for name in sorted(contents, key=lambda name: name != commit_file):
                (staged / name).replace(directory / name)
            staged.rmdir()
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            # A waiting FileLock retries if its file was unlinked. Windows unlinks it on release.
            with suppress(OSError):
                (directory / _LOCK).unlink()


def _recover(directory: Path, commit_file: str) -> None:
    """Complete an interrupted transaction if it was committed, and discard it otherwise."""
    partial, staged = directory / _PARTIAL, directory / _STAGED
    shutil.rmtree(partial, ignore_errors=True)
    if (staged / commit_file).exists():
        shutil.rmtree(staged.replace(partial))  # a half-deleted one could look committed
    elif staged.exists():
        for path in list(staged.iterdir()):
            path.replace(directory / path.name)
        staged.rmdir()
