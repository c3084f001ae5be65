"""`CoverTree` and its snapshots: the index as a library, which checks what callers give and speaks in ids."""

from typing import Any

import numpy as np

from streamkit.api import Metric
from streamkit.distances.native import Array
from streamkit_neighbors.analyst import Analyst, Dendrogram, Density, Hierarchy, Pair, SpanningTree
from streamkit_neighbors.arguments import (
    AnyMetric,
    checked_algorithm,
    checked_count,
    checked_length,
    checked_metric,
    checked_points,
    codes,
)
from streamkit_neighbors.index import Index
from streamkit_neighbors.queries import QueryBatch, counting, nearest
from streamkit_neighbors.settings import Algorithm
from streamkit_neighbors.store import embed
from streamkit_neighbors.tree.check import check


class Snapshot:
    """The points that a `CoverTree` held at one moment. Any number of threads may read one while the tree changes.

    Every answer equals that of a scan, and ties go to the lower id. The analyses give one entry for each point in the
    order of `ids`, and refer to points by their index in that array.
    """

    def __init__(self, index: Index, width: int | None) -> None:
        self._index = index
        self._width = width

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        store, planner = self._index.store, self._index.planner
        points = f"{len(self):,} point{'s' * (len(self) != 1)}"
        form = f" of {self._width} {store.points.dtype}" if self._width and len(self) else ""
        search = "tree" if planner.tree else "projection" if planner.projection else "scan"
        return f"<{type(self).__name__}: {points}{form}, metric {self.metric.name!r}, searched by {search}>"

    @property
    def metric(self) -> Metric:
        return self._index.metric

    @property
    def ids(self) -> Array:
        """The ids of the points held, ascending."""
        ids: Array = self._index.store.ids[self._index.store.live_rows()]
        return ids

    @property
    def distance_count(self) -> int:
        """The distances that inserts, deletes and queries have computed. A scan counts each pair that it compares."""
        return self._index.planner.computed

    @property
    def scanning(self) -> bool:
        """Whether there is no tree for now, because the points are few or a tree did not prune."""
        return self._index.planner.tree is None

    def snapshot(self) -> "Snapshot":
        """Answers as of now, whatever happens to the tree. It takes constant time."""
        return Snapshot(self._index.snapshot(), self._width)

    def query(self, points: Any, k: int = 1) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest, and their ids, nearest first and padded with infinity and -1."""
        return self._index.nearest(checked_points(self.metric, points, self._width), checked_count("k", k))

    def query_radius(self, points: Any, radius: float) -> tuple[list[Array], list[Array]]:
        """For each point, an array of the distances to all that are at most `radius` away, and one of their ids."""
        counts = self._count_within(points, radius)
        batch = nearest(counts.points, counts.rows, radius)
        self._index.search(batch, np.flatnonzero(counts.rows))
        ids, stops = self._index.store.ids_of(batch.rows), batch.starts[1:]
        return np.split(batch.distances, stops)[:-1], np.split(ids, stops)[:-1]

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
        clusters = None if clusters is None else checked_count("clusters", clusters)
        distance = None if distance is None else checked_length("distance", distance)
        return Analyst(self._index).single_linkage(clusters, distance)

    def dbscan(self, radius: float, min_points: int) -> Density:
        """`labels`, with -1 for noise, and the `core` points: those with `min_points` within `radius`, self too."""
        radius, min_points = checked_length("radius", radius), checked_count("min_points", min_points)
        return Analyst(self._index).dbscan(radius, min_points)

    def hdbscan(self, min_cluster_size: int, min_points: int | None = None) -> Hierarchy:
        """Clusters of any density: `labels`, with -1 for noise, and the `probabilities` of membership.

        `min_points` is scikit-learn's `min_samples`, and counts the point itself. It defaults to `min_cluster_size`.

        >>> tree = CoverTree()
        >>> _ = tree.insert([[0], [0.1], [0.2], [50], [52], [54], [500]])
        >>> tree.hdbscan(3, 2).labels.tolist()
        [0, 0, 0, 1, 1, 1, -1]
        """
        size = checked_count("min_cluster_size", min_cluster_size, 2)
        return Analyst(self._index).hdbscan(
            size, size if min_points is None else checked_count("min_points", min_points)
        )

    def knn_graph(self, k: int) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest others, and their indexes, padded as by `query`."""
        return Analyst(self._index).knn_graph(checked_count("k", k))

    def closest_pair(self, by: Any) -> Pair | None:
        """The nearest two points that differ in `by`, which has a value for each. `None` if no two do."""
        labels = codes(by)
        if len(labels) != len(self):
            raise ValueError(f"by must have one value for each of the {len(self)} points, not {len(labels)}")
        return Analyst(self._index).closest_pair(labels)

    def check(self) -> None:
        """Tests nesting, covering, separation and every stored bound, in quadratic time. Raises `AssertionError`."""
        if backend := self._index.planner.tree:
            check(self._index.space, backend.tree, self._index.store.live_rows())

    def _count_within(self, points: Any, radius: float) -> QueryBatch:
        batch = counting(self._embedded(points), checked_length("radius", radius), len(self) + 1)
        self._index.search(batch)
        return batch

    def _embedded(self, points: Any) -> Array:
        checked = checked_points(self.metric, points, self._width)
        return embed(self.metric, checked) if len(checked) else checked


class CoverTree(Snapshot):
    """Exact nearest neighbours among points that come and go in batches. One thread at a time may use it.

    `metric` is the name of a bundled one, a `streamkit.api.Metric`, or a function of any two objects. `algorithm`
    is `tree`, `scan`, or `auto` for whichever costs less; the answers are the same. A call that raises leaves the
    points as they were. A tree can be pickled if its metric can.

    >>> tree = CoverTree()
    >>> tree.insert([[0, 0], [3, 4], [9, 9]]).tolist()
    [0, 1, 2]
    >>> tree.delete([0])
    >>> [found.tolist() for found in tree.query([[0, 0]], k=1)]
    [[[5.0]], [[1]]]
    """

    def __init__(self, metric: AnyMetric = "euclidean", algorithm: Algorithm = "auto") -> None:
        checked = checked_metric(metric)
        super().__init__(Index(checked, checked_algorithm(algorithm)), checked.width)

    def insert(self, points: Any) -> Array:
        """Adds a batch of points, and returns their ids, which count from 0 and are never used again."""
        checked, first = checked_points(self.metric, points, self._width), self._index.store.next_id
        if len(checked):
            self._index.insert(checked)
            self._width = checked.shape[1] if checked.ndim > 1 else None
        return np.arange(first, self._index.store.next_id)

    def delete(self, ids: Any) -> None:
        """Removes a batch of points. Raises `ValueError` if an id is not held, or is given twice."""
        ids = np.asarray(ids if np.isscalar(ids) or isinstance(ids, np.ndarray) else list(ids))
        if not ids.size:
            return
        if ids.dtype.kind not in "iu":
            raise ValueError(f"ids must be integers, not {ids.dtype}")
        ids = np.sort(ids, axis=None).astype(np.int64, copy=False)
        rows = self._index.store.find(ids)
        if rows.min() < 0:
            raise ValueError(f"the id {ids[rows.argmin()]} is unknown: it was never given out, or has been deleted")
        if (repeated := ids[1:] == ids[:-1]).any():
            raise ValueError(f"the id {ids[repeated.argmax()]} is given twice")
        self._index.delete(rows)
