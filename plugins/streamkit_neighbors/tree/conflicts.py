"""Finds the pairs of a group that lie within the radius of the lower of their levels, and so cannot both keep it."""

from typing import NamedTuple

import numpy as np

from streamkit_neighbors.native import Array, claim, entry, inlined
from streamkit_neighbors.space import Space, gap, runnable
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.blocks import MARK, RADII, NarrowTree, Tree, node_at, of_block, slot_of
from streamkit_neighbors.tree.crew import CREW, MARKED, Crew, crew_for, enlist, take
from streamkit_neighbors.tree.lanes import ALL, at_most, first_of, magnitude
from streamkit_neighbors.tree.nodes import mark, new_mark
from streamkit_neighbors.tree.walk import advance, set_out

_CONFLICT = np.dtype([("a", "i8"), ("b", "i8"), ("gap", "f8")])
_STRIP = 256
"""With more points than this in the average strip, the tree is quicker."""
_SHARE = 256
"""The points that a thread sweeps at a time."""


class Group(NamedTuple):
    rows: Array
    plans: Array
    """Those of the whole batch, which begins at the row `first`."""
    first: int


class _Found(NamedTuple):
    pairs: Array
    size: Array
    """Counts on when there is no more room."""


class _Strips(NamedTuple):
    points: Array
    """Sorted by their first coordinate."""
    firsts: Array
    lasts: Array
    """Two of their coordinates, with infinities behind."""
    allowance: Array
    """How many more pairs may meet."""


def find_conflicts(space: Space, tree: Tree, group: Group, nanoseconds: float) -> tuple[Array, int]:
    """Takes a group that is attached as it wishes. Also gives the gaps measured."""
    measured, room, by_strips = 0, 4 * len(group.rows) + 512, isinstance(tree, NarrowTree)
    while True:
        found = _Found(np.empty(room, _CONFLICT), np.zeros(1, np.int64))
        gaps = _by_strips(space, tree, group, found) if by_strips else _by_tree(space, tree, group, found, nanoseconds)
        if gaps < 0:
            by_strips = False
            continue
        measured, room = measured + gaps, int(found.size[0])
        if room <= len(found.pairs):
            return found.pairs[:room], measured


@inlined
def _list(found: _Found, a: int, b: int, apart: float) -> None:
    place = claim(found.size, 1)
    if place < len(found.pairs):
        found.pairs[place]["a"], found.pairs[place]["b"], found.pairs[place]["gap"] = a, b, apart


def _by_strips(space: Space, tree: Tree, group: Group, found: _Found) -> int:
    """Sorts narrow points along one axis, so that each meets only a strip of others. -1 if the strips are crowded."""
    rows = group.rows.take(tree.points[:, 0][group.rows].argsort())
    points, ends = tree.points.take(rows, axis=0), np.full((2, len(rows) + 4), np.inf)
    ends[0, :-4], ends[1, :-4] = points[:, 0], points[:, -1]
    strips = _Strips(points, ends[0], ends[1], np.array([_STRIP * len(rows)]))
    group = group._replace(rows=rows)
    measured = spread(space, len(rows) ** 1.5 / 2, lambda cursor: _sweep(space, strips, group, found, cursor))
    return -1 if strips.allowance[0] < 0 else measured


@entry
def _sweep(space: Space, strips: _Strips, group: Group, found: _Found, cursor: Array) -> int:
    (points, firsts, lasts, allowance), measured = strips, 0
    start = claim(cursor, _SHARE)
    while start < len(points):
        met = 0
        for a in range(start, min(start + _SHARE, len(points))):
            plan = group.plans[group.rows[a] - group.first]
            radius, four, in_strip = RADII[plan["level"]], a >> 2, ALL * (plan["gap"] > 0)
            while in_strip == ALL and 4 * four < len(points):
                in_strip = at_most(of_block(firsts, four) - firsts[a], radius)
                lanes = in_strip & at_most(magnitude(of_block(lasts, four) - lasts[a]), radius)
                while lanes:
                    b, lanes = 4 * four + first_of(lanes), lanes & lanes - 1
                    if a < b < len(points):
                        other, apart = group.plans[group.rows[b] - group.first], gap(space, points, a, points, b)
                        measured += 1
                        if other["gap"] and apart <= min(radius, RADII[other["level"]]):
                            _list(found, group.rows[a], group.rows[b], apart)
                four, met = four + 1, met + 4
        if claim(allowance, -met) < met:
            break
        start = claim(cursor, _SHARE)
    return measured


def _by_tree(space: Space, tree: Tree, group: Group, found: _Found, nanoseconds: float) -> int:
    runnable(_mark_all, space)(tree, group)
    search = runnable(_search, space)
    return spread(space, nanoseconds, lambda cursor: search(space, tree, group, found, crew_for(space, tree), cursor))


@entry
def _mark_all(tree: Tree, group: Group) -> None:
    value = new_mark(tree)
    for row in group.rows:
        if group.plans[row - group.first]["gap"]:
            mark(tree, slot_of(tree, row), value)


@entry
def _search(space: Space, tree: Tree, group: Group, found: _Found, crew: Crew, cursor: Array) -> int:
    measured, value = 0, float(tree.head[MARK])
    at = claim(cursor, CREW)
    while at < len(group.rows):
        steps = 0
        for row in group.rows[at : at + CREW]:
            plan = group.plans[row - group.first]
            if plan["gap"]:
                enlist(crew, steps, row, slot_of(tree, row), RADII[plan["level"]], value)
                crew.walkers[steps]["floor"] = plan["level"] - 1
                steps += 1
        measured += set_out(space, tree, tree.points, crew, steps)
        while steps:
            steps, finds, gaps = advance(space, MARKED, tree, tree.points, crew.gaps, crew, steps)
            measured += gaps
            for find in range(finds):
                w, slot, apart = take(crew, find)
                walker, other = crew.walkers[w], node_at(tree.blocks, slot)
                if other["level"] > walker["floor"] + 1 or other["row"] < walker["point"]:  # or the other one lists it
                    _list(found, walker["point"], other["row"], apart)
        at = claim(cursor, CREW)
    return measured
