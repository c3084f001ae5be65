"""numba's cache of compiled kernels, made quick to load and usable from a read-only install."""

import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm
from numba.core import caching, config, environment
from numba.core.runtime import rtsys

from streamkit.api.kernel_loader import ObjectCode, helpers_in, processor
from streamkit.api.kernel_sources import sources_of

_COMPILING = "compiling kernels for this kind of data, which can take a minute; later runs load them from a cache"

log = logging.getLogger("streamkit.compiling")


@cache
def _announce_compiling() -> None:
    """Says once why the program pauses. Where logging is set up, as in every command, the line takes its format."""
    if log.hasHandlers():
        log.info(_COMPILING)
    else:
        print(f"streamkit: {_COMPILING}", file=sys.stderr, flush=True)


def _field_names(argument: Any) -> Any:
    """numba tells named tuples apart by their class and types alone, so it would miss a new order of the fields."""
    return tuple(getattr(argument, "fields", ())), tuple(map(_field_names, getattr(argument, "types", ())))


def _environment(module: str, constants: list[Any], name: str) -> Any:
    """Restores the Python context of a compiled function, without the globals of numba's own array functions.

    Only object mode reads globals, and importing those modules would take longer than loading most kernels.
    """
    if module not in ("numba.np.arrayobj", "numba.np.npyimpl") or environment.lookup_environment(name):
        return environment._rebuild_env(module, constants, name)
    restored = environment.Environment._memo[name] = environment.Environment({"__name__": module})
    restored.consts[:], restored.env_name = constants, name
    return restored


class _Unpickler(pickle.Unpickler):
    """Reads a compiled kernel from numba's cache."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _environment if found is environment._rebuild_env else found


class _Index(caching.IndexDataCacheFile):  # type: ignore[misc]
    """The files that hold one kernel's compiled versions."""

    def save(self, key: Any, data: Any) -> None:
        """Names the data after its key, and writes it before the index.

        numba takes the next free number, and writes the index first. Two processes that compile at once could then
        leave an index that points to the code of other argument types, or of older sources.
        """
        name = self._data_name(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8]))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})

    def _load_data(self, name: str) -> Any:
        with Path(self._data_path(name)).open("rb") as file:
            return _Unpickler(file).load()

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except (AttributeError, ImportError):  # It names the class of an argument, and an upgrade has removed that.
            return {}


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A kernel's cache on disk, which goes stale when any module that the kernel's module imports has changed.

    numba watches only a kernel's own file, and after an upgrade would run old copies of what the kernel calls.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Index(self._cache_path, self._impl.filename_base, sources_of(function).digest)

    def stored(self, signature: Any, codegen: Any) -> Any:
        """A compiled version as it lies on disk, or `None`."""
        return self._cache_file.load(self._index_key(signature, codegen))

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), tuple(map(_field_names, getattr(signature, "args", signature)))

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := self._load(signature, context)) is None:
            _announce_compiling()
        return found

    def _load(self, signature: Any, context: Any) -> Any:
        # numba would first import all of its compiler, and SciPy. Compiled code needs only the runtime.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _ReadOnlyLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """Finds the cache beside a kernel's source file, even where that folder cannot be written."""

    def ensure_cache_path(self) -> None:
        """Does nothing, where numba would check that the folder can be written."""


class _ReadOnlyFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Tells numba to look for compiled kernels with `_ReadOnlyLocator` alone."""

    _locator_classes = (_ReadOnlyLocator,)


class _ShippedCache(_Cache):
    """The cache of a read-only installation, with the kernels that were compiled at install time.

    Any other kernel goes to the user's own cache, if there can be one.
    By itself numba ignores a cache that it cannot write, and fails if it finds no other.
    """

    _impl_class = _ReadOnlyFiles

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        try:
            self._own: _Cache | None = _Cache(function)
        except RuntimeError:
            self._own = None

    def stored(self, signature: Any, codegen: Any) -> Any:
        return super().stored(signature, codegen) or (self._own and self._own.stored(signature, codegen))

    def _load(self, signature: Any, context: Any) -> Any:
        return super()._load(signature, context) or (self._own and self._own._load(signature, context))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._own:
            self._own.save_overload(signature, compiled)


def cache_for(function: Callable[..., Any]) -> Any:
    writable = os.access(Path(function.__code__.co_filename).parent, os.W_OK)
    return _Cache(function) if writable else _ShippedCache(function)


def object_code(dispatcher: Any, arguments: tuple[Any, ...]) -> ObjectCode | None:
    """The cached code with which a dispatcher has just run these arguments, unless that code needs numba to load."""
    if config.DISABLE_JIT or (codegen := dispatcher.targetctx.codegen()).magic_tuple() != processor():
        return None
    if not (stored := dispatcher._cache.stored(tuple(map(dispatcher.typeof_pyval, arguments)), codegen)):
        return None
    (_, _, (code, bitcode)), description, own, _, object_mode, lifted, _, initializers, referenced = stored
    if object_mode or lifted or initializers:
        return None
    module = llvm.parse_bitcode(bitcode, llvm.create_context())
    declared = (value.name for value in (*module.functions, *module.global_variables) if value.is_declaration)
    undefined = [name for name in declared if not name.startswith("llvm.")]
    constants = {each.env_name: list(each.consts) for each in (own, *referenced)}
    return ObjectCode(code, description.llvm_cpython_wrapper_name, undefined, helpers_in(code), constants)
