"""The one way in which hot loops are compiled."""

from collections.abc import Callable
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

    compile_ = numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options})
    return cast("F", compile_(function) if function else compile_)
