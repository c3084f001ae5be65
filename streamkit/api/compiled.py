"""The one way in which hot loops are compiled."""

import os
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast, overload

import numpy as np

from streamkit.api.kernel_sources import sources_of

F = TypeVar("F", bound=Callable[..., Any])

_ARRAY = np.ndarray
_NUMBERS: tuple[Any, ...] = (bool, float, *(np.dtype(code).type for code in "?bhilqBHILQfd"))
_SCALARS = {str: "str", type(None): "None"} | {kind: np.dtype(kind).name for kind in _NUMBERS}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """`numba.njit`, cached on disk and free of the GIL, and keeping the function's type.

    `options` are those of `numba.njit`. Importing numba is slow, so a cached kernel runs without it, provided that its
    module does not import numba either, and that it is given arrays, numbers and tuples of them, by position.

        @kernel
        def total(values):
            return values.sum()
    """

    def compile_(function: F) -> F:
        # A function that was typed at a prompt has no file, by which to tell when its cache is stale.
        cached = options.get("cache", True) and os.path.isfile(function.__code__.co_filename)  # noqa: PTH113
        if cached and not function.__closure__ and not sources_of(function).import_numba:
            return cast("F", _LazyKernel(function, options))
        return cast("F", _dispatcher(function, options, cached))

    return compile_(function) if function else compile_


def _dispatcher(function: Callable[..., Any], options: dict[str, Any], cached: bool) -> Any:
    import numba

    from streamkit.api.kernel_cache import cache_for
    from streamkit.api.kernel_compiler import Compiler, Kernel

    if numba.config.DISABLE_JIT:
        return function
    defaults = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Compiler}
    compiled = numba.njit(**defaults | options | {"cache": False})(function)
    compiled.__class__ = Kernel
    if cached:
        compiled._cache = cache_for(function)
    return compiled


class _LazyKernel:
    """Stands in for numba's dispatcher, which is made only when saved object code cannot serve a call."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.py_func = function
        self._options = options
        self._by_types: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        listed: list[Any] = []
        if named or not _described(arguments, listed):
            return self._numba(*arguments, **named)
        if compiled := self._by_types.get(types := tuple(listed)):
            return compiled(*arguments)
        from streamkit.api import kernel_loader

        if compiled := kernel_loader.load(self.py_func, types):
            self._by_types[types] = compiled
            return compiled(*arguments)
        from streamkit.api.kernel_cache import object_code

        result = self._numba(*arguments)
        self._by_types[types] = self._numba
        if code := object_code(self._numba, arguments):
            kernel_loader.save(self.py_func, types, code)
        return result

    @cached_property
    def _numba(self) -> Any:
        return _dispatcher(self.py_func, self._options, cached=True)

    def __getattr__(self, name: str) -> Any:
        """The dispatcher's attributes, through which numba also compiles calls from other kernels."""
        if name.startswith("__") or name == "_numba":
            raise AttributeError(name)
        return getattr(self._numba, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle finds the kernel by its name if it has taken its function's place, and otherwise the function."""
        name = self.py_func.__qualname__
        return name if self.py_func.__globals__.get(name) is self else (type(self), (self.py_func, self._options))


def _described(values: tuple[Any, ...], types: list[Any]) -> bool:
    """Adds to `types` what differs when numba's types of the values would. Gives false for a rare kind of value.

    This runs at every call of a kernel, so the list is flat, and the most common values come first.
    """
    for value in values:
        kind = type(value)
        if kind is _ARRAY:
            types.append(value.dtype)
            if (flags := value.flags).carray:
                types.append(value.ndim)
            else:
                types.append((value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable, flags.aligned))
        elif kind is int and -(2**63) <= value < 2**63:
            types.append("int64")
        elif isinstance(value, tuple):
            types.append((kind, len(value)) if kind is tuple else (kind, len(value), getattr(kind, "_fields", ())))
            if not _described(value, types):
                return False
        elif name := _SCALARS.get(kind):
            types.append(name)
        else:
            return False
    return True
