"""The distances from a few points to many, in vector registers.

Points are packed in tiles of shape (coordinates, LANES), with infinities in unused lanes. A key is a Manhattan or
Chebyshev distance, or a squared Euclidean one.
"""

import math

import numpy as np

from streamkit.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from streamkit.distances.native import Array, called, inlined
from streamkit.distances.simd import (
    REGISTER_BYTES,
    Lanes,
    at_most,
    broadcast,
    from_bits,
    in_lane,
    larger,
    least,
    load,
    magnitude,
    multiply_add,
    smaller,
    store,
    to_bits,
    where,
)

LANES = REGISTER_BYTES // 4
"""A tile is two registers wide."""
ROWS = 4
"""So many points are scanned together: a sum for one alone would keep the processor waiting for its last term."""
_TAG = 2**20 - 1
"""The low bits of a key, which carry its slot through the search for the least."""
_LANE_NUMBERS, _LANE_PLACES = np.arange(LANES), np.arange(LANES, dtype=np.float64)

_Rows = tuple[int, int, int, int]


@inlined
def _summed(code: int, keys: Lanes, differences: Lanes) -> Lanes:
    if code == EUCLIDEAN:
        return multiply_add(differences, differences, keys)
    return keys + magnitude(differences) if code == MANHATTAN else larger(magnitude(differences), keys)


@inlined
def _keys(code: int, tiles: Array, tile: int, points: Array, rows: _Rows) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a = b = c = d = broadcast(0.0, LANES)
    for axis in range(points.shape[1]):
        theirs = load(tiles, (tile * points.shape[1] + axis) * LANES, LANES)
        a = _summed(code, a, theirs - points[np.uint64(rows[0]), axis])
        b = _summed(code, b, theirs - points[np.uint64(rows[1]), axis])
        c = _summed(code, c, theirs - points[np.uint64(rows[2]), axis])
        d = _summed(code, d, theirs - points[np.uint64(rows[3]), axis])
    return a, b, c, d


@inlined
def _below(row: int, keys: Lanes, tile: int) -> Lanes:
    """A tile's keys, with infinities for the slots from `row` on."""
    return where(at_most(load(_LANE_PLACES, 0, LANES), row - 1 - tile * LANES), keys, math.inf)


@inlined
def _lowered(best: Lanes, keys: Lanes, tile: int) -> Lanes:
    """Takes a tile's keys into a row's best ones. A tagged infinity is a NaN, which `smaller` passes over."""
    return smaller(from_bits(to_bits(keys) & ~_TAG | load(_LANE_NUMBERS, 0, LANES) + tile * LANES), best)


@inlined
def _untagged(best: Lanes) -> tuple[float, int]:
    bits = to_bits(broadcast(least(best), 1))
    return in_lane(from_bits(bits & ~_TAG), 0), in_lane(bits, 0) & _TAG


@called
def scan(
    code: int, tiles: Array, used: int, points: Array, rows: _Rows, lowest: Array
) -> tuple[tuple[float, ...], _Rows]:
    """For each of the `rows` of `points`: its least key to `tiles[:used]`, rounded down to 32 bits, and its slot.

    Unless `lowest` is empty, the rows are also slots of the last tile. Each then meets only the slots below it, and
    lowers their entries to its keys.
    """
    a = b = c = d = broadcast(math.inf, LANES)
    for tile in range(used):
        if code == EUCLIDEAN:
            p, q, r, s = _keys(EUCLIDEAN, tiles, tile, points, rows)
        elif code == MANHATTAN:
            p, q, r, s = _keys(MANHATTAN, tiles, tile, points, rows)
        else:
            p, q, r, s = _keys(CHEBYSHEV, tiles, tile, points, rows)
        if len(lowest):
            if tile == used - 1:
                p, q = _below(rows[0], p, tile), _below(rows[1], q, tile)
                r, s = _below(rows[2], r, tile), _below(rows[3], s, tile)
            store(
                lowest, tile * LANES, smaller(smaller(smaller(p, q), smaller(r, s)), load(lowest, tile * LANES, LANES))
            )
        a, b, c, d = _lowered(a, p, tile), _lowered(b, q, tile), _lowered(c, r, tile), _lowered(d, s, tile)
    w, x, y, z = _untagged(a), _untagged(b), _untagged(c), _untagged(d)
    return (w[0], x[0], y[0], z[0]), (w[1], x[1], y[1], z[1])
