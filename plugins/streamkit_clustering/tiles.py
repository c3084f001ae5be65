"""The distances from one point to many, eight at a time in vector registers.

Points are packed in tiles of shape (coordinates, LANES), with infinities in unused lanes. Numba's own loops leave
such short rows unvectorized or spill the sums to memory, so the scan is written in LLVM's vector types.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamkit.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN

LANES = 8
_TAG = 2**20 - 1
"""The low bits of a key, which carry its slot through the search for the least."""

_INTEGER = ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(_INTEGER, LANES)


def _lanes(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), order))


def _repeated(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return _lanes(builder, builder.insert_element(empty, value, _INTEGER(0)), [0] * LANES)


def _lesser(builder: Any, new: Any, old: Any) -> Any:
    """Keeps `old` where `new` is NaN, as a tagged infinity is."""
    return builder.select(builder.fcmp_ordered("<", new, old), new, old)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), vectors)


def _summed(builder: Any, code: int, total: Any, difference: Any) -> Any:
    if code == EUCLIDEAN:
        return _call(builder, "fmuladd", difference, difference, total)
    size = _call(builder, "fabs", difference)
    if code == MANHATTAN:
        return builder.fadd(total, size)
    return builder.select(builder.fcmp_ordered(">", size, total), size, total)


def _scan(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    code, tiles, start, stop, points, row, least = (
        context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    width = builder.extract_value(points.shape, 1)
    point = builder.gep(points.data, [builder.mul(row, width)])
    vectors = builder.bitcast(tiles.data, _FLOATS.as_pointer())
    best = cgutils.alloca_once_value(builder, ir.Constant(_FLOATS, [float("inf")] * LANES))
    total = cgutils.alloca_once(builder, _FLOATS)

    def visit(known: int, tile: Any) -> None:
        builder.store(ir.Constant(_FLOATS, [0.0] * LANES), total)
        columns = builder.gep(vectors, [builder.mul(tile, width)])
        with cgutils.for_range(builder, width) as column:
            theirs = builder.load(builder.gep(columns, [column.index]), align=8)
            mine = _repeated(builder, builder.load(builder.gep(point, [column.index])))
            builder.store(_summed(builder, known, builder.load(total), builder.fsub(theirs, mine)), total)
        keys = builder.load(total)
        if isinstance(signature.args[-1], types.Array):
            place = builder.gep(builder.bitcast(least.data, _FLOATS.as_pointer()), [tile])
            builder.store(_lesser(builder, keys, builder.load(place, align=8)), place, align=8)
        slots = builder.add(_repeated(builder, builder.mul(tile, _INTEGER(LANES))), _INTEGERS(list(range(LANES))))
        tagged = builder.or_(builder.and_(builder.bitcast(keys, _INTEGERS), _INTEGERS([~_TAG] * LANES)), slots)
        builder.store(_lesser(builder, builder.bitcast(tagged, _FLOATS), builder.load(best)), best)

    for known in (EUCLIDEAN, MANHATTAN, CHEBYSHEV):
        chosen = builder.icmp_signed("==", code, _INTEGER(known))
        with builder.if_then(chosen), cgutils.for_range(builder, stop, start=start) as tile:
            visit(known, tile.index)

    found = builder.load(best)
    for step in (4, 2, 1):
        found = _lesser(builder, _lanes(builder, found, [lane ^ step for lane in range(LANES)]), found)
    bits = builder.bitcast(builder.extract_element(found, _INTEGER(0)), _INTEGER)
    key = builder.bitcast(builder.and_(bits, _INTEGER(~_TAG)), ir.DoubleType())
    return context.make_tuple(builder, signature.return_type, [key, builder.and_(bits, _INTEGER(_TAG))])


def _typed(_: Any, code: Any, tiles: Any, start: Any, stop: Any, points: Any, row: Any, least: Any) -> Any:
    arrays = [tiles, points] + ([] if least == types.none else [least])
    if any(array.layout != "C" or array.dtype != types.float64 for array in arrays):
        return None
    integer = types.int64
    return types.Tuple([types.float64, integer])(integer, tiles, integer, integer, points, integer, least), _scan


scan = cast("Callable[..., tuple[float, int]]", intrinsic(_typed))
"""`scan(code, tiles, start, stop, points, row, least)`: the least key from `points[row]` to `tiles[start:stop]`, and
its slot. A key is a Manhattan or Chebyshev distance or a squared Euclidean one, rounded down to 32 bits. `least`, unless
it is `None`, has each slot's entry lowered to that slot's key."""
