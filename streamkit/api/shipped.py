"""Kernels in a read-only install. numba ignores a cache that it cannot write, and fails if it finds no other."""

from collections.abc import Callable
from typing import Any

from numba.core import caching


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """It is only read."""


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class ShippedCache(caching.FunctionCache):  # type: ignore[misc]
    """Reads what was compiled at install time. Anything else goes to the user's own cache, if there can be one."""

    _impl_class = _Files

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        try:
            self._own = caching.FunctionCache(function)
        except RuntimeError:
            self._own = caching.NullCache()

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, context) or self._own.load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._own.save_overload(signature, compiled)
