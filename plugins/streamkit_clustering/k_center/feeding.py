"""The threshold rule, compiled: a ball joins a center within the threshold, or else becomes one.

A block is first cut into small groups of nearby balls. The triangle inequality then tells, from the distance between a
center and a group's head, which centers to try first, which to leave out, and which balls need no distance at all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit_clustering.k_center.balls import CENTER, CHEAPEST, COUNT
from streamkit_clustering.k_center.measure import Oracle, measure

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Table = tuple[Integers, Floats, Integers]
"""A row for each copy: the links and radii of its balls, and how many are in use."""

GROUP = 96
"""The most balls in a group."""
_DEEPEST = 16
_SORTED = 32
_REMEMBERED = 1024
_ROUNDING = 1e-11


class Groups(NamedTuple):
    """A block's balls, group after group, and in each group those that reach farthest from the head first."""

    links: Integers
    radii: Floats
    gaps: Floats
    """The distance from each ball's center to its group's head."""
    rests: Integers
    """The links of what each ball and those after it in its group make together. The center is the head."""
    starts: Integers


@kernel(inline="always")
def join(into: Integers, ball: int, links: Integers, other: int, costs: Floats) -> None:
    into[ball, COUNT] += links[other, COUNT]
    if costs[links[other, CHEAPEST]] < costs[into[ball, CHEAPEST]]:
        into[ball, CHEAPEST] = links[other, CHEAPEST]


@kernel
def _farthest(oracle: Oracle, origin: int, points: Integers, found: Floats, low: int, high: int) -> int:
    """Fills a range of `found` with the distances from `origin`, and gives the farthest point."""
    farthest = low
    for i in range(low, high):
        found[i] = measure(oracle, origin, points[i])
        if found[i] > found[farthest]:
            farthest = i
    return int(points[farthest])


@kernel
def make_groups(
    oracle: Oracle, links: Integers, radii: Floats, costs: Floats
) -> tuple[Integers, Floats, Floats, Integers, Integers]:
    """Halves the balls across their longest direction until the parts are small. Gives the fields of `Groups`."""
    count = len(radii)
    order, points, starts = np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    for i in range(count):
        order[i], points[i] = i, links[i, CENTER]
    near, far, gaps, new_radii = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    new_links, rests = np.empty((count, 3), np.int64), np.empty((count, 3), np.int64)
    groups, parts = 0, [(0, count, 0, points[0])]
    while parts:
        low, high, depth, end = parts.pop()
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
            if cut in (low, high) or depth >= _DEEPEST:
                cut = (low + high) // 2
            for start, stop in ((cut, high), (low, cut)):
                outmost = start
                for i in range(start, stop):
                    outmost = i if near[i] + far[i] > near[outmost] + far[outmost] else outmost
                parts.append((start, stop, depth + 1, points[outmost]))
            continue
        head = low
        for i in range(low, high):
            head = i if max(near[i], far[i]) < max(near[head], far[head]) else head
        _farthest(oracle, points[head], points, near, low, high)
        for i in range(low, high):
            ball, at = order[i], i
            while at > low and gaps[at - 1] + radii[order[at - 1]] < near[i] + radii[ball]:
                order[at], gaps[at] = order[at - 1], gaps[at - 1]
                at -= 1
            order[at], gaps[at] = ball, near[i]
        for i in range(high - 1, low - 1, -1):
            for field in range(3):
                new_links[i, field] = rests[i, field] = links[order[i], field]
            new_radii[i], rests[i, CENTER] = radii[order[i]], points[head]
            if i + 1 < high:
                join(rests, i, rests, i + 1, costs)
        groups += 1
        starts[groups] = high
    return new_links, new_radii, gaps, rests, starts[: groups + 1]


