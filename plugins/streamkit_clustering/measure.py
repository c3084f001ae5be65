"""One way for kernels to measure, whether the metric is compiled or a Python function.

High-dimensional points under `euclidean` or `angular` also have a float32 copy. A distance is taken from that copy
wherever its rounding is provably below `FLOAT32_ERROR`, and matrix products of the copy rule out far pairs in bulk.
The products only decide what need not be measured, so no result depends on how a BLAS library rounds them.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit.distances import ANGULAR, EUCLIDEAN, MANHATTAN
from streamkit.distances.kernels import UNDERFLOW, distance, squared
from streamkit.distances.native import compile_by_types
from streamkit.distances.simd import broadcast, claim, load, total, total_difference, widened
from streamkit_clustering.arrays import FLOAT32_ERROR, Floats, Integers

Oracle = Any
"""The `id` of a Python function of two indexes, or a tuple for a bundled metric.

The tuple has the metric's code, the embedded points, their float32 copy, the squared length of each row of that copy,
and the factor by which the copy was scaled. Where the copy is not used, it has no columns, or the tuple ends before it.
Kernels then compile without the code for float32.
"""

LANES = 32
"""The float32 copy is padded to a multiple of this. It is the same on every processor, and so are the sums."""
_STRIP = 16
_ARCCOS = (
    1.5707963050,
    -0.2145988016,
    0.0889789874,
    -0.0501743046,
    0.0308918810,
    -0.0170881256,
    0.0066700901,
    -0.0012624911,
)
"""The coefficients of a polynomial that approximates acos(x) / sqrt(1 - x) from 0 to 1."""


def measure(oracle: Oracle, i: int, j: int) -> float:
    """The distance between the points with these indexes."""
    raise NotImplementedError("only kernels can call measure")


def _call_python(_: Any, address: Any, i: Any, j: Any) -> Any:
    """Unlike a ctypes callback, this lets the function's exceptions, and Ctrl-C, through."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        indexes = [python.long_from_longlong(index) for index in arguments[1:]]
        answer = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), indexes)
        for index in indexes:
            python.decref(index)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        found = python.float_as_double(answer)
        python.decref(answer)
        python.gil_release(lock)
        return found

    return types.float64(types.int64, types.int64, types.int64), build


_call = intrinsic(_call_python)


def _choose(oracle: Any, i: Any, j: Any) -> Any:
    if isinstance(oracle, types.Integer):
        return lambda oracle, i, j: _call(oracle, i, j)
    if len(oracle) == 2:
        return lambda oracle, i, j: _measure_points(oracle[0], oracle[1], i, j)
    return lambda oracle, i, j: (
        _measure_float32(oracle, i, j) if oracle[2].shape[1] else _measure_points(oracle[0], oracle[1], i, j)
    )


compile_by_types(measure, _choose)


@kernel(_nrt=False, forceinline=True)
def _measure_points(code: int, points: Floats, i: int, j: int) -> float:
    """Only the commonest cases are copied into each caller. Copies of all would double the time to compile."""
    if code == MANHATTAN:
        return total_difference(points, i, points, j)
    if code == EUCLIDEAN:
        square = squared(points, i, points, j)
        if square > UNDERFLOW:
            return math.sqrt(square)
    return _measure_float64(code, points, i, j)


@kernel(_nrt=False)
def _measure_float64(code: int, points: Floats, i: int, j: int) -> float:
    return distance(code, points, i, points, j)


@kernel(_nrt=False, forceinline=True)
def _angle(versine: float) -> float:
    """The angle up to a right one whose cosine is 1 - `versine`, to a relative 2e-7. `math.acos` takes far longer."""
    x, square = 1 - versine, (1 - versine) ** 2
    low = _ARCCOS[0] + _ARCCOS[1] * x + square * (_ARCCOS[2] + _ARCCOS[3] * x)
    high = _ARCCOS[4] + _ARCCOS[5] * x + square * (_ARCCOS[6] + _ARCCOS[7] * x)
    return math.sqrt(versine) * (low + square * square * high)


@kernel(_nrt=False)
def _measure_float32(oracle: Oracle, i: int, j: int) -> float:
    """Falls back to float64 for points that are close for their length, or nearly opposite. See `docs/theorems.md`."""
    code, points, copy, lengths, scale = oracle
    width, sums = copy.shape[1], broadcast(np.float32(0), LANES)
    for c in range(0, width, LANES):
        differences = load(copy, i * width + c, LANES) - load(copy, j * width + c, LANES)
        sums = sums + differences * differences
    square = np.float64(total(sums))
    if square > (lengths[np.uint64(i)] + lengths[np.uint64(j)]) * 2.0**-12 + 1e-20:
        if code != ANGULAR:
            return float(math.sqrt(square) / scale)
        versine = square * (0.5 / (scale * scale))
        if versine < 1.8:
            return _angle(versine) if versine <= 1 else math.pi - _angle(2 - versine)
    return _measure_float64(code, points, i, j)


