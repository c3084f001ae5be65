"""Inserts one group of a batch: find each point's cover, find the conflicts, and let independent sets of them win."""

from typing import NamedTuple

import numpy as np

from streamkit_neighbors.native import Array, claim, entry, inlined
from streamkit_neighbors.space import Space, runnable
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.nodes import (
    RADII,
    ROOT,
    SINGLE,
    TOP,
    TWINNED,
    Tree,
    close_slot,
    copy_point,
    hand_over,
    has_room,
    level_below,
    mark,
    new_mark,
    node_of,
    open_slot,
    raise_reach,
    reparent,
    settle,
)
from streamkit_neighbors.tree.search import CLAIM, marked_within, nearest_cover

PLAN = np.dtype([("gap", "f8"), ("parent", "i8"), ("level", "i8"), ("rank", "i8"), ("waited", "i8")])
"""For each point of a batch: where it wants to go, its priority, and the last round in which it had to wait.

With a gap of 0 it equals its `parent`, and gets no node.
"""
_CONFLICT = np.dtype([("a", "i8"), ("b", "i8"), ("gap", "f8")])


class Group(NamedTuple):
    points: Array
    """Those of the whole index."""
    rows: Array
    plans: Array
    """Those of the whole batch, which begins at the row `first`."""
    first: int


def insert_group(space: Space, tree: Tree, group: Group, nanoseconds: float) -> tuple[Tree, int, int]:
    """Gives the tree, in larger arrays if need be, the number of gaps measured, and the number of conflicts."""
    locate = runnable(_locate, space)
    measured = spread(space, nanoseconds, lambda cursor: locate(space, tree, group, tree.stack(space), cursor))
    progress = np.array([0, 0, new_mark(tree)])
    while not runnable(_attach, space)(space, tree, group, progress):
        tree = tree.with_slots(2 * len(tree.nodes))
    conflicts, count = np.empty(0, _CONFLICT), np.array([4 * len(group.rows) + 512])
    find = runnable(_find_conflicts, space)

    def search(cursor: Array) -> int:
        return int(find(space, tree, group, progress[2], conflicts, count, tree.stack(space), cursor))

    while count[0] > len(conflicts):
        conflicts, count[0] = np.empty(count[0], _CONFLICT), 0
        measured += spread(space, nanoseconds / 2, search)
    if count[0]:
        _choose_winners(group.plans, group.first, conflicts[: count[0]])
        rounds = group.plans["waited"][group.rows - group.first]
        waiters = np.flatnonzero(rounds)
        losers = group._replace(rows=group.rows[waiters[np.argsort(rounds[waiters], kind="stable")]])
        progress[0] = 0
        while not runnable(_move_losers, space)(space, tree, losers, progress):
            tree = tree.with_slots(2 * len(tree.nodes))
    return tree, measured + int(progress[1]), int(count[0])


@entry
def _locate(space: Space, tree: Tree, group: Group, stack: Array, cursor: Array) -> int:
    measured = 0
    at = claim(cursor, CLAIM)
    while at < len(group.rows):
        for row in group.rows[at : at + CLAIM]:
            plan = group.plans[row - group.first]
            parent, apart, gaps = -1, np.inf, 0
            if tree.head[ROOT] >= 0:
                parent, apart, gaps = nearest_cover(space, tree, group.points, row, np.int64(-1), stack)
            plan["parent"], plan["gap"], plan["waited"] = parent, apart, 0
            plan["level"] = TOP if parent < 0 else level_below(apart) if apart else 0
            measured += gaps
        at = claim(cursor, CLAIM)
    return measured


@entry
def _attach(space: Space, tree: Tree, group: Group, progress: Array) -> bool:
    """Puts each point where it wants to be, for now, so that the tree can find those in conflict.

    `progress` holds the points done, the gaps measured, and the mark. False if it stopped for want of slots.
    """
    for row in group.rows[progress[0] :]:
        plan = group.plans[row - group.first]
        if not has_room(tree, plan["parent"]):
            return False
        tree.links[row]["next"] = tree.links[row]["previous"] = row
        tree.links[row]["slot"] = -1
        if plan["gap"]:
            slot = open_slot(tree, plan["parent"], plan["gap"])
            node = tree.nodes[slot]
            node["reach"], node["first"], node["count"], node["level"], node["state"] = 0, 0, 0, plan["level"], SINGLE
            copy_point(tree.points, slot, group.points, row)
            settle(tree, slot, row, plan["parent"], plan["gap"])
            progress[1] += raise_reach(space, tree, row)
            mark(tree, row, progress[2])
        progress[0] += 1
    return True


