"""The small changes that batches are made of. Each takes at most one new block, for which there must be room."""

import numpy as np

from streamkit.distances.native import called, inlined, int64
from streamkit.distances.simd import above, equal, first_of, least, where
from streamkit_neighbors.space import Space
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
    slot_of,
    up_from,
)
from streamkit_neighbors.tree.bounds import bound_nothing, place, raise_bounds, set_distance, tighten


@inlined
def _clear(tree: Tree, slot: int) -> None:
    node = node_at(tree.blocks, slot)
    node["below"], node["mark"], node["level"], node["state"] = 0, 0, 0, EMPTY


@inlined
def _move(tree: Tree, target: int, source: int) -> None:
    new, old = tree.blocks[np.uint64(target >> 2)], tree.blocks[np.uint64(source >> 2)]
    for word in range(0, len(new), 4):
        new[np.uint64(word + (target & 3))] = old[np.uint64(word + (source & 3))]
    node = node_at(tree.blocks, target)
    tree.links[np.uint64(node["row"])]["slot"] = target
    tree.ups[np.uint64(node["below"])] = target
    tree.ups[0] = -1
    _clear(tree, source)


@inlined
def _start_empty(tree: Tree, slot: int, row: int, state: int, apart: float) -> None:
    node = node_at(tree.blocks, slot)
    node["row"], node["state"] = row, state
    place(tree, slot, apart)
    bound_nothing(tree, slot)


@inlined
def _add_block(tree: Tree, up: int) -> int:
    block: int = tree.head[FREE]
    if block:
        tree.head[FREE] = tree.ups[block]
    else:
        block = tree.head[USED]
        tree.head[USED] += 1
        for slot in range(4 * block, 4 * block + 4):
            _clear(tree, slot)
    tree.ups[block], node_at(tree.blocks, up)["below"] = up, block
    return block


@inlined
def _lowest(tree: Tree, block: int) -> int:
    """The slot of a node of the lowest level."""
    levels = where(above(column(tree.blocks, block, "state"), PASSAGE), column(tree.blocks, block, "level"), np.inf)
    return 4 * block + first_of(equal(levels, least(levels)))


@inlined
def _open_slot(space: Space, tree: Tree, parent: int, level: int) -> int:
    """Makes an empty slot among the children of the row `parent`, or beside the root if that is -1.

    Children of levels below `level` move to later blocks, so that the first blocks hold the highest ones.
    """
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
            _start_empty(tree, last, parent, PASSAGE, 0.0)
            node_at(tree.blocks, last)["below"] = fresh
            raise_bounds(space, tree, 4 * fresh, 1)
        block = int64(node_at(tree.blocks, last)["below"])
    slot = 4 * block + first_of(equal(column(tree.blocks, block, "state"), EMPTY))
    while slot >> 2 != first:
        passage = up_from(tree, slot >> 2)
        lowest = _lowest(tree, passage >> 2)
        if node_at(tree.blocks, lowest)["level"] >= level:
            break
        _move(tree, slot, lowest)
        raise_bounds(space, tree, slot, 1)
        slot = lowest
    return slot


@inlined
def close_slot(tree: Tree, slot: int) -> None:
    """Empties a slot that leads nowhere, and frees its block if no node is left there."""
    _clear(tree, slot)
    block = slot >> 2
    if block and not above(column(tree.blocks, block, "state"), PASSAGE):
        up, further = up_from(tree, block), node_at(tree.blocks, 4 * block + 3)["below"]
        _clear(tree, 4 * block + 3)
        tree.ups[block], tree.head[FREE] = tree.head[FREE], block
        node = node_at(tree.blocks, up)
        node["below"] = further
        if further:
            tree.ups[further] = up
        elif node["state"] == PASSAGE:
            _clear(tree, up)
        else:
            bound_nothing(tree, up)
        block = int64(further) or up >> 2
    tighten(tree, block)


@inlined
def fetch_node(tree: Tree, row: int) -> None:
    if row >= 0 and slot_of(tree, row) >= 0:
        fetch(tree, slot_of(tree, row) >> 2)


@inlined
def fetch_family(tree: Tree, parent: int) -> None:
    """Prefetches the first block of a row's children, so that the waits of several changes overlap."""
    if parent >= 0:
        fetch(tree, int64(node_of(tree, parent)["below"]))


@inlined
def add_leaf(space: Space, tree: Tree, row: int, parent: int, apart: float, level: int) -> int:
    """Gives a row a node without children, `apart` from its parent."""
    tree.links[row]["slot"] = slot = _open_slot(space, tree, parent, level)
    _start_empty(tree, slot, row, SINGLE, apart if parent >= 0 else 0.0)
    node_at(tree.blocks, slot)["level"] = level
    return raise_bounds(space, tree, slot, -1)


@inlined
def reparent(space: Space, tree: Tree, row: int, parent: int, apart: float, level: int) -> tuple[int, int]:
    """Moves a node, with its subtree, to a parent outside it. Returns the distance count and the slot to close."""
    slot = _open_slot(space, tree, parent, level)
    old_slot = slot_of(tree, row)
    _move(tree, slot, old_slot)
    node_at(tree.blocks, slot)["level"] = level
    set_distance(tree, slot, apart if parent >= 0 else 0.0)
    return raise_bounds(space, tree, slot, -1), old_slot


@inlined
def free_family(tree: Tree, row: int) -> None:
    """Frees the blocks below a node, in which only deleted nodes are left. Those keep their own blocks for now."""
    block = int64(node_of(tree, row)["below"])
    node_of(tree, row)["below"] = 0
    while block:
        last, further = node_at(tree.blocks, 4 * block + 3), 0
        if last["state"] == PASSAGE:
            further = int64(last["below"])
            _clear(tree, 4 * block + 3)
        for slot in range(4 * block, 4 * block + 4):
            node_at(tree.blocks, slot)["state"] = EMPTY
        tree.ups[block], tree.head[FREE] = tree.head[FREE], block
        block = further


@inlined
def drop(tree: Tree, row: int) -> None:
    """Removes a node that has no children, and whose block may have been freed."""
    slot = slot_of(tree, row)
    tree.links[row]["slot"] = -1
    if node_at(tree.blocks, slot)["state"] == EMPTY:
        _clear(tree, slot)
    else:
        close_slot(tree, slot)


@inlined
def new_mark(tree: Tree) -> int:
    tree.head[MARK] += 2
    return int(tree.head[MARK])


@inlined
def mark(tree: Tree, slot: int, value: int) -> None:
    """Gives a node the mark `value + 1` and all above it at least `value`, so that a search can keep to such nodes.

    Marks hold only until the tree next changes.
    """
    node_at(tree.blocks, slot)["mark"] = value + 1
    while slot >> 2:
        slot = up_from(tree, slot >> 2)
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
