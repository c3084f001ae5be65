"""Answers queries from a k-d tree. Points are tested by squared distances, against a limit that allows for rounding."""

from typing import NamedTuple

import numpy as np

from streamkit.distances import CHEBYSHEV, MANHATTAN
from streamkit.distances.native import Array, called, entry, inlined, int64
from streamkit.distances.simd import (
    Lanes,
    above,
    at_most,
    broadcast,
    claim,
    equal,
    first_of,
    in_lane,
    larger,
    load,
    magnitude,
    size_of,
    sorted_in,
    where,
)
from streamkit.distances.simd import store as store_lanes
from streamkit_neighbors.backends.kd_layout import AT_ONCE, DEEPEST, LEAF, KdTree, fetch, find_homes
from streamkit_neighbors.backends.scan import span_of
from streamkit_neighbors.queries import QueryBatch, finish, offer
from streamkit_neighbors.space import LOOSE, NO_SQUARE, TINY, Space, exact, length_of, reduced_above
from streamkit_neighbors.store import PointStore

_LANES = 8
_TOPS = 16
"""The most neighbours for which a search keeps its least squares in a vector."""
_AHEAD = 4
"""The leaves that a search prefetches before it reads them."""

_STEP = np.dtype([*((name, "f8") for name in ("x", "y", "z")), ("node", "i8")])
"""A node that a search has put off, with the distance to its cell along each axis."""
_QUEUED = np.dtype([("block", "i8"), ("square", "f8")])
"""A leaf that a search is about to read, with the squared distance to its cell."""


class Search(NamedTuple):
    """One thread's scratch space."""

    homes: Array
    steps: Array
    queue: Array
    in_leaf: Array
    """The squared distances to the points of the latest leaf."""
    places: Array
    squares: Array
    """The points that may be among the nearest: their places in the blocks, and their squared distances."""


def new_search() -> Search:
    homes, places = np.empty(AT_ONCE, np.int64), np.empty(2 * _AHEAD * LEAF, np.int64)
    return Search(
        homes, np.empty(DEEPEST, _STEP), np.empty(_AHEAD, _QUEUED), np.empty(LEAF), places, np.empty(len(places))
    )


