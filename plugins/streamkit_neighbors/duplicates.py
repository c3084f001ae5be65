"""Deduplication: a point is dropped if an earlier point that was kept lies within a radius."""

from typing import Any, NamedTuple

import numpy as np

from streamkit.distances.native import Array, entry
from streamkit_neighbors.arguments import AnyMetric, checked_algorithm, checked_length, checked_metric, checked_points
from streamkit_neighbors.backends.scan import Scan, bound_of, measure
from streamkit_neighbors.index import Index
from streamkit_neighbors.queries import UNFILLED, QueryBatch, finish, nearest
from streamkit_neighbors.settings import Algorithm
from streamkit_neighbors.space import Space, runnable
from streamkit_neighbors.store import PointStore, embed

_STEP, _STEP_IN_PYTHON = 1024, 32
"""The points that are compared with each other by a scan, before the kept ones among them go into the index."""


class Duplicates(NamedTuple):
    """For each point of a batch: the position of its nearest earlier survivor within the radius, and the distance.

    A point that is kept has -1 and infinity.
    """

    duplicate_of: Array
    distances: Array

    @property
    def kept(self) -> Array:
        """A mask of the points that are kept."""
        mask: Array = self.duplicate_of < 0
        return mask


class Deduplicator:
    """Drops each point that lies within `within` of an earlier point that was kept.

    So every dropped point has a survivor that near, and no two survivors are. Points are numbered from 0 across all
    batches, and the answers do not depend on how they are cut into batches. Only survivors are held. `metric` and
    `algorithm` are as for `CoverTree`.

    >>> found = Deduplicator(within=1).add([[0.0], [0.9], [1.8], [2.7]])
    >>> found.kept.tolist(), found.duplicate_of.tolist()
    ([True, False, True, False], [-1, 0, -1, 2])
    """

    def __init__(self, within: float, metric: AnyMetric = "euclidean", algorithm: Algorithm = "auto") -> None:
        self.within, self.metric = checked_length("within", within), checked_metric(metric)
        self.count = 0
        """The number of points seen."""
        self._survivors, self._width = Index(self.metric, checked_algorithm(algorithm)), self.metric.width

    def __repr__(self) -> str:
        kept = f"kept {len(self._survivors):,} of {self.count:,}"
        return f"<Deduplicator: {kept}, within {self.within:g}, metric {self.metric.name!r}>"

    def add(self, points: Any) -> Duplicates:
        """Takes the next batch. Raises `ValueError` on an invalid point, and then has taken none."""
        checked, before = checked_points(self.metric, points, self._width), self._survivors.store.next_id
        try:
            found = sift(self._survivors, checked, self.count, self.within)
        except BaseException:  # A Python metric has failed midway.
            live = self._survivors.store.live_rows()
            self._survivors.delete(live[self._survivors.store.ids[live] >= before])
            raise
        self.count += len(checked)
        self._width = checked.shape[1] if len(checked) and checked.ndim > 1 else self._width
        return found


def sift(survivors: Index, points: Array, first: int, within: float, oldest: Array | None = None) -> Duplicates:
    """Judges the valid points at the positions from `first` on, and adds the kept ones to the index by position.

    `oldest` has, for each point, the first position that can still suppress it. Earlier survivors expire.
    """
    found = Duplicates(np.empty(len(points), np.int64), np.empty(len(points)))
    step = _STEP_IN_PYTHON if callable(survivors.space) else _STEP
    for start in range(0, len(points), step):
        part = slice(start, start + step)
        outer = nearest(embed(survivors.metric, points[part]), 1, within)
        count, store = len(outer.points), survivors.store
        if oldest is not None:
            outer = outer._replace(spans=np.column_stack([store.row_from(oldest[part]), np.full(count, store.stop)]))
        survivors.search(outer)
        starts = np.zeros(count, np.int64) if oldest is None else np.maximum(0, oldest[part] - (first + start))
        inner = _among_themselves(survivors.space, outer, starts, within)
        is_inner = inner.distances < outer.distances
        found.duplicate_of[part] = np.where(is_inner, first + start + inner.rows, store.ids_of(outer.rows))
        found.distances[part] = np.minimum(inner.distances, outer.distances)
        if len(kept := start + np.flatnonzero(found.duplicate_of[part] < 0)):
            survivors.insert(points[kept], first + kept)
        if oldest is not None:
            survivors.expire(oldest[part][-1])
    return found


def _among_themselves(space: Space, outer: QueryBatch, starts: Array, within: float) -> QueryBatch:
    """Finds for each point of a step its nearest earlier survivor within that step, from the row in `starts` on.

    The points form a store of their own, in which those that an earlier step suppresses count as deleted.
    """
    rows = np.arange(len(starts))
    step = PointStore(outer.points, rows, (outer.rows < 0).astype(np.int64), stop=len(rows), size=len(rows))
    inner = nearest(outer.points, 1, within)._replace(spans=np.column_stack([starts, rows]))
    Scan(space).search(step, inner, rows)
    runnable(_settle, space)(space, step, inner, within, np.empty((1, 1)))
    return inner


@entry
def _settle(space: Space, step: PointStore, batch: QueryBatch, within: float, scratch: Array) -> None:
    """Deletes, in order, each point that has a live one within reach. One whose answer was deleted looks again."""
    for q in range(step.stop):
        if batch.rows[q] >= 0 and not step.deleted_at[batch.rows[q]]:
            batch.distances[q], batch.rows[q] = within, UNFILLED
            bound = bound_of(space, batch, q)
            for row in range(batch.spans[q, 0], q):
                if step.deleted_at[row]:
                    bound = measure(space, step, row, batch, q, bound, scratch)
            finish(batch, q)
        if batch.rows[q] >= 0:
            step.deleted_at[q] = 0
