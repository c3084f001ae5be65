"""Returns freed memory to the system. glibc does so only at the top of a heap, so a service's footprint would creep."""

import ctypes
import platform

import anyio
from anyio.to_thread import run_sync

_TRIM_SECONDS = 20


async def trim_often(seconds: float = _TRIM_SECONDS) -> None:
    """Also moves Arrow to the system's allocator, for the rest of the process."""
    if platform.libc_ver()[0] != "glibc":
        return
    import pyarrow as pa

    # Arrow's own allocator keeps what each thread has freed until that thread next asks for memory.
    pa.set_memory_pool(pa.system_memory_pool())
    trim = ctypes.CDLL(None).malloc_trim
    while True:
        await anyio.sleep(seconds)
        await run_sync(trim, ctypes.c_size_t(0))
