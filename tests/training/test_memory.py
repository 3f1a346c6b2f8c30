import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, runpy, sys
def faults():
    b"x" * 100_000_000
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 100_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(faults())
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
print(faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has this setting")
def test_freed_memory_is_reused_without_page_faults():
    from salnet.training import memory

    output = subprocess.check_output([sys.executable, "-c", PROGRAM, memory.__file__])
    plain, kept = map(int, output.split())
    assert kept < plain / 10
