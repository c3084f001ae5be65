"""The walk through a wide tree, where measuring is the cost. It goes down depth first, and the likeliest way first."""

import math
from typing import Any

import numpy as np

from streamkit_neighbors.native import Array, inlined, int64, prefetch
from streamkit_neighbors.space import SHRINK, TINY, Space, fetch_point, gap
from streamkit_neighbors.tree.blocks import RADII, Tree, column, fetch, node_at, of_block, up_from
from streamkit_neighbors.tree.crew import (
    ANY,
    COVERS,
    CREW,
    KEPT,
    OUTSIDERS,
    ROUNDS,
    WALKER,
    WEIGHED,
    Crew,
    screen,
)
from streamkit_neighbors.tree.lanes import (
    Lanes,
    above,
    all_lanes,
    at_most,
    equal,
    first_of,
    four,
    in_lane,
    larger,
    least,
    size_of,
    smaller,
    total,
    where,
)

_AHEAD = 3
"""Points are asked for this many walkers before they are measured."""
_PROMISE = 0.5
"""A subtree's rank is its gap less this share of its reach: of two at one gap, the wider likelier holds near points."""
_CHOOSY_ROUNDS = 96
"""For so long, a query takes the best of all its stacked steps, which mends a poor start."""
_CLIMBING, _FLAGS = 16, 5
"""A step is a block to test, above flags: the lane to pass over, and whether it climbs. With it goes the gap to the
block's parent, or NaN. The walkers' stacks are interleaved.
"""


@inlined
def _unknown(tree: Tree, walker: Any, block: int, lanes: int) -> int:
    """The lanes that have to be measured: a passage lies where the parent does."""
    return lanes & above(column(tree.blocks, block, "gap"), 0.0) if walker["apart"] >= 0 else lanes


@inlined
def _measure(space: Space, tree: Tree, points: Array, walker: Any, block: int, lanes: int) -> tuple[Lanes, int]:
    """The gaps to these lanes of a block, and how many it took."""
    gaps, lanes = all_lanes(walker["apart"]), _unknown(tree, walker, block, lanes)
    count = size_of(lanes)
    while lanes:
        row = int64(node_at(tree.blocks, 4 * block + first_of(lanes))["row"])
        gaps = where(lanes & -lanes, gap(space, points, walker["point"], tree.points, row), gaps)
        lanes &= lanes - 1
    return gaps, count


@inlined
def _note(tree: Tree, walker: Any, gaps: Lanes, ways: int) -> None:
    """Keeps the gaps, and the most promising of the ways, or any lane if there are none."""
    for lane in range(4):
        walker["gaps"][lane] = in_lane(gaps, lane)
    ranks = where(ways, gaps - column(tree.blocks, walker["block"], "reach") * _PROMISE, math.inf)
    walker["ways"], walker["first"] = ways, first_of(equal(ranks, least(ranks)))


@inlined
def _descend(space: Space, tree: Tree, points: Array, crew: Crew, count: int) -> int:
    measured = 0
    while count:
        for at in range(count):
            walker = crew.walkers[crew.active[at]]
            lanes = above(column(tree.blocks, walker["block"], "below"), 0.0)
            gaps, gaps_taken = _measure(space, tree, points, walker, walker["block"], lanes)
            _note(tree, walker, gaps, lanes)
            measured += gaps_taken
        left = 0
        for at in range(count):
            w = crew.active[at]
            walker = crew.walkers[w]
            below = int64(node_at(tree.blocks, 4 * walker["block"] + (walker["first"] & 3))["below"])
            walker["block"] = below + walker["block"] * (below == 0)
            walker["apart"] = walker["gaps"][walker["first"] & 3]
            fetch(tree, below)
            crew.active[np.uint64(left)] = w
            left += below > 0
        count = left
    return measured


def set_out(space: Space, tree: Tree, points: Array, crew: Crew, count: int) -> int:
    lost = crew.tallies[ROUNDS] = crew.tallies[KEPT] = 0
    for w in range(count):
        if crew.walkers[w]["block"] < 0:
            crew.walkers[w]["block"], crew.walkers[w]["apart"], crew.active[lost] = 0, math.nan, w
            lost += 1
    measured = _descend(space, tree, points, crew, lost)
    for w in range(count):
        walker = crew.walkers[w]
        walker["step"], walker["apart"] = walker["block"] << _FLAGS | _CLIMBING, math.nan
        walker["top"], crew.active[w], crew.stack[w]["step"] = w + CREW, w, 0
        fetch(tree, walker["block"])
    return measured


@inlined
def _radii(tree: Tree, block: int) -> Lanes:
    blocks, slot = tree.blocks, 4 * block
    return four(
        RADII[np.uint16(node_at(blocks, slot)["level"])],
        RADII[np.uint16(node_at(blocks, slot + 1)["level"])],
        RADII[np.uint16(node_at(blocks, slot + 2)["level"])],
        RADII[np.uint16(node_at(blocks, slot + 3)["level"])],
    )


@inlined
def _screen(kind: int, tree: Tree, subtrees: Array, walker: Any) -> tuple[int, int, Lanes, Lanes]:
    """Of the walker's next block: the lanes whose nodes may matter, those whose subtrees may, and a bound for both."""
    block = walker["step"] >> _FLAGS
    nodes, ways = screen(kind, tree, subtrees, walker, block)
    near = inner = all_lanes(walker["bound"])
    if kind == COVERS:
        radii = _radii(tree, block)
        near, inner = smaller(radii, near), smaller(radii * (0.5 / SHRINK), near)
    outer = column(tree.blocks, block, "reach") + inner + TINY
    # By the triangle inequality, the gaps to the parent rule out some without measuring.
    margins, sides, apart = larger(outer, near + TINY), column(tree.blocks, block, "gap"), walker["apart"]
    in_range = ~(above(sides * SHRINK, margins + apart) | at_most(margins + sides, apart * SHRINK))
    return nodes & in_range, ways & in_range & ~int(walker["step"]), near, outer


