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

    from streamkit.api.kernel_cache import cache_for
    from streamkit.api.kernel_compiler import Compiler, Kernel

    def compile_(function: F) -> F:
        if numba.config.DISABLE_JIT:
            return function
        defaults = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Compiler}
        compiled = numba.njit(**defaults | options | {"cache": False})(function)
        compiled.__class__ = Kernel
        if options.get("cache", True):
            compiled._cache = cache_for(function)
        return cast("F", compiled)

    return compile_(function) if function else compile_
