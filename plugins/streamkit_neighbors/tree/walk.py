"""The read-only walk that every search makes.

A walker starts at a block near its point, so that its bound is tight early. It climbs from there to the root, and on
the way goes down, depth first and the likeliest first, wherever a subtree may matter. One walk alone would spend its
time waiting, for memory and for wrongly guessed branches. So a crew of walkers take turns: each tests one block
without branching and asks for its next, and what they found is dealt with after the round.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from streamkit.distances import CHEBYSHEV, MANHATTAN
from streamkit_neighbors.asks import ABSENT
from streamkit_neighbors.native import Array, called, inlined, int64, prefetch
from streamkit_neighbors.space import SHRINK, TINY, UNDERFLOW, Space, coordinates, fetch_point, gap, is_narrow
from streamkit_neighbors.tree.blocks import BASE, DELETED, RADII, USED, Tree, column, fetch, node_at, of_block
from streamkit_neighbors.tree.lanes import (
    ALL,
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
    magnitude,
    root,
    size_of,
    smaller,
    where,
)

CREW = 32
_AHEAD = 3
"""Wide points are asked for this many walkers before they are measured."""
_PROMISE = 0.5
"""A subtree's rank is its gap less this share of its reach: of two at one gap, the wider likelier holds near points."""
_CHOOSY_ROUNDS = 96
"""For so long, a query among wide points takes the best of all its stacked steps, which mends a poor start."""

ANY, OUTSIDERS, WEIGHED, COVERS, MARKED = range(5)
"""What a walk finds within its bound:

- Every node.
- Those in subtrees whose label is not the walker's `given`.
- Every node, but a subtree that lies wholly within the gap `given` only adds its weight to `tally`.
- Live nodes above the level `floor` that have the point within their level's radius.
- Nodes above the level `floor` that `mark` was given with the value `given`.
"""

_WALKER = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "z", "bound")),
        ("gaps", "f8", 4),  # to the lanes of the last `block` that it tested
        *((name, "i8") for name in ("block", "found", "ways", "first")),  # the last three are lanes of that block
        ("step", "i8"),  # the next
        ("apart", "f8"),
        ("top", "i8"),  # the next free place in its column of the stack
        *((name, "f8") for name in ("given", "floor")),
        *((name, "i8") for name in ("point", "tally", "best")),
    ]
)
_STEP = np.dtype([("step", "i8"), ("apart", "f8"), ("rank", "f8")])
"""A block to test, and the gap to its parent or NaN. Below the block, `step` has flags: the lane to pass over, and:"""
_CLIMBING, _FLAGS = 16, 5

_scratch = threading.local()


class Crew(NamedTuple):
    walkers: Array
    stack: Array
    """Interleaved, so that only as much takes memory as the deepest walk needs."""
    active: Array
    finders: Array
    """The walkers that found something in the last round."""
    rounds: Array
    """Since they set out."""


