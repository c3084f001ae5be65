"""A point store and its planner: what every search in this package goes through."""

import copy
from typing import Any

import numpy as np

from streamkit.api import Metric
from streamkit.distances.native import Array
from streamkit_neighbors.planner import SMALL, Planner
from streamkit_neighbors.queries import QueryBatch, nearest
from streamkit_neighbors.settings import Algorithm
from streamkit_neighbors.space import space_of
from streamkit_neighbors.store import PointStore, embed, stored_form

_QUERY_NUMBERS = 2**21
"""Queries are embedded in parts of about this many coordinates, which bounds the memory for their float64 form."""


class Index:
    """Points that come and go, by id. One thread may change it while others read its snapshots.

    It takes points that are known to be valid. If the metric raises, the points stay as they were.
    """

    def __init__(
        self, metric: Metric, algorithm: Algorithm = "auto", *, wants_tree: bool = True, slides: bool = False
    ) -> None:
        """`slides` promises that points leave oldest first, and that no analysis will be asked for."""
        self.metric, self.space = metric, space_of(metric)
        self.store = PointStore()
        self.planner = Planner(self.space, algorithm, wants_tree=wants_tree, slides=slides)

    def __len__(self) -> int:
        return self.store.size

    def __copy__(self) -> "Index":
        other = object.__new__(Index)
        other.__dict__.update(self.__dict__)
        return other

    def __getstate__(self) -> tuple[Any, ...]:
        """A pickle holds only the live points. The tree is built again when it is loaded."""
        store, live = self.store, self.store.live_rows()
        return (
            self.metric,
            self.planner.algorithm,
            self.planner.wants_tree,
            store.points[live],
            store.ids[live],
            store.next_id,
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        metric, algorithm, wants_tree, points, ids, next_id = state
        Index.__init__(self, metric, algorithm, wants_tree=wants_tree)
        if len(ids):
            self._append(points, ids)
        self.store = self.store._replace(next_id=next_id)

    def snapshot(self) -> "Index":
        """An index that answers as of now, and must not be changed. It takes constant time."""
        frozen = copy.copy(self)
        frozen.planner = self.planner.snapshot()
        return frozen

    def insert(self, points: Array, ids: Array | None = None) -> None:
        """Adds at least one point. `ids` must ascend from `store.next_id` or later, and by default count from there."""
        first = self.store.next_id
        self._append(
            stored_form(self.metric, points, self.store), np.arange(first, first + len(points)) if ids is None else ids
        )

    def _append(self, points: Array, ids: Array) -> None:
        store = self.store
        if store.stop + len(points) > len(store.ids) or points.dtype != store.points.dtype:
            self._compact(store.size + len(points) + max(store.size, len(points) // 4), points)
        grown = self.store.appended(points, ids)
        self.planner.inserted(grown, self.store.stop)
        self.store = grown

    def delete(self, rows: Array) -> None:
        """Removes distinct live rows."""
        if len(rows):
            self.planner.deleting(self.store, rows)
            self.store = store = self.store.without(rows)
            if len(store.ids) > 4 * store.size + SMALL:
                self._compact(2 * store.size, store.points)

    def delete_before(self, first_id: int) -> None:
        """Removes the points with lower ids. No point with a higher id may have been deleted."""
        self.delete(np.arange(self.store.first, self.store.row_from(first_id)))

    def expire(self, first_id: int) -> None:
        """Removes the points with lower ids, now or at a later call. Searches must from now on leave them out."""
        if self.planner.is_time_to_delete(self.store, self.store.row_from(first_id) - self.store.first):
            self.delete_before(first_id)

    def settled(self, first_id: int = 0) -> "Index":
        """A copy for analyses, without the ids below `first_id`, and with its rows numbered from 0 without holes."""
        frozen = self.snapshot()
        if frozen.store.row_from(first_id) > frozen.store.first:
            frozen._compact(len(frozen), frozen.store.points)  # This gives it arrays of its own.
            frozen.delete_before(first_id)
        if frozen.store.stop > len(frozen):
            frozen._compact(len(frozen), frozen.store.points)
        frozen.planner.prepare_analyses(frozen.store)
        return frozen

    def search(self, batch: QueryBatch, order: Array | None = None) -> None:
        """Answers all queries of a batch, or those in `order`."""
        self.planner.search(self.store, batch, np.arange(len(batch.points)) if order is None else order)

    def nearest(self, points: Array, k: int, first_id: int = 0) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest from `first_id` on, and their ids, padded with infinity and -1."""
        distances, ids = np.empty((len(points), k)), np.empty((len(points), k), np.int64)
        step = max(1024, _QUERY_NUMBERS // self.store.width if self.store.size else 0)
        for start in range(0, len(points), step):
            batch = nearest(embed(self.metric, points[start : start + step]), k)
            if first_id:
                span = self.store.row_from(first_id), self.store.stop
                batch = batch._replace(spans=np.full((len(batch.points), 2), span))
            self.search(batch)
            distances[start : start + step] = batch.distances.reshape(-1, k)
            ids[start : start + step] = self.store.ids_of(batch.rows).reshape(-1, k)
        return distances, ids

    def _compact(self, capacity: int, like: Array) -> None:
        compacted = self.store.compacted(self.space, capacity, like)
        self.planner.moved(self.store, compacted)
        self.store = compacted
