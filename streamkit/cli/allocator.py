"""Sets the allocator up for a run that makes and frees arrays of some megabytes for each batch."""

import ctypes
import sys

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Lets NumPy and Arrow, on all threads, share one heap that keeps what they free. It applies only under glibc.

    By default each has a heap for each thread, and soon gives freed arrays back to the system. The page faults of
    getting them again cost more than the arithmetic on them.
    """
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        return
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, 12 * 2**20)  # Larger arrays are state that grows, and would leave holes.
    libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
    pa.set_memory_pool(pa.system_memory_pool())
