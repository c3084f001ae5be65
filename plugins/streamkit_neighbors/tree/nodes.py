"""How a cover tree lies in memory, and the small changes that batches are made of.

A node is a point, known by its row in the index. It lives in a slot, and a node's children fill one block of slots,
farthest first, which is also highest level first. So a search reads nodes and their coordinates in runs.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from streamkit_neighbors.native import Array, called, compiled_as, inlined
from streamkit_neighbors.space import Space, gap

BASE = 2.0
with np.errstate(over="ignore", under="ignore"):
    RADII = np.unique([0.0, *BASE ** np.arange(-750 // math.log(BASE), 712 // math.log(BASE)), math.inf])
"""The radius of each level. Levels are counted from the smallest radius that a float can hold."""
TOP = len(RADII) - 1
"""The root's level. Its radius is infinite, so the root covers whatever comes."""
_LEVEL_OF_ONE = int(np.searchsorted(RADII, 1.0))
_LEVELS_PER_LOG = 1 / math.log(BASE)

NODE = np.dtype(
    [
        ("reach", "f8"),  # no descendant is farther from this node
        ("rest", "f8"),  # nothing in this subtree or a later sibling's is farther from the parent
        ("gap", "f8"),  # to the parent
        ("mark", "i8"),  # see `mark`
        ("first", "i4"),  # the block of children; in a free block, the next free one
        ("count", "i4"),
        ("row", "i4"),
        ("level", "i2"),
        ("room", "i1"),  # the block has 2**room slots
        ("state", "i1"),
    ]
)
SINGLE, TWINNED, DELETED = range(3)
"""A node's state. It is twinned if equal points share it. It is deleted, and only a waypoint, until its batch ends."""

LINK = np.dtype([("slot", "i4"), ("parent", "i4"), ("next", "i4"), ("previous", "i4")])
"""For each row. Equal points form a ring in ascending order, of which only the first has a slot and a parent."""

ROOT, USED, MARK, FREE = range(4)
"""The places in `Tree.head`: the root's slot or -1, the slots ever used, the last mark, a free list for each room."""

STEP = np.dtype([("apart", "f8"), ("reach", "f8"), ("start", "i4"), ("stop", "i4"), ("slot", "i8")])
"""On a search's stack: a run of one node's children, and the query's gap to that node."""

_scratch = threading.local()


class Tree(NamedTuple):
    nodes: Array
    points: Array
    """For each slot."""
    links: Array
    head: Array

    def copy(self) -> "Tree":
        return self.with_slots(len(self.nodes))._replace(links=self.links.view("V16").copy().view(LINK))

    def with_slots(self, slots: int) -> "Tree":
        used = self.head[USED]
        nodes, points = np.empty(slots, NODE), np.empty((slots, *self.points.shape[1:]), self.points.dtype)
        nodes[:used].view("u1")[:], points[:used] = self.nodes[:used].view("u1"), self.points[:used]
        return Tree(nodes, points, self.links, self.head.copy())

    def stack(self, space: Space) -> Array:
        """Room for the deepest search. Only the part that is used takes memory."""
        size = 2 * self.head[USED] + 2
        if callable(space):  # the function might itself search a tree
            return np.empty(size, STEP)
        if len(getattr(_scratch, "stack", ())) < size:
            _scratch.stack = np.empty(2 * size, STEP)
        stack: Array = _scratch.stack
        return stack


def empty_tree(points: Array, slots: int) -> Tree:
    """A tree for the rows of `points`, with none of them in it."""
    head = np.full(FREE + 32, -1)
    head[USED] = head[MARK] = 0
    places = np.empty((slots, *points.shape[1:]), points.dtype)
    return Tree(np.empty(slots, NODE), places, np.empty(len(points), LINK), head)


def nanoseconds_per_gap(points: Array) -> float:
    """An estimate for a search of the tree, its waits for memory included."""
    return 8 + 0.25 * (points.shape[1] if points.ndim > 1 else 1)


@called
def level_below(apart: float) -> int:
    """The highest level whose radius is less than a positive gap."""
    level = max(0, min(TOP - 1, _LEVEL_OF_ONE + int(math.log(apart) * _LEVELS_PER_LOG)))
    while RADII[level] >= apart:
        level -= 1
    while RADII[level + 1] < apart:
        level += 1
    return level


@inlined
def node_of(tree: Tree, row: int) -> Any:
    return tree.nodes[tree.links[row]["slot"]]


def copy_point(target: Array, i: int, source: Array, j: int) -> None:
    target[i] = source[j]


@compiled_as(copy_point)
def _copy_point(target: Array, i: int, source: Array, j: int) -> None:
    for c in range(source.shape[1]):
        target[i, c] = source[j, c]


@inlined
def _move(tree: Tree, target: int, source: int) -> None:
    tree.nodes[target] = tree.nodes[source]
    copy_point(tree.points, target, tree.points, source)
    tree.links[tree.nodes[target]["row"]]["slot"] = target


