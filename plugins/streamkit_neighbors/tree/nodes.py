"""The small changes that batches are made of. Each takes at most one new block, for which there must be room."""

import numpy as np

from streamkit_neighbors.native import called, inlined, int64
from streamkit_neighbors.space import Space, coordinates, gap, is_narrow, narrow_gap
from streamkit_neighbors.tree.blocks import (
    EMPTY,
    FREE,
    MARK,
    PASSAGE,
    SINGLE,
    USED,
    Tree,
    column,
    fetch,
    node_at,
    node_of,
    of_block,
    slot_of,
)
from streamkit_neighbors.tree.lanes import above, equal, first_of, least, where


@inlined
def _copy_place(tree: Tree, target: int, source: int) -> None:
    new, old = node_at(tree.blocks, target), node_at(tree.blocks, source)
    new["x"], new["y"], new["z"], new["row"] = old["x"], old["y"], old["z"], old["row"]


@inlined
def _clear(tree: Tree, slot: int) -> None:
    node = node_at(tree.blocks, slot)
    node["reach"], node["below"], node["mark"], node["level"], node["state"] = 0, 0, 0, 0, EMPTY


@called
def _move(tree: Tree, target: int, source: int) -> None:
    new, old = node_at(tree.blocks, target), node_at(tree.blocks, source)
    _copy_place(tree, target, source)
    new["reach"], new["below"], new["mark"] = old["reach"], old["below"], old["mark"]
    new["level"], new["state"], tree.gaps[target] = old["level"], old["state"], tree.gaps[source]
    tree.links[new["row"]]["slot"] = target
    if new["below"]:
        tree.ups[new["below"]] = target
    _clear(tree, source)


@called
def _add_block(tree: Tree, up: int) -> int:
    block: int = tree.head[FREE]
    if block:
        tree.head[FREE] = tree.ups[block]
    else:
        block = tree.head[USED]
        tree.head[USED] += 1
        for at in range(tree.blocks.shape[1]):
            tree.blocks[block, at] = 0
        for slot in range(4 * block, 4 * block + 4):
            tree.gaps[slot] = 0
    tree.ups[block], node_at(tree.blocks, up)["below"] = up, block
    return block


@inlined
def _extend(tree: Tree, passage: int, slot: int) -> None:
    """Makes a passage's bounds hold for a node that has moved behind it."""
    way, node = node_at(tree.blocks, passage), node_at(tree.blocks, slot)
    way["reach"] = max(way["reach"], tree.gaps[slot] + node["reach"])
    way["level"], way["mark"] = max(way["level"], node["level"] + 1), max(way["mark"], node["mark"] & ~1)


@inlined
def _lowest(tree: Tree, block: int) -> int:
    """The slot of a node of the lowest level."""
    levels = where(above(column(tree.blocks, block, "state"), PASSAGE), column(tree.blocks, block, "level"), np.inf)
    return 4 * block + first_of(equal(levels, least(levels)))


@called
def _open_slot(tree: Tree, parent: int, level: int) -> int:
    """An empty slot among the children of a row, or beside the root under -1. Lower levels move back for it."""
    block = first = 0
    if parent >= 0:
        up = slot_of(tree, parent)
        block = first = int64(node_at(tree.blocks, up)["below"]) or _add_block(tree, up)
    while not equal(column(tree.blocks, block, "state"), EMPTY):
        last = 4 * block + 3
        if node_at(tree.blocks, last)["state"] != PASSAGE:
            # The lowest node goes to a new block, and the last one to its slot, so that the last lane can lead there.
            lowest, below = _lowest(tree, block), node_at(tree.blocks, last)["below"]
            fresh = _add_block(tree, last)
            node_at(tree.blocks, last)["below"] = below
            _move(tree, 4 * fresh, lowest)
            if lowest != last:
                _move(tree, lowest, last)
            _copy_place(tree, last, int64(tree.ups[block]))
            way = node_at(tree.blocks, last)
            way["below"], way["state"], tree.gaps[last] = fresh, PASSAGE, 0
            _extend(tree, last, 4 * fresh)
        block = int64(node_at(tree.blocks, last)["below"])
    slot = 4 * block + first_of(equal(column(tree.blocks, block, "state"), EMPTY))
    while slot >> 2 != first:
        passage = int64(tree.ups[slot >> 2])
        lowest = _lowest(tree, passage >> 2)
        if node_at(tree.blocks, lowest)["level"] >= level:
            break
        _move(tree, slot, lowest)
        _extend(tree, passage, slot)
        slot = lowest
    return slot


