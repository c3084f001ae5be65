"""Compiled distances between embedded points, always computed from differences."""

import math

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit.distances.bundled import CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN

Points = NDArray[np.float64]

_UNDERFLOW = 1e-280
_LIFT = 2.0**600


@kernel(inline="always")
def squared(a: Points, i: int, b: Points, j: int) -> float:
    """The squared Euclidean distance from `a[i]` to `b[j]`. Four sums keep the processor's adders busy."""
    width = a.shape[1]
    whole = width - width % 4
    s0 = s1 = s2 = s3 = 0.0
    for c in range(0, whole, 4):
        s0 += (a[i, c] - b[j, c]) ** 2
        s1 += (a[i, c + 1] - b[j, c + 1]) ** 2
        s2 += (a[i, c + 2] - b[j, c + 2]) ** 2
        s3 += (a[i, c + 3] - b[j, c + 3]) ** 2
    for c in range(whole, width):
        s0 += (a[i, c] - b[j, c]) ** 2
    return (s0 + s1) + (s2 + s3)


@kernel(inline="always")
def euclidean(a: Points, i: int, b: Points, j: int) -> float:
    """0 only for equal points: differences whose squares would underflow are scaled first."""
    total = squared(a, i, b, j)
    if total > _UNDERFLOW:
        return math.sqrt(total)
    total = 0.0
    for c in range(a.shape[1]):
        total += ((a[i, c] - b[j, c]) * _LIFT) ** 2
    return math.sqrt(total) / _LIFT


@kernel
def distance(code: int, a: Points, i: int, b: Points, j: int) -> float:
    """The distance from `a[i]` to `b[j]` under the metric with this `code`."""
    total = 0.0
    if code == MANHATTAN:
        for c in range(a.shape[1]):
            total += abs(a[i, c] - b[j, c])
        return total
    if code == CHEBYSHEV:
        for c in range(a.shape[1]):
            total = max(total, abs(a[i, c] - b[j, c]))
        return total
    chord = euclidean(a, i, b, j)
    if code == EUCLIDEAN:
        return chord
    for c in range(a.shape[1]):
        total += (a[i, c] + b[j, c]) ** 2
    angle = 2 * math.atan2(chord, math.sqrt(total))  # arccos would lose small angles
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
        largest = total = 0.0
        for c in range(points.shape[1]):
            largest = max(largest, abs(points[i, c]))
        for c in range(points.shape[1]):
            units[i, c] = points[i, c] / largest
            total += units[i, c] ** 2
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
