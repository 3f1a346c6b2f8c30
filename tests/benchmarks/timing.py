import re
import statistics
import subprocess
import sys
import time
from pathlib import Path


def time_interleaved(contenders, rounds, pause=0.0):
    """The median seconds of each, interleaved so that all run under the same conditions.

    PyTorch's threads spin after a call, and slow the next contender unless there is a `pause`.
    """
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for record, contender in zip(times, contenders, strict=True):
            time.sleep(pause)
            start = time.perf_counter()
            contender()
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in times]  # the first round warms up


def time_process(*arguments):
    """The seconds that Python takes to run with `arguments`."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def print_row(label, baseline_seconds, salnet_seconds):
    cells = [f"{seconds * 1e3:,.3f} ms" for seconds in (baseline_seconds, salnet_seconds)]
    print(
        f"| {label} | {' | '.join(cells)} | {baseline_seconds / salnet_seconds:.1f}× |", flush=True
    )


def read_memory_megabytes(key):
    """`VmRSS` or `VmHWM` of this process, from Linux's /proc."""
    return int(re.search(key + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def reset_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")
