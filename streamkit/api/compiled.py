"""The one way in which hot loops are compiled."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """`numba.njit`, cached on disk and free of the GIL, and keeping the function's type.

    Importing numba is slow. Keep kernels in a module of their own, and import that when records come.
    """
    import numba

    def compile_(function: F) -> F:
        writable = os.access(Path(function.__code__.co_filename).parent, os.W_OK)
        compiled = numba.njit(**{"cache": writable, "nogil": True, "error_model": "numpy", **options})(function)
        if not writable and options.get("cache", True):
            from streamkit.api.shipped import ShippedCache

            compiled._cache = ShippedCache(function)
        return cast("F", compiled)

    return compile_(function) if function else compile_
