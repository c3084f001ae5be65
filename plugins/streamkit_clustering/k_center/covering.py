"""Compiled searches for centers among balls that are all at hand. Centers are given as numbers of balls."""

import numpy as np

from streamkit.api import kernel
from streamkit_clustering.arrays import FLOAT32_ERROR, Arrays, Floats, Integers
from streamkit_clustering.measure import Oracle, measure

Cover = tuple[Integers, Integers, Floats]
"""The centers; and for each ball, which of them is its nearest, and how far away."""

Tree = tuple[Integers, Integers, Integers, Floats]
"""A ball tree in the layout of a binary heap: node 1 is the root, and the second half of the nodes are leaves.

It has the numbers of the balls, leaf after leaf; where each leaf starts among them, and the end; each node's pivot,
which is a point, or -1 if the node is empty; and the radius around the pivot that holds the node's balls' centers.
"""

_TRIALS = 6
_ROUNDING, _NOISE = 1 + 4 * FLOAT32_ERROR, 1e-320


@kernel(_nrt=False)
def fill_nodes(oracle: Oracle, tree: Tree, leaves: int) -> None:
    """Gives the inner nodes their pivots and radii. The first `leaves` leaves have theirs, and the rest are empty."""
    _, _, pivots, extents = tree
    base = len(pivots) // 2
    for node in range(1, base):
        low, high = node, node + 1
        while low < base:
            low, high = 2 * low, 2 * high
        high = min(high, base + leaves)
        for leaf in range(low, high):
            pivots[node] = pivots[(low + high) // 2]
            extents[node] = max(extents[node], measure(oracle, pivots[node], pivots[leaf]) + extents[leaf])


@kernel(_nrt=False)
def _leaves_near(oracle: Oracle, tree: Tree, point: int, limits: Floats, least: float, found: Integers) -> int:
    """Lists the leaves that may hold a ball within `least` of `point`, or within the node's entry of `limits`."""
    _, _, pivots, extents = tree
    base, node, count = len(pivots) // 2, 1, 0
    while node:
        limit = (extents[node] + max(least, limits[node])) * _ROUNDING + _NOISE
        if pivots[node] >= 0 and (node == 1 or measure(oracle, point, pivots[node]) <= limit):
            if node < base:
                node *= 2
                continue
            found[count], count = node, count + 1
        while node & 1:
            node >>= 1
        node += node > 0
    return count


def farthest_first(
    oracle: Oracle,
    tree: Tree,
    points: Integers,
    radii: Floats,
    seeds: Integers,
    most: int,
    costs: Floats,
    budget: float,
) -> Cover:
    """Takes the seeds, and then again and again the farthest ball that the budget allows. Takes no place twice.

    Each node knows the largest distance of its balls from their centers, so a new center visits only the leaves in
    which it can win a ball. Each node also knows its farthest ball, so the next center is read off the root.
    """
    order, starts, pivots, _ = tree
    base, homes = len(pivots) // 2, np.empty(len(points), np.int64)
    homes[order] = np.repeat(np.arange(base, base + len(starts) - 1), np.diff(starts))
    centers, owners, distances = np.empty(most, np.int64), np.zeros(len(points), np.int64), np.full(len(points), np.inf)
    nodes = np.where(pivots >= 0, np.inf, 0.0), np.zeros(2 * base), np.full(2 * base, -1)
    scratch = *nodes, homes, np.empty(base, np.int64), np.empty(most), np.full(most, -1)
    count = _traverse(oracle, tree, points, radii, seeds, costs, budget, (centers, owners, distances), scratch)
    return centers[:count], owners, distances


@kernel(_nrt=False)
def _traverse(
    oracle: Oracle,
    tree: Tree,
    points: Integers,
    radii: Floats,
    seeds: Integers,
    costs: Floats,
    budget: float,
    cover: Cover,
    scratch: Arrays,
) -> int:
    """Fills `cover` for `farthest_first`, and returns the number of centers."""
    order, starts, base, (centers, owners, distances) = tree[0], tree[1], len(tree[2]) // 2, cover
    largest, reaches, farthest, homes, leaves, halfway, measured_for = scratch
    count = seed = 0
    while count < len(centers):
        chosen = seeds[seed] if seed < len(seeds) else farthest[1]
        if chosen < 0:
            break
        taken, seed = distances[chosen] > 0 and (seed < len(seeds) or costs[chosen] <= budget), seed + 1
        if taken:
            centers[count], budget = chosen, budget - costs[chosen]
        # A ball that has become too dear is not taken. Its leaf is visited to find the next farthest.
        point = points[chosen]
        leaves[0] = homes[chosen]
        for visit in range(_leaves_near(oracle, tree, point, largest, 0.0, leaves) if taken else 1):
            leaf = leaves[visit]
            largest[leaf], reaches[leaf], farthest[leaf] = 0.0, 0.0, -1
            for at in range(starts[leaf - base], starts[leaf - base + 1]):
                ball = order[at]
                owner = owners[ball]
                if taken and count and measured_for[owner] != count:
                    halfway[owner], measured_for[owner] = measure(oracle, point, points[centers[owner]]) / 2, count
                # A ball that is at most halfway from its center to the new one cannot be nearer to the new one.
                if taken and (not count or distances[ball] > halfway[owner]):
                    found = measure(oracle, point, points[ball])
                    if found < distances[ball]:
                        owners[ball], distances[ball] = count, found
                largest[leaf] = max(largest[leaf], distances[ball])
                if distances[ball] + radii[ball] > reaches[leaf] and distances[ball] > 0 and costs[ball] <= budget:
                    reaches[leaf], farthest[leaf] = distances[ball] + radii[ball], ball
            node = leaf // 2
            while node:
                child = 2 * node + (reaches[2 * node + 1] > reaches[2 * node])
                largest[node] = max(largest[2 * node], largest[2 * node + 1])
                reaches[node], farthest[node], node = reaches[child], farthest[child], node // 2
        count += taken
    return count


@kernel(_nrt=False)
def next_farthest(
    oracle: Oracle, points: Integers, radii: Floats, distances: Floats, floor: float, chosen: Integers
) -> int:
    """Goes on with farthest-first among some balls, while none that was left out, and reaches `floor`, could be next.

    Fills the start of `chosen`, and returns how many it chose. It overwrites `distances`.
    """
    for count in range(len(chosen)):
        best, reach = -1, 0.0
        for ball in range(len(points)):
            if count and distances[ball] > 0 and distances[ball] + radii[ball] >= floor:
                distances[ball] = min(distances[ball], measure(oracle, points[chosen[count - 1]], points[ball]))
            if distances[ball] > 0 and distances[ball] + radii[ball] > reach:
                best, reach = ball, distances[ball] + radii[ball]
        if best < 0 or reach < floor:
            return count
        chosen[count] = best
    return len(chosen)


def recenter(oracle: Oracle, points: Integers, radii: Floats, cover: Cover, costs: Floats, budget: float) -> None:
    """Moves each center to a ball of its own that holds the others in a smaller radius, if the `budget` left allows.

    Outlying members bound from below how well each member could do, so that few need to be tried.
    """
    scratch = np.argsort(cover[1], kind="stable"), np.zeros(len(points)), np.empty(len(points))
    _recenter(oracle, points, radii, cover, costs, budget, scratch)


@kernel(_nrt=False)
def _recenter(
    oracle: Oracle, points: Integers, radii: Floats, cover: Cover, costs: Floats, budget: float, scratch: Arrays
) -> None:
    (centers, owners, distances), (by_owner, bounds, trial), stop = cover, scratch, 0
    while stop < len(points):
        start, number = stop, owners[by_owner[stop]]
        while stop < len(points) and owners[by_owner[stop]] == number:
            stop += 1
        members, limit = by_owner[start:stop], budget + costs[centers[number]]
        radius, outlier = 0.0, members[0]
        for ball in members:
            if distances[ball] + radii[ball] > radius:
                radius, outlier = distances[ball] + radii[ball], ball
        for _ in range(_TRIALS):
            candidate, least = -1, radius
            for ball in members:
                if bounds[ball] < radius and costs[ball] <= limit:
                    bounds[ball] = max(bounds[ball], measure(oracle, points[outlier], points[ball]) + radii[outlier])
                    if bounds[ball] < least:
                        candidate, least = ball, bounds[ball]
            if candidate < 0:
                break
            reach = 0.0
            for ball in members:
                trial[ball] = measure(oracle, points[candidate], points[ball])
                if trial[ball] + radii[ball] > reach:
                    reach, outlier = trial[ball] + radii[ball], ball
            if reach < radius:
                centers[number], radius, budget = candidate, reach, limit - costs[candidate]
                for ball in members:
                    distances[ball] = trial[ball]


@kernel
def cheapest_nearby(oracle: Oracle, tree: Tree, points: Integers, costs: Floats, reach: float, most: int) -> Integers:
    """Picks up to `most` balls more than twice `reach` apart, and gives the cheapest ball within `reach` of each."""
    order, starts, pivots, _ = tree
    base, count = len(pivots) // 2, 0
    covered, cheapest = np.full(len(points), 0), np.empty(most, np.int64)
    leaves, no_limits = np.empty(base, np.int64), np.full(2 * base, 0.0)
    for picked, point in enumerate(points):
        if covered[picked] or count == most:
            continue
        best = picked
        for leaf in leaves[: _leaves_near(oracle, tree, point, no_limits, 2 * reach, leaves)]:
            for ball in order[starts[leaf - base] : starts[leaf - base + 1]]:
                if not covered[ball] or costs[ball] < costs[best]:
                    found = measure(oracle, point, points[ball])
                    covered[ball] |= found <= 2 * reach
                    best = ball if found <= reach and costs[ball] < costs[best] else best
        cheapest[count], count = best, count + 1
    return cheapest[:count]
