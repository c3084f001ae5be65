"""Compiler options, machine instructions and small helpers that the codec's kernels share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import numpy as np
from llvmlite import binding
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamkit.api import kernel

F = TypeVar("F", bound=Callable[..., Any])
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Matrix = "two dimensions"
"""Marks an array in the annotations that `linked` reads."""


def inner(function: F) -> F:
    """Compiles a function that only other kernels call."""
    return kernel(cache=False)(function)


def lean(function: F) -> F:
    """Compiles an inner function that allocates nothing, and so needs no reference counts."""
    return kernel(cache=False, _nrt=False)(function)


def inlined(function: F) -> F:
    """Compiles a lean function into each of its callers."""
    return kernel(cache=False, _nrt=False, forceinline=True)(function)


def linked(function: F) -> F:
    """Compiles and caches a function by itself, for the types of its annotations. Kernels call it by its symbol.

    This is for what packing and unpacking share, which would otherwise be compiled anew into each of their kernels.
    """
    *parameters, result = map(_numba_type, function.__annotations__.values())
    compiled: Any = kernel(no_cpython_wrapper=True)(function)
    compiled.compile(result(*parameters))
    (overload,) = compiled.overloads.values()
    symbol = f"{function.__module__}.{function.__name__}"
    binding.add_symbol(symbol, overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], parameters, strict=True)
        values = [context.cast(builder, *each) for each in given]
        kind = context.call_conv.get_function_type(result, parameters)
        callee = cgutils.get_or_insert_function(builder.module, kind, symbol)
        status, value = context.call_conv.call_function(builder, callee, result, parameters, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value

    def call(typing: Any, *arguments: Any) -> Any:
        return result(types.StarArgTuple.from_types(arguments)), generate

    call.__dict__["compiled"] = compiled
    return cast("F", intrinsic(call))


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return _numba_type(get_args(annotation)[0]).copy(ndim=2)
    if get_origin(annotation) is np.ndarray:
        return from_dtype(np.dtype(get_args(get_args(annotation)[1])[0]))[::1]
    if hasattr(annotation, "_fields"):
        return types.NamedTuple([_numba_type(field) for field in annotation.__annotations__.values()], annotation)
    return types.none if annotation is None else from_dtype(np.dtype(annotation))


int64 = cast("Callable[[Any], int]", np.int64)
"""Converts a number to a signed integer of 64 bits."""


def _reinterpreted(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _bits_of(typing: Any, value: Any) -> Any:
    return types.int64(types.float64), _reinterpreted


def _float_of(typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpreted


def _bit_length(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = builder.ctlz(arguments[0], context.get_constant(types.boolean, False))
        return builder.sub(context.get_constant(types.int64, 64), zeros)

    return types.int64(types.int64), generate


def _on_stack(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(types.int64), size=4)

    return types.CPointer(types.int64)(), generate


four_on_stack: Callable[[], Any] = intrinsic(_on_stack)
"""A pointer to four integers of the calling function, which the compiler can keep in the processor's registers."""
bits_of: Callable[[float], int] = intrinsic(_bits_of)
"""The 64 bits of a double."""
float_of: Callable[[int], float] = intrinsic(_float_of)
"""The double that has these bits."""
bit_length: Callable[[int], int] = intrinsic(_bit_length)
"""The number of bits of an integer that is read as unsigned."""


@inlined
def unsigned_shift(value: int, bits: int) -> int:
    """Shifts right by 0 to 63 bits, filling with zeros."""
    return int64(np.uint64(value) >> np.uint64(bits))


@lean
def sort(items: Integers) -> None:
    """Sorts in place by Shell's method, which compiles in a fraction of the time that NumPy's sort takes."""
    gap = 1
    while gap < len(items) // 4:
        gap = gap * 9 // 4 + 1
    while gap:
        for i in range(gap, len(items)):
            item, j = items[i], i
            while j >= gap and items[j - gap] > item:
                items[j] = items[j - gap]
                j -= gap
            items[j] = item
        gap = gap * 4 // 9 or int64(gap > 1)


@lean
def median(items: Integers) -> int:
    """The upper median, or 0 of no items. It reorders them."""
    low, high, middle = 0, len(items) - 1, len(items) // 2
    while low < high:
        pivot, i, j = items[middle], low, high
        while i <= j:
            while items[i] < pivot:
                i += 1
            while items[j] > pivot:
                j -= 1
            if i <= j:
                items[i], items[j] = items[j], items[i]
                i, j = i + 1, j - 1
        if j < middle:
            low = i
        if i > middle:
            high = j
    return int64(items[middle]) if len(items) else 0
