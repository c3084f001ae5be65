"""What the two walks share.

A walker starts at a block near its point, so that its bound is tight early. It climbs from there to the root, and on
the way goes down wherever a subtree may matter. One walk alone would spend its time waiting, for memory and for wrongly
guessed branches. So a crew of walkers take turns: they test blocks without branching and ask for their next, and what
they found is dealt with after the round.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from streamkit_neighbors.asks import ABSENT
from streamkit_neighbors.native import Array, aligned, inlined
from streamkit_neighbors.space import Space
from streamkit_neighbors.tree.blocks import DELETED, USED, Tree, column, of_block
from streamkit_neighbors.tree.lanes import TOPS, above, equal

CREW = 32

ANY, OUTSIDERS, WEIGHED, COVERS, MARKED = range(5)
"""What a walk finds within its bound:

- Every node.
- Those in subtrees whose label is not the walker's `given`.
- Every node, but a subtree that lies wholly within the gap `given` only adds its weight to `tally`.
- Live nodes above the level `floor` that have the point within their level's radius. Once the bound is
  within the gap `given`, the walker need climb no further.
- Nodes above the level `floor` that `mark` was given with the value `given`.
"""

_WALKER = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "z", "bound", "given", "floor")),
        *((name, "i8") for name in ("block", "point", "tally", "best", "step")),
        # The rest is for wide trees.
        ("gaps", "f8", 4),  # to the lanes of the last `block` that it tested
        *((name, "i8") for name in ("found", "ways", "first")),  # lanes of that block
        ("apart", "f8"),
        ("top", "i8"),  # the next free place in its column of the stack
    ]
)
_STEP = np.dtype([("step", "i8"), ("apart", "f8"), ("rank", "f8")])
WALKER = 32
"""A step or a find has its walker's number from this bit on, above a slot."""
SLOT = (1 << WALKER) - 1

ROUNDS, CLIMBERS, KEPT = range(3)
"""The places in `Crew.tallies`: the rounds so far, the walkers that still climb, and the finds that are held over."""

_scratch = threading.local()


class Crew(NamedTuple):
    """Its long arrays take only as much memory as the walks reach into."""

    walkers: Array
    active: Array
    stack: Array
    """For wide trees."""
    steps: Array
    ways: Array
    """For narrow trees: what this round tests, and the slots that it leads to."""
    finds: Array
    gaps: Array
    """What the last round found, from `tallies[KEPT]` on."""
    tops: Array
    """For each walker, the least gaps that it has found, ascending."""
    tallies: Array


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
    walkers, active, stack = np.zeros(CREW, _WALKER), np.zeros(CREW, np.uint32), np.empty(size, _STEP)
    steps, ways, finds = (np.empty(length, np.int64) for length in (size, size, 4 * size))
    return Crew(
        walkers,
        active,
        stack,
        steps,
        ways,
        finds,
        np.empty(4 * size),
        aligned((CREW, TOPS), float),
        np.zeros(3, np.int64),
    )


@inlined
def enlist(crew: Crew, w: int, point: int, slot: int, bound: float, given: float) -> None:
    """Readies walker `w` for a point. `slot` is one near that point, or -1."""
    walker = crew.walkers[w]
    walker["point"], walker["block"], walker["bound"], walker["given"] = point, slot >> 2, bound, given
    walker["floor"], walker["tally"], walker["best"] = -1, 0, -1


@inlined
def take(crew: Crew, at: int) -> tuple[np.uint64, int, float]:
    """The walker, the slot and the gap of a find."""
    find = crew.finds[np.uint64(at)]
    return np.uint64(find >> WALKER), find & SLOT, crew.gaps[np.uint64(at)]


@inlined
def screen(kind: int, tree: Tree, subtrees: Array, walker: Any, block: int) -> tuple[int, int]:
    """The lanes whose nodes, and those whose subtrees, would matter if they were near enough."""
    nodes, given = above(column(tree.blocks, block, "state"), DELETED), walker["given"]
    ways = above(column(tree.blocks, block, "below"), 0.0)
    if kind == OUTSIDERS:
        labels = of_block(subtrees, block)
        others = ~(equal(labels, given) | equal(labels, ABSENT))
        nodes, ways = nodes & others, ways & others
    if kind >= COVERS:
        levels = column(tree.blocks, block, "level")
        nodes, ways = nodes & above(levels, walker["floor"]), ways & above(levels, walker["floor"] + 1)
    if kind == MARKED:
        marks = column(tree.blocks, block, "mark")
        nodes, ways = nodes & above(marks, given), ways & above(marks, given - 1)
    return nodes, ways
