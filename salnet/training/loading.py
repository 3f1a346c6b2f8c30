"""Reading rows in worker processes, and keeping them on the device that trains."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from salnet._internal.progress import create_progress_bar
from salnet._internal.threads import get_cpu_count, map_in_order

_CPU_CACHE_BYTES = 4 * 10**9
_GPU_CACHE_FRACTION = 0.25
_CHUNK_ROW_COUNT = 32


def get_default_cache_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return _GPU_CACHE_FRACTION * torch.cuda.get_device_properties(device).total_memory
    return _CPU_CACHE_BYTES


def load_items(
    dataset: Any, keys: Iterable[Any], worker_count: int, device: torch.device
) -> Iterator[Any]:
    """`dataset[key]` for each key, in order, with arrays as tensors that are ready to upload."""
    yield from DataLoader(
        dataset,
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        # Any other start method imports torch in each worker, and reruns an unguarded script.
        multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
        pin_memory=device.type == "cuda",
    )


def load_cache(rows: Any, worker_count: int, device: torch.device, *, progress: bool) -> Tensor:
    """All of `rows`, a sequence of arrays of one shape, stacked on `device`."""
    first, chunks = torch.tensor(rows[0]), _RowChunks(rows)
    cache = first.new_empty((len(rows), *first.shape), device=device)
    starts = range(0, len(rows), _CHUNK_ROW_COUNT)
    decoded = (
        load_items(chunks, starts, worker_count, device)
        if worker_count
        else map_in_order(chunks.__getitem__, starts, min(get_cpu_count(), 8))
    )
    bar = create_progress_bar(decoded, enabled=progress, desc="caching", total=len(starts))
    for start, chunk in zip(starts, bar, strict=True):
        cache[start : start + len(chunk)] = chunk
    return cache


class _RowChunks:
    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __getitem__(self, start: int) -> Tensor:
        indices = range(start, min(start + _CHUNK_ROW_COUNT, len(self.rows)))
        return torch.from_numpy(np.stack([self.rows[index] for index in indices]))
