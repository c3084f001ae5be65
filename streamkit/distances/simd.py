"""Vector registers as values in numba kernels, and the few other instructions that numba cannot express.

numba vectorizes short loops badly, and a sum only under `fastmath`, which lets the result differ from one processor to
the next. Here a kernel loads a vector, computes with `+`, `-`, `*`, `/` and the functions below, and stores it. A plain
number may stand for a vector that has it in every lane. A set of lanes is an integer with one bit for each lane.

Each function's body is what uncompiled code runs, with NumPy arrays for vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamkit.distances.native import Array, F

Lanes = Array
"""The annotation of a vector."""

REGISTER_BYTES = (
    64 if "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES) else 32
)
"""The width of the vector registers of the processor that kernels are compiled for."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):  # type: ignore[misc]
    """numba's type of `count` lanes of `element`."""

    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Vector_{element}x{count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Holds a `VectorType` in an LLVM vector."""

    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.count))


def _instruction(typer: Callable[..., Any], emit: Callable[..., Any], *takes: Any) -> Callable[[F], F]:
    """Makes compiled calls of a function emit instructions. `typer` gives the result's type, or `None` to decline."""

    def register(function: F) -> F:
        type_callable(function)(lambda _: typer)
        lower_builtin(function, *takes or [types.VarArg(types.Any)])(emit)
        return function

    return register


def _repeated(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_I32, count)(None))


def _shuffled(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(order))(order))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    """Calls one of LLVM's own functions on vectors of floats."""
    kind = vectors[0].type
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(vectors)), full_name)
    return builder.call(function, vectors, fastmath=["nnan"] if name in ("minnum", "maxnum") else [])


def _as_floats_of(builder: Any, vector: Any, element: Any) -> Any:
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return vector if vector.type.element == element else convert(vector, ir.VectorType(element, vector.type.count))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """Points to a vector in the first argument, a contiguous array, at the flat index in the second."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    place = builder.gep(data, [context.cast(builder, arguments[1], signature.args[1], types.int64)])
    return builder.bitcast(place, ir.VectorType(context.get_data_type(signature.args[0].dtype), count).as_pointer())


# Making, loading and storing vectors. The number of lanes must be a constant.


def _sized(element: Any, count: Any) -> VectorType | None:
    return VectorType(element, count.literal_value) if isinstance(count, types.IntegerLiteral) else None


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_pointer(context, builder, signature, arguments, signature.return_type.count), align=4)


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    place = _pointer(context, builder, signature, arguments, signature.args[2].count)
    builder.store(_as_floats_of(builder, arguments[2], context.get_data_type(signature.args[0].dtype)), place, align=4)
    return context.get_dummy_value()


def _four(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(signature.return_type)(None)
    for lane, (value, kind) in enumerate(zip(arguments, signature.args, strict=True)):
        vector = builder.insert_element(vector, context.cast(builder, value, kind, types.float64), _I32(lane))
    return vector


@_instruction(lambda array, at, count: _sized(array.dtype, count) if array.layout == "C" else None, _load)
def load(array: Array, at: int, count: int) -> Lanes:
    """The `count` items of a C-contiguous array from the flat index `at` on."""
    return array.reshape(-1)[at : at + count].copy()


@_instruction(lambda array, at, vector: types.none if array.layout == "C" else None, _store)
def store(array: Array, at: int, vector: Lanes) -> None:
    """Writes a vector to a C-contiguous array from the flat index `at` on. Floats take the array's precision."""
    array.reshape(-1)[at : at + len(vector)] = vector


@_instruction(
    lambda value, count: _sized(types.unliteral(value), count),
    lambda _, builder, signature, arguments: _repeated(builder, arguments[0], signature.return_type.count),
)
def broadcast(value: Any, count: int) -> Lanes:
    """A vector with `value` in all its lanes."""
    return np.full(count, value)


FOUR_FLOATS = VectorType(types.float64, 4)


