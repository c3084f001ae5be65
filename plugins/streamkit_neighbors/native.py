"""How the searches are compiled, and the few instructions that numba has no words for.

Each algorithm is written once. For a bundled metric it is compiled; for a Python metric the same functions run as
they stand. Compiled code here allocates nothing, which lets it go without reference counts: threads that share
an array would otherwise fight over its count at every call.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, type_callable
from numpy.typing import DTypeLike, NDArray

from streamkit.api import kernel

F = TypeVar("F", bound=Callable[..., Any])
Array = NDArray[Any]

int64 = cast("Callable[[Any], int]", np.int64)
"""Widens an integer, so that a step is compiled once and not for each type and constant that it is given."""

LANES, GROUP = 16, 6
"""`products` takes 16 points and 6 queries at once, which fills twelve of AVX2's sixteen registers."""

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_I32 = ir.IntType(32)


def entry(function: F) -> F:
    """A kernel that Python calls. Its `py_func` is the uncompiled form."""
    return kernel(**OPTIONS)(function)


def compiled_as(plain: Callable[..., Any], **options: Any) -> Callable[[F], F]:
    """Compiled code that calls `plain` gets the decorated function instead."""

    def register(function: F) -> F:
        chosen = {**OPTIONS, "no_cpython_wrapper": True, "forceinline": True, **options}
        overload(plain, jit_options=chosen, strict=False)(lambda *_: function)
        return function

    return register


def inlined(function: F) -> F:
    """A step that is compiled into a kernel that calls it, and stays plain Python otherwise."""
    return compiled_as(function)(function)


def called(function: F) -> F:
    """The same, for a step that is too large or too rare to copy into each caller."""
    return compiled_as(function, forceinline=False)(function)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that begin at a cache line. Large ones take memory only as they are used."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast("Callable[..., Any]", intrinsic(define))


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Of the first item of `array[index]`."""
    view = context.make_array(kind)(context, builder, array)
    step = builder.extract_value(view.strides, 0)
    return builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [builder.mul(index, step)])


def repeated(builder: Any, value: Any, count: int) -> Any:
    """A vector with one value in all of its lanes."""
    one = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_I32, count)(None))


def claim(counter: Array, amount: int) -> int:
    """Adds to `counter[0]` and returns what it was: atomically, in compiled code."""
    counter[0] += amount
    return int(counter[0] - amount)


@instruction
def _atomic_add(typing: Any, counter: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(counter)(context, builder, arguments[0])
        return builder.atomic_rmw("add", view.data, arguments[1], "monotonic")

    return types.int64(counter, types.int64), emit


@compiled_as(claim)
def _claim(counter: Array, amount: int) -> Any:
    return _atomic_add(counter, amount)


def prefetch(array: Array, index: int, offset: int) -> None:
    """Asks the processor to start loading what lies `offset` bytes into `array[index]`. Only compiled code does."""


type_callable(prefetch)(lambda _: lambda array, index, offset: types.none)


@lower_builtin(prefetch, types.Array, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index, offset = (context.cast(builder, arguments[at], signature.args[at], types.int64) for at in (1, 2))
    place = builder.gep(address(context, builder, signature.args[0], arguments[0], index), [offset])
    form = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, form, "llvm.prefetch.p0")
    builder.call(function, [place, _I32(0), _I32(3), _I32(1)])
    return context.get_dummy_value()


@instruction
def products(typing: Any, tiles: Any, tile: Any, groups: Any, group: Any, scores: Any) -> Any:
    """Scores the points of `tiles[tile]` against the queries of `groups[group]`, and says if any score is not negative.

    Both are float32, with a row for each coordinate, a column for each point, and a last row of biases. A score is
    a dot product plus the two biases. `scores` gets them, a row for each query.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), LANES)
        form = ir.FunctionType(vector, [vector] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, form, f"llvm.fmuladd.v{LANES}f32")
        points = builder.bitcast(address(context, builder, tiles, *arguments[0:2]), vector.as_pointer())
        queries = builder.bitcast(address(context, builder, groups, *arguments[2:4]), vector.element.as_pointer())
        rows = builder.extract_value(context.make_array(tiles)(context, builder, arguments[0]).shape, 1)
        width = builder.sub(rows, rows.type(1))

        def of_points(row: Any) -> Any:
            return builder.load(builder.gep(points, [row]), align=4)

        def of_query(row: Any, member: int) -> Any:
            place = builder.add(builder.mul(row, row.type(GROUP)), row.type(member))
            return repeated(builder, builder.load(builder.gep(queries, [place])), LANES)

        sums = [cgutils.alloca_once_value(builder, of_points(width)) for _ in range(GROUP)]
        with cgutils.for_range(builder, width) as loop:
            row = of_points(loop.index)
            for member, total in enumerate(sums):
                terms = [row, of_query(loop.index, member), builder.load(total)]
                builder.store(builder.call(multiply_add, terms), total)
        out = builder.bitcast(context.make_array(scores)(context, builder, arguments[4]).data, vector.as_pointer())
        passed = ir.VectorType(ir.IntType(1), LANES)(None)
        for member, total in enumerate(sums):
            score = builder.fadd(builder.load(total), of_query(width, member))
            builder.store(score, builder.gep(out, [_I32(member)]), align=4)
            passed = builder.or_(passed, builder.fcmp_unordered(">=", score, vector(None)))
        return builder.icmp_unsigned("!=", builder.bitcast(passed, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(tiles, types.int64, groups, types.int64, scores), emit
