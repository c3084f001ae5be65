"""Deletes a batch from the bottom up. Deleted nodes stay as waypoints until every orphan knows its new place."""

from typing import Any, NamedTuple

import numpy as np

from streamkit.distances.native import Array, entry, inlined, int64
from streamkit.distances.simd import above, at_most, first_of, magnitude
from streamkit_neighbors.space import Space, reduced, reduced_in_3d, runnable
from streamkit_neighbors.tree.blocks import (
    DELETED,
    PASSAGE,
    RADII,
    SHARED,
    SINGLE,
    BoxTree,
    Tree,
    by_tree,
    column,
    node_at,
    node_of,
    of_block,
    slot_of,
)
from streamkit_neighbors.tree.nodes import (
    drop,
    fetch_family,
    fetch_node,
    free_family,
    hand_over,
    mark,
    new_mark,
    reparent,
)
from streamkit_neighbors.tree.traversal import MARKED, WALKERS, Traversal, start_walker, traversal_for
from streamkit_neighbors.tree.walk import SEEKER, find_covers, find_nearest

_AT_ONCE = 512
"""In a box tree, this many orphans are compared with each other sooner than the tree could be searched."""


class _Chosen(NamedTuple):
    """Orphans that were just promoted. No two of them are nearer than their `firsts` differ."""

    rows: Array
    firsts: Array


def _same_for_all(tree: Tree, row: int) -> float:
    return 0.0


def _first_of_few(tree: Tree, row: int) -> float:
    return float(tree.points[row, 0])


_first_coordinate = by_tree(_same_for_all, _first_of_few)


def _apart_in_any(space: Space, tree: Tree, a: int, b: int) -> float:
    return reduced(space, tree.points, a, tree.points, b)


def _apart_in_3d(space: Space, tree: Tree, a: int, b: int) -> float:
    return reduced_in_3d(space, tree.points, a, tree.points, b)


_apart = by_tree(_apart_in_any, _apart_in_3d)


def delete_rows(space: Space, tree: Tree, rows: Array, nanoseconds_each: float) -> tuple[Tree, int]:
    """Returns the tree, in larger arrays if need be, and the number of distances computed."""
    runnable(_strike, space)(tree, rows)
    orphans, count = np.empty(0, SEEKER), 3 * len(rows) + 64
    while count > len(orphans):
        orphans = np.empty(count, SEEKER)
        count = runnable(_list_orphans, space)(tree, rows, orphans)
    tree, orphans = tree.with_room(count), orphans[:count]
    measured = find_covers(space, tree, orphans, count * nanoseconds_each)  # No promotion can change a cover.
    at_once = _AT_ONCE if isinstance(tree, BoxTree) else WALKERS
    chosen, climbers = _Chosen(np.empty(at_once, np.int64), np.zeros(at_once)), _by_level(tree, orphans, 1)
    measured += runnable(_promote, space)(space, tree, orphans, climbers, chosen, traversal_for(space, tree))
    return tree, measured + runnable(_adopt, space)(space, tree, rows, orphans, _by_level(tree, orphans, 0))


def _by_level(tree: Tree, orphans: Array, rise: int) -> Array:
    """Sorts by level the orphans whose ceiling is `rise` or more above them: newest first, as those last longest."""
    keys = np.empty(len(orphans), np.int64)
    keys = keys[: _list_keys(orphans, rise, len(tree.points), keys)]
    keys.sort()
    return keys & 2**31 - 1


@entry
def _list_keys(orphans: Array, rise: int, rows: int, keys: Array) -> int:
    count, scale = 0, (2**20 - 1) / rows
    for at, orphan in enumerate(orphans):
        keys[count] = orphan["level"] << 51 | int((rows - orphan["row"]) * scale) << 31 | at
        count += orphan["ceiling"] >= orphan["level"] + rise
    return count


@entry
def _strike(tree: Tree, rows: Array) -> None:
    """Takes rows out of their rings, and flags the nodes that lose their last."""
    for row in rows:
        link = tree.links[row]
        heir = int64(link["next"])
        if heir == row:
            node_of(tree, row)["state"] = DELETED
            fetch_family(tree, row)
            continue
        tree.links[heir]["previous"], tree.links[link["previous"]]["next"] = link["previous"], heir
        if link["slot"] >= 0:
            hand_over(tree, row, heir)
        if tree.links[heir]["slot"] >= 0:
            node_of(tree, heir)["state"] = SINGLE if tree.links[heir]["next"] == heir else SHARED


@entry
def _list_orphans(tree: Tree, rows: Array, orphans: Array) -> int:
    """Lists the live children of deleted nodes, as far as there is room, and returns the number of all."""
    count = 0
    for row in rows:
        block = int64(node_of(tree, row)["below"]) if slot_of(tree, row) >= 0 else 0
        while block:
            for slot in range(4 * block, 4 * block + 4):
                child = node_at(tree.blocks, slot)
                if count < len(orphans):
                    orphan = orphans[count]
                    orphan["row"], orphan["slot"], orphan["level"] = child["row"], slot, child["level"]
                count += child["state"] > DELETED
            last = node_at(tree.blocks, 4 * block + 3)
            block = int64(last["below"]) if last["state"] == PASSAGE else 0
    return count


