"""Four floats that are worked on at once, in a vector register. Uncompiled code holds them in a NumPy array.

A set of lanes is an integer with a bit for each.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from streamkit_neighbors.native import Array, F, address, compiled_as, inlined, instruction, repeated

Lanes = Array
ALL = 0b1111
TOPS = 16

_VECTOR = ir.VectorType(ir.DoubleType(), 4)
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_NUMBERS = ir.VectorType(_I64, 4)
_BITS = 1 << np.arange(4)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


LANES_TYPE = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(builder: Any, *values: Any) -> Any:
    found = _VECTOR(None)
    for lane, value in enumerate(values):
        found = builder.insert_element(found, value, _I32(lane))
    return found


def _emitted(result: Any, takes: tuple[Any, ...], emit: Callable[..., Any]) -> Callable[[F], F]:
    """Compiled code gets the instructions of `emit(builder, *arguments)`. A number may stand for four of itself."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def cast(value: Any, given: Any, wanted: Any) -> Any:
            if wanted == LANES_TYPE and given != LANES_TYPE:
                return repeated(builder, context.cast(builder, value, given, types.float64), 4)
            return context.cast(builder, value, given, wanted)

        return emit(builder, *map(cast, arguments, signature.args, takes))

    def register(function: F) -> F:
        is_operator = getattr(operator, function.__name__, None) is function

        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
            return result if a == LANES_TYPE or not is_operator else None

        type_callable(function)(lambda _: typer)
        lower_builtin(function, _LanesType if is_operator else types.Any, *[types.Any] * (len(takes) - 1))(lower)
        return function

    return register


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    """One of LLVM's own functions, on vectors without NaN."""
    kind = arguments[0].type
    form = ir.FunctionType(kind, [kind] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, form, f"llvm.{name}.v{kind.count}f64")
    return builder.call(function, arguments, fastmath=["nnan"])