@kernel(_nrt=False)
def fill_copy(points: Floats, center: Floats, scale: float, copy: NDArray[np.float32], lengths: Floats) -> None:
    """Fills the zeroed float32 copy. A row that could overflow stays 0, and its length is NaN, which no test trusts."""
    for i in range(len(points)):
        for c in range(np.uint64(points.shape[1])):
            copy[i, c] = (points[i, c] - center[c]) * scale
        sums = broadcast(0.0, 8)
        for c in range(0, copy.shape[1], 8):
            values = widened(load(copy, i * copy.shape[1] + c, 8))
            sums = sums + values * values
        lengths[i] = total(sums)
        if not lengths[i] < 1e30:
            lengths[i] = np.nan
            for c in range(points.shape[1]):
                copy[i, c] = 0


@kernel(_nrt=False)
def _least_product(oracle: Oracle, point: int, radius: float) -> float:
    """A site is within `radius` of `point` only if their product less the site's `_discounted` length reaches this."""
    chord = 2 * math.sin(min(radius, math.pi) / 2) if oracle[0] == ANGULAR else radius
    return float(_discounted(oracle, point) - (chord * oracle[4] * (1 + 2 * FLOAT32_ERROR)) ** 2 / 2 - 1e-20)


@kernel(_nrt=False, forceinline=True)
def _discounted(oracle: Oracle, point: int) -> float:
    """Half a point's squared length, less the most that rounding can take from a product."""
    return float(oracle[3][point] * (0.5 - (oracle[2].shape[1] + 8) * 2.0**-23))


@kernel
def assign_screened(
    oracle: Oracle, points: Integers, sites: Integers, products: Any, first: int, owners: Integers, distances: Floats
) -> None:
    """Gives each point to its nearest site, if that is nearer than its owner. Sites are numbered from `first` on."""
    halves = np.empty(len(sites))
    for slot, site in enumerate(sites):
        halves[slot] = _discounted(oracle, site)
    trusted = True
    for half in halves:
        trusted &= not math.isnan(half)
    for row, point in enumerate(points):
        likeliest, highest = 0, -np.inf
        for slot in range(len(sites)):
            if products[row, slot] - halves[slot] > highest:
                likeliest, highest = slot, products[row, slot] - halves[slot]
        least = _least_product(oracle, point, distances[row])
        if trusted and highest < least:
            continue
        known = measure(oracle, point, sites[likeliest])
        least = _least_product(oracle, point, min(known, distances[row]))
        for slot in range(len(sites)):
            if not products[row, slot] - halves[slot] < least:
                found = known if slot == likeliest else measure(oracle, point, sites[slot])
                if found < distances[row]:
                    owners[row], distances[row] = first + slot, found


@kernel
def pairs_within(
    oracle: Oracle, points: Integers, count: int, products: Any, radii: Floats
) -> tuple[Integers, NDArray[np.int32], Floats]:
    """For each point, those of the first `count` that are nearer than its radius, as the rows of a sparse matrix.

    Returns the size of each row, and the index and distance of each pair. `products` may have no rows.
    """
    sizes, at = np.zeros(len(points), np.int64), 0
    indexes, distances = np.empty(len(points) * count, np.int32), np.empty(len(points) * count)
    for row, point in enumerate(points):
        least = _least_product(oracle, point, radii[row]) if len(products) else 0.0
        for site in range(count):
            if not (len(products) and products[row, site] - _discounted(oracle, site) < least):
                indexes[at], distances[at] = site, measure(oracle, point, site)
                if distances[at] < radii[row]:
                    sizes[row] += 1
                    at += 1
    return sizes, indexes[:at], distances[:at]


@kernel(_nrt=False)
def fill_table(oracle: Oracle, table: Floats, cursor: Integers) -> int:
    """Fills the table of all distances. Threads share the `cursor`, and take strips of rows that stay in the cache."""
    first = claim(cursor, _STRIP)
    while first < len(table):
        last = min(first + _STRIP, len(table))
        for j in range(last):
            for i in range(max(first, j + 1), last):
                table[i, j] = table[j, i] = measure(oracle, i, j)
        first = claim(cursor, _STRIP)
    return 0
