"""Checks that a metric is one. Certificates and the pruning of searches rest on these laws."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Metric
from streamkit.testing.subject import require

Points = NDArray[Any]

_ROUNDING = 1e-9


def distances_are_finite_and_zero_to_self(metric: Metric, points: Points) -> None:
    table = _table(metric, points)
    require(((table >= 0) & (table < np.inf)).all(), "a distance is negative, infinite or NaN")
    for index in np.flatnonzero(table.diagonal()):
        require(False, f"{points[index]!r} is {table[index, index]} away from itself")


def distances_are_symmetric(metric: Metric, points: Points) -> None:
    table = _table(metric, points)
    for a, b in np.argwhere(table != table.T):
        require(False, f"from {points[a]!r} to {points[b]!r} is {table[a, b]}, and back is {table[b, a]}")


def no_detour_is_shorter(metric: Metric, points: Points) -> None:
    """The triangle inequality."""
    table = _table(metric, points)
    for via in range(len(points)):
        detours = table[:, via, None] + table[via]
        for a, b in np.argwhere(detours < table * (1 - _ROUNDING)):
            ends = f"from {points[a]!r} to {points[b]!r} is {table[a, b]}"
            require(False, f"{ends}, but only {detours[a, b]} by way of {points[via]!r}")


def pairwise_agrees_with_the_function(metric: Metric, points: Points) -> None:
    """Types use whichever suits them, and must get the same summary."""
    for (a, b), distance in np.ndenumerate(_table(metric, points)):
        single = metric.function(points[a], points[b])
        require(distance == single, f"from {points[a]!r} to {points[b]!r}, pairwise gives {distance} and not {single}")


def _table(metric: Metric, points: Points) -> NDArray[np.float64]:
    embedded = metric.embed(points)
    table = metric.pairwise(embedded, embedded)
    require(table.shape == (len(points),) * 2 and table.dtype == np.float64, "pairwise must give a table of float64")
    return table