@inlined
def _nearest_chosen(space: Space, tree: Tree, chosen: _Chosen, count: int, walker: Any) -> int:
    """Goes on with a walker's search among the first `count` chosen. Returns the number of distances computed."""
    measured, first = 0, _first_coordinate(tree, walker["point"])
    for four in range((count + 3) >> 2):
        lanes = at_most(magnitude(of_block(chosen.firsts, four) - first), walker["bound"])
        while lanes and 4 * four + first_of(lanes) < count:
            row = chosen.rows[4 * four + first_of(lanes)]
            apart = _apart(space, tree, walker["point"], row)
            if apart <= walker["bound"]:
                walker["best"], walker["bound"] = row, apart
            measured, lanes = measured + 1, lanes & lanes - 1
    return measured


@inlined
def _promote_some(
    space: Space, tree: Tree, orphans: Array, some: Array, level: int, value: int, chosen: _Chosen, traversal: Traversal
) -> tuple[int, int]:
    """Gives orphans the level, but those within its radius of one that got it: they go under the nearest.

    The tree finds those that earlier calls promoted, by their mark. Returns the counts of chosen and of distances.
    """
    measured = promoted = 0
    for at in range(0, len(some), WALKERS):
        count = min(WALKERS, len(some) - at)
        for w in range(count):
            row = orphans[some[at + w]]["row"]
            start_walker(traversal, w, row, slot_of(tree, row), RADII[level], float(value))
        if above(column(tree.blocks, 0, "mark"), value - 1):
            measured += find_nearest(space, MARKED, tree, traversal, count)
        for w in range(count):
            orphan, walker = orphans[some[at + w]], traversal.walkers[w]
            measured += _nearest_chosen(space, tree, chosen, promoted, walker)
            if walker["best"] >= 0:
                orphan["parent"], orphan["distance"] = walker["best"], walker["bound"]
            else:
                orphan["level"], chosen.rows[promoted] = level, orphan["row"]
                chosen.firsts[promoted] = _first_coordinate(tree, orphan["row"])
                promoted += 1
    return promoted, measured


@entry
def _promote(space: Space, tree: Tree, orphans: Array, climbers: Array, chosen: _Chosen, traversal: Traversal) -> int:
    """Level by level, promotes a maximal independent set of the orphans that nobody can adopt. It adopts the others.

    `climbers` are sorted by level. Those up to `active` are at the present level, and those from `waiting` on above it.
    """
    active = waiting = level = measured = 0
    at_once = len(chosen.rows)
    while active or waiting < len(climbers):
        if not active:
            level = orphans[climbers[waiting]]["level"]
        while waiting < len(climbers) and orphans[climbers[waiting]]["level"] == level:
            climbers[active] = climbers[waiting]
            active, waiting = active + 1, waiting + 1
        if active == 1 and waiting == len(climbers):
            orphans[climbers[0]]["level"] = orphans[climbers[0]]["ceiling"]
            break
        level, value, going_on = level + 1, new_mark(tree), 0
        for at in range(0, active, at_once):
            some = climbers[at : min(active, at + at_once)]
            promoted, distances = _promote_some(space, tree, orphans, some, level, value, chosen, traversal)
            measured += distances
            for row in chosen.rows[: promoted if at + at_once < active else 0]:
                mark(tree, slot_of(tree, row), value)
        for climber in climbers[:active]:
            if orphans[climber]["level"] == level < orphans[climber]["ceiling"]:
                climbers[going_on] = climber
                going_on += 1
        active = going_on
    return measured


@entry
def _adopt(space: Space, tree: Tree, rows: Array, orphans: Array, order: Array) -> int:
    """Moves the orphans, highest first so that their parents are in place. Then frees the deleted nodes."""
    measured = 0
    for stop in range(len(order), 0, -WALKERS):
        some = order[max(0, stop - WALKERS) : stop][::-1]
        for which in some:
            fetch_node(tree, orphans[which]["row"])
            fetch_node(tree, orphans[which]["parent"])
        for which in some:
            fetch_family(tree, orphans[which]["parent"])
        for which in some:
            orphan = orphans[which]
            measured += reparent(space, tree, orphan["row"], orphan["parent"], orphan["distance"], orphan["level"])[0]
    for at in range(len(rows)):
        fetch_node(tree, rows[min(at + 8, len(rows) - 1)])
        if slot_of(tree, rows[at]) >= 0:
            free_family(tree, rows[at])
    for row in rows:
        if slot_of(tree, row) >= 0:
            drop(tree, row)
    return measured
