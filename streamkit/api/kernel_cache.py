"""numba's cache of compiled kernels, made quick to load and usable from a read-only install."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys


@cache
def _digest(folder: str | Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(folder).rglob("*.py")))).digest()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        # numba watches only a kernel's own file, and after an upgrade would run old copies of what the kernel calls.
        super().__init__(function)
        package = sys.modules.get(function.__module__.partition(".")[0])
        folders = [*getattr(package, "__path__", ()), Path(__file__).parents[1] / "distances"]
        # The version is compared before the rest is unpickled, which may name classes that the upgrade removed.
        self._cache_file._version = self._cache_file._version, *map(_digest, folders)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all of its compiler, and SciPy. Compiled code needs only the runtime.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _ReadOnlyLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """It is only read."""


class _ReadOnlyFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_ReadOnlyLocator,)


class _ShippedCache(_Cache):
    """Reads what was compiled at install time. Anything else goes to the user's own cache, if there can be one.

    By itself numba ignores a cache that it cannot write, and fails if it finds no other.
    """

    _impl_class = _ReadOnlyFiles

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        try:
            self._own = _Cache(function)
        except RuntimeError:
            self._own = caching.NullCache()

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, context) or self._own.load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._own.save_overload(signature, compiled)


def cache_for(function: Callable[..., Any]) -> Any:
    writable = os.access(Path(function.__code__.co_filename).parent, os.W_OK)
    return _Cache(function) if writable else _ShippedCache(function)
