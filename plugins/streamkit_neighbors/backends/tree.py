"""The back end that keeps a cover tree over the rows."""

import copy
import math

import numpy as np

from streamkit.distances.native import Array, aligned, spread
from streamkit_neighbors.backends.base import Backend, Cost
from streamkit_neighbors.queries import QueryBatch
from streamkit_neighbors.space import Space, in_threads, runnable
from streamkit_neighbors.store import PointStore, embedded
from streamkit_neighbors.tree.blocks import BoxTree, empty_tree, nanoseconds_per_distance
from streamkit_neighbors.tree.conflicts import Group
from streamkit_neighbors.tree.curve import along_curve
from streamkit_neighbors.tree.delete import delete_rows
from streamkit_neighbors.tree.insert import PLAN, insert_group, join_duplicates, shuffle
from streamkit_neighbors.tree.layout import laid_out
from streamkit_neighbors.tree.search import answer_all, find_places
from streamkit_neighbors.tree.traversal import traversal_for

_FIRST_GROUP = 32


class TreeBackend(Backend):
    """A cover tree, with the counts of its latest work. It starts empty.

    The tree reads the store's own array of points. Only for a store of float32 does it keep an embedded copy.
    """

    def __init__(self, space: Space, store: PointStore) -> None:
        super().__init__(space)
        self.tree = empty_tree(space, _points_for(store), store.size)
        self.per_query = math.inf
        """The distances that each of the latest queries computed."""
        self.per_insert = 100.0
        """The same for each of the latest points inserted."""
        self._per_distance = nanoseconds_per_distance(store.points)

    @property
    def nanoseconds(self) -> float:
        """An estimate for one query, together with the insert and the delete that a stream makes for it."""
        return (self.per_query + 2 * self.per_insert) * self._per_distance

    def copy(self) -> "TreeBackend":
        """A tree that can be changed while this one is read."""
        other = copy.copy(self)
        other.tree = self.tree.copy()
        return other

    def search(self, store: PointStore, batch: QueryBatch, order: Array) -> Cost:
        space, tree, computed = self.space, self.tree, 0
        is_stored = len(batch.stored_at) > 0
        places = tree.links["slot"][batch.stored_at] if is_stored else np.full(len(batch.points), -1, np.int32)
        if not batch.is_presorted:
            order, starts, computed = self._in_tree_order(batch.points, order, places[order])
            places[order] = starts
        search, time = runnable(answer_all, space), min(self.per_query, store.size) * self._per_distance
        searched = in_threads(
            space,
            len(order) * time,
            lambda at: search(space, tree, batch, order, places, traversal_for(space, tree), at),
        )
        self.per_query = searched / len(order)
        return Cost(computed + searched, self.per_query * self._per_distance)

    def insert(self, store: PointStore, rows: Array, limit: float) -> tuple[int, bool]:
        """Takes ascending rows of the store, and returns the distances computed and whether all went in.

        The rows are shuffled, and go in as groups of growing size. If a group computes more than `limit` distances for
        each of its points, the insert stops, and the tree is of no more use.
        """
        space, first, held, computed = self.space, int(rows[0]), store.size - len(rows), 0
        if store.is_float32:
            self.tree.points[rows] = embedded(space, store.points[rows])
        plans = np.empty(rows[-1] + 1 - first, PLAN)
        shuffle(rows, plans, store.next_id)
        done, size = 0, _FIRST_GROUP
        while done < len(rows):
            group = rows[done : done + max(1, min(held + done, size))]
            group, places, sorting = self._in_tree_order(self.tree.points, group, np.full(len(group), -1, np.int32))
            time = len(group) * self.per_insert * self._per_distance
            self.tree, measured, conflicts = insert_group(space, self.tree, Group(group, plans, first), places, time)
            self.per_insert, computed = measured / len(group), computed + sorting + measured
            if len(group) >= _FIRST_GROUP and self.per_insert > limit:
                return computed, False
            # Conflicts grow with the square of a group's size. Where there are next to none, doubling is too timid.
            done += len(group)
            size = max(_FIRST_GROUP, done, len(group) ** 2 // (1 + 4 * conflicts))
        runnable(join_duplicates, space)(self.tree, plans, first)
        return computed, True

    def delete(self, rows: Array) -> int:
        """Takes distinct rows of the tree, and returns the distances computed."""
        self.tree, computed = delete_rows(self.space, self.tree, rows, self.per_insert * self._per_distance)
        return computed

    def share_of_copies(self, start: int, stop: int) -> float:
        """In a sample of these rows, the share whose point equals that of an earlier row."""
        slots = self.tree.links["slot"][start : stop : 1 + (stop - start) // 256]
        return int(np.count_nonzero(slots < 0)) / len(slots)

    def moved(self, old: PointStore, new: PointStore) -> "TreeBackend":
        """A copy for the store that compacting `old` gave, laid out afresh."""
        other, points = copy.copy(self), _points_for(new)
        if new.is_float32:
            self.tree.points.take(old.live_rows(), axis=0, out=points[: new.size], mode="clip")
        new_rows = np.cumsum(old.deleted_at[: old.stop] > old.version) - 1
        other.tree = laid_out(self.tree, points, new_rows, new.size // 4)
        return other

    def _in_tree_order(self, points: Array, which: Array, places: Array) -> tuple[Array, Array, int]:
        """Sorts many points, so that each search finds in the cache what the last one loaded.

        `places` has a slot near each point, or -1. Returns both arrays sorted, and the distances computed.
        """
        space, tree, computed = self.space, self.tree, 0
        if callable(space) or len(which) * self._per_distance < 20_000:
            return which, places, 0
        if places.max() < 0:
            if isinstance(tree, BoxTree):
                return along_curve(points, which), places, 0
            computed = spread(
                len(which) * 40 * self._per_distance,
                lambda at: find_places(space, tree, points, which, places, traversal_for(space, tree), at),
            )
        keys = np.sort((places.astype(np.int64) << 32) | which)
        return keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32), computed


def _points_for(store: PointStore) -> Array:
    return aligned(store.points.shape, np.float64) if store.is_float32 else store.points
