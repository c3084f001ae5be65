"""Finds the pairs of a group that lie within the radius of the lower of their levels, and so cannot both keep it."""

from typing import NamedTuple

import numpy as np

from streamkit.distances.native import Array, entry, inlined
from streamkit.distances.simd import at_most, claim, first_of, magnitude
from streamkit_neighbors.space import Space, in_threads, reduced_in_3d, runnable
from streamkit_neighbors.tree.blocks import ALL, MARK, RADII, BoxTree, Tree, node_at, of_block, slot_of
from streamkit_neighbors.tree.nodes import mark, new_mark
from streamkit_neighbors.tree.traversal import MARKED, WALKERS, Traversal, found_at, start_walker, traversal_for
from streamkit_neighbors.tree.walk import advance, begin

_CONFLICT = np.dtype([("a", "i8"), ("b", "i8"), ("distance", "f8")])
_STRIP = 256
"""With more points than this in the average strip, the tree is quicker."""
_SHARE = 256
"""The points that a thread compares at a time."""


class Group(NamedTuple):
    """The rows of a batch that go into the tree together."""

    rows: Array
    plans: Array
    """The plans of the whole batch, which begins at the row `first`."""
    first: int


class _Found(NamedTuple):
    """The conflicts that the threads have listed."""

    pairs: Array
    size: Array
    """The count goes on when `pairs` is full."""


class _Strips(NamedTuple):
    """A group's low-dimensional points, sorted by their first coordinate."""

    points: Array
    firsts: Array
    lasts: Array
    """The points' first and last coordinates, padded with infinities."""
    allowance: Array
    """The number of pairs that may still be compared, before the strips count as crowded."""


def find_conflicts(space: Space, tree: Tree, group: Group, nanoseconds: float) -> tuple[Array, int]:
    """Returns the conflicts of a group that is attached as planned, and the number of distances computed."""
    measured, room, by_strips = 0, 4 * len(group.rows) + 512, isinstance(tree, BoxTree)
    while True:
        found = _Found(np.empty(room, _CONFLICT), np.zeros(1, np.int64))
        distances = (
            _by_strips(space, tree, group, found) if by_strips else _by_tree(space, tree, group, found, nanoseconds)
        )
        if distances < 0:
            by_strips = False
            continue
        measured, room = measured + distances, int(found.size[0])
        if room <= len(found.pairs):
            return found.pairs[:room], measured


@inlined
def _list(found: _Found, a: int, b: int, apart: float) -> None:
    place = claim(found.size, 1)
    if place < len(found.pairs):
        found.pairs[place]["a"], found.pairs[place]["b"], found.pairs[place]["distance"] = a, b, apart


def _by_strips(space: Space, tree: Tree, group: Group, found: _Found) -> int:
    """Sorts the points along one axis, so that each meets only a strip of others. Returns -1 for crowded strips."""
    rows = group.rows.take(tree.points[:, 0][group.rows].argsort())
    points, ends = tree.points.take(rows, axis=0), np.full((2, len(rows) + 4), np.inf)
    ends[0, :-4], ends[1, :-4] = points[:, 0], points[:, -1]
    strips = _Strips(points, ends[0], ends[1], np.array([_STRIP * len(rows)]))
    group = group._replace(rows=rows)
    measured = in_threads(space, len(rows) ** 1.5 / 2, lambda cursor: _scan_strips(space, strips, group, found, cursor))
    return -1 if strips.allowance[0] < 0 else measured


@entry
def _scan_strips(space: Space, strips: _Strips, group: Group, found: _Found, cursor: Array) -> int:
    (points, firsts, lasts, allowance), measured = strips, 0
    start = claim(cursor, _SHARE)
    while start < len(points):
        met = 0
        for a in range(start, min(start + _SHARE, len(points))):
            plan = group.plans[group.rows[a] - group.first]
            radius, four, in_strip = RADII[plan["level"]], a >> 2, ALL * (plan["distance"] > 0)
            while in_strip == ALL and 4 * four < len(points):
                in_strip = at_most(of_block(firsts, four) - firsts[a], radius)
                lanes = in_strip & at_most(magnitude(of_block(lasts, four) - lasts[a]), radius)
                while lanes:
                    b, lanes = 4 * four + first_of(lanes), lanes & lanes - 1
                    if a < b < len(points):
                        other = group.plans[group.rows[b] - group.first]
                        apart = reduced_in_3d(space, points, a, points, b)
                        measured += 1
                        if other["distance"] and apart <= min(radius, RADII[other["level"]]):
                            _list(found, group.rows[a], group.rows[b], apart)
                four, met = four + 1, met + 4
        if claim(allowance, -met) < met:
            break
        start = claim(cursor, _SHARE)
    return measured


def _by_tree(space: Space, tree: Tree, group: Group, found: _Found, nanoseconds: float) -> int:
    runnable(_mark_all, space)(tree, group)
    search = runnable(_search, space)
    return in_threads(
        space, nanoseconds, lambda cursor: search(space, tree, group, found, traversal_for(space, tree), cursor)
    )


@entry
def _mark_all(tree: Tree, group: Group) -> None:
    value = new_mark(tree)
    for row in group.rows:
        if group.plans[row - group.first]["distance"]:
            mark(tree, slot_of(tree, row), value)


@entry
def _search(space: Space, tree: Tree, group: Group, found: _Found, traversal: Traversal, cursor: Array) -> int:
    measured, value = 0, float(tree.head[MARK])
    at = claim(cursor, WALKERS)
    while at < len(group.rows):
        steps = 0
        for row in group.rows[at : at + WALKERS]:
            plan = group.plans[row - group.first]
            if plan["distance"]:
                start_walker(traversal, steps, row, slot_of(tree, row), RADII[plan["level"]], value)
                traversal.walkers[steps]["floor"] = plan["level"] - 1
                steps += 1
        measured += begin(space, tree, tree.points, traversal, steps)
        while steps:
            steps, finds, distances = advance(space, MARKED, tree, tree.points, traversal.distances, traversal, steps)
            measured += distances
            for find in range(finds):
                w, slot, apart = found_at(traversal, find)
                walker, other = traversal.walkers[w], node_at(tree.blocks, slot)
                if other["level"] > walker["floor"] + 1 or other["row"] < walker["point"]:  # Each pair is listed once.
                    _list(found, walker["point"], other["row"], apart)
        at = claim(cursor, WALKERS)
    return measured
