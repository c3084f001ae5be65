"""The read-only walk that every search makes, in the form that suits the tree."""

from streamkit_neighbors.native import inlined
from streamkit_neighbors.space import Space
from streamkit_neighbors.tree import dive, sweep
from streamkit_neighbors.tree.blocks import Tree, by_tree, node_at
from streamkit_neighbors.tree.crew import Crew, take

set_out = by_tree(dive.set_out, sweep.set_out, inline=False)
"""Starts the first `count` walkers. Those that were given no slot first descend from the root.

Gives the number of gaps measured.
"""

advance = by_tree(dive.advance, sweep.advance)
"""Takes a round of `count` steps. Gives the number of steps in the next, of finds, and of gaps measured.

`subtrees` has a label or a weight for each slot, if the kind needs them. A bound of minus infinity ends a walk.
"""


@inlined
def find_nearest(space: Space, kind: int, tree: Tree, crew: Crew, count: int) -> int:
    """Walks for rows of the tree's own points. Leaves in `best` the nearest row found, and its gap in `bound`."""
    measured = set_out(space, tree, tree.points, crew, count)
    while count:
        count, finds, gaps = advance(space, kind, tree, tree.points, crew.gaps, crew, count)
        measured += gaps
        for at in range(finds):
            w, slot, apart = take(crew, at)
            walker = crew.walkers[w]
            walker["best"] += (node_at(tree.blocks, slot)["row"] - walker["best"]) * (apart <= walker["bound"])
            walker["bound"] = min(walker["bound"], apart)
    return measured
