"""From the inputs of `predict_files` to jobs: each image with its focal stack and output path."""

import glob
import os
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from salnet.data import DepthStack, find_image_directory, find_stacks
from salnet.data.depth import Near
from salnet.data.directories import get_relative_stem, list_image_files
from salnet.data.layout import index_split
from salnet.data.stack_directories import index_stacks
from salnet.data.stacks import StackSource, list_stack_files
from salnet.errors import InputError
from salnet.inference.fingerprints import read_fingerprint

STANDARD_STREAM = "-"
Input = Path | bytes
"""A file or a directory, or the content of standard input."""


class Job(NamedTuple):
    source: Input
    stack: StackSource
    output_path: Path

    @property
    def name(self) -> Path:
        return self.source if isinstance(self.source, Path) else Path(STANDARD_STREAM)


def expand_inputs(arguments: Iterable[str | Path]) -> Iterator[Input]:
    """Read standard input for the string "-", and expand the wildcards that a shell has left."""
    for argument in dict.fromkeys(arguments):
        if argument == STANDARD_STREAM:
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("the input - is standard input, and nothing is piped into it")
            yield sys.stdin.buffer.read()
        else:
            yield from _expand_wildcards(os.fspath(argument))


def count_images(argument: str | Path) -> int:
    """About how many jobs one argument gives. Errors are left to `JobFinder`."""
    image_count = 0
    with suppress(InputError, OSError):
        for path in _expand_wildcards(os.fspath(argument)):
            if path.is_dir():
                directory = _select_image_directory(path)
                image_count += len(list_image_files(directory, on_error=lambda _: None))
            else:
                image_count += 1
    return image_count


@dataclass(frozen=True)
class JobFinder:
    """Lists the jobs of an input. Each output path mirrors its image's, extension included.

    Attributes:
        stacks: a focal stack or a directory of them; with `near`, depth maps.
    """

    output_directory: Path
    needs_stacks: bool
    stacks: Path | None
    near: Near | None
    on_error: Callable[[InputError], object]

    def find_jobs(self, source: Input) -> list[Job]:
        if isinstance(source, bytes):
            stack = self._find_single_stack(source)
            return [Job(source, stack, self.output_directory / "stdin")]
        if not os.path.isdir(source):
            stack = self._find_single_stack(source)
            return [Job(source, stack, self.output_directory / source.name)]
        directory = _select_image_directory(source)
        paths = self._exclude_results(
            list_image_files(directory, on_error=self.on_error), directory
        )
        if not paths:
            self.on_error(InputError(f"{directory}: holds no images"))
        stacks = self._index_stacks(
            directory, {get_relative_stem(path, directory): path for path in paths}
        )
        return [
            Job(
                path,
                stacks.get(get_relative_stem(path, directory)),
                self.output_directory / path.relative_to(directory),
            )
            for path in paths
        ]

    def _exclude_results(self, paths: list[Path], directory: Path) -> list[Path]:
        output_directory = self.output_directory.resolve()
        if not output_directory.is_relative_to(directory.resolve()):
            return paths
        return [
            path
            for path in paths
            if not (
                path.parent.resolve().is_relative_to(output_directory) and read_fingerprint(path)
            )
        ]

    def _find_single_stack(self, source: Input) -> StackSource:
        if self.near is None:
            return self.stacks
        if self.stacks and not self.stacks.is_dir():
            return DepthStack(source, self.stacks, self.near)
        if isinstance(source, bytes):
            return None
        stem = get_relative_stem(source, source.parent)
        return self._index_stacks(source.parent, {stem: source}).get(stem)

    def _index_stacks(self, directory: Path, images: dict[str, Path]) -> Mapping[str, StackSource]:
        if not (self.needs_stacks and images):
            return {}
        if self.stacks is None:
            return find_stacks(directory, images, self.near)
        if self.near is None:
            return index_stacks(self.stacks, images)
        depths = index_split(self.stacks, None)
        return {
            stem: DepthStack(images[stem], depths[stem], self.near)
            for stem in images.keys() & depths.keys()
        }


def assign_output_paths(
    candidates: Iterable[Job], extension: str, protected_paths: Iterable[Path]
) -> list[Job]:
    """Give each job the output `<stem>.<extension>`, and drop duplicate jobs.

    Images that would share that name, or replace an input or a protected path, keep their own
    extension in it (`a.jpg.png`), and then get a number too.
    """
    unique_jobs: dict[Path, Job] = {}
    for job in candidates:
        unique_jobs.setdefault(job.name.absolute(), job)
    reserved = list_input_keys(unique_jobs.values(), protected_paths)
    default_paths = [job.output_path.with_suffix(f".{extension}") for job in unique_jobs.values()]
    default_counts = Counter(map(get_path_key, default_paths))
    jobs = []
    for job, path in zip(unique_jobs.values(), default_paths, strict=True):
        if default_counts[key := get_path_key(path)] > 1 or key in reserved:
            names = chain([job.output_path], (f"{job.output_path}-{i}" for i in count(2)))
            for path in (Path(f"{name}.{extension}") for name in names):
                if (key := get_path_key(path)) not in reserved and key not in default_counts:
                    break
        reserved.add(key)
        jobs.append(job._replace(output_path=path))
    return jobs


def list_input_keys(jobs: Iterable[Job], protected_paths: Iterable[Path]) -> set[str]:
    """The `get_path_key` of every file that is read, and so must never be replaced."""
    input_paths = chain.from_iterable([job.name, *list_stack_files(job.stack)] for job in jobs)
    return set(map(get_path_key, chain(input_paths, protected_paths)))


def get_path_key(path: Path) -> str:
    """Equal for paths that are one file on some file system."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def _select_image_directory(directory: Path) -> Path:
    """A dataset's directory of images; any other directory itself."""
    with suppress(OSError):  # listing the images reports an unreadable entry, and goes on
        return find_image_directory(directory) or directory
    return directory


def _expand_wildcards(pattern: str) -> list[Path]:
    """The matches; or, if there are none or it names a file, the pattern itself."""
    if os.path.lexists(pattern):
        return [Path(pattern)]
    # To Windows shells, brackets are ordinary characters, as in `trip [2024]/*.jpg`.
    matches = glob.glob(pattern.replace("[", "[[]"), recursive=True)
    return list(map(Path, sorted(matches or glob.glob(pattern, recursive=True)) or [pattern]))
