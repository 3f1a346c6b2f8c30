"""Checking a run's files before its first step, and identifying them for a resumed run."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from salnet._internal.progress import create_progress_bar
from salnet._internal.text import join_truncated
from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.data import Sample, read_picture, read_sample, read_stack
from salnet.data.stacks import list_stack_files
from salnet.errors import InputError


def check_samples(samples: Sequence[Sample], *, progress: bool) -> list[float]:
    """Read every file once, and return each mask's foreground fraction."""

    def check_sample(sample: Sample) -> float:
        if sample.stack is not None:
            read_stack(sample.stack, (8, 8), sample.name)
        return float(read_sample(sample)[1].mean())

    return _check_all(check_sample, samples, progress)


def check_images(paths: Sequence[Path], *, progress: bool) -> None:
    _check_all(lambda path: read_picture(path).size, paths, progress)


def compute_fingerprints(samples: Sequence[Sample]) -> dict[str, str]:
    """Hashes of the samples' names and files, under the keys that a training state stores."""
    return {
        "data": hash_chunks(
            ascii(sample.name).encode() + sample.image.read_bytes() + sample.mask.read_bytes()
            for sample in samples
        ),
        "stacks": hash_files(file for sample in samples for file in list_stack_files(sample.stack)),
    }


def hash_files(paths: Iterable[Path]) -> str:
    return hash_chunks(path.read_bytes() for path in paths)


def hash_chunks(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def _check_all[Item, Result](
    check: Callable[[Item], Result], items: Sequence[Item], progress: bool
) -> list[Result]:
    """`check` of each item, or one `InputError` that names all of those that it refuses."""
    problems: list[str] = []

    def try_check(item: Item) -> Result | InputError:
        try:
            return check(item)
        except InputError as error:
            return error

    results = []
    outcomes = map_in_order(try_check, items, min(get_cpu_count(), 8), 8 * get_cpu_count())
    for outcome in create_progress_bar(
        outcomes, enabled=progress, desc="checking", total=len(items)
    ):
        if isinstance(outcome, InputError):
            problems.append(str(outcome))
        else:
            results.append(outcome)
    if problems:
        raise InputError(
            f"{len(problems)} of the samples cannot be used: {join_truncated(problems)}"
        )
    return results
