"""The walk through a box tree. It goes down breadth first, so that a round is one flat list of blocks to test.

Blocks are tested by squared distances, against a bound that is widened to cover rounding. Only the nodes that pass are
measured as `reduced` would.

A walker with no block to start from first descends through every box that holds its point. It notes how near each
block's other lanes came, so that on the way back it tests again only the few blocks that can still matter.
"""

import math
from typing import Any

import numpy as np

from streamkit.distances import CHEBYSHEV, MANHATTAN
from streamkit.distances.native import Array, inlined, int64
from streamkit.distances.simd import (
    Lanes,
    above,
    at_most,
    first_of,
    from_bits,
    larger,
    least,
    load,
    magnitude,
    prefetch,
    size_of,
    smaller,
    store,
    to_bits,
    total,
    where,
)
from streamkit_neighbors.space import LOOSE, TINY, Space, length_of
from streamkit_neighbors.tree.blocks import (
    ALL,
    AXIS,
    HIGH,
    LEVEL_OF_ONE,
    LOW,
    PASSAGE,
    PLACE,
    RADII,
    Tree,
    column,
    fetch,
    has_third_axis,
    node_at,
    of_block,
    up_from,
    words_at,
)
from streamkit_neighbors.tree.traversal import (
    CLIMBERS,
    COVERS,
    KEPT,
    OUTSIDERS,
    RETRACERS,
    SLOT,
    WALKER_BIT,
    WALKERS,
    WEIGHED,
    Traversal,
    eligible,
    found_at,
)

_AHEAD = 16
"""A block is prefetched this many steps before it is tested."""
_WAYS, _NODES = 48, 52
"""A tested step has, from these bits on, the lanes to go down and those to measure. Before, `_WAYS` has the lanes that
its walker has already been down.
"""
_BLOCK = (1 << _WAYS) - 4
"""The rest of a step: its walker, and the first slot of its block."""
_LANES_OF = np.array([sorted(range(4), key=lambda lane: ~lanes >> lane & 1) for lanes in range(16)])
"""For each set of lanes, its members first."""
_Distances = tuple[Lanes, Lanes, Lanes]
"""The distances from a point to a block's places, to their boxes, and to the farthest of both."""


@inlined
def _along(tree: Tree, block: int, axis: int, at: float) -> _Distances:
    to_place = magnitude(words_at(tree.blocks, block, PLACE + axis) - at)
    low, high = words_at(tree.blocks, block, LOW + axis), words_at(tree.blocks, block, HIGH + axis)
    to_box = magnitude(smaller(larger(low, at), high) - at)
    return to_place, to_box, larger(to_place, larger(magnitude(low - at), magnitude(high - at)))


@inlined
def _squared(a: _Distances) -> _Distances:
    return a[0] * a[0], a[1] * a[1], a[2] * a[2]


@inlined
def _sum(a: _Distances, b: _Distances) -> _Distances:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inlined
def _joined(space: Space, a: _Distances, b: _Distances) -> _Distances:
    return _sum(a, b) if space == MANHATTAN else (larger(a[0], b[0]), larger(a[1], b[1]), larger(a[2], b[2]))


@inlined
def _squares(space: Space, tree: Tree, walker: Any, block: int) -> _Distances:
    """Squared distances in the metric itself. Euclidean bounds on another would not prune for a far point."""
    x, y = _along(tree, block, 0, walker["x"]), _along(tree, block, AXIS, walker["y"])
    if space in (MANHATTAN, CHEBYSHEV):
        distances = _joined(space, x, y)
        if has_third_axis(tree):
            distances = _joined(space, distances, _along(tree, block, 2 * AXIS, walker["z"]))
        return _squared(distances)
    distances = _sum(_squared(x), _squared(y))
    return _sum(distances, _squared(_along(tree, block, 2 * AXIS, walker["z"]))) if has_third_axis(tree) else distances


@inlined
def _gather(traversal: Traversal, count: int, flags: int, items: Array, size: int) -> int:
    """Lists the slots that the tested steps have flagged, and returns the list's new size.

    This is no part of the tests' loop, where a store whose address waits for one test would hold up the next.
    """
    for at in range(count):
        step = traversal.steps[np.uint64(at)]
        lanes = step >> flags & ALL
        store(items, size, load(_LANES_OF, 4 * lanes, 4) + (step & _BLOCK))  # it writes four, whatever the set
        size += size_of(lanes)
    return size


