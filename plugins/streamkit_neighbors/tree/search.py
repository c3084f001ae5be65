"""Answers queries from a tree."""

import numpy as np

from streamkit_neighbors.asks import ABSENT, NOBODY, Ask, finish, is_sated, offer
from streamkit_neighbors.native import Array, claim, entry, inlined, int64
from streamkit_neighbors.space import NO_SQUARE, SHRINK, Space, exact, sure_gap, widest_gap
from streamkit_neighbors.tree.blocks import TWINNED, Tree, node_at
from streamkit_neighbors.tree.crew import ANY, CREW, KEPT, OUTSIDERS, WEIGHED, Crew, enlist, take
from streamkit_neighbors.tree.lanes import TOPS, sort_in
from streamkit_neighbors.tree.walk import advance, set_out


@inlined
def _offer_node(space: Space, tree: Tree, slot: int, apart: float, ask: Ask, q: int) -> None:
    node = node_at(tree.blocks, slot)
    row = first = int64(node["row"])
    if len(ask.labels) and (ask.labels[row] == ask.own[q] or ask.labels[row] == ABSENT):
        return
    distance = exact(space, ask.points, q, tree.points, row, apart)
    while not len(ask.spans) or row < ask.spans[q, 1]:
        if (not len(ask.spans) or row >= ask.spans[q, 0]) and not offer(ask, q, distance, row):
            return
        if node["state"] != TWINNED:
            return
        row = int64(tree.links[row]["next"])
        if row == first:
            return


@inlined
def _offer_finds(space: Space, tree: Tree, ask: Ask, crew: Crew, finds: int) -> None:
    for at in range(finds):
        w, slot, apart = take(crew, at)
        walker = crew.walkers[w]
        _offer_node(space, tree, slot, apart, ask, walker["point"])
        walker["bound"] = widest_gap(space, ask.distances[ask.starts[walker["point"]]])


@inlined
def _hold_finds(tree: Tree, ask: Ask, crew: Crew, finds: int) -> None:
    """Only lowers the bounds. That is far cheaper than an offer, and most finds are beaten before the walk ends."""
    for at in range(crew.tallies[KEPT], finds):
        w, slot, apart = take(crew, at)
        walker, row = crew.walkers[w], node_at(tree.blocks, slot)["row"]
        if not len(ask.spans) or ask.spans[walker["point"], 0] <= row < ask.spans[walker["point"], 1]:
            walker["bound"] = sort_in(crew.tops, int64(w), apart) + NO_SQUARE
    crew.tallies[KEPT] = finds


@inlined
def _unbeaten(crew: Crew, finds: int) -> int:
    left = 0
    for at in range(finds):
        w, _, apart = take(crew, at)
        crew.finds[np.uint64(left)], crew.gaps[np.uint64(left)] = crew.finds[np.uint64(at)], apart
        left += apart * SHRINK <= crew.walkers[w]["bound"]
    return left


@inlined
def _may_hold(ask: Ask, crew: Crew, count: int) -> bool:
    """Readies `tops`, and says whether they serve: for plain queries that each want a few points."""
    for w in range(count):
        q = crew.walkers[w]["point"]
        k = ask.starts[q + 1] - ask.starts[q]
        if len(ask.labels) or not 2 < k <= TOPS:
            return False
        for at in range(TOPS):
            crew.tops[w, at] = crew.walkers[w]["bound"] if at >= TOPS - k else -np.inf
    return True


@inlined
def _walk(space: Space, tree: Tree, ask: Ask, subtrees: Array, crew: Crew, count: int) -> int:
    measured, steps, holds = set_out(space, tree, ask.points, crew, count), count, _may_hold(ask, crew, count)
    while steps:
        if len(subtrees):
            kind = WEIGHED if ask.enough else OUTSIDERS
            steps, finds, gaps = advance(space, kind, tree, ask.points, subtrees, crew, steps)
        else:
            steps, finds, gaps = advance(space, ANY, tree, ask.points, subtrees, crew, steps)
        measured += gaps
        if holds:
            _hold_finds(tree, ask, crew, finds)
            finds = 0 if steps else _unbeaten(crew, finds)
        _offer_finds(space, tree, ask, crew, finds)
        for walker in crew.walkers[: count if ask.enough else 0]:
            ask.rows[walker["point"]] += walker["tally"]
            walker["tally"] = 0
            if is_sated(ask, walker["point"]):
                walker["bound"] = walker["given"] = -np.inf
    return measured


@entry
def answer_all(
    space: Space, tree: Tree, ask: Ask, order: Array, places: Array, subtrees: Array, crew: Crew, cursor: Array
) -> int:
    """Answers the queries in `order`, and returns the number of gaps that it measured.

    `places` has for each query a slot near it, or -1. `subtrees` has for each slot the label of its subtree, where
    there are labels; or its number of rows, or nothing.
    """
    measured, shares = 0, len(ask.best) > 0
    at = claim(cursor, CREW)
    while at < len(order):
        count = 0
        for q in order[at : at + CREW]:
            if shares:
                if ask.floors[q] > ask.best[ask.own[q]]:
                    continue
                ask.distances[q] = min(ask.distances[q], ask.best[ask.own[q]] * ask.slack)
            limit = ask.distances[ask.starts[q]]
            slot, given = int64(places[q]), sure_gap(space, limit) * SHRINK
            if len(ask.labels):
                given = float(ask.own[q])
                while slot >= 4 and subtrees[tree.ups[slot >> 2]] == given:  # there is no outsider below
                    slot = int64(tree.ups[slot >> 2])
            enlist(crew, count, q, slot, widest_gap(space, limit), given)
            count += 1
        measured += _walk(space, tree, ask, subtrees, crew, count)
        for walker in crew.walkers[: count if shares else 0]:
            q = walker["point"]
            ask.floors[q] = ask.distances[q]
            if ask.rows[q] == NOBODY:
                ask.floors[q] = np.nextafter(ask.floors[q], np.inf)
            elif ask.distances[q] < ask.best[ask.own[q]]:
                # Threads may overwrite each other here. Whichever value stays is some edge's length, so it is a bound.
                ask.best[ask.own[q]] = ask.distances[q]
        for q in order[at : at + CREW]:
            finish(ask, q)
        at = claim(cursor, CREW)
    return measured


@entry
def find_places(space: Space, tree: Tree, points: Array, which: Array, places: Array, crew: Crew, cursor: Array) -> int:
    """Gives each of `points[which]` a slot of a wide tree that lies near it."""
    measured = 0
    at = claim(cursor, CREW)
    while at < len(which):
        count = min(CREW, len(which) - at)
        for w in range(count):
            enlist(crew, w, which[at + w], int64(-1), 0.0, 0.0)
        measured += set_out(space, tree, points, crew, count)
        for w in range(count):
            places[at + w] = 4 * crew.walkers[w]["block"]
        at = claim(cursor, CREW)
    return measured
