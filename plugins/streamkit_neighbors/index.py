"""Points by id, a cover tree over them for as long as it pays, and the choice of that tree, leaves or a scan."""

import copy
import math
import weakref

import numpy as np

from streamkit_neighbors.asks import Ask
from streamkit_neighbors.curve import along_curve
from streamkit_neighbors.leaves import Leaves, may_sort, nanoseconds_to_sort, nanoseconds_unsorted, sorted_leaves
from streamkit_neighbors.native import Array, aligned
from streamkit_neighbors.scan import Rows, Tiles, nanoseconds_per_pair, scan
from streamkit_neighbors.space import Space, runnable
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.blocks import NarrowTree, Tree, empty_tree, nanoseconds_per_gap
from streamkit_neighbors.tree.conflicts import Group
from streamkit_neighbors.tree.crew import crew_for
from streamkit_neighbors.tree.delete import delete_rows
from streamkit_neighbors.tree.insert import PLAN, insert_located, join_twins, locate, shuffle
from streamkit_neighbors.tree.layout import laid_out
from streamkit_neighbors.tree.recall import Answers, recall
from streamkit_neighbors.tree.search import answer_all, find_places

SMALL = 256
"""Fewer points than this get no tree, unless their distance is a Python function."""
FEW_GAPS = 300
"""A tree that measures no more gaps than this for each point or query is kept, however quick a scan would be."""
_SMALL_IN_PYTHON = 32
_FIRST_GROUP = 32
_SAMPLE = 32
_MOST_REMEMBERED = 2**18
"""Answers to the last queries."""
_PATIENCE = 3
"""After this many batches of queries in a row that a scan had to finish, the tree is given up. So are leaves."""
_NEVER = 2**62
_NO_SUBTREES = np.empty(0)


