"""The fingerprint in a result's metadata, which tells it from files that must not be replaced."""

import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from salnet.data.decoding import open_file
from salnet.data.stacks import StackSource, list_stack_files
from salnet.errors import InputError

JSON_KEY = "fingerprint"
# The source, the settings, the format if it was recorded, and the file's own checksum.
_PATTERN = re.compile(rb"salnet ([0-9a-f]{8}) ([0-9a-f]{8}) (?:([0-9a-f]{8}) )?([0-9a-f]{8})")
_CHECKSUM_GROUP = 4


class OutputFingerprint(NamedTuple):
    """Checksums of what a result was made from. They reveal none of it."""

    source: int
    settings: int
    format: int | None

    def __str__(self) -> str:
        """With a placeholder for `embed_checksum`."""
        return f"salnet {self.source:08x} {self.settings:08x} {self.format:08x} 00000000"


def compute_fingerprint(
    source: Path | bytes, stack: StackSource, format: str, settings: object
) -> OutputFingerprint:
    """A file is identified by its path, size and modification time; bytes by their content."""
    paths = [source] if isinstance(source, Path) else []
    files = filter(os.path.isfile, [*paths, *list_stack_files(stack)])
    file_states = [(os.path.getsize(file), os.path.getmtime(file)) for file in files]
    source_id = os.path.realpath(source) if isinstance(source, Path) else zlib.crc32(source)
    parts = source_id, (file_states, settings), format
    return OutputFingerprint(*(zlib.crc32(ascii(part).encode()) for part in parts))


def read_fingerprint(path: Path) -> OutputFingerprint | None:
    """The fingerprint of a result, or None for any other file."""
    fields = None
    with suppress(InputError, OSError, ValueError, KeyError, TypeError):
        if path.suffix.lower() == ".json":
            fields = json.loads(path.read_bytes())[JSON_KEY]
        else:
            with open_file(path) as image:
                fields = [image.info.get(key) for key in ("Software", "comment", "xmp")]
    if not (match := _PATTERN.search(ascii(fields).encode())):
        return None
    format_id = int(match[3], 16) if match[3] else None
    return OutputFingerprint(int(match[1], 16), int(match[2], 16), format_id)


def embed_checksum(content: bytearray) -> None:
    """Fill in the last field of the fingerprint in an encoded file."""
    match = _PATTERN.search(content)
    assert match is not None
    start, end = match.span()
    content[match.start(_CHECKSUM_GROUP) : end] = _compute_checksum(content, match)
    if content.startswith(b"\x89PNG"):  # the text's chunk ends in a CRC of its own
        chunk = content[start - len(b"tEXtSoftware\0") : end]
        content[end : end + 4] = zlib.crc32(chunk).to_bytes(4)


def is_unedited(path: Path) -> bool:
    """Whether a result is still as it was written. Editors keep a file's metadata."""
    match = _PATTERN.search(content := path.read_bytes())
    return match is not None and match[_CHECKSUM_GROUP] == _compute_checksum(content, match)


def _compute_checksum(content: bytes | bytearray, match: re.Match[bytes]) -> bytes:
    view = memoryview(content)
    before, after = view[: match.start(_CHECKSUM_GROUP)], view[match.end() + 4 :]
    return b"%08x" % zlib.crc32(after, zlib.crc32(before))