@entry
def _find_conflicts(
    space: Space, tree: Tree, group: Group, value: int, conflicts: Array, count: Array, stack: Array, cursor: Array
) -> int:
    """Lists, as far as there is room, the pairs that lie within the radius of the lower of their levels."""
    measured = 0
    at = claim(cursor, CLAIM)
    while at < len(group.rows):
        for row in group.rows[at : at + CLAIM]:
            slot = np.int64(tree.links[row]["slot"])
            if slot < 0:
                continue
            level = tree.nodes[slot]["level"]
            found, gaps = marked_within(space, tree, slot, RADII[level], value, stack)
            measured += gaps
            for step in stack[len(stack) - found :]:
                other = tree.nodes[step["slot"]]
                if other["level"] < level or (other["level"] == level and other["row"] > row):
                    continue  # the other one lists this pair
                place = claim(count, 1)
                if place < len(conflicts):
                    conflict = conflicts[place]
                    conflict["a"], conflict["b"], conflict["gap"] = row, other["row"], step["apart"]
        at = claim(cursor, CLAIM)
    return measured


@inlined
def _is_live(plans: Array, a: int, b: int, apart: float) -> bool:
    return bool(plans[a]["gap"] and plans[b]["gap"] and apart <= RADII[min(plans[a]["level"], plans[b]["level"])])


@entry
def _choose_winners(plans: Array, first: int, conflicts: Array) -> None:
    """Rounds of a maximal independent set, for all levels at once.

    A point wins the level that it wants when no point in conflict with it wants a higher one, or the same with a
    higher priority. The points in conflict with a winner then want a lower level, under their nearest winner.
    """
    count, turn = len(conflicts), 0
    while count:
        turn += 1
        for conflict in conflicts[:count]:
            a, b = plans[conflict["a"] - first], plans[conflict["b"] - first]
            a_waits = a["level"] < b["level"] or (a["level"] == b["level"] and a["rank"] < b["rank"])
            (a if a_waits else b)["waited"] = turn
        for conflict in conflicts[:count]:
            winner, loser = conflict["a"], conflict["b"]
            if plans[winner - first]["waited"] == turn:
                winner, loser = loser, winner
            plan, apart = plans[loser - first], conflict["gap"]
            nearer = apart < plan["gap"] or (apart == plan["gap"] and winner < plan["parent"])
            if plans[winner - first]["waited"] != turn and nearer:
                plan["parent"], plan["gap"], plan["level"] = winner, apart, level_below(apart) if apart else 0
        left = 0
        for at in range(count):
            i, j = conflicts[at]["a"] - first, conflicts[at]["b"] - first
            if plans[i]["waited"] == turn == plans[j]["waited"] and _is_live(plans, i, j, conflicts[at]["gap"]):
                conflicts[left] = conflicts[at]
                left += 1
        count = left


@entry
def _move_losers(space: Space, tree: Tree, group: Group, progress: Array) -> bool:
    """Like `_attach`. The rows come in the order of their rounds, so that no node moves once it has children."""
    for row in group.rows[progress[0] :]:
        plan, link = group.plans[row - group.first], tree.links[row]
        if not has_room(tree, plan["parent"]):
            return False
        if not plan["gap"]:
            close_slot(tree, np.int64(link["parent"]), np.int64(link["slot"]))
            link["slot"] = -1
        elif plan["parent"] != link["parent"]:
            reparent(tree, row, plan["parent"], plan["gap"])
            node_of(tree, row)["level"] = plan["level"]
            progress[1] += raise_reach(space, tree, row)
        progress[0] += 1
    return True


@entry
def join_twins(tree: Tree, plans: Array, first: int) -> None:
    """Adds the points of a batch that equal a node to its ring. The lowest row of a ring stands for the node."""
    for row in range(first, first + len(plans)):
        if plans[row - first]["gap"]:
            continue
        host = plans[row - first]["parent"]
        if tree.links[host]["slot"] < 0:
            host = plans[host - first]["parent"]
        node_of(tree, host)["state"] = TWINNED
        link = tree.links[row]  # a row without a node does not keep its link when the tree is laid out afresh
        link["slot"], link["next"], link["previous"] = -1, row, row
        if host > row:
            hand_over(tree, host, row)
            plans[host - first]["gap"], plans[host - first]["parent"] = 0, row
        else:
            last = tree.links[host]["previous"]
            link["previous"], link["next"] = last, host
            tree.links[last]["next"] = tree.links[host]["previous"] = row