@inlined
def _tighten(tree: Tree, block: int) -> None:
    """Lowers the reaches above a block, as far as the gaps that are stored prove it."""
    while block:
        farthest = of_block(tree.gaps, block) + column(tree.blocks, block, "reach")
        reach = -least(where(above(column(tree.blocks, block, "state"), EMPTY), farthest * -1.0, 0.0))
        up = int64(tree.ups[block])
        if node_at(tree.blocks, up)["reach"] <= reach:
            break
        node_at(tree.blocks, up)["reach"], block = reach, up >> 2


@called
def close_slot(tree: Tree, slot: int) -> None:
    """Empties a slot that leads nowhere, and frees its block if no node is left there."""
    _clear(tree, slot)
    block = slot >> 2
    if block and not above(column(tree.blocks, block, "state"), PASSAGE):
        up, further = int64(tree.ups[block]), node_at(tree.blocks, 4 * block + 3)["below"]
        _clear(tree, 4 * block + 3)
        tree.ups[block], tree.head[FREE] = tree.head[FREE], block
        node = node_at(tree.blocks, up)
        node["below"] = further
        if further:
            tree.ups[further] = up
        elif node["state"] == PASSAGE:
            _clear(tree, up)
        else:
            node["reach"] = 0
        block = int64(further) or up >> 2
    _tighten(tree, block)


@inlined
def fetch_family(tree: Tree, parent: int) -> None:
    """Asks for the first block of a row's children, so that the waits of several changes overlap."""
    if parent >= 0:
        fetch(tree, node_of(tree, parent)["below"])


@inlined
def add_leaf(space: Space, tree: Tree, row: int, parent: int, apart: float, level: int) -> None:
    """`raise_bounds` must follow."""
    slot = _open_slot(tree, parent, level)
    node = node_at(tree.blocks, slot)
    node["row"], node["level"], node["state"] = row, level, SINGLE
    tree.links[row]["slot"], tree.gaps[slot] = slot, apart if parent >= 0 else 0
    if is_narrow(space, tree.points):
        node["x"], node["y"], node["z"] = coordinates(tree.points, row)


@called
def reparent(tree: Tree, row: int, parent: int, apart: float, level: int) -> None:
    """Moves a node, with its subtree, to another parent. `raise_bounds` must follow."""
    slot = _open_slot(tree, parent, level)
    old_slot = slot_of(tree, row)
    _move(tree, slot, old_slot)
    node_at(tree.blocks, slot)["level"], tree.gaps[slot] = level, apart if parent >= 0 else 0
    close_slot(tree, old_slot)


@called
def raise_bounds(space: Space, tree: Tree, row: int, value: int) -> int:
    """Makes the bounds above a node hold for its subtree, and their marks at least `value`. Gives the gaps measured."""
    slot = slot_of(tree, row)
    start, narrow = node_at(tree.blocks, slot), is_narrow(space, tree.points)
    x, y, z, reach, level = start["x"], start["y"], start["z"], start["reach"], start["level"] + 1
    apart, is_known, measured = tree.gaps[slot], True, 0
    while slot >> 2:
        slot = int64(tree.ups[np.uint64(slot >> 2)])
        node = node_at(tree.blocks, slot)
        if narrow:
            apart = narrow_gap(space, node["x"] - x, node["y"] - y, node["z"] - z)
        elif not is_known:
            apart = gap(space, tree.points, row, tree.points, int64(node["row"]))
        measured, is_known = measured + (not is_known), node["state"] == PASSAGE
        if (node["reach"] < apart + reach) | (node["level"] < level) | (node["mark"] < value):
            node["reach"] = max(node["reach"], apart + reach)
            node["level"], node["mark"] = max(node["level"], level), max(node["mark"], value)
    return measured


@inlined
def new_mark(tree: Tree) -> int:
    tree.head[MARK] += 2
    return int(tree.head[MARK])


@inlined
def mark(tree: Tree, slot: int, value: int) -> None:
    """Gives a node the mark `value + 1` and all above it at least `value`, so that a search can keep to such nodes."""
    node_at(tree.blocks, slot)["mark"] = value + 1
    while slot >> 2:
        slot = int64(tree.ups[slot >> 2])
        if node_at(tree.blocks, slot)["mark"] >= value:
            break
        node_at(tree.blocks, slot)["mark"] = value


@called
def hand_over(tree: Tree, row: int, heir: int) -> None:
    """Lets an equal point stand for a node."""
    slot = slot_of(tree, row)
    tree.links[heir]["slot"], tree.links[row]["slot"] = slot, -1
    node = node_at(tree.blocks, slot)
    node["row"] = heir
    while node["below"]:
        node = node_at(tree.blocks, 4 * int64(node["below"]) + 3)
        if node["state"] != PASSAGE:
            break
        node["row"] = heir
