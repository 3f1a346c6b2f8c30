"""Scoring in forked processes. On threads, many short NumPy calls contend for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from tqdm import TMonitor

from salnet.errors import SalnetError

CHUNK_SIZE = 8
_worker_function: Callable[[Any], Any]


def is_fork_safe() -> bool:
    """Other start methods import the caller's script again, so only forking is transparent."""
    return (
        sys.platform == "linux"
        and sum(not isinstance(thread, TMonitor) for thread in threading.enumerate()) == 1
        and "torch" not in sys.modules  # its native threads do not survive a fork
        and multiprocessing.parent_process() is None
    )


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Iterator[Result]:
    """Like `map`. `function` is inherited and may be a closure; items and results are pickled."""
    for thread in threading.enumerate():
        if isinstance(thread, TMonitor):  # it outlives its progress bars; the next one restarts it
            thread.exit()
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(worker_count, context, _initialize_worker, (function,)) as pool:
        try:
            yield from pool.map(
                _call_function, items, chunksize=CHUNK_SIZE, buffersize=4 * worker_count
            )
        except BrokenProcessPool as error:
            raise SalnetError("a scoring process was killed; it may be out of memory") from error


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_function(item: Any) -> Any:
    return _worker_function(item)
