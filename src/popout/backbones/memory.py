"""Keeping the memory that one pass of a network frees for the next pass."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
KEPT_BLOCK = 32 * 2**20  # Bytes. It is the most that glibc would come to keep by itself.


def keep_freed_memory() -> None:
    """Stop glibc from handing a pass's tensors back to the system, only to fault them in again on the next pass.

    Its own tuning gets there slowly, and never where MALLOC_TRIM_THRESHOLD_ is set, as it is in a Dask worker.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, KEPT_BLOCK)
        mallopt(M_TRIM_THRESHOLD, 2 * KEPT_BLOCK)
