"""Tools for search kernels: steps that compile into their callers, and threads that share one kernel's work.

A step is written once. It is compiled into any kernel that calls it, and runs as plain Python otherwise, so that one
algorithm serves the bundled metrics and those given as Python functions. Code compiled here may allocate nothing. That
frees it of reference counts, which threads that share an array would otherwise contend for at every call.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

from streamkit.api import kernel
from streamkit.api.kernel_compiler import Callee, Compiler

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]

int64 = cast("Callable[[Any], int]", np.int64)
"""Widens an integer, so that a step is compiled once and not for each type that it is given."""

_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_WORTH_A_THREAD = 100_000
"""The nanoseconds of work that justify one more thread: a few times what it takes to wake one."""


def entry(function: F) -> F:
    """Compiles a kernel that Python calls. Its `py_func` is the uncompiled form."""
    return kernel(**_OPTIONS)(function)


def compile_by_types(plain: Callable[..., Any], choose: Callable[..., Any], **options: Any) -> None:
    """Where compiled code calls `plain`, it gets the function that `choose` returns for the arguments' numba types."""
    chosen = {**_OPTIONS, "pipeline_class": Compiler, "forceinline": True, **options}
    overload(plain, jit_options=chosen, strict=False)(choose)


def compiled_as(plain: Callable[..., Any], **options: Any) -> Callable[[F], F]:
    """Where compiled code calls `plain`, it gets the decorated function instead."""

    def register(function: F) -> F:
        Callee(function, {**_OPTIONS, "forceinline": True, **options}).stand_for(plain)
        return function

    return register


def inlined(function: F) -> F:
    """Marks a step that is copied into each kernel that calls it."""
    return compiled_as(function)(function)


def called(function: F) -> F:
    """Marks a step that is too large or too rare to copy into each caller."""
    return compiled_as(function, forceinline=False)(function)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array of zeros that begins at a cache line. A large one takes memory only as it is written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.__array_interface__["data"][0] % 64 :][:size].view(dtype).reshape(shape)


def threads_for(nanoseconds: float) -> int:
    """The number of threads that `spread` uses for work of this estimated length."""
    return 1 if nanoseconds < 2 * _WORTH_A_THREAD else min(numba.get_num_threads(), int(nanoseconds / _WORTH_A_THREAD))


def spread(nanoseconds: float, work: Callable[[Array], int]) -> int:
    """Runs `work(cursor)` on as many threads as its estimated time is worth, and sums the results.

    Each call takes its items with `simd.claim(cursor, n)` until none are left. These are plain threads over kernels
    that release the GIL. numba's own would abort the process, under their default layer, if two searches ran at once.
    """
    cursor = np.zeros(1, np.int64)
    helpers = [thread_pool().submit(work, cursor) for _ in range(threads_for(nanoseconds) - 1)]
    try:
        total = work(cursor)
    except BaseException:
        wait(helpers)
        raise
    return total + sum(helper.result() for helper in helpers if not helper.cancel())


def thread_pool() -> ThreadPoolExecutor:
    """This process's lasting threads. Starting a thread can take as long as a short job."""
    return _pool_of(os.getpid())  # threads do not survive a fork


@cache
def _pool_of(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "streamkit-search")
