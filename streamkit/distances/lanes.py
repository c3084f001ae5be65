"""Sums over the coordinates of two points, four at a time.

numba makes vectors of a sum only under `fastmath`, which would let its result differ from one processor to the next.
These are written as vectors, so the order of the additions is fixed. They also touch no reference count.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LIFT = 2.0**600
_LANES = 4

_Operation = Callable[[Any, Any, Any], Any]


def _fold(term: _Operation, combine: _Operation) -> Callable[[Any, int, Any, int], float]:
    """A function for kernels that combines `term` over the coordinates of `a[i]` and `b[j]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = [context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2)]
        width = builder.extract_value(arrays[0].shape, 1)
        rows = [builder.gep(a.data, [builder.mul(i, width)]) for a, i in zip(arrays, arguments[1::2], strict=True)]

        def run(total: Any, start: Any, stop: Any, step: int) -> Any:
            cell = cgutils.alloca_once_value(builder, total)
            with cgutils.for_range_slice(builder, start, stop, width.type(step)) as (at, _):
                places = (builder.bitcast(builder.gep(row, [at]), total.type.as_pointer()) for row in rows)
                x, y = (builder.load(place, align=8, typ=total.type) for place in places)
                builder.store(combine(builder, builder.load(cell), term(builder, x, y)), cell)
            return builder.load(cell)

        whole = builder.and_(width, width.type(-_LANES))
        vector = run(ir.VectorType(ir.DoubleType(), _LANES)(0.0), width.type(0), whole, _LANES)
        s0, s1, s2, s3 = (builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(_LANES))
        return combine(builder, combine(builder, run(s0, whole, width, 1), s1), combine(builder, s2, s3))

    def typed(_: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
        if all(isinstance(x, types.Array) and (x.dtype, x.ndim, x.layout) == (types.float64, 2, "C") for x in (a, b)):
            return types.float64(a, types.int64, b, types.int64), build
        return None

    folded: Callable[[Any, int, Any, int], float] = intrinsic(typed)
    return folded


def _add(builder: Any, x: Any, y: Any) -> Any:
    return builder.fadd(x, y)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _square(builder: Any, x: Any) -> Any:
    return builder.fmul(x, x)


def _gap(builder: Any, x: Any, y: Any) -> Any:
    return _larger(builder, builder.fsub(x, y), builder.fsub(y, x))


squared = _fold(lambda builder, x, y: _square(builder, builder.fsub(x, y)), _add)
squared_lifted = _fold(lambda builder, x, y: _square(builder, builder.fmul(builder.fsub(x, y), x.type(LIFT))), _add)
squared_sum = _fold(lambda builder, x, y: _square(builder, builder.fadd(x, y)), _add)
total_gap = _fold(_gap, _add)
largest_gap = _fold(_gap, _larger)
