"""The back end for a sliding window of points with at most three coordinates."""

import copy

from streamkit.distances.native import Array, aligned, spread
from streamkit_neighbors.backends.base import Backend, Cost
from streamkit_neighbors.backends.kd_layout import KdTree, empty_tree, insert_rows, workspace_for
from streamkit_neighbors.backends.kd_search import answer_all, new_search
from streamkit_neighbors.queries import QueryBatch
from streamkit_neighbors.space import Space
from streamkit_neighbors.store import PointStore

_NANOSECONDS_PER_LEAF = 250
_DISTANCES_PER_LEAF = 8
"""A leaf's points are tested in vectors, and count as this many distances."""
_FAIR_LEAVES = 24
"""A query that reads this many leaves, and one for every four neighbours, is about as quick as in a cover tree."""
_LEAVES_PER_INSERT = 8
"""This many leaves are read in the time that it takes to build one point into a cover tree."""


class KdBackend(Backend):
    """A k-d tree of a store whose rows leave oldest first. It answers only queries for the nearest rows."""

    def __init__(self, space: Space, store: PointStore) -> None:
        super().__init__(space)
        self.per_query = 0.0
        """The leaves that each of the latest queries read, or 0 before the first."""
        self._excess = self._waste = 0.0
        """The leaves beyond a fair number: of each of the latest queries, and of all since they were last few."""
        self._build(store)

    @staticmethod
    def may_help(space: Space, store: PointStore) -> bool:
        return not callable(space) and store.width <= 3

    def is_outdone(self, store: PointStore, queries: int) -> bool:
        """Whether, after this many more queries, its searches will have wasted the time for building a cover tree.

        That happens among many equal points, which a search must all read, and for queries far from all points.
        """
        return self._waste + queries * self._excess > _LEAVES_PER_INSERT * store.size

    def copy(self) -> "KdBackend":
        """A tree that can be changed while this one is read."""
        other, tree = copy.copy(self), self._tree
        other._tree = KdTree(tree.nodes.copy(), aligned(tree.blocks.shape, tree.blocks.dtype), tree.free.copy())
        used = tree.nodes["below"][tree.nodes["axis"] < 0].max() + 1
        other._tree.blocks[:used] = tree.blocks[:used]
        return other

    def moved(self, new: PointStore) -> "KdBackend":
        """A tree for the store that compacting gave."""
        other = copy.copy(self)
        other._build(new)
        return other

    def insert(self, store: PointStore, start: int) -> None:
        """Takes the store's rows from `start` on."""
        insert_rows(self._tree, store, start, self._workspace)

    def search(self, store: PointStore, batch: QueryBatch, order: Array) -> Cost:
        leaves = spread(
            len(order) * self.per_query * _NANOSECONDS_PER_LEAF,
            lambda cursor: answer_all(self.space, self._tree, store, batch, order, new_search(), cursor),
        )
        self.per_query = leaves / len(order)
        self._excess = self.per_query - _FAIR_LEAVES - len(batch.rows) / len(batch.points) / 4
        self._waste = max(0.0, self._waste + len(order) * self._excess)
        return Cost(leaves * _DISTANCES_PER_LEAF, self.per_query * _NANOSECONDS_PER_LEAF)

    def _build(self, store: PointStore) -> None:
        self._tree, self._workspace = empty_tree(len(store.ids), store.width), workspace_for(len(store.ids))
        self.insert(store, store.first)