@inlined
def _take_block(tree: Tree, room: int) -> int:
    first: int = tree.head[FREE + room]
    if first >= 0:
        tree.head[FREE + room] = tree.nodes[first]["first"]
    else:
        first = tree.head[USED]
        tree.head[USED] += 1 << room
    return first


@inlined
def _free_block(tree: Tree, first: int, room: int) -> None:
    tree.nodes[first]["first"] = tree.head[FREE + room]
    tree.head[FREE + room] = first


@inlined
def has_room(tree: Tree, parent: int) -> bool:
    """Whether the arrays are sure to hold one more child of `parent`."""
    return bool(tree.head[USED] + 1 + (2 * node_of(tree, parent)["count"] if parent >= 0 else 0) <= len(tree.nodes))


@called
def open_slot(tree: Tree, parent: int, apart: float) -> int:
    """The slot for a new child that is `apart` from `parent`, or for a new root under -1."""
    if parent < 0:
        tree.head[ROOT] = _take_block(tree, 0)
        return int(tree.head[ROOT])
    node = node_of(tree, parent)
    count = int(node["count"])
    if count == 0:
        node["first"], node["room"] = _take_block(tree, 0), 0
    elif count == 1 << int(node["room"]):
        first = _take_block(tree, int(node["room"]) + 1)
        for child in range(count):
            _move(tree, first + child, node["first"] + child)
        _free_block(tree, node["first"], node["room"])
        node["first"] = first
        node["room"] += 1
    node["count"] += 1
    slot: int = node["first"] + count
    while slot > node["first"] and tree.nodes[slot - 1]["gap"] < apart:
        _move(tree, slot, slot - 1)
        slot -= 1
    return slot


@called
def close_slot(tree: Tree, parent: int, slot: int) -> None:
    """Takes a slot from the children of `parent`, or frees that of a root under -1."""
    if parent < 0:
        if tree.head[ROOT] == slot:
            tree.head[ROOT] = -1
        _free_block(tree, slot, 0)
        return
    node = node_of(tree, parent)
    node["count"] -= 1
    for later in range(slot, node["first"] + node["count"]):
        _move(tree, later, later + 1)
    if node["count"] == 0:
        _free_block(tree, node["first"], node["room"])
        node["reach"] = 0


@inlined
def settle(tree: Tree, slot: int, row: int, parent: int, apart: float) -> None:
    """Ties the node in a newly opened slot to its parent. `raise_reach` must follow."""
    node = tree.nodes[slot]
    node["row"], node["gap"], node["rest"] = row, apart, 0
    tree.links[row]["slot"], tree.links[row]["parent"] = slot, parent
    if parent >= 0:
        above = node_of(tree, parent)
        if slot + 1 < above["first"] + above["count"]:
            node["rest"] = tree.nodes[slot + 1]["rest"]


@called
def reparent(tree: Tree, row: int, parent: int, apart: float) -> None:
    """Moves a node, with its subtree, to another parent."""
    slot = open_slot(tree, parent, apart)
    old_slot, old_parent = tree.links[row]["slot"], tree.links[row]["parent"]
    _move(tree, slot, old_slot)
    settle(tree, slot, row, parent, apart)
    close_slot(tree, np.int64(old_parent), np.int64(old_slot))


@called
def raise_reach(space: Space, tree: Tree, row: int) -> int:
    """Makes the ancestors' bounds hold for a node's subtree. Returns the number of gaps that it measured."""
    start = child = tree.links[row]["slot"]
    parent, measured = tree.links[row]["parent"], 0
    while parent >= 0:
        slot = tree.links[parent]["slot"]
        apart = tree.nodes[start]["gap"] if child == start else gap(space, tree.points, start, tree.points, slot)
        measured += child != start
        farthest = apart + tree.nodes[start]["reach"]
        node = tree.nodes[slot]
        node["reach"] = max(node["reach"], farthest)
        while child >= node["first"] and tree.nodes[child]["rest"] < farthest:
            tree.nodes[child]["rest"] = farthest
            child -= 1
        child, parent = slot, tree.links[parent]["parent"]
    return measured


@inlined
def new_mark(tree: Tree) -> int:
    tree.head[MARK] += 2
    return int(tree.head[MARK])


@called
def mark(tree: Tree, row: int, value: int) -> None:
    """Gives a node the mark `value + 1` and its ancestors at least `value`, so that a search can keep to such nodes."""
    node_of(tree, row)["mark"] = value + 1
    parent = tree.links[row]["parent"]
    while parent >= 0 and node_of(tree, parent)["mark"] < value:
        node_of(tree, parent)["mark"] = value
        parent = tree.links[parent]["parent"]


@called
def hand_over(tree: Tree, row: int, heir: int) -> None:
    """Lets an equal point stand for a node."""
    node = node_of(tree, row)
    node["row"] = heir
    tree.links[heir]["slot"], tree.links[heir]["parent"] = tree.links[row]["slot"], tree.links[row]["parent"]
    tree.links[row]["slot"] = -1
    for child in range(node["first"], node["first"] + node["count"]):
        tree.links[tree.nodes[child]["row"]]["parent"] = heir
