"""Vector instructions that take a point to many boxes at once, in float32."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamkit_neighbors.native import instruction, repeated

LEAF = 64
"""The boxes of one step. Their sums fill half of AVX2's registers, and their bits one integer."""

_VECTOR = ir.VectorType(ir.FloatType(), LEAF)


def _vectors(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """The start of a contiguous array whose last dimension is `LEAF`."""
    return builder.bitcast(context.make_array(kind)(context, builder, array).data, _VECTOR.as_pointer())


def _load(builder: Any, vectors: Any, index: Any) -> Any:
    return builder.load(builder.gep(vectors, [index]), align=4)


@instruction
def box_squares(typing: Any, lows: Any, highs: Any, point: Any, squares: Any) -> Any:
    """Writes the squared gaps from `point` to the boxes between `lows` and `highs`, and returns the least.

    The corners have a row for each coordinate, and a column for each box.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high, out = (_vectors(context, builder, signature.args[at], arguments[at]) for at in (0, 1, 3))
        given = context.make_array(point)(context, builder, arguments[2])
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        with cgutils.for_range(builder, given.nitems) as loop:
            nearest = value = repeated(builder, builder.load(builder.gep(given.data, [loop.index])), LEAF)
            for inside, corners in ((">", low), ("<", high)):
                side = _load(builder, corners, loop.index)
                nearest = builder.select(builder.fcmp_ordered(inside, nearest, side), nearest, side)
            apart = builder.fsub(value, nearest)
            square = builder.fmul(apart, apart, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), square, flags=["contract"]), total)
        builder.store(builder.load(total), out, align=4)
        form = ir.FunctionType(_VECTOR.element, [_VECTOR])
        least = cgutils.get_or_insert_function(builder.module, form, f"llvm.vector.reduce.fmin.v{LEAF}f32")
        return builder.call(least, [builder.load(total)], fastmath=["nnan"])

    return types.float32(lows, highs, point, squares), emit


@instruction
def within(typing: Any, squares: Any, tile: Any, limit: Any) -> Any:
    """A bit for each number in `squares[tile]` that is at most `limit`, rounded to float32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = _load(builder, _vectors(context, builder, squares, arguments[0]), arguments[1])
        limits = repeated(builder, arguments[2], LEAF)
        return builder.bitcast(builder.fcmp_ordered("<=", numbers, limits), ir.IntType(LEAF))

    return types.int64(squares, types.int64, types.float32), emit
