"""Deletes a batch from the bottom up. Deleted nodes stay as waypoints until every orphan knows its new place."""

import numpy as np

from streamkit_neighbors.native import Array, claim, entry, inlined, int64
from streamkit_neighbors.space import Space, gap, runnable
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.blocks import (
    DELETED,
    PASSAGE,
    RADII,
    SINGLE,
    TOP,
    TWINNED,
    Tree,
    column,
    fetch,
    level_below,
    node_at,
    node_of,
    slot_of,
)
from streamkit_neighbors.tree.crew import COVERS, CREW, MARKED, Crew, crew_for, enlist
from streamkit_neighbors.tree.lanes import above
from streamkit_neighbors.tree.nodes import close_slot, fetch_family, hand_over, mark, new_mark, reparent
from streamkit_neighbors.tree.walk import find_nearest

_ORPHAN = np.dtype([("row", "i8"), ("level", "i8"), ("ceiling", "i8"), ("parent", "i8"), ("gap", "f8")])
"""`ceiling` is the lowest level, from its own up, at which a live node, `parent`, can adopt the orphan."""


def delete_rows(space: Space, tree: Tree, rows: Array, nanoseconds_each: float) -> tuple[Tree, int]:
    """Gives the tree, in larger arrays if need be, and the number of gaps measured."""
    runnable(_strike, space)(tree, rows)
    orphans, count = np.empty(0, _ORPHAN), 2 * len(rows) + 64
    while count > len(orphans):
        orphans = np.empty(count, _ORPHAN)
        count = runnable(_list_orphans, space)(tree, rows, orphans)
    tree, orphans, find = tree.with_room(count), orphans[:count], runnable(_find_ceilings, space)
    measured = spread(space, count * nanoseconds_each, lambda at: find(space, tree, orphans, crew_for(space, tree), at))
    climbers = np.flatnonzero(orphans["ceiling"] > orphans["level"])
    # Of one level, the newest come first: a sliding window deletes them last.
    climbers = climbers[np.argsort((orphans["level"][climbers] << 32) - orphans["row"][climbers])]
    measured += runnable(_promote, space)(space, tree, orphans, climbers, crew_for(space, tree))
    order = np.argsort(-orphans["level"].astype(np.int16), kind="stable")
    return tree, measured + runnable(_adopt, space)(space, tree, rows, orphans.take(order))


@entry
def _strike(tree: Tree, rows: Array) -> None:
    """Takes rows out of their rings, and flags the nodes that lose their last."""
    for row in rows:
        link = tree.links[row]
        heir = int64(link["next"])
        if heir == row:
            node_of(tree, row)["state"] = DELETED
            fetch(tree, node_of(tree, row)["below"])
            continue
        tree.links[heir]["previous"], tree.links[link["previous"]]["next"] = link["previous"], heir
        if link["slot"] >= 0:
            hand_over(tree, row, heir)
        if tree.links[heir]["slot"] >= 0:
            node_of(tree, heir)["state"] = SINGLE if tree.links[heir]["next"] == heir else TWINNED


@entry
def _list_orphans(tree: Tree, rows: Array, orphans: Array) -> int:
    """As far as there is room. Gives the number of all."""
    count = 0
    for row in rows:
        block = int64(node_of(tree, row)["below"]) if slot_of(tree, row) >= 0 else 0
        while block:
            for slot in range(4 * block, 4 * block + 4):
                child = node_at(tree.blocks, slot)
                if count < len(orphans):
                    orphans[count]["row"], orphans[count]["level"] = child["row"], child["level"]
                count += child["state"] > DELETED
            last = node_at(tree.blocks, 4 * block + 3)
            block = int64(last["below"]) if last["state"] == PASSAGE else 0
    return count


@entry
def _find_ceilings(space: Space, tree: Tree, orphans: Array, crew: Crew, cursor: Array) -> int:
    """One search serves every level that an orphan may climb to, since promotions below cannot change its answer."""
    measured = 0
    at = claim(cursor, CREW)
    while at < len(orphans):
        count = min(CREW, len(orphans) - at)
        for w in range(count):
            row = orphans[at + w]["row"]
            enlist(crew, w, row, slot_of(tree, row), np.inf, 0.0)
            crew.walkers[w]["floor"] = orphans[at + w]["level"]
        measured += find_nearest(space, COVERS, tree, crew, count)
        for w in range(count):
            orphan, parent, apart = orphans[at + w], crew.walkers[w]["best"], crew.walkers[w]["bound"]
            orphan["parent"], orphan["gap"] = parent, apart
            orphan["ceiling"] = TOP if parent < 0 else max(orphan["level"], level_below(apart))
        at = claim(cursor, CREW)
    return measured


@inlined
def _promote_some(space: Space, tree: Tree, orphans: Array, some: Array, level: int, value: int, crew: Crew) -> int:
    """Gives a crew of orphans the level, but those within its radius of one that got it: they go under the nearest.

    The tree finds those that earlier crews promoted, by their mark. This crew's own are tried one by one.
    """
    measured = promoted = 0
    for w in range(len(some)):
        row = orphans[some[w]]["row"]
        enlist(crew, w, row, slot_of(tree, row), RADII[level], float(value))
    if above(column(tree.blocks, int64(0), "mark"), value - 1):
        measured += find_nearest(space, MARKED, tree, crew, len(some))
    for w in range(len(some)):
        orphan, parent, nearest = orphans[some[w]], crew.walkers[w]["best"], crew.walkers[w]["bound"]
        for earlier in crew.walkers[:promoted]:
            apart = gap(space, tree.points, orphan["row"], tree.points, earlier["point"])
            if apart <= nearest:
                parent, nearest = earlier["point"], apart
        measured += promoted
        if parent >= 0:
            orphan["parent"], orphan["gap"] = parent, nearest
        else:
            orphan["level"], crew.walkers[promoted]["point"] = level, orphan["row"]
            promoted += 1
            mark(tree, slot_of(tree, orphan["row"]), value)
    return measured


@entry
def _promote(space: Space, tree: Tree, orphans: Array, climbers: Array, crew: Crew) -> int:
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
        level, value, going_on = level + 1, new_mark(tree), 0
        for at in range(0, active, CREW):
            measured += _promote_some(space, tree, orphans, climbers[at : min(active, at + CREW)], level, value, crew)
        for climber in climbers[:active]:
            if orphans[climber]["level"] == level < orphans[climber]["ceiling"]:
                climbers[going_on] = climber
                going_on += 1
        active = going_on
    return measured


@entry
def _adopt(space: Space, tree: Tree, rows: Array, orphans: Array) -> int:
    """Moves the orphans, highest first so that their parents are in place. Frees the deleted nodes, lowest first."""
    measured = 0
    for at in range(0, len(orphans), CREW):
        for orphan in orphans[at : at + CREW]:
            fetch(tree, slot_of(tree, orphan["row"]) >> 2)
            fetch_family(tree, orphan["parent"])
        for orphan in orphans[at : at + CREW]:
            measured += reparent(space, tree, orphan["row"], orphan["parent"], orphan["gap"], orphan["level"])
    for deleted in rows:
        row = deleted
        while slot_of(tree, row) >= 0 and node_of(tree, row)["state"] == DELETED and not node_of(tree, row)["below"]:
            slot = slot_of(tree, row)
            tree.links[row]["slot"] = -1
            if slot >> 2:
                row = int64(node_at(tree.blocks, tree.ups[slot >> 2])["row"])
            close_slot(tree, slot)
    return measured