@_instruction(lambda a, b, c, d: FOUR_FLOATS, _four)
def four(a: float, b: float, c: float, d: float) -> Lanes:
    """A vector of four float64."""
    return np.array([a, b, c, d], float)


# Computing with vectors.


def _lanewise(takes: str, emit: Callable[..., Any], result: Callable[..., Any] = lambda kind: kind) -> Callable[[F], F]:
    """Declares an operation that `emit(builder, *arguments)` compiles. `result` maps the vectors' type to its own.

    `takes` has a letter for each argument: `v` for a vector or a number to broadcast, and `i` for an integer.
    """

    def vector_among(*kinds: Any) -> Any:
        return next((kind for kind in kinds if isinstance(kind, VectorType)), None)

    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        vector = vector_among(a, b, c)
        return vector and result(vector)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = vector_among(*signature.args)

        def cast(value: Any, given: Any, letter: str) -> Any:
            if letter == "i":
                return context.cast(builder, value, given, types.int64)
            if given == vector:
                return value
            return _repeated(builder, context.cast(builder, value, given, vector.element), vector.count)

        return emit(builder, *map(cast, arguments, signature.args, takes))

    def register(function: F) -> F:
        is_operator = getattr(operator, function.__name__, None) is function
        return _instruction(typer, lower, *(VectorType, types.Any) if is_operator else ())(function)

    return register


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.add(a, b) if isinstance(a.type.element, ir.IntType) else builder.fadd(a, b)


def _choose(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _compare(sign: str) -> Callable[[F], F]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(sign, a, b), ir.IntType(a.type.count)), _I64)

    return _lanewise("vv", emit, lambda _: types.int64)


def _reduce(combine: Callable[..., Any]) -> Callable[[F], F]:
    """Combines lanes two by two. A sum pairs neighbours, and the others pair halves, which takes fewer shuffles."""

    def emit(builder: Any, a: Any) -> Any:
        while half := a.type.count // 2:
            lanes = list(range(2 * half))
            sides = (lanes[::2], lanes[1::2]) if combine is _add else (lanes[:half], lanes[half:])
            a = combine(builder, *(_shuffled(builder, a, a, side) for side in sides))
        return builder.extract_element(a, _I32(0))

    return _lanewise("v", emit, lambda kind: kind.element)


def _convert(element: Any, emit: Callable[..., Any]) -> Callable[[F], F]:
    return _lanewise("v", emit, lambda kind: VectorType(element, kind.count))


def _where(builder: Any, chosen: Any, a: Any, b: Any) -> Any:
    count = a.type.count
    flags = builder.bitcast(builder.trunc(chosen, ir.IntType(count)), ir.VectorType(ir.IntType(1), count))
    return builder.select(flags, a, b)


def _sorted_in(builder: Any, a: Any, value: Any) -> Any:
    shifted = _shuffled(builder, a, value, [a.type.count, *range(a.type.count - 1)])
    # A comparison and a choice would turn the store that follows into a slow, masked one.
    return _call(builder, "minnum", _call(builder, "maxnum", shifted, value), a)


def _set_of(flags: Array) -> int:
    return int(flags @ (1 << np.arange(len(flags))))


_lanewise("vv", _add)(operator.add)
_lanewise("vv", ir.IRBuilder.fsub)(operator.sub)
_lanewise("vv", ir.IRBuilder.fmul)(operator.mul)
_lanewise("vv", ir.IRBuilder.fdiv)(operator.truediv)
_lanewise("vv", ir.IRBuilder.and_)(operator.and_)
_lanewise("vv", ir.IRBuilder.or_)(operator.or_)
_lanewise("vv", ir.IRBuilder.shl)(operator.lshift)


@_lanewise("vvv", lambda builder, *terms: _call(builder, "fmuladd", *terms))
def multiply_add(a: Lanes, b: Lanes | float, c: Lanes) -> Lanes:
    """`a * b + c`, which some processors round once and others twice."""
    return a * b + c


