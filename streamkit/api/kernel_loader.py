"""Runs a kernel's object code without importing numba, which would take a third of a short run.

numba compiles a kernel together with a wrapper that CPython can call. That code needs only LLVM's linker and three
C extensions of numba. So a copy of it is kept in a file that can be read without numba, and is linked as numba would.
Whenever such a file is absent, stale or unusable, `load` returns `None` and the caller turns to numba.
"""

import ctypes
import hashlib
import importlib._bootstrap
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from streamkit.api.kernel_sources import sources_of

_HELPERS, _RUNTIME, _FUNCTIONS = "numba._helperlib", "numba.core.runtime._nrt_python", "numba._dynfunc"
_NOT_IN_THE_CODE = ("NUMBA_NUM_THREADS", "NUMBA_CACHE_DIR")
"""The variables of numba that have no bearing on the code that it generates."""

# Compiled code holds the class of each array that it returns, and of each error that it raises, as a pickle. numba's
# function for reading those would import numba, so this one takes its place and calls `_constant`.
_UNPICKLE = r"""
@constant = external global i8
@format = private constant [3 x i8] c"Ki\00"
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
define ptr @unpickle(i64 %address, i32 %size, ptr %hash) {
  %value = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr @constant, ptr @format, i64 %address, i32 %size)
  ret ptr %value
}
"""

_lock = threading.Lock()
_engines: list[Any] = []
"""Linked code is never unloaded, since constants are remembered by their addresses in it."""


class ObjectCode(NamedTuple):
    """A kernel as numba compiled it for one list of argument types."""

    code: bytes
    wrapper: str
    """The symbol of the function that CPython calls."""
    undefined: list[str]
    """The symbols that the code takes from the process."""
    helpers: dict[str, tuple[str, str]]
    """The symbols that numba provides, each with its C extension and its name there."""
    constants: dict[str, list[Any]]
    """The Python objects that the code reads, by the symbol of the numba environment that holds them."""


def load(function: Callable[..., Any], argument_types: Any) -> Callable[..., Any] | None:
    """The compiled function, if it was saved from the same sources, by the same libraries and for this processor."""
    # Any failure leaves the work to numba. The file may be damaged, or a new numba may have moved its extensions.
    with _lock:
        for file in _files(function, argument_types):
            with suppress(Exception):
                content = file.read_bytes()
                if content[:32] == _seal(function, content[32:]):
                    return _linked(function, ObjectCode(*pickle.loads(content[32:])))
    return None


def save(function: Callable[..., Any], argument_types: Any, code: ObjectCode) -> None:
    file, content = _files(function, argument_types)[-1], pickle.dumps(tuple(code))
    staged = file.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):  # There may be no folder that can be written.
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            staged.write_bytes(_seal(function, content) + content)
            staged.replace(file)
        finally:
            staged.unlink(missing_ok=True)


@cache
def processor() -> tuple[str, str, str]:
    """The target triple, CPU and features for which code must have been compiled, in the form that numba has them."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every platform.
            features = ""
    return llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features


def helpers_in(code: bytes) -> dict[str, tuple[str, str]]:
    """The C functions that numba has given to LLVM in this process, and whose symbols occur in the code."""
    return {
        symbol: (extension, name)
        for extension in (_HELPERS, _RUNTIME, _FUNCTIONS)
        for name, address in _extension(extension).c_helpers.items()
        for symbol in (name, f"numba_{name}", f"NRT_{name}")
        if f"{symbol}\0".encode() in code and llvm.address_of_symbol(symbol) == address
    }


def _files(function: Callable[..., Any], argument_types: Any) -> list[Path]:
    """Where the code may lie, in the folders that numba's own cache uses. New code goes to the last."""
    key = hashlib.sha256(repr((argument_types, processor(), sys.implementation.cache_tag)).encode()).hexdigest()[:24]
    name = f"{function.__module__}.{function.__name__}-{function.__code__.co_firstlineno}.{key}.nbc"
    beside, chosen = Path(function.__code__.co_filename).parent, os.environ.get("NUMBA_CACHE_DIR")
    if os.access(beside, os.W_OK):
        return [Path(chosen or beside / "__pycache__", name)]
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (there may be no home)
    return [beside / "__pycache__" / name, Path(chosen or Path(own, "numba"), name)]


def _seal(function: Callable[..., Any], content: bytes) -> bytes:
    """A hash that matches only while the content, the kernel's sources and the compiler are all unchanged."""
    return hashlib.sha256(sources_of(function).digest + _compiler() + content).digest()


@cache
def _compiler() -> bytes:
    """The versions and settings of all that generates code, and this file, which says how the code is stored."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("NUMBA_")}
    chosen = sorted(item for item in settings.items() if item[0] not in _NOT_IN_THE_CODE)
    versions = repr((sys.version, np.__version__, llvmlite.__version__, chosen)).encode()
    return versions + (_numba_folder() / "_version.py").read_bytes() + Path(__file__).read_bytes()


def _numba_folder() -> Path:
    spec: Any = find_spec("numba")
    return Path(spec.origin).parent


def _linked(function: Callable[..., Any], code: ObjectCode) -> Callable[..., Any] | None:
    engine = _engine("@numba_unpickle = external global i8", _unpickle())
    for symbol, (extension, name) in code.helpers.items():
        llvm.add_symbol(symbol, _extension(extension).c_helpers[name])
    if not all(map(llvm.address_of_symbol, code.undefined)):  # LLVM would abort the process.
        return None
    _extension(_RUNTIME).memsys_use_cpython_allocator()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code.code))
    if not (wrapper := engine.get_function_address(code.wrapper)):
        return None
    functions, environments = _extension(_FUNCTIONS), []
    for symbol, constants in code.constants.items():
        environments.append(environment := functions.Environment(function.__globals__))
        environment.consts[:] = constants
        if address := engine.get_global_value_address(symbol):
            ctypes.c_void_p.from_address(address).value = id(environment)
    module = sys.modules[function.__module__]
    compiled: Callable[..., Any] = functions.make_function(
        module, function.__name__, "", wrapper, environments[0], environments
    )
    return compiled


def _engine(assembly: str, address: int) -> Any:
    """A linker of its own for some code, in which the first global variable of `assembly` lies at `address`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(assembly)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
    _engines.append(engine := llvm.create_mcjit_compiler(module, machine))
    engine.add_global_mapping(next(module.global_variables), address)
    return engine


@cache
def _unpickle() -> int:
    return int(_engine(_UNPICKLE, id(_constant)).get_function_address("unpickle"))


@cache
def _constant(address: int, size: int) -> Any:
    return pickle.loads(ctypes.string_at(address, size))


@cache
def _extension(name: str) -> Any:
    """One of numba's C extensions, loaded without its package. If numba is imported later, it shares this copy."""
    with importlib._bootstrap._ModuleLockManager(name):  # type: ignore[attr-defined]  # Another thread may import it.
        if name in sys.modules:
            return sys.modules[name]
        spec: Any = PathFinder.find_spec(name, [str(_numba_folder().joinpath(*name.split(".")[1:-1]))])
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules.pop(name, None)  # Otherwise a later import would not make it an attribute of its package.
        return module
