"""Passes over a whole tree: laying it out afresh, and summing up its subtrees."""

from typing import NamedTuple

import numpy as np

from streamkit.distances.native import Array, entry, inlined, int64, spread
from streamkit.distances.simd import claim, prefetch
from streamkit_neighbors.queries import ABSENT
from streamkit_neighbors.tree.blocks import EMPTY, MARK, PASSAGE, SHARED, USED, Tree, fetch, node_at

MIXED = -2
"""The label of a subtree whose rows have several."""
_SHARE = 8192
"""The blocks that a thread copies at a time, which fill a huge page."""


def blocks_in_order(tree: Tree) -> Array:
    """The blocks in use, depth first."""
    blocks = np.empty(tree.head[USED], np.int64)
    return blocks[: _list_blocks(_without_points(tree), blocks, np.empty_like(blocks))]


class Outline(NamedTuple):
    """A tree's nodes and passages, depth first and so parents first, in arrays that a pass reads straight through."""

    slots: Array
    rows: Array
    is_node: Array
    parents: Array
    """The index of each entry's parent. The root is its own."""


def outline_of(tree: Tree) -> Outline:
    blocks = blocks_in_order(tree)
    outline = Outline(*(np.empty(4 * len(blocks), kind) for kind in (np.int32, np.int64, bool, np.int32)))
    count = _outline(_without_points(tree), blocks, np.zeros(tree.head[USED], np.int32), outline)
    return Outline(*(column[:count] for column in outline))


@entry
def _outline(tree: Tree, blocks: Array, parents: Array, outline: Outline) -> int:
    count = 0
    for at, block in enumerate(blocks):
        prefetch(tree.blocks, blocks[min(at + 16, len(blocks) - 1)], 0)
        parent = parents[block]
        for slot in range(4 * block, 4 * block + 4):
            node = node_at(tree.blocks, slot)
            outline.slots[count], outline.rows[count], outline.parents[count] = slot, node["row"], parent
            outline.is_node[count], parents[node["below"]] = node["state"] > PASSAGE, count
            count += node["state"] != EMPTY
    return count


def laid_out(tree: Tree, points: Array, new_rows: Array, spare: int) -> Tree:
    """A copy for the rows of `points`, in depth-first order and without free blocks. `new_rows` renumbers the rows."""
    blocks = blocks_in_order(tree)
    fresh = tree.emptied(points, len(blocks) + spare)
    fresh.head[USED], fresh.head[MARK] = len(blocks), tree.head[MARK]
    old, new, new_blocks = _without_points(tree), _without_points(fresh), np.empty(tree.head[USED], np.int32)
    new_blocks[blocks] = np.arange(len(blocks))
    spread(200 * len(blocks), lambda cursor: _copy(old, new, blocks, new_rows, new_blocks, cursor))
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
            below = int64(node_at(tree.blocks, slot)["below"])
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
    while node["state"] == SHARED:
        old, duplicate = tree.links[row], fresh.links[new_rows[row]]
        duplicate["slot"], duplicate["next"] = -1, new_rows[old["next"]]
        duplicate["previous"] = new_rows[old["previous"]]
        row = old["next"]
        if row == first:
            break
    link["slot"] = slot


@entry
def label_subtrees(outline: Outline, labels: Array, extremes: Array, subtrees: Array) -> None:
    """Gives each slot the one label in its subtree, or else `MIXED` or `ABSENT`. `extremes` is scratch space."""
    for at, row in enumerate(outline.rows):
        label = np.int32((labels[np.uint64(row)] - ABSENT) * outline.is_node[at] + ABSENT)
        extremes[at, 0], extremes[at, 1] = label & 2**31 - 1, label
    for at in range(len(extremes) - 1, -1, -1):
        least, most, up = extremes[np.uint64(at), 0], extremes[np.uint64(at), 1], np.uint64(outline.parents[at])
        extremes[up, 0], extremes[up, 1] = min(extremes[up, 0], least), max(extremes[up, 1], most)
        subtrees[np.uint64(outline.slots[at])] = most + (MIXED - most) * (least < most)


@entry
def weigh_subtrees(outline: Outline, copies: Array, subtrees: Array) -> None:
    """Adds to each slot's number the rows in its subtree. `copies` has each node's, by its row."""
    for at in range(len(outline.slots) - 1, 0, -1):
        subtrees[outline.slots[at]] += copies[outline.rows[at]] * outline.is_node[at]
        subtrees[outline.slots[outline.parents[at]]] += subtrees[outline.slots[at]]
    subtrees[outline.slots[0]] += copies[outline.rows[0]]


@entry
def find_representatives(links: Array, representatives: Array) -> None:
    """Finds for each row the lowest row with an equal point. The tree must hold all rows."""
    for row in range(len(representatives)):
        representatives[row] = row if links[row]["slot"] >= 0 else representatives[links[row]["previous"]]
