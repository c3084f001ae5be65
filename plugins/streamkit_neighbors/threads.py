"""Runs one kernel on several threads, which claim its items as they go.

These are plain threads over kernels that release the GIL. numba's own would abort the process, under their default
layer, when a query and an update ran at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numba
import numpy as np

from streamkit_neighbors.native import Array
from streamkit_neighbors.space import Space

_WORTH_A_THREAD = 100_000
"""Nanoseconds of work, a few times what it takes to wake one."""


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "streamkit-neighbors")


os.register_at_fork(after_in_child=_pool.cache_clear)


def spread(space: Space, nanoseconds: float, work: Callable[[Array], int]) -> int:
    """The sum of `work(cursor)` over as many threads as its estimated time is worth."""
    cursor = np.zeros(1, np.int64)
    if callable(space) or nanoseconds < 2 * _WORTH_A_THREAD:
        return work(cursor)
    threads = min(numba.get_num_threads(), int(nanoseconds / _WORTH_A_THREAD))
    helpers = [_pool().submit(work, cursor) for _ in range(threads - 1)]
    try:
        total = work(cursor)
    except BaseException:
        wait(helpers)
        raise
    return total + sum(helper.result() for helper in helpers if not helper.cancel())