@inlined
def _fetch_points(kind: int, tree: Tree, subtrees: Array, walker: Any) -> None:
    nodes, ways, _, _ = _screen(kind, tree, subtrees, walker)
    block = walker["step"] >> _FLAGS
    lanes = _unknown(tree, walker, block, nodes | ways)
    while lanes:
        fetch_point(tree.points, int64(node_at(tree.blocks, 4 * block + first_of(lanes))["row"]))
        lanes &= lanes - 1


@inlined
def _test(space: Space, kind: int, tree: Tree, points: Array, subtrees: Array, walker: Any) -> int:
    """Notes the nodes found in the walker's next block, and the ways down from it. Gives the gaps measured."""
    walker["block"] = block = walker["step"] >> _FLAGS
    nodes, ways, near, outer = _screen(kind, tree, subtrees, walker)
    gaps, measured = _measure(space, tree, points, walker, block, nodes | ways)
    if kind == WEIGHED:
        whole = ways & above(all_lanes(walker["given"]), gaps + column(tree.blocks, block, "reach"))
        walker["tally"] += int(total(where(whole, of_block(subtrees, block), 0.0)))
        nodes, ways = nodes & ~whole, ways & ~whole
    walker["found"] = nodes & at_most(gaps * SHRINK if kind < COVERS else gaps, near)
    _note(tree, walker, gaps, ways & at_most(gaps * SHRINK, outer))
    return measured


@inlined
def _stack_ways(tree: Tree, stack: Array, walker: Any) -> int:
    """Stacks the climb and the ways that a test has found, and gives the place of the topmost step.

    Each is written whether it counts or not, and counts only if the top then moves.
    """
    block, top, first = walker["block"], walker["top"], walker["first"] & 3
    climbs, others = walker["step"] >> 4 & 1 & (block != 0), walker["ways"] & ~(1 << first)
    up, place = up_from(tree, block * climbs), stack[np.uint64(top)]
    place["step"] = up >> 2 << _FLAGS | _CLIMBING | 1 << (up & 3)
    place["apart"], place["rank"] = math.nan, -math.inf if walker["bound"] < math.inf else math.inf
    top += CREW * climbs
    for turn in range(5):
        lane, place = turn if turn < 4 else first, stack[np.uint64(top)]
        node = node_at(tree.blocks, 4 * block + lane)
        place["step"] = int64(node["below"]) << _FLAGS
        place["apart"], place["rank"] = walker["gaps"][lane], walker["gaps"][lane] - node["reach"] * _PROMISE
        top += CREW * (others >> turn & 1) if turn < 4 else -CREW * (walker["ways"] == 0)
    return int64(top)


@inlined
def _best_on_top(stack: Array, top: int) -> None:
    best, rank = top, stack[top]["rank"]
    for other in range(top - CREW, CREW - 1, -CREW):
        its_rank = stack[np.uint64(other)]["rank"]
        best, rank = best + (other - best) * (its_rank < rank), min(rank, its_rank)
    a, b = stack[top], stack[best]
    a["step"], b["step"] = b["step"], a["step"]
    a["apart"], b["apart"] = b["apart"], a["apart"]
    a["rank"], b["rank"] = b["rank"], a["rank"]


def advance(
    space: Space, kind: int, tree: Tree, points: Array, subtrees: Array, crew: Crew, count: int
) -> tuple[int, int, int]:
    """Each active walker tests one block. In short loops, so that the processor works on several at once."""
    walkers, active, left, finds, measured = crew.walkers, crew.active, 0, crew.tallies[KEPT], 0
    choosy = kind == ANY and crew.tallies[ROUNDS] < _CHOOSY_ROUNDS
    crew.tallies[ROUNDS] += 1
    for at in range(min(count, _AHEAD)):
        _fetch_points(kind, tree, subtrees, walkers[active[at]])
    for at in range(count):
        if at + _AHEAD < count:
            _fetch_points(kind, tree, subtrees, walkers[active[at + _AHEAD]])
        measured += _test(space, kind, tree, points, subtrees, walkers[active[at]])
    for at in range(count):
        w = int64(active[at])
        walker, lanes = walkers[w], int(walkers[w]["found"])
        while lanes:
            crew.finds[finds] = w << WALKER | 4 * walker["block"] + first_of(lanes)
            crew.gaps[finds] = walker["gaps"][first_of(lanes)]
            finds, lanes = finds + 1, lanes & lanes - 1
        walker["top"] = top = _stack_ways(tree, crew.stack, walker)
        if choosy:
            _best_on_top(crew.stack, top)
        walker["step"], walker["apart"] = crew.stack[np.uint64(top)]["step"], crew.stack[np.uint64(top)]["apart"]
        active[np.uint64(left)] = w
        left += (top >= CREW) & (walker["bound"] > -math.inf)
        fetch(tree, walker["step"] >> _FLAGS)
        if kind in (OUTSIDERS, WEIGHED):
            prefetch(subtrees, 4 * (walker["step"] >> _FLAGS), 0)
    return left, finds, measured
