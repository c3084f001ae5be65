"""Compiled distances between embedded points, always computed from differences. Arrays are C-contiguous.

All arithmetic is in float64, also on arrays of float32.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit.distances.codes import CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN
from streamkit.distances.simd import (
    LIFT,
    broadcast,
    in_lane,
    larger,
    largest_difference,
    load,
    magnitude,
    most,
    squared,
    squared_lifted,
    squared_sum,
    store,
    total_difference,
    widened,
)

__all__ = [
    "UNDERFLOW",
    "Points",
    "distance",
    "euclidean",
    "on_sphere",
    "pairwise",
    "squared",
    "unit_vector",
    "unit_vectors",
]

Points = NDArray[np.float64]

UNDERFLOW = 1e-280
"""A sum of squares that is smaller than this may have lost terms."""


@kernel(_nrt=False, forceinline=True)
def euclidean(a: Points, i: int, b: Points, j: int) -> float:
    """0 only for equal points: differences whose squares would underflow are scaled first."""
    total = squared(a, i, b, j)
    return math.sqrt(total) if total > UNDERFLOW else math.sqrt(squared_lifted(a, i, b, j)) / LIFT


@kernel(_nrt=False, forceinline=True)  # counting references to the arrays would cost more than a short distance
def distance(code: int, a: Points, i: int, b: Points, j: int) -> float:
    """The distance from `a[i]` to `b[j]` under the metric with this `code`."""
    if code == MANHATTAN:
        return total_difference(a, i, b, j)
    if code == CHEBYSHEV:
        return largest_difference(a, i, b, j)
    chord = euclidean(a, i, b, j)
    if code == EUCLIDEAN:
        return chord
    angle = 2 * math.atan2(chord, math.sqrt(squared_sum(a, i, b, j)))  # arccos would lose small angles
    return angle * EARTH_RADIUS if code == HAVERSINE else angle


@kernel
def pairwise(code: int, a: Points, b: Points) -> NDArray[np.float64]:
    found = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            found[i, j] = distance(code, a, i, b, j)
    return found


@kernel(_nrt=False)
def unit_vector(points: Points, i: int, units: Points, j: int) -> None:
    """Writes `points[i]`, scaled to length 1, to `units[j]`. Exact multiples of one vector give the same result."""
    width, whole = points.shape[1], points.shape[1] & -8
    peaks = sums = losses = broadcast(0.0, 8)
    for c in range(0, whole, 8):
        peaks = larger(magnitude(widened(load(points, i * width + c, 8))), peaks)
    largest, total, lost = most(peaks), 0.0, 0.0
    for c in range(whole, width):
        largest = max(largest, abs(points[i, c]))
    # The squares are summed by Kahan's method, since an error in the length would count as an angle.
    for c in range(0, whole, 8):
        values = widened(load(points, i * width + c, 8)) / largest
        store(units, j * width + c, values)
        squares = values * values - losses
        sums, losses = sums + squares, ((sums + squares) - sums) - squares
    for c in range(whole, width):
        units[j, c] = points[i, c] / largest
        square = units[j, c] ** 2 - lost
        total, lost = total + square, ((total + square) - total) - square
    for lane in range(8 if whole else 0):
        square = in_lane(sums, lane) - (lost + in_lane(losses, lane))
        total, lost = total + square, ((total + square) - total) - square
    for c in range(width):
        units[np.uint64(j), c] /= math.sqrt(total)


@kernel
def unit_vectors(points: Points) -> Points:
    units = np.empty(points.shape)
    for i in range(len(points)):
        unit_vector(points, i, units, i)
    return units


@kernel
def on_sphere(points: Points) -> Points:
    """Latitudes and longitudes as unit vectors. Two spellings of one place give the same vector."""
    units = np.empty((len(points), 3))
    for i in range(len(points)):
        latitude, longitude = np.float64(points[i, 0]), np.float64(points[i, 1])
        longitude += 360.0 if longitude <= -180 else -360.0 if longitude > 180 else 0.0
        ring = 0.0 if abs(latitude) == 90 else math.cos(math.radians(latitude))
        units[i, 0] = ring * math.cos(math.radians(longitude))
        units[i, 1] = ring * math.sin(math.radians(longitude))
        units[i, 2] = math.sin(math.radians(latitude))
    return units
