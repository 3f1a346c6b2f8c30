"""Thread counts, and an ordered thread pool with bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def get_cpu_count() -> int:
    """The number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


def get_compute_thread_count() -> int:
    """The number of threads for a network: `OMP_NUM_THREADS` if it is valid, else every CPU."""
    # OpenMP takes a list, with one count for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) if outermost.isdecimal() else 0) or get_cpu_count()


def map_in_order[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    ahead: int | None = None,
) -> Iterator[Result]:
    """Like `map`, on `workers` threads, at most `ahead` items ahead of the consumer."""
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(function, items, buffersize=ahead or workers)
