"""Cuts a block into small groups of nearby balls, each with a *head* near its middle."""

import numpy as np

from streamkit.api import kernel
from streamkit_clustering.arrays import CENTER, CHEAPEST, COUNT, Arrays, Floats, Integers
from streamkit_clustering.measure import Oracle, measure

GROUP = 96
"""The most balls in a group."""
_DEEPEST = 32
"""Below this depth parts are halved by count, so that lopsided cuts cannot take quadratic time."""

Groups = tuple[Integers, Floats, Floats, Integers, Integers]
"""A block's balls, group after group, and in each group those that reach farthest from its head first.

- Their links, and their radii.
- Their offsets: the distance from each center to the head.
- Their suffixes: the links of what each ball and those after it in its group make together, with the head as center.
- The index at which each group starts, and the end.
"""


@kernel(_nrt=False, forceinline=True)
def join(into: Integers, ball: int, links: Integers, other: int, costs: Floats) -> None:
    """Adds the count of `links[other]` to `into[ball]`, which keeps the cheaper of their cheapest records."""
    into[ball, COUNT] += links[other, COUNT]
    if costs[links[other, CHEAPEST]] < costs[into[ball, CHEAPEST]]:
        into[ball, CHEAPEST] = links[other, CHEAPEST]


@kernel(_nrt=False)
def _farthest(oracle: Oracle, origin: int, points: Integers, found: Floats, low: int, high: int) -> int:
    """Fills a range of `found` with the distances from `origin`, and gives the farthest point."""
    farthest = low
    for i in range(low, high):
        found[i] = measure(oracle, origin, points[i])
        if found[i] > found[farthest]:
            farthest = i
    return int(points[farthest])


def make_groups(oracle: Oracle, links: Integers, radii: Floats, costs: Floats) -> Groups:
    """Halves the balls across their longest direction until the parts are small."""
    count = len(radii)
    order, (grouped, suffixes, parts) = np.arange(count), np.empty((3, count, 3), np.int64)
    starts, (near, far, offsets) = np.zeros(count + 1, np.int64), np.empty((3, count))
    parts[0] = count, 0, links[0, CENTER]
    scratch = order, links[:, CENTER].copy(), near, far, parts
    groups = _cut(oracle, links, radii, costs, scratch, (grouped, offsets, suffixes, starts))
    return grouped, radii[order], offsets, suffixes, starts[: groups + 1]


@kernel(_nrt=False)
def _cut(oracle: Oracle, links: Integers, radii: Floats, costs: Floats, scratch: Arrays, found: Arrays) -> int:
    """Fills the arrays of `found`, and returns the number of groups.

    The parts that wait are consecutive. Each has a row of `parts` at its start: its end, its depth and an outer point.
    """
    (order, points, near, far, parts), (grouped, offsets, suffixes, starts) = scratch, found
    groups = low = 0
    while low < len(radii):
        high, depth, end = parts[low, 0], parts[low, 1], parts[low, 2]
        _farthest(oracle, _farthest(oracle, end, points, near, low, high), points, far, low, high)
        if high - low > GROUP:
            mean, cut = 0.0, low
            for i in range(low, high):
                mean += (near[i] - far[i]) / (high - low)
            for i in range(low, high):
                if near[i] - far[i] < mean:
                    order[i], order[cut] = order[cut], order[i]
                    points[i], points[cut] = points[cut], points[i]
                    near[i], near[cut], far[i], far[cut] = near[cut], near[i], far[cut], far[i]
                    cut += 1
            if not low < cut < high or depth >= _DEEPEST:
                cut = (low + high) // 2
            for start, stop in ((cut, high), (low, cut)):
                outmost = start
                for i in range(start, stop):
                    outmost = i if near[i] + far[i] > near[outmost] + far[outmost] else outmost
                parts[start, 0], parts[start, 1], parts[start, 2] = stop, depth + 1, points[outmost]
            continue
        head = low
        for i in range(low, high):
            head = i if max(near[i], far[i]) < max(near[head], far[head]) else head
        _farthest(oracle, points[head], points, near, low, high)
        for i in range(low, high):
            ball, at = order[i], i
            while at > low and offsets[at - 1] + radii[order[at - 1]] < near[i] + radii[ball]:
                order[at], offsets[at] = order[at - 1], offsets[at - 1]
                at -= 1
            order[at], offsets[at] = ball, near[i]
        for i in range(high - 1, low - 1, -1):
            for field in range(3):
                grouped[i, field] = suffixes[i, field] = links[order[i], field]
            suffixes[i, CENTER] = points[head]
            if i + 1 < high:
                join(suffixes, i, suffixes, i + 1, costs)
        groups += 1
        starts[groups] = low = high
    return groups
