"""The read-only walk that every search makes, in the form that suits the tree."""

import numpy as np

from streamkit.distances.native import Array, entry, inlined
from streamkit.distances.simd import claim
from streamkit_neighbors.space import Space, in_threads, runnable
from streamkit_neighbors.tree import breadth_first, depth_first
from streamkit_neighbors.tree.blocks import RADII, TOP, Tree, by_tree, level_below, node_at
from streamkit_neighbors.tree.traversal import COVERS, WALKERS, Traversal, found_at, start_walker, traversal_for

SEEKER = np.dtype([*((name, "i8") for name in ("row", "slot", "level", "parent", "ceiling")), ("distance", "f8")])
"""A new point or an orphan, which needs a parent.

It has a `slot` to search from or else -1, and a `level`, which is -1 for a new point. `parent` is its nearest live
cover above that level, and `ceiling` the lowest level, from its own up, at which that cover can adopt it.
"""

begin = by_tree(depth_first.begin, breadth_first.begin, inline=False)
"""Starts the first `count` walkers. Those that were given no slot first descend from the root.

Returns the number of distances computed.
"""

advance = by_tree(depth_first.advance, breadth_first.advance)
"""Takes a round of `count` steps. Returns the number of steps in the next, of finds, and of distances computed.

`subtrees` has a label or a weight for each slot, if the kind needs them. A bound of minus infinity ends a walk.
"""


@inlined
def find_nearest(space: Space, kind: int, tree: Tree, traversal: Traversal, count: int) -> int:
    """Walks for rows of the tree's own points. Leaves in `best` the nearest row found, and its distance in `bound`."""
    measured = begin(space, tree, tree.points, traversal, count)
    while count:
        count, finds, distances = advance(space, kind, tree, tree.points, traversal.distances, traversal, count)
        measured += distances
        for at in range(finds):
            w, slot, apart = found_at(traversal, at)
            walker = traversal.walkers[w]
            walker["best"] += (node_at(tree.blocks, slot)["row"] - walker["best"]) * (apart <= walker["bound"])
            walker["bound"] = min(walker["bound"], apart)
    return measured


def find_covers(space: Space, tree: Tree, seekers: Array, nanoseconds: float) -> int:
    """Gives each of the `SEEKER`s its `parent`, the `distance` to that, and its `ceiling`."""
    find = runnable(_find_covers, space)
    return in_threads(space, nanoseconds, lambda cursor: find(space, tree, seekers, traversal_for(space, tree), cursor))


@entry
def _find_covers(space: Space, tree: Tree, seekers: Array, traversal: Traversal, cursor: Array) -> int:
    measured = 0
    at = claim(cursor, WALKERS)
    while at < len(seekers):
        count = min(WALKERS, len(seekers) - at)
        for w in range(count):
            seeker = seekers[at + w]
            start_walker(traversal, w, seeker["row"], seeker["slot"], np.inf, RADII[seeker["level"] + 1])
            traversal.walkers[w]["floor"] = seeker["level"]
        measured += find_nearest(space, COVERS, tree, traversal, count)
        for w in range(count):
            seeker, parent, apart = seekers[at + w], traversal.walkers[w]["best"], traversal.walkers[w]["bound"]
            seeker["parent"], seeker["distance"] = parent, apart
            seeker["ceiling"] = TOP if parent < 0 else max(seeker["level"], level_below(apart))
        at = claim(cursor, WALKERS)
    return measured
