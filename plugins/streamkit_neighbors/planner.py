"""Chooses the back end for each batch of queries, and decides when a tree is worth its upkeep."""

import copy
import math
import weakref
from typing import NamedTuple, TypeVar

import numpy as np

from streamkit.distances.native import Array
from streamkit_neighbors.backends.base import Backend, Cost
from streamkit_neighbors.backends.kd_tree import KdBackend
from streamkit_neighbors.backends.projection import Projection
from streamkit_neighbors.backends.scan import Scan
from streamkit_neighbors.backends.tree import TreeBackend
from streamkit_neighbors.queries import QueryBatch
from streamkit_neighbors.settings import Algorithm
from streamkit_neighbors.space import Space, is_euclidean
from streamkit_neighbors.store import PointStore, embedded
from streamkit_neighbors.tree.blocks import nanoseconds_per_distance

SMALL = 256
"""Fewer points than this get no tree, unless their metric is a Python function."""
_SMALL_IN_PYTHON = 32
_FEW_DISTANCES = 300
"""A tree that computes no more distances than this for each point or query is kept, however quick a scan would be."""
_REBUILT = 0.5
"""Deleting a larger share of a tree's points costs more than building a tree of the others."""
_SAMPLE = 32
_PATIENCE = 3
"""A back end that loses this many batches in a row is given up."""

_Changing = TypeVar("_Changing", TreeBackend, KdBackend)


class _Retry(NamedTuple):
    """When a back end that was given up may be tried again: once this id has come, or the points are this many."""

    next_id: int = 0
    size: int = 0

    def is_due(self, store: PointStore) -> bool:
        return store.next_id >= self.next_id or store.size >= self.size


_NEVER = _Retry(2**62, 2**62)


