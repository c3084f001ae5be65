"""Compiled distances between embedded points, always computed from differences. Arrays are C-contiguous float64."""

import math

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit.distances.bundled import CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN
from streamkit.distances.lanes import LIFT, largest_gap, squared, squared_lifted, squared_sum, total_gap

__all__ = ["Points", "distance", "euclidean", "on_sphere", "pairwise", "squared", "unit_vectors"]

Points = NDArray[np.float64]

_UNDERFLOW = 1e-280


@kernel(_nrt=False, forceinline=True)
def euclidean(a: Points, i: int, b: Points, j: int) -> float:
    """0 only for equal points: differences whose squares would underflow are scaled first."""
    total = squared(a, i, b, j)
    return math.sqrt(total) if total > _UNDERFLOW else math.sqrt(squared_lifted(a, i, b, j)) / LIFT


@kernel(_nrt=False, forceinline=True)  # counting references to the arrays would cost more than a short distance
def distance(code: int, a: Points, i: int, b: Points, j: int) -> float:
    """The distance from `a[i]` to `b[j]` under the metric with this `code`."""
    if code == MANHATTAN:
        return total_gap(a, i, b, j)
    if code == CHEBYSHEV:
        return largest_gap(a, i, b, j)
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


@kernel
def unit_vectors(points: Points) -> Points:
    units = np.empty(points.shape)
    for i in range(len(points)):
        largest = total = lost = 0.0
        for c in range(points.shape[1]):
            largest = max(largest, abs(points[i, c]))
        for c in range(points.shape[1]):
            units[i, c] = points[i, c] / largest
            square = units[i, c] ** 2 - lost  # Kahan's sum: an error in the length would count as an angle
            total, lost = total + square, ((total + square) - total) - square
        for c in range(points.shape[1]):
            units[i, c] /= math.sqrt(total)
    return units


@kernel
def on_sphere(points: Points) -> Points:
    """Latitudes and longitudes as unit vectors. Two spellings of one place give the same vector."""
    units = np.empty((len(points), 3))
    for i in range(len(points)):
        latitude, longitude = points[i, 0], points[i, 1]
        longitude += 360.0 if longitude <= -180 else -360.0 if longitude > 180 else 0.0
        ring = 0.0 if abs(latitude) == 90 else math.cos(math.radians(latitude))
        units[i, 0] = ring * math.cos(math.radians(longitude))
        units[i, 1] = ring * math.sin(math.radians(longitude))
        units[i, 2] = math.sin(math.radians(latitude))
    return units
