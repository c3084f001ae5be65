"""The read-only walks through a tree: depth first, nearest child first, on a stack of their own."""

import math
from typing import Any

import numpy as np

from streamkit_neighbors.asks import ABSENT, Ask, finish, is_sated, offer
from streamkit_neighbors.native import Array, claim, entry, inlined, prefetch
from streamkit_neighbors.space import SHRINK, TINY, Space, exact, gap, is_cheap, sure_gap, widest_gap
from streamkit_neighbors.tree.nodes import DELETED, RADII, ROOT, TWINNED, Tree

MIXED = -2
"""The label of a subtree whose rows have several."""
CLAIM = 16
"""The items that a thread takes at a time."""
_RUN = 8
"""The children that are measured together. Later ones are smaller, and wait: by then they may not matter."""


@inlined
def _push(stack: Array, top: int, apart: float, reach: float, start: int, stop: int, slot: int) -> None:
    step = stack[top]
    step["apart"], step["reach"], step["start"], step["stop"], step["slot"] = apart, reach, start, stop, slot


@inlined
def _push_node(tree: Tree, stack: Array, top: int, slot: int, apart: float) -> None:
    node = tree.nodes[slot]
    _push(stack, top, apart, node["reach"], node["first"], node["first"] + node["count"], slot)


@inlined
def _fetch_children(tree: Tree, stack: Array, bottom: int, top: int) -> None:
    for at in range(bottom, top):
        prefetch(tree.nodes, stack[at]["start"])
        prefetch(tree.points, stack[at]["start"])


@inlined
def _nearest_last(stack: Array, bottom: int, top: int) -> None:
    """Moves the nearest of the newest steps to the top of the stack. `stack[top]` is free."""
    if top - bottom > 1:
        nearest, least = bottom, stack[bottom]["apart"]
        for at in range(bottom + 1, top):
            apart = stack[at]["apart"]
            nearest = at if apart < least else nearest
            least = min(least, apart)
        stack[top] = stack[nearest]
        stack[nearest] = stack[top - 1]
        stack[top - 1] = stack[top]


@inlined
def _out_of_range(node: Any, to_parent: float, bound: float) -> bool:
    """Whether the gaps to its parent show, by the triangle inequality, that a subtree lies beyond `bound`."""
    margin = node["reach"] + bound
    return bool((to_parent * SHRINK > node["gap"] + margin) | (node["gap"] * SHRINK > to_parent + margin))


@inlined
def _offer_node(space: Space, tree: Tree, slot: int, apart: float, ask: Ask, q: int) -> None:
    node = tree.nodes[slot]
    row = first = np.int64(node["row"])
    if len(ask.labels) and (ask.labels[row] == ask.own[q] or ask.labels[row] == ABSENT):
        return
    distance = exact(space, ask.points, q, tree.points, slot, apart)
    while not len(ask.spans) or row < ask.spans[q, 1]:
        if (not len(ask.spans) or row >= ask.spans[q, 0]) and not offer(ask, q, distance, row):
            return
        if node["state"] != TWINNED:
            return
        row = np.int64(tree.links[row]["next"])
        if row == first:
            return


@inlined
def _nearest(space: Space, tree: Tree, ask: Ask, q: int, subtrees: Array, stack: Array) -> int:
    nodes, worst, root = tree.nodes, ask.starts[q], tree.head[ROOT]
    labelled, weighed = len(ask.labels) > 0, ask.enough > 0 and len(subtrees) > 0
    own = ask.own[q] if labelled else ABSENT
    bound = widest_gap(space, ask.distances[worst])
    _push_node(tree, stack, 0, root, gap(space, ask.points, q, tree.points, root))
    top = measured = 1
    while top:
        top -= 1
        step = stack[top]
        apart, start, stop, slot = step["apart"], np.int64(step["start"]), np.int64(step["stop"]), step["slot"]
        if apart * SHRINK > step["reach"] + bound:
            continue
        if slot >= 0 and apart * SHRINK <= bound:
            if weighed and apart + step["reach"] < sure_gap(space, ask.distances[worst]) * SHRINK:
                ask.rows[q] += subtrees[slot]
                stop = start
            else:
                _offer_node(space, tree, slot, apart, ask, q)
                bound = widest_gap(space, ask.distances[worst])
            if is_sated(ask, q):
                break
        bottom, end = top, min(stop, start + _RUN)
        if end < stop:
            _push(stack, top, apart, nodes[end]["rest"], end, stop, -1)
            top += 1
        for child in range(start, end):
            node = nodes[child]
            if labelled and (subtrees[child] == own or subtrees[child] == ABSENT):
                continue
            if not is_cheap(space, tree.points) and _out_of_range(node, apart, bound):
                continue
            to_child = gap(space, ask.points, q, tree.points, child)
            measured += 1
            _push_node(tree, stack, top, child, to_child)
            top += to_child * SHRINK <= node["reach"] + bound
        _fetch_children(tree, stack, bottom, top)
        _nearest_last(stack, bottom, top)
    return measured