@_lanewise("v", lambda builder, a: _call(builder, "fabs", a))
def magnitude(a: Lanes) -> Lanes:
    return np.abs(a)


@_lanewise("vv", _choose("<"))
def smaller(a: Lanes, b: Lanes | float) -> Lanes:
    """The lesser of each pair of lanes, or the lane of `b` if either is NaN."""
    return np.where(a < b, a, b)


@_lanewise("vv", _choose(">"))
def larger(a: Lanes, b: Lanes | float) -> Lanes:
    """The greater of each pair of lanes, or the lane of `b` if either is NaN."""
    return np.where(a > b, a, b)


@_lanewise("ivv", _where)
def where(chosen: int, a: Lanes | float, b: Lanes | float) -> Lanes:
    """The lanes of `a` that are in the set `chosen`, and the other lanes of `b`. One of the two must be a vector."""
    return np.where(chosen >> np.arange(np.broadcast(a, b).size) & 1, a, b)


@_lanewise("vv", _sorted_in)
def sorted_in(a: Lanes, value: float) -> Lanes:
    """Puts `value` among ascending lanes, and drops the largest."""
    return np.sort(np.append(a, value))[:-1]


@_lanewise("vi", ir.IRBuilder.extract_element, lambda kind: kind.element)
def in_lane(a: Lanes, lane: int) -> Any:
    return a[lane].item()


@_reduce(_choose("<"))
def least(a: Lanes) -> float:
    return float(a.min())


@_reduce(_choose(">"))
def most(a: Lanes) -> float:
    return float(a.max())


@_reduce(_add)
def total(a: Lanes) -> float:
    return float(a.sum())


@_compare("<=")
def at_most(a: Lanes, b: Lanes | float) -> int:
    """The set of lanes in which `a <= b`."""
    return _set_of(a <= b)


@_compare(">")
def above(a: Lanes, b: Lanes | float) -> int:
    """The set of lanes in which `a > b`."""
    return _set_of(a > b)


@_compare("==")
def equal(a: Lanes, b: Lanes | float) -> int:
    """The set of lanes in which `a == b`."""
    return _set_of(a == b)


@_convert(types.float64, lambda builder, a: _as_floats_of(builder, a, ir.DoubleType()))
def widened(a: Lanes) -> Lanes:
    """A vector of floats as float64."""
    return a.astype(np.float64)


@_convert(types.int64, lambda builder, a: builder.bitcast(a, ir.VectorType(_I64, a.type.count)))
def to_bits(a: Lanes) -> Lanes:
    """The bits of float64 lanes, as int64."""
    return a.view(np.int64)


@_convert(types.float64, lambda builder, a: builder.bitcast(a, ir.VectorType(ir.DoubleType(), a.type.count)))
def from_bits(a: Lanes) -> Lanes:
    """The inverse of `to_bits`."""
    return a.view(np.float64)


# Sets of lanes, and memory.


def _on_set(emit: Callable[..., Any]) -> Callable[[F], F]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, context.cast(builder, arguments[0], signature.args[0], types.int64))

    return _instruction(lambda chosen: types.int64, lower)


@_on_set(lambda builder, chosen: builder.cttz(chosen, cgutils.true_bit))
def first_of(chosen: int) -> int:
    """The lowest lane of a set that is not empty."""
    return (chosen & -chosen).bit_length() - 1


@_on_set(lambda builder, chosen: builder.ctpop(chosen))
def size_of(chosen: int) -> int:
    """The number of lanes in a set."""
    return chosen.bit_count()


def _claim(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counter = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    amount = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.atomic_rmw("add", counter, amount, "monotonic")


def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index, offset = (context.cast(builder, arguments[at], signature.args[at], types.int64) for at in (1, 2))
    offset = builder.add(builder.mul(index, builder.extract_value(array.strides, 0)), offset)
    form = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, form, "llvm.prefetch.p0")
    place = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    builder.call(function, [place, _I32(0), _I32(3), _I32(1)])
    return context.get_dummy_value()


