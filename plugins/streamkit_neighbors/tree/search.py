"""Answers queries from a tree."""

import numpy as np

from streamkit.distances.native import Array, entry, inlined, int64
from streamkit.distances.simd import claim, in_lane, load, sorted_in, store
from streamkit_neighbors.queries import ABSENT, UNFILLED, QueryBatch, finish, has_enough, offer
from streamkit_neighbors.space import NO_SQUARE, SHRINK, Space, exact, reduced_above, reduced_below
from streamkit_neighbors.tree.blocks import SHARED, Tree, node_at
from streamkit_neighbors.tree.traversal import (
    ANY,
    KEPT,
    OUTSIDERS,
    TOPS,
    WALKERS,
    WEIGHED,
    Traversal,
    found_at,
    start_walker,
)
from streamkit_neighbors.tree.walk import advance, begin


@inlined
def _offer_node(space: Space, tree: Tree, slot: int, apart: float, batch: QueryBatch, q: int) -> None:
    node = node_at(tree.blocks, slot)
    row = first = int64(node["row"])
    if len(batch.labels) and (batch.labels[row] == batch.own[q] or batch.labels[row] == ABSENT):
        return
    distance = exact(space, batch.points, q, tree.points, row, apart)
    while not len(batch.spans) or row < batch.spans[q, 1]:
        if (not len(batch.spans) or row >= batch.spans[q, 0]) and not offer(batch, q, distance, row):
            return
        if node["state"] != SHARED:
            return
        row = int64(tree.links[row]["next"])
        if row == first:
            return


@inlined
def _offer_finds(space: Space, tree: Tree, batch: QueryBatch, traversal: Traversal, finds: int) -> None:
    for at in range(finds):
        w, slot, apart = found_at(traversal, at)
        walker = traversal.walkers[w]
        _offer_node(space, tree, slot, apart, batch, walker["point"])
        walker["bound"] = reduced_above(space, batch.distances[batch.starts[walker["point"]]])


@inlined
def _hold_finds(tree: Tree, batch: QueryBatch, traversal: Traversal, finds: int) -> None:
    """Lowers the bounds but offers nothing yet: that is far cheaper, and most finds are beaten before the end."""
    for at in range(traversal.tallies[KEPT], finds):
        w, slot, apart = found_at(traversal, at)
        walker, row = traversal.walkers[w], node_at(tree.blocks, slot)["row"]
        if not len(batch.spans) or batch.spans[walker["point"], 0] <= row < batch.spans[walker["point"], 1]:
            tops = sorted_in(load(traversal.tops, int64(w) * TOPS, TOPS), apart)
            store(traversal.tops, int64(w) * TOPS, tops)
            walker["bound"] = in_lane(tops, TOPS - 1) + NO_SQUARE
    traversal.tallies[KEPT] = finds


@inlined
def _unbeaten(traversal: Traversal, finds: int) -> int:
    left = 0
    for at in range(finds):
        w, _, apart = found_at(traversal, at)
        traversal.finds[np.uint64(left)], traversal.distances[np.uint64(left)] = traversal.finds[np.uint64(at)], apart
        left += apart * SHRINK <= traversal.walkers[w]["bound"]
    return left


@inlined
def _may_hold(batch: QueryBatch, traversal: Traversal, count: int) -> bool:
    """Readies `tops`, and says whether they serve: for plain queries that each want a few points."""
    for w in range(count):
        q = traversal.walkers[w]["point"]
        k = batch.starts[q + 1] - batch.starts[q]
        if len(batch.labels) or not 2 < k <= TOPS:
            return False
        for at in range(TOPS):
            traversal.tops[w, at] = traversal.walkers[w]["bound"] if at >= TOPS - k else -np.inf
    return True


@inlined
def _walk(space: Space, tree: Tree, batch: QueryBatch, subtrees: Array, traversal: Traversal, count: int) -> int:
    measured = begin(space, tree, batch.points, traversal, count)
    steps, holds = count, _may_hold(batch, traversal, count)
    while steps:
        if len(subtrees):
            kind = WEIGHED if batch.enough else OUTSIDERS
            steps, finds, distances = advance(space, kind, tree, batch.points, subtrees, traversal, steps)
        else:
            steps, finds, distances = advance(space, ANY, tree, batch.points, subtrees, traversal, steps)
        measured += distances
        if holds:
            _hold_finds(tree, batch, traversal, finds)
            finds = 0 if steps else _unbeaten(traversal, finds)
        _offer_finds(space, tree, batch, traversal, finds)
        for w in range(count if batch.enough else 0):
            walker = traversal.walkers[w]
            batch.rows[walker["point"]] += walker["tally"]
            walker["tally"] = 0
            if has_enough(batch, walker["point"]):
                walker["bound"] = walker["given"] = -np.inf
    return measured


@entry
def answer_all(
    space: Space, tree: Tree, batch: QueryBatch, order: Array, places: Array, traversal: Traversal, cursor: Array
) -> int:
    """Answers the queries in `order`, and returns the number of distances that it measured.

    `places` has for each query a slot near it, or -1.
    """
    measured, shares, subtrees = 0, len(batch.best) > 0, batch.subtrees
    at = claim(cursor, WALKERS)
    while at < len(order):
        count = 0
        for q in order[at : at + WALKERS]:
            if shares:
                if batch.floors[q] > batch.best[batch.own[q]]:
                    continue
                batch.distances[q] = min(batch.distances[q], batch.best[batch.own[q]] * batch.slack)
            limit = batch.distances[batch.starts[q]]
            slot, given = int64(places[q]), reduced_below(space, limit) * SHRINK
            if len(batch.labels):
                given = float(batch.own[q])
                while slot >= 4 and subtrees[tree.ups[slot >> 2]] == given:  # There is no outsider below.
                    slot = int64(tree.ups[slot >> 2])
            start_walker(traversal, count, q, slot, reduced_above(space, limit), given)
            count += 1
        measured += _walk(space, tree, batch, subtrees, traversal, count)
        for w in range(count if shares else 0):
            q = traversal.walkers[w]["point"]
            batch.floors[q] = batch.distances[q]
            if batch.rows[q] == UNFILLED:
                batch.floors[q] = np.nextafter(batch.floors[q], np.inf)
            elif batch.distances[q] < batch.best[batch.own[q]]:
                # Threads may overwrite each other here. Whichever value stays is some edge's length, so it is a bound.
                batch.best[batch.own[q]] = batch.distances[q]
        for q in order[at : at + WALKERS]:
            finish(batch, q)
        at = claim(cursor, WALKERS)
    return measured


@entry
def find_places(
    space: Space, tree: Tree, points: Array, which: Array, places: Array, traversal: Traversal, cursor: Array
) -> int:
    """Gives each of `points[which]` a slot of a ball tree that lies near it."""
    measured = 0
    at = claim(cursor, WALKERS)
    while at < len(which):
        count = min(WALKERS, len(which) - at)
        for w in range(count):
            start_walker(traversal, w, which[at + w], -1, 0.0, 0.0)
        measured += begin(space, tree, points, traversal, count)
        for w in range(count):
            places[at + w] = 4 * traversal.walkers[w]["block"]
        at = claim(cursor, WALKERS)
    return measured