@entry
def answer_all(space: Space, tree: Tree, ask: Ask, order: Array, subtrees: Array, stack: Array, cursor: Array) -> int:
    """Answers the queries in `order`, and returns the number of gaps that it measured.

    `subtrees` gives for each slot the label of its subtree, where there are labels; or its number of rows, or nothing.
    """
    measured = 0
    at = claim(cursor, CLAIM)
    while at < len(order):
        for q in order[at : at + CLAIM]:
            shares = len(ask.best) > 0
            if shares:
                ask.distances[q] = ask.best[ask.own[q]]
            if not shares or ask.floors[q] <= ask.distances[q]:
                measured += _nearest(space, tree, ask, q, subtrees, stack)
            if shares and ask.distances[q] < ask.best[ask.own[q]]:
                # Threads may overwrite each other here. Whichever value stays is some edge's length, so it is a bound.
                ask.best[ask.own[q]] = ask.distances[q]
            finish(ask, q)
        at = claim(cursor, CLAIM)
    return measured


@inlined
def nearest_cover(
    space: Space, tree: Tree, points: Array, row: int, above: int, stack: Array
) -> tuple[int, float, int]:
    """The nearest live node of a level higher than `above` that has `points[row]` within the radius of that level.

    Gives its row or -1, its gap, and the number of gaps measured.
    """
    nodes, root = tree.nodes, tree.head[ROOT]
    apart = gap(space, points, row, tree.points, root)
    found, least = (np.int64(nodes[root]["row"]), apart) if nodes[root]["state"] != DELETED else (-1, math.inf)
    _push_node(tree, stack, 0, root, apart)
    top = measured = 1
    while top:
        top -= 1
        step = stack[top]
        apart, start, stop = step["apart"], np.int64(step["start"]), np.int64(step["stop"])
        if apart * SHRINK > step["reach"] + least + TINY:
            continue
        bottom, end = top, min(stop, start + _RUN)
        if end < stop:
            node = nodes[end]
            _push(stack, top, apart, node["rest"], end, stop, -1)
            top += (node["level"] > above) & (apart * SHRINK <= node["rest"] + node["gap"] + TINY)
        for child in range(start, end):
            node = nodes[child]
            radius = RADII[node["level"]]
            if node["level"] <= above:
                break
            if not is_cheap(space, tree.points) and _out_of_range(node, apart, min(least, radius) + TINY):
                continue
            to_child = gap(space, points, row, tree.points, child)
            measured += 1
            better = (to_child < least) & (to_child <= radius) & (node["state"] != DELETED)
            found, least = (np.int64(node["row"]), to_child) if better else (found, least)
            _push_node(tree, stack, top, child, to_child)
            near = to_child * SHRINK <= node["reach"] + min(least, RADII[max(0, node["level"] - 1)]) + TINY
            top += near & (node["count"] > 0) & (node["level"] > above + 1)
        _fetch_children(tree, stack, bottom, top)
        _nearest_last(stack, bottom, top)
    return found, least, measured


@inlined
def marked_within(space: Space, tree: Tree, slot: int, radius: float, value: int, stack: Array) -> tuple[int, int]:
    """Finds the other nodes that `mark` was given with `value`, within `radius` of the node in `slot`.

    Gives their number, and that of the gaps measured. Their `slot` and `apart` are at the end of the stack.
    """
    nodes, root = tree.nodes, tree.head[ROOT]
    _push(stack, 0, 0.0, 0.0, root, root + 1, -1)
    top, found, measured = 1, 0, 0
    while top:
        top -= 1
        apart, start, stop = stack[top]["apart"], stack[top]["start"], stack[top]["stop"]
        for child in range(start, stop):
            node = nodes[child]
            if apart * SHRINK > node["rest"] + radius + TINY:
                break
            if node["mark"] < value:
                continue
            if not is_cheap(space, tree.points) and child != root and _out_of_range(node, apart, radius + TINY):
                continue
            to_child = gap(space, tree.points, slot, tree.points, child)
            measured += 1
            if (to_child <= radius) & (node["mark"] > value) & (child != slot):
                found += 1
                _push_node(tree, stack, len(stack) - found, child, to_child)
            _push_node(tree, stack, top, child, to_child)
            top += (to_child * SHRINK <= node["reach"] + radius + TINY) & (node["count"] > 0)
    return found, measured


@entry
def find_places(space: Space, tree: Tree, points: Array, which: Array, places: Array, cursor: Array) -> int:
    """Gives each point a slot that lies near it, by going to the nearest child for as long as that is nearer."""
    nodes, measured = tree.nodes, 0
    at = claim(cursor, CLAIM)
    while at < len(which):
        for item in range(at, min(len(which), at + CLAIM)):
            start, stop, least = tree.head[ROOT], tree.head[ROOT] + 1, math.inf
            while start < stop:
                nearest, end = -1, min(stop, start + _RUN)
                for child in range(start, end):
                    apart = gap(space, points, which[item], tree.points, child)
                    nearest = child if apart < least else nearest
                    least = min(least, apart)
                measured += end - start
                places[item], start = start, end
                if nearest >= 0:
                    start = np.int64(nodes[nearest]["first"])
                    stop = start + nodes[nearest]["count"]
        at = claim(cursor, CLAIM)
    return measured
