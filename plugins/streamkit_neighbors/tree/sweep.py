"""The walk through a narrow tree. It goes down breadth first, so that a round is one flat list of blocks to test.

Blocks are tested by squared Euclidean gaps, whatever the metric, against a bound that is widened to suit it. Only the
nodes that pass are measured in the metric itself.
"""

import math
from typing import Any

import numpy as np

from streamkit.distances import CHEBYSHEV, MANHATTAN
from streamkit_neighbors.native import Array, inlined, int64, prefetch
from streamkit_neighbors.space import SHRINK, TINY, UNDERFLOW, Space, gap
from streamkit_neighbors.tree.blocks import (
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
    is_deep,
    node_at,
    of_block,
    up_from,
    words_at,
)
from streamkit_neighbors.tree.crew import COVERS, OUTSIDERS, SLOT, WALKER, WEIGHED, Crew, screen
from streamkit_neighbors.tree.lanes import (
    Lanes,
    above,
    append,
    at_most,
    larger,
    least,
    powers_of_two,
    size_of,
    smaller,
    total,
    where,
)

_AHEAD = 8
"""A block is asked for this many steps before it is tested."""
_PASSED = 48
"""From this bit on, a step has the lane that its walker has climbed from."""
_LOOSE = 1 / SHRINK**2


@inlined
def _along(tree: Tree, block: int, axis: int, at: float) -> tuple[Lanes, Lanes, Lanes]:
    """Squared, along one axis: to the places, to their boxes, and to the farthest of both."""
    to_place = words_at(tree.blocks, block, PLACE + axis) - at
    to_low, to_high = words_at(tree.blocks, block, LOW + axis), words_at(tree.blocks, block, HIGH + axis)
    to_box = smaller(larger(to_low, at), to_high) - at
    to_low, to_high = to_low - at, to_high - at
    return to_place * to_place, to_box * to_box, larger(to_place * to_place, larger(to_low * to_low, to_high * to_high))


@inlined
def _squares(tree: Tree, walker: Any, block: int) -> tuple[Lanes, Lanes, Lanes]:
    x, y = _along(tree, block, int64(0), walker["x"]), _along(tree, block, int64(AXIS), walker["y"])
    if is_deep(tree):
        z = _along(tree, block, int64(2 * AXIS), walker["z"])
        return x[0] + y[0] + z[0], x[1] + y[1] + z[1], x[2] + y[2] + z[2]
    return x[0] + y[0], x[1] + y[1], x[2] + y[2]


@inlined
def _follow(tree: Tree, crew: Crew, ways: int, count: int) -> int:
    """Adds the steps that the ways lead to."""
    for at in range(ways):
        way = crew.ways[np.uint64(at)]
        crew.steps[np.uint64(count + at)] = way & ~SLOT | int64(node_at(tree.blocks, way & SLOT)["below"]) << 2
    for at in range(min(_AHEAD, count + ways)):
        fetch(tree, (crew.steps[np.uint64(at)] & SLOT) >> 2)
    return count + ways


@inlined
def _descend(tree: Tree, crew: Crew, count: int) -> int:
    """Enters every box that holds the point, and keeps the block of the nearest node met."""
    measured = 0
    while count:
        ways = 0
        for at in range(count):
            step = crew.steps[np.uint64(at)]
            fetch(tree, (crew.steps[np.uint64(min(at + _AHEAD, count - 1))] & SLOT) >> 2)
            walker, block = crew.walkers[np.uint64(step >> WALKER)], (step & SLOT) >> 2
            nodes = above(column(tree.blocks, block, "state"), PASSAGE)
            to_places, to_boxes, _ = _squares(tree, walker, block)
            nearest = least(where(nodes, to_places, math.inf))
            walker["block"] += (block - walker["block"]) * (nearest < walker["apart"])
            walker["apart"] = min(walker["apart"], nearest)
            onward = above(column(tree.blocks, block, "below"), 0.0) & at_most(to_boxes, 0.0)
            ways, measured = append(crew.ways, ways, step, onward), measured + size_of(nodes)
        count = _follow(tree, crew, ways, int64(0))
    return measured


def set_out(space: Space, tree: Tree, points: Array, crew: Crew, count: int) -> int:
    lost, width = 0, points.shape[1]
    for w in range(count):
        walker, point = crew.walkers[w], crew.walkers[w]["point"]
        walker["x"], walker["y"] = points[point, 0], points[point, 1] if width > 1 else 0.0
        walker["z"] = points[point, 2] if width > 2 else 0.0
        if walker["block"] < 0:
            walker["block"], walker["apart"], crew.steps[lost] = 0, math.inf, w << WALKER
            lost += 1
    measured = _descend(tree, crew, lost)
    for w in range(count):
        crew.steps[w] = w << WALKER | crew.walkers[w]["block"] << 2
        fetch(tree, crew.walkers[w]["block"])
    crew.tallies[1] = count
    return measured


