"""Tests a tree by brute force."""

import numpy as np

from streamkit_neighbors.native import Array, entry
from streamkit_neighbors.space import SHRINK, TINY, Space, gap, runnable
from streamkit_neighbors.tree.layout import slots_in_order
from streamkit_neighbors.tree.nodes import DELETED, FREE, RADII, TOP, TWINNED, USED, Tree


def check(space: Space, tree: Tree, points: Array, rows: Array) -> None:
    """Raises `AssertionError` unless the tree is a cover tree of exactly these `rows` of `points`."""
    slots = slots_in_order(tree)
    nodes = tree.nodes[slots]
    _require(np.array_equal(tree.links["slot"][nodes["row"]], slots), "nesting: a row does not know its slot")
    _require(DELETED not in nodes["state"], "a deleted node is still there")
    _require(not len(slots) or nodes["level"][0] == TOP, "covering: the root is not at the top")
    held = [row for slot in slots for row in _ring(space, tree, points, slot)]
    _require(sorted(held) == rows.tolist(), "nesting: the tree does not hold each point once")
    _check_slots(tree, nodes)
    above = {}
    for slot, node in zip(slots.tolist(), nodes, strict=True):
        above |= dict.fromkeys(range(node["first"], node["first"] + node["count"]), slot)
        apart = _gaps(space, tree.points, slot, tree.points, slots)
        crowded = (apart * (2 - SHRINK) <= RADII[np.minimum(nodes["level"], node["level"])]) & (slots != slot)
        _require(not crowded.any(), "separation: two nodes of one level lie within its radius")
        if slot in above:
            _check_ancestors(space, tree, slot, above)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _ring(space: Space, tree: Tree, points: Array, slot: int) -> list[int]:
    ring = [int(tree.nodes[slot]["row"])]
    while (row := int(tree.links[ring[-1]]["next"])) != ring[0]:
        _require(row > ring[-1] == tree.links[row]["previous"], "equal points are out of order")
        ring.append(row)
    _require(len(ring) == 1 or tree.nodes[slot]["state"] == TWINNED, "a node does not know of its equal points")
    _require(not _gaps(space, tree.points, slot, points, np.array(ring)).any(), "a node holds a point that differs")
    return ring


def _check_slots(tree: Tree, nodes: Array) -> None:
    known = min(1, len(nodes)) + (1 << nodes["room"][nodes["count"] > 0].astype(int)).sum()
    for room, block in enumerate(tree.head[FREE:].tolist()):
        while block >= 0 and known <= tree.head[USED]:
            known, block = known + (1 << room), tree.nodes[block]["first"]
    _require(known == tree.head[USED], "a slot is neither in use nor free, or both")


def _check_ancestors(space: Space, tree: Tree, slot: int, above: dict[int, int]) -> None:
    path = [slot]
    while path[-1] in above:
        path.append(above[path[-1]])
    apart = _gaps(space, tree.points, slot, tree.points, np.array(path[1:]))
    least = apart * SHRINK - TINY
    node, parent = tree.nodes[path[:2]]
    _require(tree.links[node["row"]]["parent"] == parent["row"], "a node does not know its parent")
    _require(parent["level"] > node["level"], "covering: a parent is not above its child")
    _require(least[0] <= RADII[node["level"] + 1], "covering: a parent is too far from its child")
    _require(least[0] <= node["gap"] <= apart[0] / SHRINK + TINY, "a stored distance to a parent is wrong")
    _require(slot == parent["first"] or tree.nodes[slot - 1]["gap"] >= node["gap"], "children are out of order")
    for child, ancestor, far in zip(path, tree.nodes[path[1:]], least, strict=False):
        _require(far <= ancestor["reach"], "a descendant lies beyond a node's reach")
        _require(far <= tree.nodes["rest"][ancestor["first"] : child + 1].min(), "a descendant lies beyond a run's")


def _gaps(space: Space, a: Array, i: int, b: Array, which: Array) -> Array:
    found = np.empty(len(which))
    runnable(_measure, space)(space, a, i, b, which, found)
    return found


@entry
def _measure(space: Space, a: Array, i: int, b: Array, which: Array, found: Array) -> None:
    for at in range(len(which)):
        found[at] = gap(space, a, i, b, which[at])