class Index:
    """Points lie in rows, in the order of their ids. Rows are only added, until the arrays are full and are copied.

    So a snapshot shares the rows, and ignores those that came later or were deleted earlier. It shares the tree too,
    which is copied before a change only if such a snapshot is still in use.
    """

    def __init__(self, space: Space, next_id: int = 0, *, wants_tree: bool = True) -> None:
        self.space = space
        self.next_id = next_id
        self.wants_tree = wants_tree
        self.count = 0
        self.measured = 0
        """The distances computed so far, and the pairs compared by a matrix product."""
        self.rows = Rows(np.empty((0, 0)), np.empty(0, np.int64), 0, 0, 0)
        self.ids = np.empty(0, np.int64)
        self.tree: Tree | None = None
        self._tiles = Tiles()
        self._answers: Answers | None = None
        """To the last queries, until a row comes, goes or moves."""
        self._readers: weakref.WeakSet[Index] = weakref.WeakSet()
        self._next_try = 0
        """No tree is built before this id comes."""
        self._failed_at = 0
        self._defeats = 0
        self._gaps_per_query = math.inf
        self._gaps_per_point = 100.0
        self._leaves: Leaves | None = None
        self._next_sort = 0
        """No leaves are sorted before this id comes."""
        self._leaf_defeats = 0
        self._time_without_leaves = 0.0
        self._beaten_tree = math.inf
        """A query's nanoseconds, with upkeep, in the tree that leaves replaced. Until they lose, no tree is built."""

    def snapshot(self) -> "Index":
        frozen = copy.copy(self)
        frozen.measured = 0
        self._readers.add(frozen)
        return frozen

    def live_rows(self) -> Array:
        rows = self.rows
        return rows.first + np.flatnonzero(rows.deleted_at[rows.first : rows.stop] > rows.version)

    def find(self, ids: Array) -> Array:
        """The row of each id, or -1."""
        rows = self.rows
        if not self.count:
            return np.full(len(ids), -1)
        found = ids - self.ids[0] if self._is_unbroken() else np.searchsorted(self.ids[: rows.stop], ids)
        found = np.minimum(np.maximum(found, 0), rows.stop - 1)
        return np.where((self.ids[found] == ids) & (rows.deleted_at[found] > rows.version), found, -1)

    def ids_of(self, rows: Array) -> Array:
        """The id in each row, and -1 for -1."""
        if not self.count:
            return rows
        ids: Array = rows + self.ids[0] if self._is_unbroken() else self.ids[rows]
        ids[rows < 0] = -1
        return ids

    def _is_unbroken(self) -> bool:
        return bool(self.ids[self.rows.stop - 1] - self.ids[0] == self.rows.stop - 1)

    def insert(self, points: Array) -> None:
        """Takes embedded points, at least one. If the metric raises, none is taken."""
        added = len(points)
        if self.rows.stop + added > len(self.ids):
            self._move_house(points, self.count + added + max(self.count, added // 4))
        start, stop = self.rows.stop, self.rows.stop + added
        self.rows.points[start:stop] = points
        self.ids[start:stop] = np.arange(self.next_id, self.next_id + added)
        answers, self._answers = self._answers, None
        if tree := self._take_tree():
            nearest = answers.rows if answers and np.array_equal(answers.points, points) else None
            self.tree = self._grown(tree, np.arange(start, stop), self.count, nearest)
        elif self._may_build(self.count + added):
            self.tree = self._built(np.concatenate([self.live_rows(), np.arange(start, stop)]))
        self.rows = self.rows._replace(stop=stop)
        self.count += added
        self.next_id += added

    def delete(self, rows: Array) -> None:
        """Takes distinct live rows, at least one. If the metric raises, none is deleted."""
        left, self._answers = self.count - len(rows), None
        if len(rows) > left:
            self.tree = None
            if self._may_build(left):
                self.tree = self._built(np.setdiff1d(self.live_rows(), rows, assume_unique=True))
        elif tree := self._take_tree():
            each = self._gaps_per_point * nanoseconds_per_gap(self.rows.points)
            self.tree, measured = delete_rows(self.space, tree, rows, each)
            self.measured += measured
        _, deleted_at, version, first, stop = self.rows
        deleted_at[rows] = version + 1
        while first < stop and deleted_at[first] != _NEVER:
            run = deleted_at[first : min(stop, first + len(rows) + 1)] == _NEVER
            first += int(run.argmax()) or len(run)
        self.rows, self.count = self.rows._replace(version=version + 1, first=first), left
        if len(self.ids) > 4 * left + SMALL:
            self._move_house(self.rows.points, 2 * left)

    def settled(self) -> "Index":
        """A snapshot whose rows are numbered from 0 without holes, with a tree if one may pay."""
        frozen = self.snapshot()
        if frozen.rows.stop > frozen.count:
            frozen._move_house(frozen.rows.points, frozen.count)
        # Analyses prune whole subtrees by their labels and weights, which leaves cannot do.
        frozen.wants_tree, frozen._beaten_tree, frozen._next_sort = True, math.inf, _NEVER
        if not frozen.tree and frozen._may_build(frozen.count):
            frozen.tree = frozen._built(frozen.live_rows())
        return frozen

    def answer(
        self, ask: Ask, order: Array | None = None, subtrees: Array = _NO_SUBTREES, first_row: int | None = None
    ) -> None:
        """Answers all queries, or those in `order`, which should then keep near ones together.

        `first_row` says that the queries are the points of the rows from there on, and so can start at their nodes.
        Unless the last queries were cheap, the tree first answers a sample, and the rest only if it beats a scan
        and the leaves.
        """
        tree, todo = self.tree, np.arange(len(ask.points)) if order is None else order
        if tree and len(todo):
            limit = self._affordable(self.count, len(todo))
            places = np.full(len(ask.points), -1, np.int32)
            if first_row is not None:
                places[:] = tree.links["slot"][first_row : first_row + len(places)]
            if self._gaps_per_query > limit / 4 or len(todo) > 256 * _SAMPLE:
                sample, todo = _sampled(todo)
                self._search(tree, ask, sample, places, subtrees)
            if self._gaps_per_query > FEW_GAPS:
                todo = self._try_leaves(ask, todo)
                if not len(todo):
                    return
            if self._gaps_per_query <= limit:
                if order is None:
                    todo, places[todo] = self._in_tree_order(tree, ask.points, todo, places[todo])
                self._search(tree, ask, todo, places, subtrees)
                self._defeats = 0
                return
            self._defeats += 1
            if self._defeats >= _PATIENCE:
                self._give_up(self.count)
        else:
            todo = self._try_leaves(ask, todo)
        if len(todo):
            self.measured += scan(self.space, self.rows, self._tiles, ask, todo)

    def remember(self, ask: Ask, k: int) -> None:
        """Keeps the `k` nearest of all rows to each query, in case these points are inserted next."""
        is_of_use = isinstance(self.tree, NarrowTree) and 1 < k <= self.count and len(ask.points) <= self.count
        if is_of_use and len(ask.rows) <= _MOST_REMEMBERED:
            self._answers = Answers(ask.points.copy(), ask.rows.reshape(-1, k))

    def _try_leaves(self, ask: Ask, todo: Array) -> Array:
        """Leaves answer a sample, and the rest if they beat both tree and scan. Returns the queries that are left."""
        rows = self.rows
        if not len(todo) or self.next_id < self._next_sort or not may_sort(self.space, rows.points, self.count):
            return todo
        by_tree = self._beaten_tree
        by_scan = nanoseconds_unsorted(self.space, self.count, ask, len(todo))
        if self.tree:
            by_tree = (self._gaps_per_query + 2 * self._gaps_per_point) * nanoseconds_per_gap(rows.points)
        leaves = self._fresh_leaves(len(todo) * (min(by_tree, by_scan) if self.tree else by_scan))
        if not leaves:
            return todo
        sample, todo = _sampled(todo)
        pairs, time = leaves.answer(rows, ask, sample)
        self.measured += pairs
        if time > min(by_scan, by_tree / 2 if self.tree else by_tree):  # a close race must not rebuild trees
            self._leaf_defeats += 1
            if self._leaf_defeats >= _PATIENCE:
                self._give_up_leaves()
            if self.tree or time > by_scan:
                return todo
        else:
            self.tree, self._beaten_tree, self._leaf_defeats, self._gaps_per_query = None, by_tree, 0, math.inf
        if len(todo):
            self.measured += leaves.answer(rows, ask, todo)[0]
        return todo[:0]

    def _fresh_leaves(self, time_without: float) -> Leaves | None:
        """Rows are sorted only once doing without has cost as much, so that rare queries never pay for it."""
        leaves = self._leaves
        if leaves and not leaves.is_stale(self.rows, self.count):
            return leaves
        self._leaves = None
        self._time_without_leaves += time_without
        if self._time_without_leaves < nanoseconds_to_sort(self.count, self.rows.points.shape[1]):
            return None
        self._leaves = leaves = sorted_leaves(self.space, self.rows, self.live_rows())
        self._time_without_leaves = 0.0
        if not leaves:
            self._give_up_leaves()
        return leaves

    def _give_up_leaves(self) -> None:
        self._leaves, self._leaf_defeats, self._beaten_tree = None, 0, math.inf
        self._next_sort = self.next_id + self.count

    def _search(self, tree: Tree, ask: Ask, order: Array, places: Array, subtrees: Array) -> None:
        if len(order):
            space, search = self.space, runnable(answer_all, self.space)
            time = len(order) * min(self._gaps_per_query, self.count) * nanoseconds_per_gap(tree.points)
            gaps = spread(
                space, time, lambda at: search(space, tree, ask, order, places, subtrees, crew_for(space, tree), at)
            )
            self.measured += gaps
            self._gaps_per_query = gaps / len(order)

    def _in_tree_order(self, tree: Tree, points: Array, which: Array, places: Array) -> tuple[Array, Array]:
        """Sorts many points, so that one search has in the cache what the last one loaded. It may find their places."""
        space, each = self.space, nanoseconds_per_gap(points)
        if callable(space) or len(which) * each < 20_000:
            return which, places
        if places.max() < 0:
            if isinstance(tree, NarrowTree):
                return along_curve(points, which), places
            self.measured += spread(
                space,
                len(which) * 40 * each,
                lambda at: find_places(space, tree, points, which, places, crew_for(space, tree), at),
            )
        keys = np.sort((places.astype(np.int64) << 32) | which)
        return keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32)

    def _affordable(self, count: int, queries: int) -> float:
        """The gaps that a search of the tree may measure before a scan would be quicker, the tree's upkeep included."""
        if callable(self.space):
            return max(FEW_GAPS, count * 0.8)
        points = self.rows.points
        scanning = count * nanoseconds_per_pair(self.space, points.shape[1], queries)
        return max(FEW_GAPS, scanning / nanoseconds_per_gap(points) / 1.5)

    def _may_build(self, count: int) -> bool:
        small = _SMALL_IN_PYTHON if callable(self.space) else SMALL
        is_due = self.next_id >= self._next_try or count >= 2 * self._failed_at
        return self.wants_tree and count >= small and is_due and self._beaten_tree == math.inf

    def _give_up(self, count: int) -> None:
        """The next try waits until the points could all be new, or are twice as many."""
        self.tree, self._defeats, self._gaps_per_query = None, 0, math.inf
        self._next_try, self._failed_at = self.next_id + 2 * count, count

    def _take_tree(self) -> Tree | None:
        """The tree, to be changed. Until it is put back there is none, so a change that fails leaves no damage."""
        tree, self.tree = self.tree, None
        if tree and self._readers:
            self._readers = weakref.WeakSet()
            return tree.copy()
        return tree

    def _built(self, rows: Array) -> Tree | None:
        points = self.rows.points
        return self._grown(empty_tree(self.space, points, len(rows)), rows, 0)

    def _grown(self, tree: Tree, rows: Array, held: int, nearest: Array | None = None) -> Tree | None:
        """Shuffles ascending rows, and inserts them in groups of growing size. Gives up once that costs too much.

        `nearest` has, for each of these rows, the nearest rows of the tree.
        """
        points, first, total = self.rows.points, int(rows[0]), held + len(rows)
        plans = np.empty(rows[-1] + 1 - first, PLAN)
        shuffle(rows, plans, self.next_id)
        done, size = 0, _FIRST_GROUP
        if nearest is not None:
            batch, each = Group(rows, plans, first), self._gaps_per_point * nanoseconds_per_gap(points)
            is_one_group, measured = recall(self.space, tree, batch, nearest, each)
            self.measured += measured
            if is_one_group:
                tree, measured, _ = insert_located(self.space, tree, batch, len(rows) * each)
                self.measured, done = self.measured + measured, len(rows)
        while done < len(rows):
            group = rows[done : done + max(1, min(held + done, size))]
            group, places = self._in_tree_order(tree, points, group, np.full(len(group), -1, np.int32))
            time = len(group) * self._gaps_per_point * nanoseconds_per_gap(points)
            located = locate(self.space, tree, Group(group, plans, first), places, time)
            tree, measured, conflicts = insert_located(self.space, tree, Group(group, plans, first), time)
            measured += located
            self.measured += measured
            self._gaps_per_point = measured / len(group)
            if len(group) >= _FIRST_GROUP and self._gaps_per_point > self._affordable(total, len(rows)):
                self._give_up(total)
                return None
            # Conflicts grow with the square of a group's size. Where there are next to none, doubling is too timid.
            done += len(group)
            size = max(_FIRST_GROUP, done, len(group) ** 2 // (1 + 4 * conflicts))
        runnable(join_twins, self.space)(tree, plans, first)
        return tree

    def _move_house(self, like: Array, capacity: int) -> None:
        """Copies the live rows to new arrays, and lays the tree out afresh."""
        live, old = self.live_rows(), self.rows
        points = aligned((capacity, like.shape[1]), like.dtype) if like.ndim > 1 else np.empty(capacity, like.dtype)
        ids = np.empty(capacity, np.int64)
        if len(live):
            old.points.take(live, axis=0, out=points[: len(live)], mode="clip")
            ids[: len(live)] = self.ids[live]
        if self.tree:
            new_rows = np.cumsum(old.deleted_at[: old.stop] > old.version) - 1
            self.tree, self._readers = laid_out(self.tree, points, new_rows, len(live) // 4), weakref.WeakSet()
        self.rows, self.ids = Rows(points, np.full(capacity, _NEVER), old.version, 0, len(live)), ids
        self._tiles, self._leaves, self._answers = Tiles(), None, None


def _sampled(todo: Array) -> tuple[Array, Array]:
    """A few of the queries, and the rest."""
    sampled = np.zeros(len(todo), bool)
    sampled[:: 1 + len(todo) // _SAMPLE] = True
    return todo[sampled], todo[~sampled]
