"""The three searches that `k-median` needs, compiled for the bundled metrics and in Python for any other."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from streamkit.api import Metric
from streamkit.distances import CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN, products
from streamkit_clustering.arrays import Floats, Integers
from streamkit_clustering.k_median import facility_kernels
from streamkit_clustering.oracles import CompiledOracle, relative_error

Points = NDArray[Any]
"""Points in the form that the metric's `embed` gives."""
Nearest = tuple[Integers, Floats]
"""The index of each point's nearest site, and its distance."""
T = TypeVar("T")

_WORTH_A_THREAD = 2**16
"""A block with at least so many coordinates is searched on two threads."""
_SMALL_TABLE = 512
"""A table of so few points needs neither threads nor a kernel of its own, which would have to be compiled."""
_BATCH = 256
"""So many high-dimensional points meet the open facilities in one matrix product."""


class Space:
    """Searches that call the metric for each distance, and so make as few calls as they can."""

    stretch = 2.0
    """How many times cheaper centers may be if they can lie anywhere than if they must be among the points."""
    spacing_stretch = 2.0
    """The `stretch` of a bound that rests on `spacings`."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def stretch_within(self, diameter: float) -> float:
        """`stretch`, for points that lie no further apart than `diameter`."""
        return self.stretch

    def error(self, points: Points) -> float:
        """The relative error of `table`. It is 0 unless the points are high-dimensional, and so go through float32."""
        return relative_error(self.metric.code, points)

    def in_background(self, job: Callable[[], T], points: Points) -> Callable[[], T]:
        """Starts a job over `points` on another thread, if that pays. Call what it returns for the job's result."""
        return job

    def table(self, points: Points) -> Floats:
        """The distances between all pairs."""
        found = np.zeros((len(points), len(points)))
        for i in range(1, len(points)):
            found[i, :i] = found[:i, i] = self.metric.pairwise(points[i : i + 1], points[:i])[0]
        return found

    def nearest(self, points: Points, sites: Points, *, exact: bool = False) -> Nearest:
        """Each point's nearest site and its distance. Unless `exact`, only sites that share its pivot are tried."""
        return self.start_nearest(points, sites, exact=exact)()

    def start_nearest(self, points: Points, sites: Points, *, exact: bool = False) -> Callable[[], Nearest]:
        """Starts `nearest` on another thread, if that pays. Call what it returns to join in and get the result."""
        if not len(sites):
            return lambda: (np.zeros(len(points), np.int64), np.full(len(points), np.inf))
        cells = 1 if exact or len(points) < len(sites) // 4 else _cell_count(len(sites))
        return self._start(points, sites, cells)

    def open_in_order(
        self, points: Points, order: Integers, limits: Floats, most: int
    ) -> tuple[Integers, Integers, Floats]:
        """Opens each of `points[order]` that finds no open one within its limit, until more than `most` are open.

        Returns the opened points, each point's owner among them, and its distance to those opened before it.
        """
        points = points[order]
        opened: list[int] = []
        cells: list[list[int]] = []  # the first to open are the pivots
        owners, distances = np.zeros(len(points), np.int64), np.full(len(points), np.inf)
        pivots = _cell_count(min(most, len(points)))
        for i in range(len(points)):
            cell: list[int] = []
            if opened:
                reach = self.metric.pairwise(points[i : i + 1], points[opened[:pivots]])[0]
                owners[i], distances[i], cell = reach.argmin(), reach.min(), cells[reach.argmin()]
            if cell and distances[i]:
                reach = self.metric.pairwise(points[i : i + 1], points[[opened[slot] for slot in cell]])[0]
                if reach.min() < distances[i]:
                    owners[i], distances[i] = cell[reach.argmin()], reach.min()
            if distances[i] > limits[i]:
                owners[i] = len(opened)
                if len(opened) < pivots:
                    cells.append([])
                else:
                    cell.append(len(opened))
                opened.append(i)
                if len(opened) > most:
                    break
        return np.array(opened, np.int64), owners, distances

    def spacings(self, points: Points, groups: int) -> Floats:
        """At most each point's distance to the nearest other whose index is the same modulo `groups`."""
        found = np.empty(len(points))
        for group in range(groups):
            table = self.table(points[group::groups])
            np.fill_diagonal(table, np.inf)
            found[group::groups] = table.min(axis=1)
        return found

    def _start(self, points: Points, sites: Points, cells: int) -> Callable[[], Nearest]:
        return lambda: self._nearest(points, sites, cells)

    def _nearest(self, points: Points, sites: Points, cells: int) -> Nearest:
        if cells == 1:
            table = (self.metric.pairwise(points[i : i + 1], sites)[0] for i in range(len(points)))
            found = np.array([(row.argmin(), row.min()) for row in table]).reshape(-1, 2)
            return found[:, 0].astype(np.int64), found[:, 1].copy()
        pivots = np.arange(cells) * len(sites) // cells
        homes = self._nearest(sites, sites[pivots], 1)[0]
        homes[pivots] = -1
        visited, distances = self._nearest(points, sites[pivots], 1)
        owners = pivots[visited]
        for cell in np.unique(homes[homes >= 0]):
            rows, members = np.flatnonzero((visited == cell) & (distances > 0)), np.flatnonzero(homes == cell)
            closest, reach = self._nearest(points[rows], sites[members], 1)
            nearer = reach < distances[rows]
            owners[rows[nearer]], distances[rows[nearer]] = members[closest[nearer]], reach[nearer]
        return owners, distances


