"""numba's compiler, made to optimize and emit only the functions that Python calls.

By itself numba gives every function that a kernel calls, down to `min` and `np.empty`, its own wrappers, optimization
and machine code. It then copies the function into each caller, and does all of that again.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler, errors, registry

_UNRESOLVED = codegen.RuntimeLinker.PREFIX
_type_call = types.Function.get_call_type


class _LazyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code of one function and its callees. It becomes machine code only when that is asked for."""

    _emitted = False

    def finalize(self) -> None:
        # numba stores the address of each function's Python context in a variable, which must exist from now on.
        variables = self._final_module.global_variables
        contexts = "\n".join(str(variable) for variable in variables if variable.linkage == binding.Linkage.common)
        self._codegen._add_module(binding.parse_assembly(f"{self._codegen._create_empty_module(self.name)}{contexts}"))
        for callee in dict.fromkeys(self._linking_libraries):
            self._reload_init.update(callee._reload_init)
            self._final_module.link_in(callee._get_module_for_linking(), preserve=True)
        self._finalized = True
        if self._called_by_address:
            self._emit()

    @property
    def _called_by_address(self) -> bool:
        """Whether some functions here call each other recursively, which numba does through their addresses."""
        return any(variable.name.startswith(_UNRESOLVED) for variable in self._final_module.global_variables)

    def get_pointer_to_function(self, name: str) -> int:
        if any(function.name == name for function in self._final_module.functions):
            self._emit()
        return int(super().get_pointer_to_function(name))

    @property
    def has_dynamic_globals(self) -> bool:
        """A cache asks this before it stores the machine code."""
        self._emit()
        return bool(super().has_dynamic_globals)

    def _optimize_functions(self, module: Any) -> None:
        """Only makes the code smaller before it is copied. `_emit` optimizes it, together with its callers."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def _finalize_final_module(self) -> None:
        self._emitted = True
        super()._finalize_final_module()

    def _emit(self) -> None:
        self._ensure_finalized()
        if not self._emitted:
            # Nothing else calls this library's copies of its callees, so LLVM may drop their unused arguments.
            for function in () if self._called_by_address else self._final_module.functions:
                if function.linkage == binding.Linkage.linkonce_odr:
                    function.linkage = "internal"
            self._shared_module = None
            self._optimize_final_module()
            self._final_module.verify()
            self._finalize_final_module()


def _type_call_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """Remembers the types of operators on plain numbers, which numba would look for among NumPy's at each use."""
    is_operator = getattr(function.typing_key, "__module__", None) == "_operator"
    if is_operator and not keywords and all(isinstance(kind, types.Number | types.Boolean) for kind in arguments):
        return _type_operator(function, context, tuple(arguments))
    return _type_call(function, context, arguments, keywords)


@cache
def _type_operator(function: Any, context: Any, arguments: Any) -> Any:
    return _type_call(function, context, arguments, {})


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _without_collections() -> Iterator[None]:
    """The compiler makes millions of objects, and few of them become garbage."""
    if collecting := gc.isenabled():  # Otherwise another thread may be about to switch it on again.
        gc.disable()
    try:
        yield
    finally:
        if collecting:
            if not gc.get_freeze_count():
                gc.freeze()  # Together, these two calls move all objects to the oldest generation without a visit.
                gc.unfreeze()
            gc.enable()


class Compiler(compiler.Compiler):  # type: ignore[misc]
    """Compiles a function, and all that it calls, into lazy libraries. numba holds a global lock meanwhile."""

    _flags: Any = None
    """The flags that are hidden. There are none where numba compiles a function again without its `objmode` blocks."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # numba compiles its own functions anew for each set of flags that a caller has on entry. These flags do not
        # concern callees, so they are hidden until `define_pipelines`.
        self._flags, shown = self.state.flags, self.state.flags.copy()
        shown.no_cpython_wrapper, shown.no_cfunc_wrapper, shown.release_gil, shown.forceinline = (
            True,
            True,
            False,
            False,
        )
        self.state.flags = shown
        with (
            _replaced(self.state.targetctx.codegen(), "_library_class", _LazyLibrary),
            _replaced(types.Function, "get_call_type", _type_call_once),
            _without_collections(),
        ):
            return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        self.state.flags = self._flags or self.state.flags
        return super().define_pipelines()


class Callee(registry.CPUDispatcher):  # type: ignore[misc]
    """A function as compiled code calls it: without a wrapper for Python, and so without machine code of its own."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], variables: Any = None) -> None:
        super().__init__(function, variables, options | {"nopython": True, "no_cpython_wrapper": True}, Compiler)

    def stand_for(self, plain: Callable[..., Any]) -> None:
        """Makes compiled code call this wherever it names the Python function `plain`."""
        vars(plain).update(_numba_type_=self._numba_type_, _callee=self)  # The type refers to its callee only weakly.

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Compiles the function for each constant argument only if it cannot take a variable there."""
        try:
            return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)
        except errors.NumbaError:
            return super().get_call_template(arguments, keywords)


class Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    """A function that is compiled for Python to call. Other kernels get a `Callee`, which is compiled into them."""

    @cached_property
    def _callee(self) -> Callee:
        return Callee(self.py_func, self.targetoptions, self.locals)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(
            self if self.is_compiling else self._callee
        )  # A recursive call finds the kernel itself.
