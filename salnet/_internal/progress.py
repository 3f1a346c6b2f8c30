"""Progress bars that appear only on a terminal."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _ProgressBar(tqdm):
    pass


# tqdm's default lock starts a resource tracker process, even for a bar that is disabled.
_ProgressBar.set_lock(threading.RLock())


def create_progress_bar(
    iterable: Iterable[Any] | None = None, *, enabled: bool = True, **options: Any
) -> tqdm[Any]:
    """A `tqdm` with `options`, which is silent unless `enabled` and `sys.stderr` is a terminal.

    `sys.stderr` is None under pythonw and in windowed applications. The bar is erased when it
    closes, unless `leave=True`.
    """
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return _ProgressBar(
        iterable, disable=not (enabled and is_terminal), **{"leave": False, **options}
    )
