"""Two measures between points: the `reduced` distance that guides a search, and the `exact` one that it reports.

The reduced distance is a true metric that ranks pairs as the exact one does, up to rounding. For points on a sphere it
is the chord. It may be summed in any order, since every pair that it fails to rule out is measured exactly.
"""

import math
from collections.abc import Callable
from typing import Any

from streamkit.api import Metric
from streamkit.distances import ANGULAR, CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN, METRICS
from streamkit.distances.kernels import distance, squared
from streamkit.distances.native import Array, compiled_as, inlined, spread
from streamkit.distances.simd import LIFT, largest_difference, prefetch, squared_lifted

Space = Any
"""The code of a bundled metric, or a Python function of two points."""

COSINE = -1
SHRINK = 1 - 1e-10
"""A computed distance times this is below the true one, by more than the rounding of all that it is compared with."""
LOOSE = 1 / SHRINK**2
"""A limit on squared distances is widened by this factor, for the same reason."""
TINY = 1e-300
"""This absolute margin covers the rounding of numbers too small to have a relative error."""
NO_SQUARE = 1e-150
"""Chords smaller than this may all have the `cosine` distance 0."""
UNDERFLOW = 1e-280
"""A sum of squares up to this may have lost digits."""


def space_of(metric: Metric) -> Space:
    if metric.code is None:
        return _checked(metric)
    return COSINE if metric is METRICS["cosine"] else metric.code


def _checked(metric: Metric) -> Callable[[Any, Any], float]:
    def measure(a: Any, b: Any) -> float:
        found = float(metric.function(a, b))
        if not 0 <= found < math.inf:
            raise ValueError(f"the metric {metric.name!r} must give finite distances of at least 0, not {found}")
        return found

    return measure


def is_euclidean(space: Space) -> bool:
    """Whether the reduced distance is the Euclidean one."""
    return not callable(space) and space not in (MANHATTAN, CHEBYSHEV)


def in_threads(space: Space, nanoseconds: float, work: Callable[[Array], int]) -> int:
    """Runs `work` as `spread` does, but on one thread if the metric is a Python function."""
    return spread(0 if callable(space) else nanoseconds, work)


def runnable(kernel: Any, space: Space) -> Any:
    """The form of a kernel that can measure in this space."""
    return kernel.py_func if callable(space) else kernel


def reduced(space: Space, a: Array, i: int, b: Array, j: int) -> float:
    """The reduced distance from `a[i]` to `b[j]`."""
    found: float = space(a[i], b[j])
    return found


def exact(space: Space, a: Array, i: int, b: Array, j: int, apart: float) -> float:
    """The exact distance between two points whose reduced distance is `apart`."""
    return apart


def reduced_above(space: Space, limit: float) -> float:
    """No two points within the exact distance `limit` have a larger reduced one, rounding aside."""
    return limit


def reduced_below(space: Space, limit: float) -> float:
    """Two points with a smaller reduced distance are within the exact distance `limit`, rounding aside."""
    return limit


def fetch_point(points: Array, i: int) -> None:
    """Prefetches the start of a point that will soon be measured."""


@compiled_as(fetch_point)
def _fetch_point(points: Array, i: int) -> None:
    for offset in range(0, min(8 * points.shape[1], 512), 64):
        prefetch(points, i, offset)


def _summed(space: Space, a: Array, i: int, b: Array, j: int) -> float:
    """The Manhattan distance, or else the squared Euclidean one."""
    total = 0.0
    if space == MANHATTAN:
        for c in range(a.shape[1]):
            total += abs(a[i, c] - b[j, c])
    else:
        for c in range(a.shape[1]):
            apart = a[i, c] - b[j, c]
            total += apart * apart
    return total


compiled_as(_summed, fastmath={"reassoc", "contract"})(_summed)


@compiled_as(reduced)
def _reduced(space: Space, a: Array, i: int, b: Array, j: int) -> float:
    if a.shape[1] <= 3:
        return reduced_in_3d(space, a, i, b, j)
    if space == CHEBYSHEV:
        return largest_difference(a, i, b, j)
    total = _summed(space, a, i, b, j)
    if space == MANHATTAN:
        return total
    return math.sqrt(total) if total > UNDERFLOW else math.sqrt(squared_lifted(a, i, b, j)) / LIFT


@inlined
def reduced_in_3d(space: Space, a: Array, i: int, b: Array, j: int) -> float:
    """`reduced` for points of at most three coordinates, which is far less code."""
    y = a[i, 1] - b[j, 1] if a.shape[1] > 1 else 0.0
    z = a[i, 2] - b[j, 2] if a.shape[1] > 2 else 0.0
    return length_of(space, a[i, 0] - b[j, 0], y, z)


@inlined
def length_of(space: Space, x: float, y: float, z: float) -> float:
    """The reduced distance between two points whose coordinates differ by so much."""
    if space == MANHATTAN:
        return abs(x) + abs(y) + abs(z)
    if space == CHEBYSHEV:
        return max(abs(x), abs(y), abs(z))
    square = x * x + y * y + z * z
    if square > UNDERFLOW:
        return math.sqrt(square)
    x, y, z = x * LIFT, y * LIFT, z * LIFT
    return math.sqrt(x * x + y * y + z * z) / LIFT


@inlined
def _cosine(a: Array, i: int, b: Array, j: int) -> float:
    """1 - cos is half the squared chord, which loses no small angle."""
    return min(2.0, squared(a, i, b, j) / 2)


@compiled_as(exact)
def _exact(space: Space, a: Array, i: int, b: Array, j: int, apart: float) -> float:
    if space == CHEBYSHEV or (space == EUCLIDEAN and 2 <= a.shape[1] <= 3):
        return apart
    return _cosine(a, i, b, j) if space == COSINE else distance(space, a, i, b, j)


@compiled_as(reduced_below)
def _reduced_below(space: Space, limit: float) -> float:
    if space == COSINE:
        return math.sqrt(2 * limit)
    if space in (ANGULAR, HAVERSINE):
        return 2 * math.sin(min(limit / EARTH_RADIUS if space == HAVERSINE else limit, math.pi) / 2) - TINY
    return limit - TINY


@compiled_as(reduced_above)
def _reduced_above(space: Space, limit: float) -> float:
    return reduced_below(space, limit) + (NO_SQUARE if space == COSINE else 2 * TINY)
