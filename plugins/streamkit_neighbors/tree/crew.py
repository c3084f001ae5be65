"""What the two walks share.

A walker starts at a block near its point, so that its bound is tight early. It goes from there to the root, and on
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
from streamkit_neighbors.tree.blocks import DELETED, USED, NarrowTree, Tree, column, of_block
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
        *((name, "i8") for name in ("block", "point", "tally", "best")),
        ("top", "i8"),  # the next free place in its stack or trail
        # The rest is for wide trees.
        ("gaps", "f8", 4),  # to the lanes of the last `block` that it tested
        *((name, "i8") for name in ("found", "ways", "first")),  # lanes of that block
        ("apart", "f8"),
        ("step", "i8"),
    ]
)
_STEP = np.dtype([("step", "i8"), ("apart", "f8"), ("rank", "f8")])
WALKER = 32
"""A step or a find has its walker's number from this bit on, above a slot."""
SLOT = (1 << WALKER) - 1

ROUNDS, CLIMBERS, RETRACERS, KEPT = range(4)
"""The places in `Crew.tallies`: the rounds so far, the walkers that still climb, those that still retrace their trail,
and the finds that are held over.
"""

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
    trail: Array
    nears: Array
    """For narrow trees: the steps of each walker's descent, and the squared gap to the nearest lane that each left."""
    finds: Array
    gaps: Array
    """What the last round found, from `tallies[KEPT]` on."""
    tops: Array
    """For each walker, the least gaps that it has found, ascending."""
    tallies: Array


def crew_for(space: Space, tree: Tree) -> Crew:
    """One thread's."""
    size, kind = CREW * (int(tree.head[USED]) + 8), type(tree)
    if callable(space):  # the function might itself search a tree
        return _new_crew(kind, size)
    crew: Crew | None = getattr(_scratch, kind.__name__, None)
    if crew is None or len(crew.finds) < 4 * size:
        crew = _new_crew(kind, size + size // 2)
        setattr(_scratch, kind.__name__, crew)
    return crew


def _new_crew(kind: type[Tree], size: int) -> Crew:
    wide, narrow = (0, size) if kind is NarrowTree else (size, 0)
    return Crew(
        walkers=np.zeros(CREW, _WALKER),
        active=np.zeros(CREW, np.uint32),
        stack=np.empty(wide, _STEP),
        steps=np.empty(narrow, np.int64),
        ways=np.empty(narrow, np.int64),
        trail=np.empty(narrow, np.int64),
        nears=np.empty(narrow),
        finds=np.empty(4 * size, np.int64),
        gaps=np.empty(4 * size),
        tops=aligned((CREW, TOPS), float),
        tallies=np.zeros(4, np.int64),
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