@kernel
def feed(
    oracle: Oracle,
    table: Table,
    first_row: int,
    thresholds: Floats,
    groups: tuple[Integers, Floats, Floats, Integers, Integers],
    start: int,
    costs: Floats,
    noise: float,
) -> Integers:
    """Feeds the balls from `start` on to the copies from `first_row` on. Gives where each failed, or -1."""
    all_links, all_radii, sizes = table
    links, radii, gaps, rests, starts = groups
    room = all_radii.shape[1]
    stops = np.full(len(thresholds), -1)
    # Copies share centers, so within a group each distance is remembered: from the head, and from each ball.
    seen_in, to_head, row_of = np.full(len(costs), -1), np.empty(len(costs)), np.empty(len(costs), np.int64)
    memory = np.empty((min(_REMEMBERED, room * len(thresholds)), GROUP))
    tries, try_gaps = np.empty(room, np.int64), np.empty(room)
    for group in range(len(starts) - 1):
        low, high, rows = max(start, starts[group]), starts[group + 1], 0
        if low >= high:
            continue
        head, widest = rests[low, CENTER], gaps[low] + radii[low]
        for copy in range(len(thresholds)):
            if stops[copy] >= 0:
                continue
            row, threshold, count, settled = first_row + copy, thresholds[copy], 0, 0
            own_links, own_radii = all_links[row], all_radii[row]
            for ball in range(sizes[row]):
                center = own_links[ball, CENTER]
                if seen_in[center] != group:
                    seen_in[center], to_head[center], row_of[center] = group, measure(oracle, head, center), -1
                if to_head[center] * (1 - _ROUNDING) <= (widest + threshold) * (1 + _ROUNDING) + noise:
                    tries[count], try_gaps[count] = ball, to_head[center]
                    count += 1
            for i in range(low, high):
                if settled and try_gaps[0] + gaps[i] + radii[i] <= own_radii[tries[0]]:
                    join(own_links, tries[0], rests, i, costs)
                    break
                best, nearest = -1, np.inf
                for t in range(count):
                    if t == settled < _SORTED:  # sorts only as far as some ball looks
                        least = t
                        for other in range(t + 1, count):
                            least = other if try_gaps[other] < try_gaps[least] else least
                        tries[t], tries[least] = tries[least], tries[t]
                        try_gaps[t], try_gaps[least] = try_gaps[least], try_gaps[t]
                        settled += 1
                    if abs(try_gaps[t] - gaps[i]) > threshold + (try_gaps[t] + gaps[i]) * _ROUNDING + noise:
                        continue
                    ball = tries[t]
                    center = own_links[ball, CENTER]
                    if row_of[center] < 0 and rows < len(memory):
                        row_of[center], rows = rows, rows + 1
                        for j in range(high - low):
                            memory[rows - 1, j] = -1.0
                    found = memory[row_of[center], i - low] if row_of[center] >= 0 else -1.0
                    if found < 0:
                        found = measure(oracle, links[i, CENTER], center)
                        if row_of[center] >= 0:
                            memory[row_of[center], i - low] = found
                    if found + radii[i] <= own_radii[ball]:
                        best, nearest = ball, found
                        break
                    if found <= threshold and found < nearest:
                        best, nearest = ball, found
                if best >= 0:
                    join(own_links, best, links, i, costs)
                    own_radii[best] = max(own_radii[best], nearest + radii[i])
                elif sizes[row] == room:
                    stops[copy] = i
                    break
                else:
                    ball, center = sizes[row], links[i, CENTER]
                    for field in range(3):
                        own_links[ball, field] = links[i, field]
                    own_radii[ball], tries[count], try_gaps[count] = radii[i], ball, gaps[i]
                    if seen_in[center] != group:
                        seen_in[center], to_head[center], row_of[center] = group, gaps[i], -1
                    sizes[row], count = ball + 1, count + 1
    return stops


@kernel
def regroup(oracle: Oracle, links: Integers, radii: Floats, threshold: float, costs: Floats) -> int:
    """Feeds a copy its own balls, in place. Gives how many are left."""
    kept = 0
    for old in range(len(radii)):
        best, nearest = -1, np.inf
        for ball in range(kept):
            found = measure(oracle, links[old, CENTER], links[ball, CENTER])
            if found <= threshold and found < nearest:
                best, nearest = ball, found
        if best >= 0:
            join(links, best, links, old, costs)
            radii[best] = max(radii[best], nearest + radii[old])
        else:
            for field in range(3):
                links[kept, field] = links[old, field]
            radii[kept], kept = radii[old], kept + 1
    return kept
