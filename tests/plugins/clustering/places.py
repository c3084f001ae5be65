"""Small sets of places, and each metric written in another way."""

import math

import numpy as np


def angle(a, b):
    a, b = a / math.hypot(*a), b / math.hypot(*b)
    return 2 * math.atan2(math.dist(a, b), math.dist(a, -b))


def on_earth(a, b):
    (lat1, lon1), (lat2, lon2) = np.radians(a), np.radians(b)
    h = math.sin((lat1 - lat2) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon1 - lon2) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(h))


DISTANCES = {
    "euclidean": math.dist,
    "manhattan": lambda a, b: abs(a - b).sum(),
    "chebyshev": lambda a, b: abs(a - b).max(),
    "angular": angle,
    "haversine": on_earth,
    math.dist: math.dist,
}
PLACES = {
    "plain": lambda rng: rng.uniform(-80, 80, (14, 2)),
    "grid": lambda rng: rng.integers(1, 4, (14, 2)).astype(float),
    "doubling": lambda rng: rng.uniform(-80, 80, (14, 2)) / 2.0 ** np.arange(14, 0, -1)[:, None],
    "far from zero": lambda rng: 1e12 + rng.normal(size=(14, 5)),
    "growing": lambda rng: rng.normal(size=(14, 3)) * np.geomspace(1e-250, 1e130, 14)[:, None],
    "shrinking": lambda rng: rng.normal(size=(14, 3)) * np.geomspace(1e130, 1e-250, 14)[:, None],
}
KINDS = [(metric, places) for metric in DISTANCES for places in ("plain", "doubling")] + [
    (metric, places) for metric in ("euclidean", "chebyshev", math.dist) for places in [*list(PLACES)[3:], "grid"]
]