@_instruction(lambda counter, amount: types.int64, _claim)
def claim(counter: Array, amount: int) -> int:
    """Adds to the int64 `counter[0]`, and returns what it was. In compiled code this is atomic."""
    counter[0] += amount
    return int(counter[0] - amount)


@_instruction(lambda array, index, offset: types.none, _prefetch)
def prefetch(array: Array, index: int, offset: int) -> None:
    """Asks the processor to start loading what lies `offset` bytes into `array[index]`."""


# Sums over the coordinates of two points. They are single instructions to numba, since every metric's kernels hold
# several, and each would take a tenth of a second to compile as a function.


def _keep_rolled(module: Any, jump_back: Any) -> None:
    """Forbids LLVM to unroll a loop. That takes long to compile, and gains nothing where a sum waits for each term."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    jump_back.set_metadata("llvm.loop", loop)


def _fold(term: Callable[..., Any], combine: Callable[..., Any]) -> Callable[[Array, int, Array, int], float]:
    """A function for kernels that combines `term` over the coordinates of `a[i]` and `b[j]`, in a fixed order.

    It computes in float64, whether the arrays hold float32 or float64.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = [context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2)]
        width = builder.extract_value(arrays[0].shape, 1)
        rows = [builder.gep(a.data, [builder.mul(i, width)]) for a, i in zip(arrays, arguments[1::2], strict=True)]

        def coordinates(side: int, at: Any, count: int) -> Any:
            kind = ir.VectorType(context.get_data_type(signature.args[2 * side].dtype), count)
            place = builder.bitcast(builder.gep(rows[side], [at]), kind.as_pointer())
            return _as_floats_of(builder, builder.load(place, align=4), ir.DoubleType())

        def run(sums: Any, start: Any, stop: Any) -> Any:
            cell, count = cgutils.alloca_once_value(builder, sums), sums.type.count
            with cgutils.for_range_slice(builder, start, stop, width.type(count)) as (at, _):
                terms = term(builder, coordinates(0, at, count), coordinates(1, at, count))
                builder.store(combine(builder, builder.load(cell), terms), cell)
                body = builder.block
            if count > 1:
                _keep_rolled(builder.module, body.terminator)
            return builder.load(cell)

        whole = builder.and_(width, width.type(-4))
        sums = run(ir.VectorType(ir.DoubleType(), 4)(0.0), width.type(0), whole)
        s0, s1, s2, s3 = (_shuffled(builder, sums, sums, [lane]) for lane in range(4))
        found = combine(builder, combine(builder, run(s0, whole, width), s1), combine(builder, s2, s3))
        return builder.extract_element(found, _I32(0))

    def typed(_: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
        if all(isinstance(x, types.Array) and x.dtype in types.real_domain and x.ndim == 2 for x in (a, b)):
            return (types.float64(a, types.int64, b, types.int64), emit) if a.layout == b.layout == "C" else None
        return None

    folded: Callable[[Array, int, Array, int], float] = intrinsic(typed)
    return folded


def _square(builder: Any, x: Any) -> Any:
    return builder.fmul(x, x)


def _difference(builder: Any, x: Any, y: Any) -> Any:
    return _call(builder, "fabs", builder.fsub(x, y))


LIFT = 2.0**600
"""`squared_lifted` multiplies differences by this, so that tiny ones keep their squares."""
squared = _fold(lambda builder, x, y: _square(builder, builder.fsub(x, y)), _add)
squared_lifted = _fold(lambda builder, x, y: _square(builder, builder.fmul(builder.fsub(x, y), x.type(LIFT))), _add)
squared_sum = _fold(lambda builder, x, y: _square(builder, builder.fadd(x, y)), _add)
total_difference = _fold(_difference, _add)
largest_difference = _fold(_difference, _choose(">"))
