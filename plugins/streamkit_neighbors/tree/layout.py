"""Passes over a whole tree: laying it out afresh, and summing up its subtrees."""

import numpy as np

from streamkit_neighbors.asks import ABSENT
from streamkit_neighbors.native import Array, entry, inlined, prefetch
from streamkit_neighbors.space import Space, runnable
from streamkit_neighbors.tree.nodes import MARK, ROOT, TWINNED, USED, Tree, copy_point, empty_tree
from streamkit_neighbors.tree.search import MIXED


def laid_out(space: Space, tree: Tree, points: Array, new_rows: Array, slots: int) -> Tree:
    """A copy for the rows of `points`, in depth-first order and without free blocks. `new_rows` renumbers the rows."""
    fresh = empty_tree(points, slots)
    fresh.head[MARK] = tree.head[MARK]
    if tree.head[ROOT] >= 0:
        runnable(_copy, space)(tree, fresh, new_rows, tree.stack(space)["slot"])
    return fresh


@inlined
def _copy_node(tree: Tree, source: int, fresh: Tree, target: int, parent: int, new_rows: Array) -> None:
    fresh.nodes[target] = tree.nodes[source]
    copy_point(fresh.points, target, tree.points, source)
    node = fresh.nodes[target]
    first = row = node["row"]
    node["row"] = new_rows[row]
    link = fresh.links[node["row"]]
    link["next"] = link["previous"] = node["row"]
    while node["state"] == TWINNED:
        old, twin = tree.links[row], fresh.links[new_rows[row]]
        twin["slot"], twin["next"], twin["previous"] = -1, new_rows[old["next"]], new_rows[old["previous"]]
        row = old["next"]
        if row == first:
            break
    link["slot"], link["parent"] = target, parent


@entry
def _copy(tree: Tree, fresh: Tree, new_rows: Array, stack: Array) -> None:
    _copy_node(tree, tree.head[ROOT], fresh, np.int64(0), np.int64(-1), new_rows)
    stack[0], top, used = 0, 1, 1
    while top:
        top -= 1
        node = fresh.nodes[stack[top]]
        source, room = np.int64(node["first"]), 0
        while 1 << room < node["count"]:
            room += 1
        node["first"], node["room"] = used, room
        for child in range(node["count"]):
            _copy_node(tree, source + child, fresh, used + child, np.int64(node["row"]), new_rows)
            if fresh.nodes[used + child]["count"]:
                prefetch(tree.nodes, fresh.nodes[used + child]["first"])
                prefetch(tree.points, fresh.nodes[used + child]["first"])
                stack[top] = used + child
                top += 1
        used += 1 << room if node["count"] else 0
    fresh.head[ROOT], fresh.head[USED] = 0, used


def slots_in_order(tree: Tree) -> Array:
    """The slots of the nodes, depth first."""
    slots = np.empty(tree.head[USED], np.int64)
    return slots[: _list_slots(tree.nodes, tree.head[ROOT], slots, np.empty_like(slots))]


@entry
def _list_slots(nodes: Array, root: int, slots: Array, stack: Array) -> int:
    if root < 0:
        return 0
    stack[0], top, count = root, 1, 0
    while top:
        top -= 1
        slots[count] = stack[top]
        node = nodes[slots[count]]
        count += 1
        for child in range(node["first"], node["first"] + node["count"]):
            stack[top] = child
            top += 1
    return count


@entry
def label_subtrees(nodes: Array, slots: Array, labels: Array, subtrees: Array) -> None:
    """For each of the `slots_in_order`: the one label in its subtree, `MIXED`, or `ABSENT` if there is none."""
    for slot in slots[::-1]:
        node = nodes[slot]
        label = labels[node["row"]]
        for child in range(node["first"], node["first"] + node["count"]):
            if label == ABSENT:
                label = subtrees[child]
            elif subtrees[child] != ABSENT and subtrees[child] != label:
                label = MIXED
        subtrees[slot] = label


@entry
def weigh_subtrees(nodes: Array, slots: Array, copies: Array, subtrees: Array) -> None:
    """For each of the `slots_in_order`: the number of rows in its subtree. `copies` has each node's, by its row."""
    for slot in slots[::-1]:
        node = nodes[slot]
        subtrees[slot] = copies[node["row"]]
        for child in range(node["first"], node["first"] + node["count"]):
            subtrees[slot] += subtrees[child]


@entry
def find_hosts(links: Array, hosts: Array) -> None:
    """For each row of a tree that holds them all: the lowest row with an equal point."""
    for row in range(len(hosts)):
        hosts[row] = row if links[row]["slot"] >= 0 else hosts[links[row]["previous"]]
