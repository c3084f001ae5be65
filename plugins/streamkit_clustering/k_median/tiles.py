"""The distances from a few points to many, in vector registers.

Points are packed in tiles of shape (coordinates, LANES), with infinities in unused lanes. Numba's own loops leave
such short rows unvectorized or spill the sums to memory, so the scan is written in LLVM's vector types.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamkit.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN

LANES = 8
ROWS = 4
"""So many points are scanned together: a sum for one alone would keep the processor waiting for its last term."""
_TAG = 2**20 - 1
"""The low bits of a key, which carry its slot through the search for the least."""

_INTEGER = ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(_INTEGER, LANES)
_FAR = _FLOATS([float("inf")] * LANES)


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


@contextmanager
def _rolled_range(builder: Any, count: Any) -> Iterator[Any]:
    """A loop of at least one round that LLVM must not unroll: it would run out of registers."""
    index, body = cgutils.alloca_once(builder, _INTEGER), builder.append_basic_block()
    builder.store(_INTEGER(0), index)
    builder.branch(body)
    builder.position_at_end(body)
    yield builder.load(index)
    builder.store(builder.add(builder.load(index), _INTEGER(1)), index)
    after = builder.append_basic_block()
    again = builder.cbranch(builder.icmp_signed("<", builder.load(index), count), body, after)
    loop = ir.MDValue(builder.module, [], str(len(builder.module.metadata)))
    loop.operands = (loop, builder.module.add_metadata(["llvm.loop.unroll.disable"]))  # it must refer to itself
    again.set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def _least(builder: Any, tagged: Any) -> tuple[Any, Any]:
    """The least key in a vector of tagged ones, and its slot."""
    for step in (4, 2, 1):
        tagged = _lesser(builder, _lanes(builder, tagged, [lane ^ step for lane in range(LANES)]), tagged)
    bits = builder.bitcast(builder.extract_element(tagged, _INTEGER(0)), _INTEGER)
    return builder.bitcast(builder.and_(bits, _INTEGER(~_TAG)), ir.DoubleType()), builder.and_(bits, _INTEGER(_TAG))


def _scan(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    code, tiles, used, points, rows, least = (
        context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    rows, width = cgutils.unpack_tuple(builder, rows), builder.extract_value(points.shape, 1)
    coordinates = [builder.gep(points.data, [builder.mul(row, width)]) for row in rows]
    totals = [cgutils.alloca_once(builder, _FLOATS) for _ in rows]
    bests = [cgutils.alloca_once_value(builder, _FAR) for _ in rows]

    def visit(known: int, tile: Any) -> None:
        for total in totals:
            builder.store(_FLOATS([0.0] * LANES), total)
        columns = builder.gep(builder.bitcast(tiles.data, _FLOATS.as_pointer()), [builder.mul(tile, width)])
        with _rolled_range(builder, width) as column:
            theirs = builder.load(builder.gep(columns, [column]), align=8)
            for point, total in zip(coordinates, totals, strict=True):
                mine = _repeated(builder, builder.load(builder.gep(point, [column])))
                builder.store(_summed(builder, known, builder.load(total), builder.fsub(theirs, mine)), total)
        slots = builder.add(_repeated(builder, builder.mul(tile, _INTEGER(LANES))), _INTEGERS(list(range(LANES))))
        for row, total, best in zip(rows, totals, bests, strict=True):
            keys = builder.load(total)
            if signature.args[-1] != types.none:
                keys = builder.select(builder.icmp_signed("<", slots, _repeated(builder, row)), keys, _FAR)
                place = builder.gep(builder.bitcast(least.data, _FLOATS.as_pointer()), [tile])
                builder.store(_lesser(builder, keys, builder.load(place, align=8)), place, align=8)
            tagged = builder.or_(builder.and_(builder.bitcast(keys, _INTEGERS), _INTEGERS([~_TAG] * LANES)), slots)
            builder.store(_lesser(builder, builder.bitcast(tagged, _FLOATS), builder.load(best)), best)

    for known in (EUCLIDEAN, MANHATTAN, CHEBYSHEV):
        chosen = builder.icmp_signed("==", code, _INTEGER(known))
        with builder.if_then(chosen), cgutils.for_range(builder, used) as tile:
            visit(known, tile.index)

    found = zip(*(_least(builder, builder.load(best)) for best in bests), strict=True)
    parts = [context.make_tuple(builder, kind, part) for kind, part in zip(signature.return_type, found, strict=True)]
    return context.make_tuple(builder, signature.return_type, parts)


def _typed(_: Any, code: Any, tiles: Any, used: Any, points: Any, rows: Any, least: Any) -> Any:
    arrays = [tiles, points] + ([] if least == types.none else [least])
    if any(array.layout != "C" or array.dtype != types.float64 for array in arrays):
        return None
    integer, integers = types.int64, types.UniTuple(types.int64, ROWS)
    found = types.Tuple([types.UniTuple(types.float64, ROWS), integers])
    return found(integer, tiles, integer, points, integers, least), _scan


scan = cast("Callable[..., tuple[tuple[float, ...], tuple[int, ...]]]", intrinsic(_typed))
"""`scan(code, tiles, used, points, rows, least)`: for each of the `rows` of `points`, its least key to
`tiles[:used]`, and that key's slot. A key is a Manhattan or Chebyshev distance or a squared Euclidean one, rounded
down to 32 bits. Unless `least` is `None`, a row meets only the slots below it, and lowers their entries to its keys."""
