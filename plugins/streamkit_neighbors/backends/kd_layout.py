"""A k-d tree for a sliding window of points with at most three coordinates.

A new point goes down to a leaf and is added there. Nothing is deleted: a search passes over the rows that have expired,
and they drop out when their part of the tree is built anew. That happens to a leaf when it is full, and to a subtree
when one of its sides has most of its points, as in a scapegoat tree.
"""

from typing import NamedTuple

import numpy as np

from streamkit.distances.native import Array, aligned, called, entry, inlined, int64
from streamkit.distances.simd import prefetch
from streamkit_neighbors.store import PointStore

LEAF = 32
"""The places in a leaf."""
_FULLEST = 24
"""More points than this are not built into one leaf, so that each new leaf has room to grow."""
_LOPSIDED = 0.75
DEEPEST = 256
"""No path is this long, since each step down leaves at most `_LOPSIDED` of the points."""
AT_ONCE = 16
"""The points that go down to their leaves side by side."""
_NO_ROW = -1.0

_NODE = np.dtype([("split", "f8"), ("size", "i8"), ("below", "i4"), ("axis", "i4")])
"""An inner node has its two children from `below` on. A leaf has the `axis` -1, and its block in `below`.

`size` counts the points that it was built of, and all that have come since.
"""
_PAIRS, _BLOCKS = range(2)


class KdTree(NamedTuple):
    """The arrays of a tree. Node 0 is its root."""

    nodes: Array
    blocks: Array
    """For each leaf: a line with its rows, as floats so that they are tested in vectors, and a line for each axis."""
    free: Array
    """A stack of the unused pairs of nodes, and one of the unused blocks. Each begins with its height."""


class Workspace(NamedTuple):
    """The rows of a subtree that is being built, their coordinates along one axis, and the work still to do."""

    rows: Array
    keys: Array
    stack: Array


def empty_tree(capacity: int, width: int) -> KdTree:
    """A tree with room for so many inserts."""
    # A split gives each new leaf at least half of `_FULLEST` rows that no other leaf has, so there are never more.
    count = 2 * capacity // _FULLEST + 2
    free = np.tile(np.r_[count - 1, count - 1 : -1 : -1], (2, 1))  # Pair 0 and block 0 are the root's.
    nodes = np.zeros(2 * count, _NODE)
    nodes[0]["axis"] = -1
    return KdTree(nodes, aligned((count, 1 + max(2, width), LEAF), np.float64), free)


def workspace_for(capacity: int) -> Workspace:
    return Workspace(np.empty(capacity + 2 * AT_ONCE, np.int64), np.empty(capacity), np.empty((DEEPEST, 3), np.int64))


@inlined
def _take(tree: KdTree, what: int) -> int:
    tree.free[what, 0] -= 1
    return int64(tree.free[what, tree.free[what, 0] + 1])


@inlined
def _give(tree: KdTree, what: int, which: int) -> None:
    tree.free[what, 0] += 1
    tree.free[what, tree.free[what, 0]] = which


@inlined
def _put(tree: KdTree, block: int, place: int, points: Array, row: int) -> None:
    tree.blocks[block, 0, place] = row
    for axis in range(points.shape[1]):
        tree.blocks[block, 1 + axis, place] = points[row, axis]


@inlined
def _dismantle(tree: KdTree, top: int, first: int, work: Workspace) -> int:
    """Frees all below a node, and lists its rows from `first` on. Returns their number."""
    work.stack[0, 0], height, count = top, 1, 0
    while height:
        height -= 1
        node = tree.nodes[work.stack[height, 0]]
        below = int64(node["below"])
        if node["axis"] >= 0:
            work.stack[height, 0], work.stack[height + 1, 0] = below, below + 1
            height += 2
            _give(tree, _PAIRS, below >> 1)
            continue
        for place in range(node["size"]):
            work.rows[count] = tree.blocks[below, 0, place]
            count += work.rows[count] >= first
        _give(tree, _BLOCKS, below)
    return count


