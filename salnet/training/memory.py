"""Sparing each step on a CPU the cost of getting its memory from the system again."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Have this process reuse freed memory, and not hand it back. It lasts until the process ends.

    glibc unmaps each large tensor as it is freed, and the page faults of the next one can take a
    third of a step. With another C library, this does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