@inlined
def _squares(space: Space, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """The squares of the reduced distances to points whose coordinates differ by so much."""
    if space in (MANHATTAN, CHEBYSHEV):
        x, y, z = magnitude(x), magnitude(y), magnitude(z)
        lengths = x + y + z if space == MANHATTAN else larger(larger(x, y), z)
        squares: Lanes = lengths * lengths
    else:
        squares = x * x + y * y + z * z
    return squares


@inlined
def _limit_of(space: Space, batch: QueryBatch, q: int) -> float:
    """No point with a larger square can enter the query's answer, whatever the rounding."""
    return float(reduced_above(space, batch.distances[batch.starts[q]]) ** 2 * LOOSE + TINY)


@called
def _offer_found(
    space: Space, tree: KdTree, points: Array, batch: QueryBatch, q: int, search: Search, found: int, limit: float
) -> None:
    """Measures exactly those of the points found that are still within the limit."""
    blocks, places, squares, left = tree.blocks, search.places, search.squares, 0
    for at in range(np.uint64(found)):
        square = squares[at]
        places[np.uint64(left)], squares[np.uint64(left)] = places[at], square
        left += square <= limit
    if left <= _TOPS:
        # Offered nearest first, they take branches that the processor can predict. So each goes to its rank, which is
        # the number of those before it, in the unused part of `places`.
        sorted_places, held, are_found = places[_TOPS:], load(squares, 0, _TOPS), (1 << left) - 1
        for at in range(left):
            square = squares[np.uint64(at)]
            before = above(broadcast(square, _TOPS), held) | (equal(held, square) & (1 << at) - 1)
            sorted_places[np.uint64(size_of(before & are_found))] = places[np.uint64(at)]
        places = sorted_places
    width = points.shape[1]
    for at in range(np.uint64(left)):
        block, place = np.uint64(places[at]) // np.uint64(LEAF), np.uint64(places[at]) % np.uint64(LEAF)
        x = blocks[block, 1, place] - batch.points[q, 0]
        y = blocks[block, 2, place] - batch.points[q, 1] if width > 1 else 0.0
        z = blocks[block, 3, place] - batch.points[q, 2] if width > 2 else 0.0
        row = int(blocks[block, 0, place])
        offer(batch, q, exact(space, batch.points, q, points, row, length_of(space, x, y, z)), row)


@inlined
def _queue_leaves(
    space: Space, tree: KdTree, point: Array, home: int, search: Search, height: int, limit: float
) -> tuple[int, int]:
    """Walks on, the nearer sides first, and queues and prefetches the next few leaves that lie within the limit.

    Returns their number, and the new height of the stack of steps.
    """
    nodes, steps, queued = tree.nodes, search.steps, 0
    while height and queued < (_AHEAD if limit < np.inf else 1):
        height -= 1
        step = steps[np.uint64(height)]
        node, x, y, z = nodes[np.uint64(step["node"])], step["x"], step["y"], step["z"]
        square = length_of(space, x, y, z) ** 2 if space in (MANHATTAN, CHEBYSHEV) else x * x + y * y + z * z
        if square > limit:
            continue
        while node["axis"] >= 0:
            axis = node["axis"]
            gap = point[np.uint64(axis)] - node["split"]
            if gap * gap <= limit:
                step = steps[np.uint64(height)]
                step["x"], step["y"] = gap if axis == 0 else x, gap if axis == 1 else y
                step["z"], step["node"], height = gap if axis == 2 else z, node["below"] + (gap < 0), height + 1
            node = nodes[np.uint64(node["below"] + (gap >= 0))]
        if node["below"] != home:
            search.queue[queued]["block"], search.queue[queued]["square"] = node["below"], square
            queued += 1
            fetch(tree, int64(node["below"]))
    return queued, height


@inlined
def _answer(space: Space, tree: KdTree, store: PointStore, batch: QueryBatch, q: int, home: int, search: Search) -> int:
    """Reads the query's own leaf, which is the block `home`, and then all that may matter. Returns the leaves read.

    Most points that it finds are beaten before the end. So for a few neighbours it keeps only the least squares, in a
    vector that takes no branch to update, and offers the points to the query afterwards.
    """
    blocks, root, width = tree.blocks, search.steps[0], store.points.shape[1]
    point, (first, stop) = batch.points[q], span_of(store, batch, q)
    x, y, z = point[0], point[1] if width > 1 else 0.0, point[2] if width > 2 else 0.0
    k, limit = batch.starts[q + 1] - batch.starts[q], _limit_of(space, batch, q)
    # The least squares ascend in `tops`, and the padding in front puts the k-th of them in the last lane.
    tops = where((1 << max(0, _TOPS - k)) - 1, -np.inf, broadcast(np.inf, _TOPS))
    root["node"], root["x"], root["y"], root["z"] = 0, 0.0, 0.0, 0.0
    search.queue[0]["block"], search.queue[0]["square"] = home, 0.0
    queued, height, found, leaves = 1, 1, 0, 0
    while queued:
        for leaf in search.queue[:queued]:
            if leaf["square"] > limit:
                continue
            line, leaves, lanes = leaf["block"] * blocks.shape[1] * LEAF, leaves + 1, 0
            for place in range(0, LEAF, _LANES):
                rows, at = load(blocks, line + place, _LANES), line + place + LEAF
                zs = load(blocks, at + 2 * LEAF, _LANES) - z if width > 2 else broadcast(0.0, _LANES)
                squares = _squares(space, load(blocks, at, _LANES) - x, load(blocks, at + LEAF, _LANES) - y, zs)
                store_lanes(search.in_leaf, place, squares)
                lanes |= (at_most(squares, limit) & above(rows, first - 0.5) & at_most(rows, stop - 0.5)) << place
            while lanes:
                place, lanes = first_of(lanes), lanes & lanes - 1
                square = search.squares[np.uint64(found)] = search.in_leaf[np.uint64(place)]
                search.places[np.uint64(found)] = leaf["block"] * LEAF + place
                tops, found = sorted_in(tops, square), found + 1
            if k <= _TOPS:
                limit = min(limit, in_lane(tops, _TOPS - 1) * LOOSE + 4 * NO_SQUARE**2 + TINY)
        if k > _TOPS or found + _AHEAD * LEAF > len(search.places):
            _offer_found(space, tree, store.points, batch, q, search, found, limit)
            found, limit = 0, min(limit, _limit_of(space, batch, q))
        queued, height = _queue_leaves(space, tree, point, home, search, height, limit)
    _offer_found(space, tree, store.points, batch, q, search, found, limit)
    finish(batch, q)
    return leaves


@entry
def answer_all(
    space: Space, tree: KdTree, store: PointStore, batch: QueryBatch, order: Array, search: Search, cursor: Array
) -> int:
    """Answers the queries in `order`, and returns the number of leaves that it has read."""
    leaves = 0
    at = claim(cursor, AT_ONCE)
    while at < len(order):
        find_homes(tree, batch.points, order[at : at + AT_ONCE], search.homes)
        for which, q in enumerate(order[at : at + AT_ONCE]):
            leaves += _answer(space, tree, store, batch, q, search.homes[which], search)
        at = claim(cursor, AT_ONCE)
    return leaves