@inlined
def _follow(tree: Tree, traversal: Traversal, ways: int, count: int) -> int:
    """Adds the steps that the ways lead to."""
    for at in range(ways):
        way = traversal.ways[np.uint64(at)]
        traversal.steps[np.uint64(count + at)] = way & ~SLOT | int64(node_at(tree.blocks, way & SLOT)["below"]) << 2
    for at in range(min(_AHEAD, count + ways)):
        fetch(tree, (traversal.steps[np.uint64(at)] & SLOT) >> 2)
    return count + ways


@inlined
def _in_trail(w: int, index: int) -> int:
    """The place of a walker's step in `trail`. Trails are interleaved in runs of four, each latest step first."""
    return ((index >> 2) * WALKERS + w) << 2 | ~index & 3


@inlined
def _descend(space: Space, tree: Tree, traversal: Traversal, count: int) -> int:
    """Enters every box that holds the point, and leaves a trail."""
    measured = 0
    while count:
        for at in range(count):
            step = traversal.steps[np.uint64(at)]
            fetch(tree, (traversal.steps[np.uint64(min(at + _AHEAD, count - 1))] & SLOT) >> 2)
            walker, block = traversal.walkers[np.uint64(step >> WALKER_BIT)], (step & SLOT) >> 2
            nodes = above(column(tree.blocks, block, "state"), PASSAGE)
            ways = above(column(tree.blocks, block, "below"), 0.0)
            to_places, to_boxes, _ = _squares(space, tree, walker, block)
            entered, place = ways & at_most(to_boxes, 0.0), np.uint64(_in_trail(step >> WALKER_BIT, walker["top"]))
            traversal.steps[np.uint64(at)] = traversal.trail[place] = step | entered << _WAYS
            left_aside = where(ways & above(to_boxes, 0.0), to_boxes, math.inf)
            traversal.nears[place] = least(smaller(where(nodes, to_places, math.inf), left_aside))
            walker["top"] += 1
            measured += size_of(nodes)
        count = _follow(tree, traversal, _gather(traversal, count, _WAYS, traversal.ways, 0), 0)
    return measured


def begin(space: Space, tree: Tree, points: Array, traversal: Traversal, count: int) -> int:
    """If any walker has no block to climb from, all descend from the root and will retrace their steps."""
    are_placed, width = True, points.shape[1]
    for w in range(count):
        walker, point = traversal.walkers[w], traversal.walkers[w]["point"]
        walker["x"], walker["y"] = points[point, 0], points[point, 1] if width > 1 else 0.0
        walker["z"] = points[point, 2] if width > 2 else 0.0
        are_placed &= walker["block"] >= 0
    for w in range(count):
        block = traversal.walkers[w]["block"] * are_placed
        traversal.steps[w], traversal.walkers[w]["top"] = w << WALKER_BIT | block << 2, 0
        fetch(tree, block)
    traversal.tallies[CLIMBERS], traversal.tallies[RETRACERS], traversal.tallies[KEPT] = count * are_placed, 0, 0
    if are_placed:
        return 0
    measured = _descend(space, tree, traversal, count)
    for w in range(count):
        walker = traversal.walkers[w]
        walker["top"] -= 1
        traversal.steps[w] = traversal.trail[_in_trail(w, walker["top"])]
        traversal.active[traversal.tallies[RETRACERS]] = w
        traversal.tallies[RETRACERS] += walker["top"] > 0
    return measured


@inlined
def _powers_of_two(exponents: Lanes) -> Lanes:
    """Adding 2**52 leaves a whole number in the lowest bits, from where it is shifted into the exponent."""
    return from_bits(to_bits(smaller(larger(exponents, -1000.0), 1024.0) + (2.0**52 + 1023)) << 52)


@inlined
def _limit(walker: Any) -> float:
    return float(walker["bound"] * abs(walker["bound"]) * LOOSE + TINY)


@inlined
def _test(space: Space, kind: int, tree: Tree, subtrees: Array, walker: Any, step: int) -> tuple[int, int, int]:
    """The lanes whose nodes may be near enough, those whose subtrees may, and the number that were measured."""
    block = (step & SLOT) >> 2
    nodes, ways = eligible(kind, tree, subtrees, walker, block)
    ways &= ~(step >> _WAYS)
    measured = size_of(nodes | ways)
    to_places, to_boxes, to_farthest = _squares(space, tree, walker, block)
    if kind == WEIGHED:
        sure = walker["given"] * abs(walker["given"]) / LOOSE - TINY
        whole = ways & at_most(to_farthest, sure)
        walker["tally"] += int(total(where(whole, of_block(subtrees, block), 0.0)))
        nodes, ways = nodes & ~whole, ways & ~whole
    limit = _limit(walker)
    nodes, ways = nodes & at_most(to_places, limit), ways & at_most(to_boxes, limit)
    if kind == COVERS:
        radii = _powers_of_two((column(tree.blocks, block, "level") - LEVEL_OF_ONE) * 2.0) * LOOSE
        nodes, ways = nodes & at_most(to_places, radii), ways & at_most(to_boxes, radii * 0.25)
    return nodes, ways, measured