def _compare(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.zext(builder.bitcast(builder.fcmp_ordered(sign, a, b), ir.IntType(4)), _I64)


def _choose(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _where(builder: Any, chosen: Any, a: Any, b: Any) -> Any:
    flags = builder.bitcast(builder.trunc(chosen, ir.IntType(4)), ir.VectorType(ir.IntType(1), 4))
    return builder.select(flags, a, b)


def _reduce(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, a: Any) -> Any:
        for order in ([1, 0, 3, 2], [2, 3, 0, 1]):
            a = combine(builder, a, builder.shuffle_vector(a, a, ir.VectorType(_I32, 4)(order)))
        return builder.extract_element(a, _I32(0))

    return emit


def _powers(builder: Any, a: Any) -> Any:
    """Adding 2**52 leaves a whole number in the lowest bits, from where it is shifted into the exponent."""
    a = _choose("<")(builder, _choose(">")(builder, a, _VECTOR([-1000.0] * 4)), _VECTOR([1024.0] * 4))
    bits = builder.bitcast(builder.fadd(a, _VECTOR([2.0**52 + 1023] * 4)), _NUMBERS)
    return builder.bitcast(builder.shl(bits, _NUMBERS([52] * 4)), _VECTOR)


_ONE, _TWO = (LANES_TYPE,), (LANES_TYPE, LANES_TYPE)
_emitted(LANES_TYPE, _TWO, ir.IRBuilder.fadd)(operator.add)
_emitted(LANES_TYPE, _TWO, ir.IRBuilder.fsub)(operator.sub)
_emitted(LANES_TYPE, _TWO, ir.IRBuilder.fmul)(operator.mul)


@_emitted(LANES_TYPE, (types.float64,) * 4, _vector)
def four(a: float, b: float, c: float, d: float) -> Lanes:
    return np.array([a, b, c, d], float)


@_emitted(LANES_TYPE, _ONE, lambda builder, value: value)
def all_lanes(value: float) -> Lanes:
    return np.full(4, value)


@_emitted(types.float64, (LANES_TYPE, types.int64), ir.IRBuilder.extract_element)
def in_lane(a: Lanes, lane: int) -> float:
    return float(a[lane])


@_emitted(LANES_TYPE, _ONE, lambda builder, a: _call(builder, "fabs", a))
def magnitude(a: Lanes) -> Lanes:
    return np.abs(a)


@_emitted(LANES_TYPE, _TWO, _choose("<"))
def smaller(a: Lanes, b: Lanes | float) -> Lanes:
    return np.minimum(a, b)


@_emitted(LANES_TYPE, _TWO, _choose(">"))
def larger(a: Lanes, b: Lanes | float) -> Lanes:
    return np.maximum(a, b)


@_emitted(types.float64, _ONE, _reduce(_choose("<")))
def least(a: Lanes) -> float:
    return float(a.min())


@_emitted(types.float64, _ONE, _reduce(_choose(">")))
def most(a: Lanes) -> float:
    return float(a.max())


@_emitted(types.float64, _ONE, _reduce(ir.IRBuilder.fadd))
def total(a: Lanes) -> float:
    return float(a.sum())


@_emitted(LANES_TYPE, _ONE, _powers)
def powers_of_two(a: Lanes) -> Lanes:
    """Of whole numbers. The least is 2**-1000, which stands for all smaller ones."""
    return np.exp2(np.maximum(a, -1000))


@_emitted(LANES_TYPE, (types.int64, *_TWO), _where)
def where(chosen: int, a: Lanes | float, b: Lanes | float) -> Lanes:
    return np.where(chosen & _BITS, a, b)


@_emitted(types.int64, _TWO, _compare("<="))
def at_most(a: Lanes, b: Lanes | float) -> int:
    return int((a <= b) @ _BITS)


@_emitted(types.int64, _TWO, _compare(">"))
def above(a: Lanes, b: Lanes | float) -> int:
    return int((a > b) @ _BITS)


@_emitted(types.int64, _TWO, _compare("=="))
def equal(a: Lanes, b: Lanes | float) -> int:
    return int((a == b) @ _BITS)


@_emitted(types.int64, (types.int64,), lambda builder, chosen: builder.cttz(chosen, cgutils.true_bit))
def first_of(chosen: int) -> int:
    """The lowest lane of a set that is not empty."""
    return (chosen & -chosen).bit_length() - 1


@_emitted(types.int64, (types.int64,), lambda builder, chosen: builder.ctpop(chosen))
def size_of(chosen: int) -> int:
    return chosen.bit_count()


_LANES_OF = np.array([sorted(range(4), key=lambda lane: ~chosen >> lane & 1) for chosen in range(16)])


def _at(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(address(context, builder, kind, array, index), vector.as_pointer())


@instruction
def _add_row(typing: Any, items: Any, count: Any, first: Any, table: Any, row: Any) -> Any:
    """Writes `first + table[row]` to `items[count : count + 4]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_at(context, builder, table, arguments[3], arguments[4], _NUMBERS), align=8)
        found = builder.add(lanes, repeated(builder, arguments[2], 4))
        builder.store(found, _at(context, builder, items, arguments[0], arguments[1], _NUMBERS), align=8)
        return context.get_dummy_value()

    return types.none(items, types.int64, types.int64, table, types.int64), emit


@inlined
def append(items: Array, count: int, first: int, chosen: int) -> int:
    """Lists `first` plus each lane of a set, and gives the new count. It writes four items, whatever the set."""
    _add_row(items, count, first, _LANES_OF, chosen)
    return count + size_of(chosen)


def sort_in(tops: Array, row: int, value: float) -> float:
    """Puts a value among the `TOPS` ascending numbers of a row, drops the largest, and gives the largest left."""
    tops[row] = np.sort(np.append(tops[row], value))[:-1]
    return float(tops[row, -1])


@instruction
def _merge(typing: Any, tops: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, order = ir.VectorType(ir.DoubleType(), TOPS), ir.VectorType(_I32, TOPS)
        place = _at(context, builder, tops, arguments[0], arguments[1], kind)
        given = repeated(builder, arguments[2], TOPS)
        old = builder.load(place, align=8)
        shifted = builder.shuffle_vector(old, given, order([TOPS, *range(TOPS - 1)]))
        raised = _call(builder, "maxnum", shifted, given)
        new = _call(builder, "minnum", raised, old)  # a choice would be a masked store
        builder.store(new, place, align=8)
        return builder.extract_element(new, _I32(TOPS - 1))

    return types.float64(tops, types.int64, types.float64), emit


@compiled_as(sort_in)
def _sort_in(tops: Array, row: int, value: float) -> Any:
    return _merge(tops, row, value)