@inlined
def _widest_axis(points: Array, rows: Array, start: int, stop: int) -> int:
    """Judges by a sample."""
    widest, chosen = -1.0, 0
    for axis in range(points.shape[1]):
        low = high = points[rows[start], axis]
        for at in range(start, stop, 1 + (stop - start) // LEAF):
            low, high = min(low, points[rows[at], axis]), max(high, points[rows[at], axis])
        if high - low > widest:
            widest, chosen = high - low, axis
    return chosen


@inlined
def _partition(work: Workspace, start: int, stop: int, pivot: float, or_equal: bool) -> int:
    """Moves the keys below the pivot to the front, without a branch, and returns where the others begin."""
    keys, rows, front = work.keys, work.rows, np.uint64(start)
    for at in range(np.uint64(start), np.uint64(stop)):
        key, row = keys[at], rows[at]
        keys[at], rows[at] = keys[front], rows[front]
        keys[front], rows[front] = key, row
        front += np.uint64(key <= pivot if or_equal else key < pivot)
    return int64(front)


@inlined
def _select(work: Workspace, start: int, stop: int, middle: int) -> None:
    """Quickselect: no key before `middle` is then larger than the key there, and none after it is smaller."""
    while stop - start > 1:
        # The pivot is the median of three keys. One is from a scrambled place, so that no order of the input is slow.
        a, b = work.keys[start + (start * 7 + stop * 40_503) % (stop - start)], work.keys[(start + stop) >> 1]
        pivot = max(min(a, b), min(max(a, b), work.keys[start + (stop - start) // 5]))
        cut = _partition(work, start, stop, pivot, False)
        if cut == start:  # The pivot is the least key, so its copies are set apart.
            cut = _partition(work, start, stop, pivot, True)
            if middle < cut:
                return
        start, stop = (start, cut) if middle < cut else (cut, stop)


@called
def _build(tree: KdTree, top: int, points: Array, count: int, work: Workspace) -> None:
    """Makes a node the top of a balanced tree of the first `count` rows of the workspace."""
    stack, height = work.stack, 1
    stack[0, 0], stack[0, 1], stack[0, 2] = top, 0, count
    while height:
        height -= 1
        node, start, stop = tree.nodes[stack[height, 0]], stack[height, 1], stack[height, 2]
        node["size"] = stop - start
        if stop - start <= _FULLEST:
            node["axis"], node["below"] = -1, _take(tree, _BLOCKS)
            for place in range(LEAF):
                tree.blocks[node["below"], 0, place] = _NO_ROW
            for at in range(start, stop):
                _put(tree, int64(node["below"]), at - start, points, work.rows[at])
            continue
        axis, middle, below = _widest_axis(points, work.rows, start, stop), (start + stop) >> 1, 2 * _take(tree, _PAIRS)
        for at in range(np.uint64(start), np.uint64(stop)):
            work.keys[at] = points[np.uint64(work.rows[at]), np.uint64(axis)]
        _select(work, start, stop, middle)
        node["axis"], node["split"], node["below"] = axis, work.keys[middle], below
        stack[height, 0], stack[height, 1], stack[height, 2] = below + 1, middle, stop
        stack[height + 1, 0], stack[height + 1, 1], stack[height + 1, 2] = below, start, middle
        height += 2


@called
def _rebuild(tree: KdTree, top: int, store: PointStore, start: int, stop: int, work: Workspace) -> None:
    """Builds a subtree anew, of its live rows and those from `start` up to `stop`."""
    count = _dismantle(tree, top, store.first, work)
    for at in range(min(count, LEAF)):
        prefetch(store.points, work.rows[at], 0)
    for row in range(start, stop):
        work.rows[count + row - start] = row
    _build(tree, top, store.points, count + stop - start, work)


@inlined
def fetch(tree: KdTree, block: int) -> None:
    for offset in range(0, tree.blocks.strides[0], 64):
        prefetch(tree.blocks, block, offset)


@called
def find_homes(tree: KdTree, points: Array, which: Array, reached: Array) -> None:
    """Finds and prefetches the leaves' blocks for a few points. They go side by side, so that their waits overlap."""
    for at in range(len(which)):
        reached[at] = 0
    going = True
    while going:
        going = False
        for at in range(len(which)):
            node = tree.nodes[np.uint64(reached[at])]
            is_inner = node["axis"] >= 0
            child = node["below"] + (points[np.uint64(which[at]), np.uint64(node["axis"] * is_inner)] >= node["split"])
            reached[at] += (child - reached[at]) * is_inner
            going |= is_inner
    for at in range(len(which)):
        reached[at] = tree.nodes[reached[at]]["below"]
        fetch(tree, reached[at])


@inlined
def _insert(tree: KdTree, store: PointStore, row: int, work: Workspace) -> None:
    nodes, point, at = tree.nodes, store.points[row], np.uint64(0)
    while nodes[at]["axis"] >= 0:
        node = nodes[at]
        child = np.uint64(node["below"] + (point[np.uint64(node["axis"])] >= node["split"]))
        if nodes[child]["size"] > _LOPSIDED * node["size"] + LEAF:
            break
        node["size"] += 1
        at = child
    if nodes[at]["axis"] < 0 and nodes[at]["size"] < LEAF:
        _put(tree, int64(nodes[at]["below"]), nodes[at]["size"], store.points, row)
        nodes[at]["size"] += 1
    else:
        _rebuild(tree, int64(at), store, row, row + 1, work)


@entry
def insert_rows(tree: KdTree, store: PointStore, start: int, work: Workspace) -> None:
    """Adds the store's rows from `start` on."""
    if store.stop - start >= tree.nodes[0]["size"]:  # So many are built in sooner than they are added one by one.
        _rebuild(tree, int64(0), store, start, store.stop, work)
        return
    for first in range(start, store.stop, AT_ONCE):
        count = min(AT_ONCE, store.stop - first)
        for at in range(count):
            work.rows[at] = first + at
        find_homes(tree, store.points, work.rows[:count], work.rows[AT_ONCE:])
        for row in range(first, first + count):
            _insert(tree, store, row, work)