def crew_for(space: Space, tree: Tree) -> Crew:
    """One thread's."""
    size = CREW * (int(tree.head[USED]) + 8)
    if callable(space):  # the function might itself search a tree
        return _new_crew(size)
    crew: Crew | None = getattr(_scratch, "crew", None)
    if crew is None or len(crew.stack) < size:
        crew = _scratch.crew = _new_crew(size + size // 2)
    return crew


def _new_crew(size: int) -> Crew:
    active, finders = np.zeros((2, CREW), np.uint32)
    return Crew(np.zeros(CREW, _WALKER), np.empty(size, _STEP), active, finders, np.zeros(1, np.int64))


@inlined
def enlist(space: Space, crew: Crew, w: int, points: Array, point: int, slot: int, bound: float, given: float) -> None:
    """Readies walker `w` for `points[point]`. `slot` is one near that point, or -1."""
    walker = crew.walkers[w]
    walker["point"], walker["block"], walker["bound"], walker["given"] = point, slot >> 2, bound, given
    walker["floor"], walker["tally"], walker["best"], walker["apart"] = -1, 0, -1, math.nan
    if is_narrow(space, points):
        walker["x"], walker["y"], walker["z"] = coordinates(points, point)


@inlined
def _by_coordinates(space: Space, tree: Tree, walker: Any, block: int) -> tuple[Lanes, int]:
    """The gaps to a block's places, as `gap` gives them, and the lanes in which they may have underflowed."""
    x = column(tree.blocks, block, "x") - walker["x"]
    y = column(tree.blocks, block, "y") - walker["y"]
    z = column(tree.blocks, block, "z") - walker["z"]
    if space == MANHATTAN:
        return magnitude(x) + magnitude(y) + magnitude(z), 0
    if space == CHEBYSHEV:
        return larger(larger(magnitude(x), magnitude(y)), magnitude(z)), 0
    total = x * x + y * y + z * z
    return root(total), at_most(total, UNDERFLOW) & above(magnitude(x) + magnitude(y) + magnitude(z), 0.0)


@inlined
def _by_rows(space: Space, tree: Tree, points: Array, point: int, block: int, lanes: int, gaps: Lanes) -> Lanes:
    while lanes:
        row = int64(node_at(tree.blocks, 4 * block + first_of(lanes))["row"])
        gaps = where(lanes & -lanes, gap(space, points, point, tree.points, row), gaps)
        lanes &= lanes - 1
    return gaps


@inlined
def _unknown(tree: Tree, walker: Any, block: int, lanes: int) -> int:
    """The lanes that have to be measured: a passage lies where the parent does."""
    return lanes & above(of_block(tree.gaps, block), 0.0) if walker["apart"] >= 0 else lanes


@inlined
def _measure(
    space: Space, narrow: bool, tree: Tree, points: Array, walker: Any, block: int, lanes: int
) -> tuple[Lanes, int]:
    """The gaps to these lanes of a block, and how many it took."""
    if narrow:
        gaps, unknown = _by_coordinates(space, tree, walker, block)
        unknown, count = unknown & lanes, size_of(lanes)
    else:
        gaps, unknown = all_lanes(walker["apart"]), _unknown(tree, walker, block, lanes)
        count = size_of(unknown)
    return _by_rows(space, tree, points, walker["point"], block, unknown, gaps), count


@inlined
def _note(tree: Tree, walker: Any, gaps: Lanes, ways: int) -> None:
    """Keeps the gaps, and the most promising of the ways, or any lane if there are none."""
    for lane in range(4):
        walker["gaps"][lane] = in_lane(gaps, lane)
    ranks = where(ways, gaps - column(tree.blocks, walker["block"], "reach") * _PROMISE, math.inf)
    walker["ways"], walker["first"] = ways, first_of(equal(ranks, least(ranks)))


@inlined
def _descend(space: Space, narrow: bool, tree: Tree, points: Array, crew: Crew, count: int) -> int:
    measured = 0
    while count:
        for at in range(count):
            walker = crew.walkers[crew.active[at]]
            lanes = above(column(tree.blocks, walker["block"], "below"), 0.0)
            gaps, gaps_taken = _measure(space, narrow, tree, points, walker, walker["block"], lanes)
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


@called
def set_out(space: Space, tree: Tree, points: Array, crew: Crew, count: int) -> int:
    """Starts the first `count` walkers. Those that were given no slot find a block by always taking the best way down.

    Gives the number of gaps measured.
    """
    lost = crew.rounds[0] = 0
    for w in range(count):
        if crew.walkers[w]["block"] < 0:
            crew.walkers[w]["block"], crew.active[lost] = 0, w
            lost += 1
    if is_narrow(space, points):
        measured = _descend(space, True, tree, points, crew, lost)
    else:
        measured = _descend(space, False, tree, points, crew, lost)
    for w in range(count):
        walker = crew.walkers[w]
        walker["step"], walker["apart"] = walker["block"] << _FLAGS | _CLIMBING, math.nan
        walker["top"], crew.active[w], crew.stack[w]["step"] = w + CREW, w, 0
        fetch(tree, walker["block"])
    return measured


@inlined
def dismiss(crew: Crew, w: int) -> None:
    """Ends a walk early."""
    walker = crew.walkers[w]
    walker["bound"], walker["top"], walker["step"] = -math.inf, w + CREW, ALL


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
def _screen(narrow: bool, kind: int, tree: Tree, subtrees: Array, walker: Any) -> tuple[int, int, Lanes, Lanes]:
    """Of the walker's next block: the lanes whose nodes may matter, those whose subtrees may, and a bound for both."""
    block, given = walker["step"] >> _FLAGS, walker["given"]
    nodes = above(column(tree.blocks, block, "state"), DELETED)
    ways = above(column(tree.blocks, block, "below"), 0.0) & ~int(walker["step"])
    near = inner = all_lanes(walker["bound"])
    if kind == OUTSIDERS:
        labels = of_block(subtrees, block)
        others = ~(equal(labels, given) | equal(labels, ABSENT))
        nodes, ways = nodes & others, ways & others
    if kind >= COVERS:
        levels = column(tree.blocks, block, "level")
        nodes, ways = nodes & above(levels, walker["floor"]), ways & above(levels, walker["floor"] + 1)
    if kind == COVERS:
        radii = _radii(tree, block)
        near, inner = smaller(radii, near), smaller(radii * (1 / BASE / SHRINK), near)
    if kind == MARKED:
        marks = column(tree.blocks, block, "mark")
        nodes, ways = nodes & above(marks, given), ways & above(marks, given - 1)
    outer = column(tree.blocks, block, "reach") + inner + TINY
    if not narrow:  # by the triangle inequality, the gaps to the parent rule out some without measuring
        margins, sides, apart = larger(outer, near + TINY), of_block(tree.gaps, block), walker["apart"]
        in_range = ~(above(sides * SHRINK, margins + apart) | at_most(margins + sides, apart * SHRINK))
        nodes, ways = nodes & in_range, ways & in_range
    return nodes, ways, near, outer


@inlined
def _fetch_points(kind: int, tree: Tree, subtrees: Array, walker: Any) -> None:
    nodes, ways, _, _ = _screen(False, kind, tree, subtrees, walker)
    block = walker["step"] >> _FLAGS
    lanes = _unknown(tree, walker, block, nodes | ways)
    while lanes:
        fetch_point(tree.points, int64(node_at(tree.blocks, 4 * block + first_of(lanes))["row"]))
        lanes &= lanes - 1


@inlined
def _test(space: Space, narrow: bool, kind: int, tree: Tree, points: Array, subtrees: Array, walker: Any) -> int:
    """Notes the nodes found in the walker's next block, and the ways down from it. Gives the gaps measured."""
    walker["block"] = block = walker["step"] >> _FLAGS
    nodes, ways, near, outer = _screen(narrow, kind, tree, subtrees, walker)
    gaps, measured = _measure(space, narrow, tree, points, walker, block, nodes | ways)
    if kind == WEIGHED:
        whole = ways & above(all_lanes(walker["given"]), gaps + column(tree.blocks, block, "reach"))
        weights = where(whole, of_block(subtrees, block), 0.0)
        walker["tally"] = int(in_lane(weights, 0) + in_lane(weights, 1) + in_lane(weights, 2) + in_lane(weights, 3))
        nodes, ways = nodes & ~whole, ways & ~whole
    walker["found"] = nodes & at_most(gaps * SHRINK if kind < COVERS else gaps, near)
    _note(tree, walker, gaps, ways & at_most(gaps * SHRINK, outer))
    return measured


@inlined
def _stack_ways(narrow: bool, tree: Tree, stack: Array, walker: Any) -> int:
    """Stacks the climb and the ways that a test has found, and gives the place of the topmost step.

    Each is written whether it counts or not, and counts only if the top then moves.
    """
    block, top, first = walker["block"], walker["top"], walker["first"] & 3
    climbs, others = walker["step"] >> 4 & 1 & (block != 0), walker["ways"] & ~(1 << first)
    up, place = int64(tree.ups[np.uint64(block * climbs)]), stack[np.uint64(top)]
    place["step"] = up >> 2 << _FLAGS | _CLIMBING | 1 << (up & 3)
    if not narrow:
        place["apart"], place["rank"] = math.nan, -math.inf if walker["bound"] < math.inf else math.inf
    top += CREW * climbs
    for turn in range(5):
        lane, place = turn if turn < 4 else first, stack[np.uint64(top)]
        node = node_at(tree.blocks, 4 * block + lane)
        place["step"] = int64(node["below"]) << _FLAGS
        if not narrow:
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
    a["step"], a["apart"], a["rank"], b["step"], b["apart"], b["rank"] = (
        b["step"],
        b["apart"],
        b["rank"],
        a["step"],
        a["apart"],
        a["rank"],
    )


@inlined
def _round(
    space: Space, narrow: bool, kind: int, tree: Tree, points: Array, subtrees: Array, crew: Crew, count: int
) -> tuple[int, int, int]:
    """In short loops, so that the processor works on several walkers at once."""
    walkers, active, left, finders, measured = crew.walkers, crew.active, 0, 0, 0
    choosy = not narrow and kind == ANY and crew.rounds[0] < _CHOOSY_ROUNDS
    crew.rounds[0] += 1
    for at in range(0 if narrow else min(count, _AHEAD)):
        _fetch_points(kind, tree, subtrees, walkers[active[at]])
    for at in range(count):
        if not narrow and at + _AHEAD < count:
            _fetch_points(kind, tree, subtrees, walkers[active[at + _AHEAD]])
        measured += _test(space, narrow, kind, tree, points, subtrees, walkers[active[at]])
    for at in range(count):
        w = active[at]
        walker = walkers[w]
        crew.finders[np.uint64(finders)] = active[np.uint64(left)] = w
        finders += (walker["found"] != 0) | ((kind == WEIGHED) & (walker["tally"] != 0))
        walker["top"] = top = _stack_ways(narrow, tree, crew.stack, walker)
        if choosy:
            _best_on_top(crew.stack, top)
        walker["step"] = crew.stack[np.uint64(top)]["step"]
        if not narrow:
            walker["apart"] = crew.stack[np.uint64(top)]["apart"]
        left += top >= CREW
        block = walker["step"] >> _FLAGS
        fetch(tree, block)
        if not narrow:
            prefetch(tree.gaps, 4 * block, 0)
        if kind in (OUTSIDERS, WEIGHED):
            prefetch(subtrees, 4 * block, 0)
    return left, finders, measured


@inlined
def advance(
    space: Space, kind: int, tree: Tree, points: Array, subtrees: Array, crew: Crew, count: int
) -> tuple[int, int, int]:
    """Lets each of `count` active walkers test a block. Gives how many go on, how many found nodes, and their gaps.

    `subtrees` has a label or a weight for each slot, if the kind needs them.
    """
    if is_narrow(space, points):  # the compiler makes two loops of this
        return _round(space, True, kind, tree, points, subtrees, crew, count)
    return _round(space, False, kind, tree, points, subtrees, crew, count)


@inlined
def take_found(walker: Any) -> tuple[int, float]:
    """The slot and the gap of one more of the nodes that a walker has just `found`."""
    lanes = int(walker["found"])
    walker["found"] = lanes & (lanes - 1)
    return walker["block"] * 4 + first_of(lanes), walker["gaps"][np.uint64(first_of(lanes))]


@inlined
def find_nearest(space: Space, kind: int, tree: Tree, crew: Crew, count: int) -> int:
    """Walks for rows of the tree's own points. Leaves in `best` the nearest row found, and its gap in `bound`."""
    measured = set_out(space, tree, tree.points, crew, count)
    while count:
        count, finders, gaps = advance(space, kind, tree, tree.points, tree.gaps, crew, count)
        measured += gaps
        for w in crew.finders[:finders]:
            walker = crew.walkers[w]
            gaps_found = where(int(walker["found"]), of_block(walker["gaps"], 0), math.inf)
            walker["bound"] = least(gaps_found)
            slot = walker["block"] * 4 + first_of(equal(gaps_found, walker["bound"]))
            walker["best"] = node_at(tree.blocks, slot)["row"]
    return measured
