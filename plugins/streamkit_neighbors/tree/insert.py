"""Inserts one group of a batch: find each point's cover, find the conflicts, and let independent sets of them win."""

import numpy as np

from streamkit.distances.native import Array, entry, inlined, int64
from streamkit_neighbors.space import Space, runnable
from streamkit_neighbors.tree.blocks import (
    RADII,
    SHARED,
    Tree,
    level_below,
    node_at,
    node_of,
    slot_of,
)
from streamkit_neighbors.tree.conflicts import Group, find_conflicts
from streamkit_neighbors.tree.nodes import add_leaf, close_slot, fetch_family, fetch_node, hand_over, reparent
from streamkit_neighbors.tree.traversal import WALKERS
from streamkit_neighbors.tree.walk import SEEKER, find_covers

PLAN = np.dtype([("distance", "f8"), ("parent", "i8"), ("level", "i8"), ("rank", "i8"), ("waited", "i8")])
"""For each point of a batch: where it wants to go, its priority, and the last round in which it had to wait.

A point with a distance of 0 equals its `parent`, and gets no node.
"""


@entry
def shuffle(rows: Array, plans: Array, seed: int) -> None:
    """Puts a batch's ascending rows in a seeded random order, which is their rank. It draws by SplitMix64."""
    first, state = rows[0], np.uint64(seed)
    for plan in plans:
        plan["distance"] = np.inf
    for at in range(len(rows) - 1, -1, -1):
        state += np.uint64(0x9E3779B97F4A7C15)
        mixed = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        other = int64(mixed >> np.uint64(33)) * (at + 1) >> 31
        rows[at], rows[other] = rows[other], rows[at]
        plans[rows[at] - first]["rank"] = at


def insert_group(space: Space, tree: Tree, group: Group, places: Array, nanoseconds: float) -> tuple[Tree, int, int]:
    """Returns the tree, in larger arrays if need be, the number of distances computed, and the number of conflicts.

    `places` has a slot near each point, or -1.
    """
    seekers = np.empty(len(group.rows), SEEKER)
    seekers["row"], seekers["slot"], seekers["level"] = group.rows, places, -1
    measured = find_covers(space, tree, seekers, nanoseconds)
    tree = tree.with_room(len(group.rows))
    measured += runnable(_attach, space)(space, tree, group, seekers)
    conflicts, distances = find_conflicts(space, tree, group, nanoseconds / 2)
    if len(conflicts):
        _choose_winners(group.plans, group.first, conflicts)
        rounds = group.plans["waited"][group.rows - group.first]
        waiters = np.flatnonzero(rounds)
        losers = group._replace(rows=group.rows[waiters[np.argsort(rounds[waiters], kind="stable")]])
        tree = tree.with_room(len(waiters))
        measured += runnable(_move_losers, space)(space, tree, losers)
    return tree, measured + distances, len(conflicts)


@entry
def _attach(space: Space, tree: Tree, group: Group, seekers: Array) -> int:
    """Attaches each point to its nearest cover, until its conflicts are settled."""
    measured = 0
    for start in range(0, len(seekers), WALKERS):
        stop = min(start + WALKERS, len(seekers))
        for at in range(start, stop):
            fetch_node(tree, seekers[at]["parent"])
        for at in range(start, stop):
            fetch_family(tree, seekers[at]["parent"])
        for at in range(start, stop):
            seeker = seekers[at]
            row, parent, apart, level = seeker["row"], seeker["parent"], seeker["distance"], seeker["ceiling"]
            link, plan = tree.links[row], group.plans[row - group.first]
            link["slot"], link["next"], link["previous"] = -1, row, row
            plan["parent"], plan["distance"], plan["level"], plan["waited"] = parent, apart, level, 0
            if apart:
                measured += add_leaf(space, tree, row, parent, apart, level)
    return measured


@inlined
def _is_live(plans: Array, a: int, b: int, apart: float) -> bool:
    return bool(
        plans[a]["distance"] and plans[b]["distance"] and apart <= RADII[min(plans[a]["level"], plans[b]["level"])]
    )


@entry
def _choose_winners(plans: Array, first: int, conflicts: Array) -> None:
    """Finds, in rounds, a maximal independent set, for all levels at once.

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
            plan, apart = plans[loser - first], conflict["distance"]
            nearer = apart < plan["distance"] or (apart == plan["distance"] and winner < plan["parent"])
            if plans[winner - first]["waited"] != turn and nearer:
                plan["parent"], plan["distance"], plan["level"] = winner, apart, level_below(apart)
        left = 0
        for at in range(count):
            i, j = conflicts[at]["a"] - first, conflicts[at]["b"] - first
            if plans[i]["waited"] == turn == plans[j]["waited"] and _is_live(plans, i, j, conflicts[at]["distance"]):
                conflicts[left] = conflicts[at]
                left += 1
        count = left


@entry
def _move_losers(space: Space, tree: Tree, group: Group) -> int:
    """Moves each loser under its winner. They come in the order of their rounds, so none has children yet."""
    measured = 0
    for row in group.rows:
        plan, slot = group.plans[row - group.first], slot_of(tree, row)
        if not plan["distance"]:
            tree.links[row]["slot"] = -1
        elif plan["parent"] != node_at(tree.blocks, tree.ups[slot >> 2])["row"]:
            distances, slot = reparent(space, tree, row, plan["parent"], plan["distance"], plan["level"])
            measured += distances
        else:
            continue
        close_slot(tree, slot)
    return measured


@entry
def join_duplicates(tree: Tree, plans: Array, first: int) -> None:
    """Adds the points of a batch that equal a node to its ring. The lowest row of a ring stands for the node."""
    for row in range(first, first + len(plans)):
        if plans[row - first]["distance"]:
            continue
        original = plans[row - first]["parent"]
        if tree.links[original]["slot"] < 0:
            original = plans[original - first]["parent"]
        node_of(tree, original)["state"] = SHARED
        link = tree.links[row]  # a row without a node does not keep its link when the tree is laid out afresh
        link["slot"], link["next"], link["previous"] = -1, row, row
        if original > row:
            hand_over(tree, original, row)
            plans[original - first]["distance"], plans[original - first]["parent"] = 0, row
        else:
            last = tree.links[original]["previous"]
            link["previous"], link["next"] = last, original
            tree.links[last]["next"] = tree.links[original]["previous"] = row
