"""Encoding a result with its fingerprint, and writing it without replacing anyone else's file."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from filelock import SoftFileLock, Timeout
from PIL import Image

from salnet._internal.atomic import atomic_write_path
from salnet.data import DecodedImage
from salnet.data.animation import Animation
from salnet.errors import ConfigError, InputError
from salnet.inference.encoding import encode_image
from salnet.inference.fingerprints import (
    JSON_KEY,
    OutputFingerprint,
    embed_checksum,
    is_unedited,
    read_fingerprint,
)
from salnet.inference.formats import Result

_LOCK_TIMEOUT_SECONDS = 30


def encode_result(
    result: Result | Animation,
    extension: str,
    fingerprint: OutputFingerprint,
    source_image: DecodedImage,
) -> bytearray:
    """The content of the file, with its own checksum in the fingerprint."""
    if isinstance(result, Image.Image | Animation):
        content = encode_image(result, extension, str(fingerprint), source_image)
    else:
        document = {JSON_KEY: str(fingerprint), **result}
        text = json.dumps(document, indent=2, default=lambda value: value.tolist())  # NumPy values
        content = f"{text}\n".encode()
    embed_checksum(mutable_content := bytearray(content))
    return mutable_content


def check_replaceable(path: Path, fingerprint: OutputFingerprint) -> None:
    """Raise an `InputError` unless `path` is free or holds an earlier version of this result."""
    if not os.path.lexists(path):
        return
    existing = read_fingerprint(path)
    if existing is None or existing.source != fingerprint.source:
        problem = "is not its result"
    elif existing.format != fingerprint.format:
        problem = "is its result in another format"
    elif not is_unedited(path):
        problem = "may have been edited"
    else:
        return
    raise InputError(f"{path} {problem}; --overwrite replaces it")


def write_result(
    path: Path, content: bytearray, fingerprint: OutputFingerprint, *, overwrite: bool
) -> None:
    """Write atomically. Another job may have taken `path` since this one was planned."""
    # A soft lock leaves no file among the results, and is reclaimed from a process that died.
    lock_path = path.with_name(".salnet.lock")
    with ExitStack() as locks, atomic_write_path(path) as partial_path:
        partial_path.write_bytes(content)
        try:  # held until the file has been renamed
            locks.enter_context(SoftFileLock(lock_path, _LOCK_TIMEOUT_SECONDS, poll_interval=0.002))
        except Timeout:
            raise ConfigError(
                f"{lock_path} is held; delete it if no other job is running"
            ) from None
        if not overwrite:
            check_replaceable(path, fingerprint)
