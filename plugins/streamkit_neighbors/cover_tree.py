"""The library's face: checks what the caller gives, and speaks in ids."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from streamkit.api import Metric, suggest
from streamkit.distances import METRICS
from streamkit_neighbors import asks
from streamkit_neighbors.applications import Analyst, Dendrogram, Density, Pair, SpanningTree
from streamkit_neighbors.index import Index
from streamkit_neighbors.native import Array
from streamkit_neighbors.points import checked_points, codes
from streamkit_neighbors.settings import MAX_COUNT
from streamkit_neighbors.space import space_of
from streamkit_neighbors.tree.check import check


class Snapshot:
    """The points that a `CoverTree` held at one moment. Any number of threads may read one while the tree changes.

    Every answer equals that of a scan, and ties go to the lower id. The analyses give one entry for each point in the
    order of `ids`, and refer to points by their index in that array.
    """

    def __init__(self, metric: Metric, index: Index, width: int | None) -> None:
        self.metric = metric
        self._index = index
        self._width = width

    def __len__(self) -> int:
        return self._index.count

    @property
    def ids(self) -> Array:
        """The ids of the points held, ascending."""
        ids: Array = self._index.ids[self._index.live_rows()]
        return ids

    @property
    def distance_count(self) -> int:
        """The distances that inserts, deletes and queries have computed. A scan counts each pair that it compares."""
        return self._index.measured

    @property
    def scanning(self) -> bool:
        """Whether there is no tree for now, because the points are few or a tree did not prune."""
        return self._index.tree is None

    def snapshot(self) -> "Snapshot":
        """Answers as of now, whatever happens to the tree. It takes constant time."""
        return Snapshot(self.metric, self._index.snapshot(), self._width)

    def query(self, points: Any, k: int = 1) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest, and their ids, nearest first and padded with infinity and -1."""
        k = _count("k", k)
        ask = asks.nearest(self._embedded(points), k)
        self._index.answer(ask)
        self._index.remember(ask, k)
        return ask.distances.reshape(-1, k), self._index.ids_of(ask.rows).reshape(-1, k)

    def query_radius(self, points: Any, radius: float) -> tuple[list[Array], list[Array]]:
        """For each point, an array of the distances to all that are at most `radius` away, and one of their ids."""
        counts = self._count_within(points, radius)
        ask = asks.nearest(counts.points, counts.rows, radius)
        self._index.answer(ask, np.flatnonzero(counts.rows))
        return np.split(ask.distances, ask.starts[1:])[:-1], np.split(self._index.ids_of(ask.rows), ask.starts[1:])[:-1]

    def count_radius(self, points: Any, radius: float) -> Array:
        """For each point, how many are at most `radius` away."""
        return self._count_within(points, radius).rows

    def mst(self) -> SpanningTree:
        """The minimum spanning tree, by Borůvka's algorithm: `edges` of shape (n - 1, 2), and their `distances`."""
        return Analyst(self._index).spanning_tree

    def single_linkage(self, *, clusters: int | None = None, distance: float | None = None) -> Dendrogram:
        """`labels` for a number of clusters, or for merges up to a distance, and the whole `linkage` for SciPy."""
        if (clusters is None) == (distance is None):
            raise ValueError("give either clusters or distance")
        clusters = None if clusters is None else _count("clusters", clusters)
        distance = None if distance is None else _length("distance", distance)
        return Analyst(self._index).single_linkage(clusters, distance)

    def dbscan(self, radius: float, min_points: int) -> Density:
        """`labels`, with -1 for noise, and the `core` points: those with `min_points` within `radius`, self too."""
        radius, min_points = _length("radius", radius), _count("min_points", min_points)
        return Analyst(self._index).dbscan(radius, min_points)

    def knn_graph(self, k: int) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest others, and their indexes, padded as by `query`."""
        return Analyst(self._index).knn_graph(_count("k", k))

    def closest_pair(self, by: Any) -> Pair | None:
        """The nearest two points that differ in `by`, which has a value for each. `None` if no two do."""
        labels = codes(by)
        if len(labels) != len(self):
            raise ValueError(f"by must have one value for each of the {len(self)} points, not {len(labels)}")
        return Analyst(self._index).closest_pair(labels)

    def check(self) -> None:
        """Tests nesting, covering, separation and every stored bound, in quadratic time. Raises `AssertionError`."""
        if tree := self._index.tree:
            check(self._index.space, tree, self._index.live_rows())

    def _count_within(self, points: Any, radius: float) -> asks.Ask:
        ask = asks.counting(self._embedded(points), _length("radius", radius), len(self) + 1)
        self._index.answer(ask)
        return ask

    def _embedded(self, points: Any) -> Array:
        checked = checked_points(self.metric, points, self._width)
        return self.metric.embed(checked) if len(checked) else checked


class CoverTree(Snapshot):
    """Exact nearest neighbours among points that come and go in batches. One thread at a time may use it.

    `metric` is the name of a bundled one, a `streamkit.api.Metric`, or a function of any two objects.
    A call that raises leaves the points as they were.

    >>> tree = CoverTree()
    >>> tree.insert([[0, 0], [3, 4], [9, 9]]).tolist()
    [0, 1, 2]
    >>> tree.delete([0])
    >>> [found.tolist() for found in tree.query([[0, 0]], k=1)]
    [[[5.0]], [[1]]]
    """

    def __init__(self, metric: str | Metric | Callable[[Any, Any], float] = "euclidean") -> None:
        if callable(metric):
            metric = Metric(getattr(metric, "__name__", "python function"), metric)
        elif not isinstance(metric, Metric):
            if metric not in METRICS:
                raise ValueError(f"unknown metric {metric!r}; {suggest(str(metric), METRICS)}")
            metric = METRICS[metric]
        super().__init__(metric, Index(space_of(metric)), metric.width)

    def insert(self, points: Any) -> Array:
        """Adds a batch of points, and returns their ids, which count from 0 and are never used again."""
        checked, first = checked_points(self.metric, points, self._width), self._index.next_id
        if len(checked):
            self._index.insert(self.metric.embed(checked))
            self._width = checked.shape[1] if checked.ndim > 1 else None
        return np.arange(first, self._index.next_id)

    def delete(self, ids: Any) -> None:
        """Removes a batch of points. Raises `ValueError` if an id is not held, or is given twice."""
        ids = np.asarray(ids if np.isscalar(ids) or isinstance(ids, np.ndarray) else list(ids))
        if not ids.size:
            return
        if ids.dtype.kind not in "iu":
            raise ValueError(f"ids must be integers, not {ids.dtype}")
        ids = np.sort(ids, axis=None).astype(np.int64, copy=False)
        rows = self._index.find(ids)
        if rows.min() < 0:
            raise ValueError(f"the id {ids[rows.argmin()]} is unknown: it was never given out, or has been deleted")
        if (repeated := ids[1:] == ids[:-1]).any():
            raise ValueError(f"the id {ids[repeated.argmax()]} is given twice")
        self._index.delete(rows)


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 1 <= value <= MAX_COUNT:
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_COUNT:,}, not {value!r}")
    return operator.index(value)


def _length(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value <= math.inf:
        raise ValueError(f"{name} must be a number of at least 0, not {value!r}")
    return float(value)
