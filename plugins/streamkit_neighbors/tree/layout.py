"""Passes over a whole tree: laying it out afresh, and summing up its subtrees."""

import numpy as np

from streamkit_neighbors.asks import ABSENT
from streamkit_neighbors.native import Array, claim, entry, inlined
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.blocks import MARK, PASSAGE, TWINNED, USED, Tree, fetch, node_at

MIXED = -2
"""The label of a subtree whose rows have several."""
_SHARE = 8192
"""The blocks that a thread copies at a time, which fill a huge page."""


def blocks_in_order(tree: Tree) -> Array:
    """The blocks in use, depth first."""
    blocks = np.empty(tree.head[USED], np.int64)
    return blocks[: _list_blocks(_without_points(tree), blocks, np.empty_like(blocks))]


def node_slots(tree: Tree, blocks: Array) -> Array:
    """The slots of the nodes in these blocks."""
    slots: Array = (4 * blocks[:, None] + np.arange(4))[tree.nodes["state"][blocks] > PASSAGE]
    return slots


def rows_at(tree: Tree, slots: Array) -> Array:
    rows: Array = tree.nodes["row"][slots >> 2, slots & 3].astype(np.int64)
    return rows


def laid_out(tree: Tree, points: Array, new_rows: Array, spare: int) -> Tree:
    """A copy for the rows of `points`, in depth-first order and without free blocks. `new_rows` renumbers the rows."""
    blocks = blocks_in_order(tree)
    fresh = tree.emptied(points, len(blocks) + spare)
    fresh.head[USED], fresh.head[MARK] = len(blocks), tree.head[MARK]
    old, new, new_blocks = _without_points(tree), _without_points(fresh), np.empty(tree.head[USED], np.int32)
    new_blocks[blocks] = np.arange(len(blocks))
    spread(None, 200 * len(blocks), lambda cursor: _copy(old, new, blocks, new_rows, new_blocks, cursor))
    return fresh


def _without_points(tree: Tree) -> Tree:
    """Compiled code can take this even where the points are Python objects."""
    return tree._replace(points=np.empty((0, 0)))


@entry
def _list_blocks(tree: Tree, blocks: Array, stack: Array) -> int:
    stack[0], top, count = 0, 1, 0
    while top:
        top -= 1
        block = blocks[count] = stack[top]
        count += 1
        for slot in range(4 * block + 3, 4 * block - 1, -1):
            below = node_at(tree.blocks, slot)["below"]
            if below:
                stack[top] = below
                top += 1
                fetch(tree, below)
    return count


@entry
def _copy(tree: Tree, fresh: Tree, blocks: Array, new_rows: Array, new_blocks: Array, cursor: Array) -> int:
    start = claim(cursor, _SHARE)
    while start < len(blocks):
        for target in range(start, min(start + _SHARE, len(blocks))):
            fetch(tree, blocks[min(target + 8, len(blocks) - 1)])
            new, old = fresh.blocks[target], tree.blocks[blocks[target]]
            for at in range(len(new)):
                new[at] = old[at]
            for slot in range(4 * target, 4 * target + 4):
                _renumber(tree, fresh, slot, new_rows, new_blocks)
        start = claim(cursor, _SHARE)
    return 0


@inlined
def _renumber(tree: Tree, fresh: Tree, slot: int, new_rows: Array, new_blocks: Array) -> None:
    node = node_at(fresh.blocks, slot)
    if node["below"]:
        node["below"] = new_blocks[node["below"]]
        fresh.ups[node["below"]] = slot
    if node["state"] < PASSAGE:
        return
    first = row = node["row"]
    node["row"] = new_rows[row]
    if node["state"] == PASSAGE:
        return
    link = fresh.links[node["row"]]
    link["next"] = link["previous"] = node["row"]
    while node["state"] == TWINNED:
        old, twin = tree.links[row], fresh.links[new_rows[row]]
        twin["slot"], twin["next"], twin["previous"] = -1, new_rows[old["next"]], new_rows[old["previous"]]
        row = old["next"]
        if row == first:
            break
    link["slot"] = slot


@entry
def label_subtrees(nodes: Array, blocks: Array, labels: Array, subtrees: Array) -> None:
    """For each slot of the `blocks_in_order`: the one label in its subtree, `MIXED`, or `ABSENT` if there is none."""
    for block in blocks[::-1]:
        for slot in range(4 * block, 4 * block + 4):
            node = node_at(nodes, slot)
            label, below = float(labels[node["row"]]) if node["state"] > PASSAGE else ABSENT, 4 * node["below"]
            for child in range(below, below + 4 * (below > 0)):
                other = subtrees[child]
                label = other if label == ABSENT else label if (other == ABSENT) | (other == label) else MIXED
            subtrees[slot] = label


@entry
def weigh_subtrees(nodes: Array, blocks: Array, copies: Array, subtrees: Array) -> None:
    """For each slot of the `blocks_in_order`: the rows in its subtree. `copies` has each node's, by its row."""
    for block in blocks[::-1]:
        for slot in range(4 * block, 4 * block + 4):
            node = node_at(nodes, slot)
            subtrees[slot], below = copies[node["row"]] if node["state"] > PASSAGE else 0, 4 * node["below"]
            for child in range(below, below + 4 * (below > 0)):
                subtrees[slot] += subtrees[child]


@entry
def find_hosts(links: Array, hosts: Array) -> None:
    """For each row of a tree that holds them all: the lowest row with an equal point."""
    for row in range(len(hosts)):
        hosts[row] = row if links[row]["slot"] >= 0 else hosts[links[row]["previous"]]
