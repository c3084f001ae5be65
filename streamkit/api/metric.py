"""Distances between records."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamkit.api.records import Invalid


class Metric:
    """A distance given as a Python function of two points. It must be symmetric and obey the triangle inequality.

    `kind` says what a point is: `vector`, an array of float64; or `text`, which in the library may be any object.
    The bundled metrics are subclasses that have a `code` for compiled kernels.
    """

    code: int | None = None
    width: int | None = None
    """The number of coordinates, where only one makes sense."""

    def __init__(
        self, name: str, function: Callable[[Any, Any], float], kind: Literal["vector", "text"] = "text"
    ) -> None:
        self.name = name
        self.function = function
        self.kind = kind

    def invalid(self, points: NDArray[Any]) -> Invalid:
        """The points on which the distance is not defined."""
        return {}

    def embed(self, points: NDArray[Any]) -> NDArray[Any]:
        """The form of the points that `pairwise` and the kernels work on. Each row depends on its point alone."""
        return points

    def pairwise(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
        """The distance from each embedded point of `a` to each of `b`."""
        found = np.array([self.function(x, y) for x in a for y in b], dtype=np.float64).reshape(len(a), len(b))
        if not ((found >= 0) & (found < np.inf)).all():
            raise ValueError(f"the metric {self.name!r} must give finite distances of at least 0")
        return found

    def above(self, distance: float, terms: int = 1) -> float:
        """A bound from above on the true value of a computed distance, or of a sum of `terms` of them."""
        return float(distance * (1 + 1e-11))

    def below(self, distance: float, terms: int = 1) -> float:
        """The same from below."""
        return float(distance * (1 - 1e-11))

    def __repr__(self) -> str:
        return f"Metric({self.name!r})"
