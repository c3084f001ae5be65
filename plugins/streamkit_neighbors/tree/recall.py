"""Points are often queried and then inserted. Their nearest cover is then most likely among the answers."""

from typing import NamedTuple

import numpy as np

from streamkit_neighbors.native import Array, entry, inlined, int64, prefetch
from streamkit_neighbors.space import NO_SQUARE, SHRINK, Space, fetch_point, gap
from streamkit_neighbors.tree.blocks import RADII, Tree, node_of, slot_of
from streamkit_neighbors.tree.conflicts import Group
from streamkit_neighbors.tree.crew import CREW
from streamkit_neighbors.tree.insert import locate, plan_under
from streamkit_neighbors.tree.nodes import fetch_node

_LIKELY = 3
"""So many of a point's answers are asked of memory ahead."""


class Answers(NamedTuple):
    points: Array
    rows: Array
    """For each point, its nearest rows in order."""


def recall(space: Space, tree: Tree, batch: Group, nearest: Array, nanoseconds_each: float) -> tuple[bool, int]:
    """Locates a whole batch. Says whether it can go in as one group, and gives the gaps measured.

    It can if few of its points share a cover, since conflicts are then few too. That holds only in a narrow tree:
    in many dimensions, points that each have a cover of their own can all be near each other.
    """
    left = np.empty(len(nearest), np.int64)
    count, measured = _cover_all(space, tree, batch, nearest, left)
    if count:
        places = np.full(count, -1, np.int32)
        measured += locate(space, tree, batch._replace(rows=left[:count]), places, count * nanoseconds_each)
    return _pairs_of_siblings(batch.plans, np.zeros(2 << len(left).bit_length(), np.int32)) <= len(left), measured


@inlined
def _cover(space: Space, tree: Tree, row: int, nearest: Array) -> tuple[int, float, int]:
    """The nearest cover, its gap, and the gaps measured. -1 unless a later answer proves that no row is nearer."""
    best, least = int64(-1), np.inf
    for at, other in enumerate(nearest):
        apart = gap(space, tree.points, row, tree.points, other)
        if apart * SHRINK > least + NO_SQUARE:
            return best, least, at + 1
        if slot_of(tree, other) >= 0 and apart < least and apart <= RADII[node_of(tree, other)["level"]]:
            best, least = other, apart
    return int64(-1), least, len(nearest)


@entry
def _cover_all(space: Space, tree: Tree, batch: Group, nearest: Array, left: Array) -> tuple[int, int]:
    """Lists in `left` the rows that still need a search. Gives their number, and that of the gaps measured."""
    count = measured = 0
    for start in range(0, len(nearest), CREW):
        some = range(start, min(start + CREW, len(nearest)))
        for at in some:
            for other in nearest[at, :_LIKELY]:
                prefetch(tree.links, other, 0)
                fetch_point(tree.points, other)
        for at in some:
            for other in nearest[at, : _LIKELY - 1]:
                fetch_node(tree, other)
        for at in some:
            parent, apart, gaps = _cover(space, tree, batch.first + at, nearest[at])
            plan_under(batch.plans[at], parent, apart)
            left[count] = batch.first + at
            count, measured = count + (parent < 0), measured + gaps
    return count, measured


@entry
def _pairs_of_siblings(plans: Array, counts: Array) -> int:
    """Or more: parents that are equal modulo the length of `counts`, a power of two, count as one."""
    pairs = 0
    for plan in plans:
        if plan["gap"]:
            bucket = plan["parent"] & len(counts) - 1
            pairs += counts[bucket]
            counts[bucket] += 1
    return pairs
