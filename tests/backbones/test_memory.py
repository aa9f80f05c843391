import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
from popout.backbones.memory import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        b"x" * 1_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

usual = faults()
keep_freed_memory()
print(usual, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_blocks_are_reused_under_the_setting_of_a_dask_worker():
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    )
    usual, kept = map(int, printed.split())
    assert kept < usual / 10
