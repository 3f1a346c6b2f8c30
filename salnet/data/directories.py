"""Listing the image files of a directory, and pairing directories by stem."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from salnet._internal.text import join_truncated
from salnet.data.decoding import RAW_SUFFIXES, decode_image
from salnet.errors import InputError

IMAGE_SUFFIXES = RAW_SUFFIXES | (
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"}
)
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir")


def list_image_files(
    directory: Path,
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    on_error: Callable[[InputError], object] | None = None,
) -> list[Path]:
    """The image files in `directory` and below it, in natural order, except hidden ones.

    A raw file cannot be read. It is listed so that it is reported, unless an image has its stem.
    A subdirectory that cannot be listed is an error, which is raised or passed to `on_error`.
    """
    _check_directory(directory)

    def handle_error(error: OSError) -> None:
        input_error = InputError(f"{error.filename}: {error.strerror}")
        if on_error is None:
            raise input_error from error
        on_error(input_error)

    paths: list[Path] = []
    for parent, subdirectories, names in os.walk(directory, onerror=handle_error, followlinks=True):
        ancestors = [directory / path for path in Path(parent).relative_to(directory).parents]
        if any(path.samefile(parent) for path in ancestors):  # a symbolic link cycle
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(filter(_is_visible, subdirectories))
        parts = [os.path.splitext(name) for name in sorted(filter(_is_visible, names))]
        parts = [(stem, suffix) for stem, suffix in parts if suffix.lower() in suffixes]
        readable_stems = {stem for stem, suffix in parts if suffix.lower() not in RAW_SUFFIXES}
        paths.extend(
            Path(parent, stem + suffix)
            for stem, suffix in parts
            if suffix.lower() not in RAW_SUFFIXES or stem not in readable_stems
        )
    return sorted(paths, key=_get_natural_sort_key)


def list_subdirectories(directory: Path) -> list[Path]:
    _check_directory(directory)
    with os.scandir(directory) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and _is_visible(entry.name)]
    return [directory / name for name in sorted(names)]


def get_relative_stem(path: Path, directory: Path) -> str:
    """The key that pairs files: the path relative to `directory`, without its extension."""
    relative_path = "/".join(path.parts[len(directory.parts) :])
    # macOS stores accents decomposed, and other systems do not.
    return unicodedata.normalize("NFC", os.path.splitext(relative_path)[0])


def index_by_stem(files: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """One path per stem. Files that share a stem must have equal pixels."""
    groups = defaultdict(list)
    for stem, path in files:
        groups[stem].append(path)
    conflicts = [
        " and ".join(map(str, paths))
        for paths in groups.values()
        if not all(_have_equal_pixels(paths[0], path) for path in paths[1:])
    ]
    if conflicts:
        raise InputError(
            f"files have the same stem and different pixels; keep one of each: "
            f"{'; '.join(conflicts)}"
        )
    return {stem: paths[0] for stem, paths in groups.items()}


def check_matching_stems(files: Mapping[str, Path], stems: Collection[str], message: str) -> None:
    """Raise an `InputError` that names the `files` whose stem is not in `stems`."""
    if unmatched := [str(path) for stem, path in files.items() if stem not in stems]:
        raise InputError(f"{message} for {join_truncated(unmatched)}")


def _have_equal_pixels(first_path: Path, second_path: Path) -> bool:
    first, second = decode_image(first_path), decode_image(second_path)
    if first.mode != second.mode or first.mode == "P":
        if {first.mode[0], second.mode[0]} & {"I", "F"}:  # conversion would clip these
            return False
        first, second = first.convert("RGBA"), second.convert("RGBA")
    return first.size == second.size and first.tobytes() == second.tobytes()


def _get_natural_sort_key(path: Path) -> list[tuple[str, int]]:
    """A key under which `slice2` sorts before `slice10`."""
    runs = re.findall(r"([^0-9]*)([0-9]*)", path.as_posix().casefold())
    return [(text, int(digits) if digits else -1) for text, digits in runs]


def _check_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_DIRECTORIES
