"""Prepares points for the kernels of `measure`, and runs the searches that begin with a matrix product."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.distances import ANGULAR, EUCLIDEAN
from streamkit.distances.native import aligned, spread
from streamkit.distances.products import frame_of
from streamkit_clustering import measure
from streamkit_clustering.arrays import FLOAT32_ERROR, Floats, Integers

_HIGH_DIMENSIONAL = 48
"""From so many coordinates on, a float32 copy saves more time than it takes."""
_PRODUCTS = 2**20
"""The most products that are held at once."""
_NO_PRODUCTS = np.empty((0, 0), np.float32)


def relative_error(code: int | None, points: NDArray[Any]) -> float:
    """How far `measure` may be off on such points, beyond the rounding that the metric itself allows for."""
    return FLOAT32_ERROR if code in (EUCLIDEAN, ANGULAR) and points.shape[1] >= _HIGH_DIMENSIONAL else 0.0


class CompiledOracle:
    """Embedded points under a bundled metric. Kernels take its `oracle`, and know the points by their indexes."""

    def __init__(self, code: int, points: Floats) -> None:
        self.error = relative_error(code, points)
        count, width = points.shape
        if self.error:
            center, scale = frame_of(points[:: 1 + count // 16])
            self._copy = aligned((count, measure.LANES * math.ceil(width / measure.LANES)), np.float32)
            lengths = np.empty(count)
            measure.fill_copy(points, center, scale, self._copy, lengths)
        else:
            self._copy, lengths, scale = _NO_PRODUCTS, np.empty(0), 1.0
        self._whole = (code, points, self._copy, lengths, scale)
        self.oracle = self._whole if self.error else (code, points)
        self._count, self._width = count, width

    def assign(self, points: Integers, sites: Integers, first: int, owners: Integers, distances: Floats) -> None:
        """Gives each point to its nearest site, if that is nearer than its owner. Needs the float32 copy."""
        for part, products in self._products(points, self._copy[sites]):
            measure.assign_screened(self.oracle, points[part], sites, products, first, owners[part], distances[part])

    def pairs_within(self, points: Integers, radii: Floats) -> tuple[Integers, NDArray[np.int32], Floats]:
        """For each of `points`, all that are nearer than its radius: how many, and their indexes and distances."""
        found = [
            [
                column.copy()
                for column in measure.pairs_within(self._whole, points[part], self._count, dots, radii[part])
            ]
            for part, dots in self._products(points, self._copy, self._count)
        ]
        sizes, indexes, distances = map(np.concatenate, zip(*found, strict=True))
        return sizes, indexes, distances

    def table(self) -> Floats:
        """The distances between all pairs."""
        table = np.zeros((self._count, self._count))
        spread(table.size * (2 + self._width / 32), lambda cursor: measure.fill_table(self._whole, table, cursor))
        return table

    def _products(self, points: Integers, sites: NDArray[Any], count: int = 0) -> Iterator[tuple[slice, NDArray[Any]]]:
        step = max(64, _PRODUCTS // (count or len(sites)))
        for start in range(0, len(points), step):
            rows = points[start : start + step]
            if not self.error:
                products = _NO_PRODUCTS
            elif (np.diff(rows) == 1).all():  # consecutive rows need not be gathered
                products = self._copy[rows[0] : rows[-1] + 1] @ sites.T
            else:
                products = self._copy[rows] @ sites.T
            yield slice(start, start + step), products