class _CompiledSpace(Space):
    """Compiled searches, for a bundled metric."""

    def __init__(self, metric: Metric, code: int) -> None:
        super().__init__(metric)
        self._code = code
        if code not in (MANHATTAN, CHEBYSHEV):
            self.spacing_stretch = math.sqrt(2)  # docs/theorems.md has the proof
        if code == EUCLIDEAN:
            self.stretch = math.sqrt(2)

    def stretch_within(self, diameter: float) -> float:
        if self.stretch == self.spacing_stretch:
            return self.stretch
        half = min(math.pi, diameter / (EARTH_RADIUS if self._code == HAVERSINE else 1) + 1e-9) / 2
        return min(self.stretch, self.spacing_stretch * half / math.sin(half))  # a small cap is nearly flat

    def in_background(self, job: Callable[[], T], points: Points) -> Callable[[], T]:
        if not _threaded(points):
            return job
        started = _helper(os.getpid()).submit(job)
        return lambda: job() if started.cancel() else started.result()  # on a busy machine it may not have begun

    def table(self, points: Points) -> Floats:
        if len(points) <= _SMALL_TABLE and not self.error(points):
            return self.metric.pairwise(points, points)
        return CompiledOracle(self._code, points).table()

    def open_in_order(
        self, points: Points, order: Integers, limits: Floats, most: int
    ) -> tuple[Integers, Integers, Floats]:
        if not self.error(points) or not len(order):
            return facility_kernels.open_in_order(self._code, points, order, limits, most)
        oracle, opened, count = CompiledOracle(self._code, points[order]), np.zeros(most + 1, np.int64), 0
        owners, distances = np.zeros(len(order), np.int64), np.full(len(order), np.inf)
        for start in range(0, len(order), _BATCH):
            rows, part = np.arange(start, min(start + _BATCH, len(order))), slice(start, start + _BATCH)
            if count:
                oracle.assign(rows, opened[:count], 0, owners[part], distances[part])
            count = facility_kernels.open_in_range(oracle.oracle, rows, limits, opened, count, owners, distances)
            if count > most:
                break
        return opened[:count], owners, distances * (1 + oracle.error)

    def spacings(self, points: Points, groups: int) -> Floats:
        return facility_kernels.spacings(self._code, points, groups)

    def _start(self, points: Points, sites: Points, cells: int) -> Callable[[], Nearest]:
        if cells == 1 and self.error(points):
            return lambda: products.nearest(self._code, points, sites)
        found, half = (np.zeros(len(points), np.int64), np.empty(len(points))), len(points) // 2 * _threaded(points)

        def search(part: slice) -> Nearest:
            facility_kernels.nearest(self._code, points[part], sites, cells, found[0][part], found[1][part])
            return found

        if not half:
            return lambda: search(slice(None))
        later = self.in_background(lambda: search(slice(half, None)), points)

        def finish() -> Nearest:
            search(slice(half))
            return later()

        return finish


def space_of(metric: Metric) -> Space:
    return Space(metric) if metric.code is None else _CompiledSpace(metric, metric.code)


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """One thread, which takes its jobs in order. Each process needs its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(1, "streamkit-k-median")


def _threaded(points: Points) -> bool:
    return bool(points.size >= _WORTH_A_THREAD and numba.config.NUMBA_NUM_THREADS > 1)


def _cell_count(sites: int) -> int:
    """About the root of `sites`, in whole tiles."""
    return 1 if sites <= 32 else 8 * round(math.sqrt(sites) / 8)
