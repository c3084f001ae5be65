"""Farthest-first traversal and its local improvement, in whichever way suits the points.

A ball tree prunes the search for many centers in few dimensions, and matrix products serve in many dimensions.
"""

import math
from functools import cached_property

import numpy as np

from streamkit_clustering.arrays import CENTER, COUNT, Floats, Integers
from streamkit_clustering.k_center import covering
from streamkit_clustering.k_center.balls import Balls, Space
from streamkit_clustering.k_center.groups import make_groups

_FIRST = np.zeros(1, np.int64)
_WORTH_A_TREE = 256
"""For fewer centers, building a tree would take more distances than it saves."""
_SHORTLIST = 256
"""So many of the farthest balls compete for the next centers, before one matrix product updates all balls."""
_ROUNDS, _PYTHON_ROUNDS = 8, 2
_WORTHWHILE = 0.995
"""Improvement goes on while a round brings the radius below this share of what it was."""


class Traversal:
    """Searches for at most `most` centers among the centers of `balls`."""

    def __init__(self, space: Space, balls: Balls, most: int) -> None:
        self._space, self._radii, self._most = space, balls.radii, min(most, len(balls.radii))
        self._points = balls.links[:, CENTER].copy()
        self._costs = space.costs[self._points]

    def farthest_first(self, seeds: Integers = _FIRST, budget: float = math.inf) -> covering.Cover:
        """Takes the seeds, and then again and again the farthest ball that the budget allows."""
        if self._space.error and len(seeds) == 1 and budget == math.inf:
            return self._in_batches(seeds)
        return self._through_tree(seeds, self._most, budget)

    def improved(self, cover: covering.Cover, budget: float = math.inf) -> covering.Cover:
        """Moves each center to the middle of its balls and lets the balls choose again. The radius never grows."""
        space, points, before = self._space, self._points, math.inf
        for _ in range(_PYTHON_ROUNDS if space.compiled is None else _ROUNDS):
            centers, owners, distances = cover
            if not 0 < (radius := (distances + self._radii).max()) < before * _WORTHWHILE:
                break
            before, left = radius, budget - self._costs[centers].sum()
            covering.recenter(space.oracle, points, self._radii, cover, self._costs, left)
            if space.compiled and space.error:
                space.compiled.assign(points, points[centers], 0, owners, distances)
            else:
                cover = self._through_tree(centers, len(centers), -math.inf)
        return cover

    def cheapest_nearby(self, costs: Floats, reach: float) -> Integers:
        """Picks balls more than twice `reach` apart, up to one too many, and gives the cheapest near each."""
        return covering.cheapest_nearby(self._space.oracle, self._tree, self._points, costs, reach, self._most + 1)

    def _through_tree(self, seeds: Integers, most: int, budget: float) -> covering.Cover:
        oracle = self._space.oracle
        return covering.farthest_first(oracle, self._tree, self._points, self._radii, seeds, most, self._costs, budget)

    def _in_batches(self, new: Integers) -> covering.Cover:
        space, points, radii = self._space, self._points, self._radii
        assert space.compiled
        centers, owners, distances = new[:0], np.zeros(len(points), np.int64), np.full(len(points), np.inf)
        while len(new):
            space.compiled.assign(points, points[new], len(centers), owners, distances)
            centers = np.concatenate([centers, new])
            reaches = np.where(distances > 0, distances + radii, 0)
            floor = np.partition(reaches, -_SHORTLIST)[-_SHORTLIST] if len(points) > _SHORTLIST else 0.0
            listed = np.concatenate([np.flatnonzero(reaches > floor), np.flatnonzero(reaches == floor)])[:_SHORTLIST]
            chosen = np.empty(self._most - len(centers), np.int64)
            count = covering.next_farthest(
                space.oracle, points[listed], radii[listed], distances[listed], floor, chosen
            )
            new = listed[chosen[:count]]
        return centers, owners, distances

    @cached_property
    def _tree(self) -> covering.Tree:
        space, points, count = self._space, self._points, len(self._points)
        if self._most <= _WORTH_A_TREE:
            return np.arange(count), np.array([0, count]), points[:1].repeat(2), np.zeros(2)
        numbered = np.column_stack([points, np.arange(count), points])  # a ball's number travels as its count
        links, _, offsets, suffixes, starts = make_groups(space.oracle, numbered, np.zeros(count), space.costs)
        leaves = len(starts) - 1
        base = 1 << (leaves - 1).bit_length()
        pivots, extents = np.full(2 * base, -1), np.zeros(2 * base)
        pivots[base : base + leaves] = suffixes[starts[:-1], CENTER]
        extents[base : base + leaves] = [space.above(offset) for offset in offsets[starts[:-1]].tolist()]
        tree = links[:, COUNT].copy(), starts, pivots, extents
        covering.fill_nodes(space.oracle, tree, leaves)
        return tree