@inlined
def _distance_to(space: Space, tree: Tree, walker: Any, slot: int) -> float:
    """The distance from a walker's point to a node, exactly as `reduced` gives it."""
    block, word = np.uint64(slot >> 2), slot & 3
    x = tree.blocks[block, np.uint64(word + PLACE)] - walker["x"]
    y = tree.blocks[block, np.uint64(word + PLACE + AXIS)] - walker["y"]
    z = tree.blocks[block, np.uint64(word + PLACE + 2 * AXIS)] - walker["z"] if has_third_axis(tree) else 0.0
    return length_of(space, x, y, z)


@inlined
def _measure_finds(space: Space, kind: int, tree: Tree, traversal: Traversal, count: int) -> int:
    """Measures the nodes that were found. A walk that will change the tree keeps only those truly near enough."""
    kept: int = traversal.tallies[KEPT]
    for at in range(kept, count):
        find = traversal.finds[np.uint64(at)]
        traversal.distances[np.uint64(at)] = _distance_to(
            space, tree, traversal.walkers[np.uint64(find >> WALKER_BIT)], find & SLOT
        )
    if kind < COVERS:
        return count
    for at in range(kept, count):
        w, slot, apart = found_at(traversal, at)
        radius = RADII[np.uint16(node_at(tree.blocks, slot)["level"])] if kind == COVERS else math.inf
        traversal.finds[np.uint64(kept)], traversal.distances[np.uint64(kept)] = traversal.finds[np.uint64(at)], apart
        kept += apart <= min(traversal.walkers[w]["bound"], radius)
    return kept


@inlined
def _climb(kind: int, tree: Tree, traversal: Traversal) -> int:
    """The first steps of a round are those that climb. Replaces them by the next, and returns their number."""
    left = 0
    for at in range(traversal.tallies[CLIMBERS]):
        step = traversal.steps[np.uint64(at)] & _BLOCK
        up = up_from(tree, (step & SLOT) >> 2)
        traversal.steps[np.uint64(left)] = step & ~SLOT | up | 1 << _WAYS + (up & 3)
        walker = traversal.walkers[np.uint64(step >> WALKER_BIT)]
        left += (up >= 0) & ((kind != COVERS) | (walker["bound"] > walker["given"]))
    traversal.tallies[CLIMBERS] = left
    return left


@inlined
def _retrace(traversal: Traversal, count: int) -> int:
    """Each walker goes up to four steps back on its trail, and repeats the first that left something near enough."""
    left = 0
    for at in range(traversal.tallies[RETRACERS]):
        w = int64(traversal.active[np.uint64(at)])
        walker = traversal.walkers[np.uint64(w)]
        place = _in_trail(w, walker["top"] - 1)
        lanes = at_most(of_block(traversal.nears, place >> 2), _limit(walker)) >> (place & 3)
        back = first_of(lanes | 8 >> (place & 3))
        traversal.steps[np.uint64(count)], traversal.active[np.uint64(left)] = (
            traversal.trail[np.uint64(place + back)],
            w,
        )
        walker["top"] -= back + 1
        count, left = count + (lanes > 0), left + (walker["top"] > 0)
    traversal.tallies[RETRACERS] = left
    return count


def advance(
    space: Space, kind: int, tree: Tree, points: Array, subtrees: Array, traversal: Traversal, count: int
) -> tuple[int, int, int]:
    steps, measured = traversal.steps, 0
    for at in range(count):
        step, later = steps[np.uint64(at)], (steps[np.uint64(min(at + _AHEAD, count - 1))] & SLOT) >> 2
        fetch(tree, later)
        if kind in (OUTSIDERS, WEIGHED):
            prefetch(subtrees, 4 * later, 0)
        walker = traversal.walkers[np.uint64((step & _BLOCK) >> WALKER_BIT)]
        nodes, ways, tested = _test(space, kind, tree, subtrees, walker, step)
        steps[np.uint64(at)], measured = step & _BLOCK | ways << _WAYS | nodes << _NODES, measured + tested
    finds = _gather(traversal, count, _NODES, traversal.finds, traversal.tallies[KEPT])
    ways = _gather(traversal, count, _WAYS, traversal.ways, 0)
    count = _retrace(traversal, _climb(kind, tree, traversal))
    while traversal.tallies[RETRACERS] and not count + ways:
        count = _retrace(traversal, count)
    return _follow(tree, traversal, ways, count), _measure_finds(space, kind, tree, traversal, finds), measured
