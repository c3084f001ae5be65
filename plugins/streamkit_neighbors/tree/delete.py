"""Deletes a batch from the bottom up. Deleted nodes stay as waypoints until every orphan knows its new place."""

import numpy as np

from streamkit_neighbors.native import Array, claim, entry, inlined
from streamkit_neighbors.space import Space, runnable
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.nodes import (
    DELETED,
    RADII,
    SINGLE,
    TOP,
    TWINNED,
    Tree,
    close_slot,
    hand_over,
    has_room,
    level_below,
    mark,
    new_mark,
    node_of,
    raise_reach,
    reparent,
)
from streamkit_neighbors.tree.search import CLAIM, marked_within, nearest_cover

_ORPHAN = np.dtype([("row", "i8"), ("level", "i8"), ("ceiling", "i8"), ("parent", "i8"), ("gap", "f8")])
"""`ceiling` is the lowest level, from its own up, at which a live node, `parent`, can adopt the orphan."""


def delete_rows(space: Space, tree: Tree, rows: Array, nanoseconds_each: float) -> tuple[Tree, int]:
    """Gives the tree, in larger arrays if need be, and the number of gaps measured."""
    orphans = np.empty(runnable(_strike, space)(tree, rows), _ORPHAN)
    orphans = orphans[: runnable(_list_orphans, space)(tree, rows, orphans)]
    find = runnable(_find_ceilings, space)
    time = len(orphans) * nanoseconds_each
    measured = spread(space, time, lambda cursor: find(space, tree, orphans, tree.stack(space), cursor))
    climbers = np.flatnonzero(orphans["ceiling"] > orphans["level"])
    # Of one level, the newest come first: a sliding window deletes them last.
    climbers = climbers[np.argsort((orphans["level"][climbers] << 32) - orphans["row"][climbers])]
    measured += runnable(_promote, space)(space, tree, orphans, climbers, tree.stack(space))
    done = 0
    done = runnable(_adopt, space)(tree, orphans, done)
    while done < len(orphans):
        tree = tree.with_slots(2 * len(tree.nodes))
        done = runnable(_adopt, space)(tree, orphans, done)
    return tree, measured + runnable(_clear_away, space)(space, tree, rows, orphans)


@entry
def _strike(tree: Tree, rows: Array) -> int:
    """Takes rows out of their rings, and flags the nodes that lose their last. Gives the number of their children."""
    children = 0
    for row in rows:
        link = tree.links[row]
        heir = np.int64(link["next"])
        if heir == row:
            node_of(tree, row)["state"] = DELETED
            children += node_of(tree, row)["count"]
            continue
        tree.links[heir]["previous"], tree.links[link["previous"]]["next"] = link["previous"], heir
        if link["slot"] >= 0:
            hand_over(tree, row, heir)
        if tree.links[heir]["slot"] >= 0:
            node_of(tree, heir)["state"] = SINGLE if tree.links[heir]["next"] == heir else TWINNED
    return children


@entry
def _list_orphans(tree: Tree, rows: Array, orphans: Array) -> int:
    count = 0
    for row in rows:
        if tree.links[row]["slot"] >= 0:
            node = node_of(tree, row)
            for child in tree.nodes[node["first"] : node["first"] + node["count"]]:
                if child["state"] != DELETED:
                    orphans[count]["row"], orphans[count]["level"] = child["row"], child["level"]
                    count += 1
    return count


@entry
def _find_ceilings(space: Space, tree: Tree, orphans: Array, stack: Array, cursor: Array) -> int:
    """One search serves every level that an orphan may climb to, since promotions below cannot change its answer."""
    measured = 0
    at = claim(cursor, CLAIM)
    while at < len(orphans):
        for orphan in orphans[at : at + CLAIM]:
            slot = np.int64(tree.links[orphan["row"]]["slot"])
            parent, apart, gaps = nearest_cover(space, tree, tree.points, slot, orphan["level"], stack)
            orphan["parent"], orphan["gap"] = parent, apart
            orphan["ceiling"] = TOP if parent < 0 else max(orphan["level"], level_below(apart))
            measured += gaps
        at = claim(cursor, CLAIM)
    return measured


@inlined
def _nearest_promoted(
    space: Space, tree: Tree, row: int, level: int, value: int, stack: Array
) -> tuple[int, float, int]:
    slot = np.int64(tree.links[row]["slot"])
    found, measured = marked_within(space, tree, slot, RADII[level], value, stack)
    nearest, least = -1, np.inf
    for step in stack[len(stack) - found :]:
        if step["apart"] < least:
            nearest, least = np.int64(tree.nodes[step["slot"]]["row"]), step["apart"]
    return nearest, least, measured


@entry
def _promote(space: Space, tree: Tree, orphans: Array, climbers: Array, stack: Array) -> int:
    """Level by level, promotes a maximal independent set of the orphans that nobody can adopt. It adopts the others.

    `climbers` are sorted by level. Those up to `active` are at the present level, and those from `waiting` on above it.
    """
    active = waiting = level = measured = 0
    while active or waiting < len(climbers):
        if not active:
            level = orphans[climbers[waiting]]["level"]
        while waiting < len(climbers) and orphans[climbers[waiting]]["level"] == level:
            climbers[active] = climbers[waiting]
            active, waiting = active + 1, waiting + 1
        if active == 1 and waiting == len(climbers):
            orphans[climbers[0]]["level"] = orphans[climbers[0]]["ceiling"]
            break
        level, value, promoted = level + 1, new_mark(tree), 0
        for at in range(active):
            orphan = orphans[climbers[at]]
            parent, apart, gaps = _nearest_promoted(space, tree, orphan["row"], level, value, stack)
            measured += gaps
            if parent >= 0:
                orphan["parent"], orphan["gap"] = parent, apart
                continue
            orphan["level"] = level
            mark(tree, orphan["row"], value)
            if level < orphan["ceiling"]:
                climbers[promoted] = climbers[at]
                promoted += 1
        active = promoted
    return measured


@entry
def _adopt(tree: Tree, orphans: Array, done: int) -> int:
    """Moves the orphans, for as long as there are slots, and gives the number done."""
    for orphan in orphans[done:]:
        if not has_room(tree, orphan["parent"]):
            break
        reparent(tree, orphan["row"], orphan["parent"], orphan["gap"])
        node_of(tree, orphan["row"])["level"] = orphan["level"]
        done += 1
    return done


@entry
def _clear_away(space: Space, tree: Tree, rows: Array, orphans: Array) -> int:
    """Frees the deleted nodes, children before parents, and raises the bounds above the adopted."""
    for deleted in rows:
        row = deleted
        while row >= 0 and tree.links[row]["slot"] >= 0:
            if node_of(tree, row)["state"] != DELETED or node_of(tree, row)["count"]:
                break
            link = tree.links[row]
            row = np.int64(link["parent"])
            close_slot(tree, row, np.int64(link["slot"]))
            link["slot"] = -1
    measured = 0
    for orphan in orphans:
        measured += raise_reach(space, tree, orphan["row"])
    return measured