@inlined
def _test(space: Space, kind: int, tree: Tree, subtrees: Array, walker: Any, step: int) -> tuple[int, int, int]:
    """The lanes whose nodes may be near enough, those whose subtrees may, and the number that were measured."""
    block, stretch = (step & SLOT) >> 2, 3 * _LOOSE if space == CHEBYSHEV else _LOOSE
    nodes, ways = screen(kind, tree, subtrees, walker, block)
    ways &= ~(step >> _PASSED)
    measured = size_of(nodes | ways)
    to_places, to_boxes, to_farthest = _squares(tree, walker, block)
    if kind == WEIGHED:
        sure = walker["given"] * abs(walker["given"]) / (3 * _LOOSE if space == MANHATTAN else _LOOSE) - TINY
        whole = ways & at_most(to_farthest, sure)
        walker["tally"] += int(total(where(whole, of_block(subtrees, block), 0.0)))
        nodes, ways = nodes & ~whole, ways & ~whole
    limit = walker["bound"] * abs(walker["bound"]) * stretch + TINY
    nodes, ways = nodes & at_most(to_places, limit), ways & at_most(to_boxes, limit)
    if kind == COVERS:
        radii = powers_of_two((column(tree.blocks, block, "level") - LEVEL_OF_ONE) * 2.0) * stretch
        nodes, ways = nodes & at_most(to_places, radii), ways & at_most(to_boxes, radii * 0.25)
    return nodes, ways, measured


@inlined
def _gap_to(space: Space, tree: Tree, points: Array, walker: Any, slot: int) -> float:
    """As `gap` gives it."""
    block, word = np.uint64(slot >> 2), slot & 3
    x = tree.blocks[block, np.uint64(word + PLACE)] - walker["x"]
    y = tree.blocks[block, np.uint64(word + PLACE + AXIS)] - walker["y"]
    z = tree.blocks[block, np.uint64(word + PLACE + 2 * AXIS)] - walker["z"] if is_deep(tree) else 0.0
    if space == MANHATTAN:
        return float(abs(x) + abs(y) + abs(z))
    if space == CHEBYSHEV:
        return float(max(abs(x), abs(y), abs(z)))
    square = x * x + y * y + z * z
    if square > UNDERFLOW or not (x or y or z):
        return math.sqrt(square)
    return gap(space, points, walker["point"], tree.points, int64(node_at(tree.blocks, slot)["row"]))


@inlined
def _measure_finds(space: Space, kind: int, tree: Tree, points: Array, crew: Crew, count: int) -> int:
    """Keeps those that are near enough."""
    kept = 0
    for at in range(count):
        find = crew.finds[np.uint64(at)]
        walker = crew.walkers[np.uint64(find >> WALKER)]
        apart, bound = _gap_to(space, tree, points, walker, find & SLOT), walker["bound"]
        crew.finds[np.uint64(kept)], crew.gaps[np.uint64(kept)] = find, apart
        if kind == COVERS:
            bound = min(bound, RADII[np.uint16(node_at(tree.blocks, find & SLOT)["level"])])
        kept += (apart if kind >= COVERS else apart * SHRINK) <= bound
    return kept


@inlined
def _climb(tree: Tree, crew: Crew) -> int:
    """The first steps of a round are those that climb. Replaces them by the next, and gives their number."""
    left = 0
    for at in range(crew.tallies[1]):
        step = crew.steps[np.uint64(at)] & (1 << _PASSED) - 1
        up = up_from(tree, (step & SLOT) >> 2)
        crew.steps[np.uint64(left)] = step & ~SLOT | up | 1 << _PASSED + (up & 3)
        left += up >= 0
    crew.tallies[1] = left
    return left


def advance(
    space: Space, kind: int, tree: Tree, points: Array, subtrees: Array, crew: Crew, count: int
) -> tuple[int, int, int]:
    steps, finds, ways, measured = crew.steps, 0, 0, 0
    for at in range(count):
        step, later = steps[np.uint64(at)], (steps[np.uint64(min(at + _AHEAD, count - 1))] & SLOT) >> 2
        fetch(tree, later)
        if kind in (OUTSIDERS, WEIGHED):
            prefetch(subtrees, 4 * later, 0)
        first = step & (1 << _PASSED) - 4
        near, onward, tested = _test(space, kind, tree, subtrees, crew.walkers[np.uint64(first >> WALKER)], step)
        finds, ways = append(crew.finds, finds, first, near), append(crew.ways, ways, first, onward)
        measured += tested
    count = _follow(tree, crew, ways, _climb(tree, crew))
    return count, _measure_finds(space, kind, tree, points, crew, finds), measured