class Planner:
    """Owns the back ends of one index, and keeps them in step with its store.

    With `algorithm="auto"` a back end first answers a sample of a batch. It gets the rest only if its counted work is
    less than that of the alternatives. The scan needs no upkeep, and takes whatever the others do not.

    A sliding window in at most three dimensions begins with a k-d tree, whose upkeep is far less than a cover tree's.
    """

    def __init__(self, space: Space, algorithm: Algorithm, *, wants_tree: bool, slides: bool) -> None:
        self.space, self.algorithm = space, algorithm
        self.wants_tree = wants_tree
        """Whether enough queries are expected to pay for a tree."""
        self._retry_kd_tree = _Retry() if slides and algorithm == "auto" else _NEVER
        self._kd_losses = 0
        self.kd_tree: KdBackend | None = None
        """While there is one, there is no other back end."""
        self.tree: TreeBackend | None = None
        self.projection: Projection | None = None
        self.computed = 0
        """The distances computed so far, and the pairs compared in float32."""
        self._scan = Scan(space)
        self._retry_tree = self._retry_projection = _Retry()
        self._losses = 0
        """The batches in a row that the tree has lost, or without a tree the projection."""
        self._time_unprojected = 0.0
        """The nanoseconds of searches that a projection might have shortened, since the last one went stale."""
        self._beaten_tree = math.inf
        """A query's nanoseconds in the tree that a projection replaced. Until that loses, no tree is built."""
        self._readers: weakref.WeakSet[Planner] = weakref.WeakSet()
        """The snapshots that share the tree."""

    def snapshot(self) -> "Planner":
        frozen = copy.copy(self)
        frozen.computed, frozen.kd_tree = 0, copy.copy(self.kd_tree)  # Its queries must not count against the owner's.
        self._readers.add(frozen)
        return frozen

    def prepare_analyses(self, store: PointStore) -> None:
        """Prefers a tree from now on. Analyses prune whole subtrees by labels and weights, which only a tree can."""
        self.wants_tree, self._beaten_tree = True, math.inf
        self.projection, self._retry_projection = None, _NEVER
        if not self.tree:
            self._build(store, store.live_rows())

    def inserted(self, store: PointStore, start: int) -> None:
        """Takes the store's rows from `start` on."""
        if self.kd_tree and self.kd_tree.is_outdone(store, 0):
            self._give_up_kd_tree(store)
        if self.tree and self._may_try_kd_tree(store):
            self.tree = None
        if self.kd_tree:
            self.kd_tree = self._unshared(self.kd_tree)
            self.kd_tree.insert(store, start)
        elif tree := self._take_tree():
            self._grow(tree, store, np.arange(start, store.stop))
        elif self._may_build(store):
            self._build(store, store.live_rows())

    def is_time_to_delete(self, store: PointStore, expired: int) -> bool:
        """Whether the store's first `expired` rows are to go.

        While queries are cheap, deleting would cost more than they do, so the rows wait until a new tree pays.
        """
        if not self.tree or expired <= 0 or expired > _REBUILT * store.size:
            return True
        # A query passes over each expired copy of a point that it finds. At worst, all are copies of the same point.
        share = self.tree.share_of_copies(store.first, store.first + expired)
        return self.tree.per_query + share**2 * expired > _FEW_DISTANCES

    def deleting(self, store: PointStore, rows: Array) -> None:
        """Gives up rows that are about to leave the store. If they are much of the tree, it is built anew."""
        if self.kd_tree:  # Its searches pass over them.
            return
        if len(rows) > _REBUILT * store.size:
            self.tree = None
            self._build(store._replace(size=store.size - len(rows)), np.setdiff1d(store.live_rows(), rows, True))
        elif tree := self._take_tree():
            self.computed += tree.delete(rows)
            self.tree = tree

    def moved(self, old: PointStore, new: PointStore) -> None:
        """Follows the rows to the store that compacting `old` gave."""
        self.tree = self.tree and self.tree.moved(old, new)
        self.kd_tree = self.kd_tree and self.kd_tree.moved(new)
        self.projection, self._readers = None, weakref.WeakSet()

    def search(self, store: PointStore, batch: QueryBatch, order: Array) -> None:
        """Answers the queries in `order`."""
        if (kd_tree := self.kd_tree) and len(order) > _SAMPLE:
            if not kd_tree.per_query or kd_tree.is_outdone(store, len(order)):
                order, _ = self._sample(kd_tree, store, batch, order)
            if kd_tree.is_outdone(store, len(order)):
                self._give_up_kd_tree(store)
                self._build(store, store.live_rows())
        tree = self.tree
        if tree and self.algorithm == "auto" and len(order):
            limit = self._affordable(store, len(order))
            if tree.per_query > limit / 4 or len(order) > 256 * _SAMPLE:
                order, _ = self._sample(tree, store, batch, order)
            if tree.per_query > _FEW_DISTANCES:
                order = self._try_projection(store, batch, order, tree)
            if self.tree:
                self._losses = self._losses + 1 if tree.per_query > limit else 0
                if self._losses >= _PATIENCE:
                    self._give_up_tree(store)
            tree = tree if tree.per_query <= limit else None
        elif self.algorithm == "auto":
            order = self._try_projection(store, batch, order, None)
        if len(order):
            self.computed += (tree or self.kd_tree or self._scan).search(store, batch, order).distances

    def _sample(self, backend: Backend, store: PointStore, batch: QueryBatch, order: Array) -> tuple[Array, Cost]:
        """Lets a back end answer a few of the queries. Returns the others, and the cost."""
        sampled = np.zeros(len(order), bool)
        sampled[:: 1 + len(order) // _SAMPLE] = True
        cost = backend.search(store, batch, order[sampled])
        self.computed += cost.distances
        return order[~sampled], cost

    def _try_projection(self, store: PointStore, batch: QueryBatch, order: Array, tree: TreeBackend | None) -> Array:
        """Lets the projection answer, if it beats both the tree and the scan. Returns the queries that are left."""
        if not (len(order) and Projection.may_help(self.space, store) and self._retry_projection.is_due(store)):
            return order
        by_scan, by_tree = self._scan.estimate(store, batch, len(order)), tree.nanoseconds if tree else math.inf
        projection = self._fresh_projection(store, len(order) * min(by_tree, by_scan))
        if not projection:
            return order
        order, cost = self._sample(projection, store, batch, order)
        if tree and cost.nanoseconds > min(by_scan, by_tree / 2):  # A close race must not rebuild trees.
            self._give_up_projection(store)
            return order
        if tree:
            self.tree, self._beaten_tree = None, by_tree
        self._losses = self._losses + 1 if cost.nanoseconds > min(by_scan, self._beaten_tree) else 0
        if self._losses >= _PATIENCE:
            self._give_up_projection(store)
        if cost.nanoseconds > by_scan or not len(order):
            return order
        self.computed += projection.search(store, batch, order).distances
        return order[:0]

    def _fresh_projection(self, store: PointStore, time_without: float) -> Projection | None:
        """A projection is fitted only once doing without has cost as much, so that rare queries never pay for one."""
        projection = self.projection
        if projection and not projection.is_stale(store):
            return projection
        self.projection = None
        self._time_unprojected += time_without
        if self._time_unprojected < Projection.nanoseconds_to_fit(store):
            return None
        self.projection = projection = Projection.fit(self.space, store)
        self._time_unprojected = 0.0
        if not projection:
            self._give_up_projection(store)
        return projection

    def _give_up_projection(self, store: PointStore) -> None:
        self.projection, self._losses, self._beaten_tree = None, 0, math.inf
        self._retry_projection = _Retry(store.next_id + store.size, 2 * store.size)

    def _give_up_tree(self, store: PointStore) -> None:
        self.tree, self._losses = None, 0
        self._retry_tree = _Retry(store.next_id + 2 * store.size, 2 * store.size)

    def _give_up_kd_tree(self, store: PointStore) -> None:
        """The next try waits until the window has turned over twice, and each further loss doubles that."""
        self.kd_tree, self._kd_losses = None, self._kd_losses + 1
        self._retry_kd_tree = _NEVER._replace(next_id=store.next_id + (store.size << self._kd_losses))

    def _may_try_kd_tree(self, store: PointStore) -> bool:
        return self._retry_kd_tree.is_due(store) and KdBackend.may_help(self.space, store)

    def _affordable(self, store: PointStore, queries: int) -> float:
        """The distances that a search of the tree may compute before a scan is quicker, the tree's upkeep included."""
        if self.algorithm == "tree":
            return math.inf
        if callable(self.space):
            return max(_FEW_DISTANCES, store.size * 0.8)
        scanning = store.size * self._scan.per_pair(store, queries)
        return max(_FEW_DISTANCES, scanning / nanoseconds_per_distance(store.points) / 1.5)

    def _may_build(self, store: PointStore) -> bool:
        if self.algorithm != "auto":
            return self.algorithm == "tree" and self.wants_tree and store.size > 0
        is_large = store.size >= (_SMALL_IN_PYTHON if callable(self.space) else SMALL)
        return self.wants_tree and is_large and self._retry_tree.is_due(store) and self._beaten_tree == math.inf

    def _build(self, store: PointStore, rows: Array) -> None:
        if not self._may_build(store):
            return
        if self._may_try_kd_tree(store):
            self.kd_tree = KdBackend(self.space, store)
        elif self.algorithm == "auto" and _lacks_contrast(self.space, store, rows):
            self._give_up_tree(store)
        else:
            self._readers = weakref.WeakSet()
            self._grow(TreeBackend(self.space, store), store, rows)

    def _grow(self, tree: TreeBackend, store: PointStore, rows: Array) -> None:
        computed, is_whole = tree.insert(store, rows, self._affordable(store, len(rows)))
        self.tree, self.computed = tree, self.computed + computed
        if not is_whole:
            self._give_up_tree(store)

    def _take_tree(self) -> TreeBackend | None:
        """The tree, to be changed. Until it is put back there is none, so a metric that raises leaves no damage."""
        tree, self.tree = self.tree, None
        return tree and self._unshared(tree)

    def _unshared(self, tree: _Changing) -> _Changing:
        """The tree itself, or a copy if snapshots still read it."""
        if not self._readers:
            return tree
        self._readers = weakref.WeakSet()
        return tree.copy()


def _lacks_contrast(space: Space, store: PointStore, rows: Array) -> bool:
    """Whether, in a sample, a point's nearest other is typically more than half as far away as an average one.

    No tree prunes such data, of which text embeddings are typical. Finding that out by building one would cost its
    compilation, and for float32 a copy of the points.
    """
    if not is_euclidean(space) or store.width <= 16:
        return False
    sample = embedded(space, store.points[rows[:: 1 + len(rows) // SMALL]])
    sample = sample - sample.mean(axis=0)
    products = np.einsum("ij,kj->ik", sample[:_SAMPLE], sample)  # BLAS would leave its threads spinning.
    lengths = np.square(sample).sum(axis=1)
    squares = np.sort(lengths[:_SAMPLE, None] + lengths - 2 * products, axis=1)
    return bool(np.median(squares[:, 1]) > np.median(squares[:, len(sample) // 2]) / 4)
