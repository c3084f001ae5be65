"""The threshold rule, compiled: a ball joins a center within the threshold, or else becomes one.

From the distance between a center and a group's head, the triangle inequality tells which centers to try first, which
to leave out, and which balls need no distance at all.
"""

from typing import NamedTuple

import numpy as np

from streamkit.api import kernel
from streamkit_clustering.k_center.balls import CENTER, Floats, Integers
from streamkit_clustering.k_center.groups import GROUP, Groups, join
from streamkit_clustering.k_center.measure import Oracle, measure

Table = tuple[Integers, Floats, Integers]
"""A row for each copy: the links and radii of its balls, and how many are in use."""

_REMEMBERED = 512
_FEWEST_BINS, _MOST_BINS = 16, 256
_ROUNDING = 1e-11
_UNKNOWN = -1


class Memo(NamedTuple):
    """Copies share centers, so what one has measured in the present group is kept for the others."""

    head: Integers
    """For each point: the head to which it was last measured. The next three hold only for that head's group."""
    to_head: Floats
    reach: Floats
    """The radius at which the point holds all of the group."""
    row: Integers
    """The point's row of `to_balls`."""
    to_balls: Floats
    rows_used: Integers


class Tries(NamedTuple):
    """A copy's balls that may take part of the present group, roughly in the order of their `gaps` to its head."""

    balls: Integers
    gaps: Floats
    bins: Integers


@kernel(_nrt=False, forceinline=True)
def _to_head(oracle: Oracle, memo: Memo, head: int, center: int) -> float:
    at = np.uint64(center)  # unsigned, which spares the check for an index from the end
    if memo.head[at] != head:
        memo.head[at], memo.to_head[at] = head, measure(oracle, head, center)
        memo.reach[at], memo.row[at] = _UNKNOWN, _UNKNOWN
    return float(memo.to_head[at])


@kernel(_nrt=False, forceinline=True)
def _to_ball(oracle: Oracle, memo: Memo, center: int, point: int, place: int) -> float:
    at = np.uint64(center)
    if memo.row[at] == _UNKNOWN:
        if memo.rows_used[0] == len(memo.to_balls):
            return measure(oracle, point, center)
        memo.row[at] = memo.rows_used[0]
        memo.rows_used[0] += 1
        for other in range(GROUP):
            memo.to_balls[memo.row[at], other] = _UNKNOWN
    cell = np.uint64(memo.row[at]), np.uint64(place)
    if memo.to_balls[cell] == _UNKNOWN:
        memo.to_balls[cell] = measure(oracle, point, center)
    return float(memo.to_balls[cell])


@kernel(_nrt=False)
def _reach(oracle: Oracle, memo: Memo, center: int, groups: Groups, low: int, high: int) -> float:
    links, radii, gaps, rests, _ = groups
    gap = _to_head(oracle, memo, rests[low, CENTER], center)
    if memo.reach[center] == _UNKNOWN:
        reach = 0.0
        for i in range(low, high):
            if gap + gaps[i] + radii[i] <= reach:
                break
            reach = max(reach, _to_ball(oracle, memo, center, links[i, CENTER], i - low) + radii[i])
        memo.reach[center] = reach
    return float(memo.reach[center])


@kernel(_nrt=False)
def _line_up(oracle: Oracle, memo: Memo, tries: Tries, links: Integers, head: int, limit: float) -> int:
    """Fills `tries`, by a counting sort, with the balls whose centers are within `limit` of the head."""
    bins, count = min(max(len(links), _FEWEST_BINS), _MOST_BINS), 0
    scale = min((bins - 1) / limit, 1e300) if limit < np.inf else 0.0
    for at in range(bins):
        tries.bins[at] = 0
    for ball in range(len(links)):
        gap = _to_head(oracle, memo, head, links[ball, CENTER])
        if gap <= limit:
            tries.bins[np.uint64(gap * scale)] += 1
    for at in range(bins):
        tries.bins[at], count = count, count + tries.bins[at]
    for ball in range(len(links)):
        gap = memo.to_head[links[ball, CENTER]]
        if gap <= limit:
            place = tries.bins[np.uint64(gap * scale)]
            tries.bins[np.uint64(gap * scale)] += 1
            tries.balls[place], tries.gaps[place] = ball, gap
    return count


@kernel(_nrt=False)
def _feed_group(
    oracle: Oracle,
    copy: tuple[Integers, Floats, int, float],
    group: tuple[Groups, int, int],
    costs: Floats,
    noise: float,
    scratch: tuple[Memo, Tries],
) -> tuple[int, int]:
    """Gives the copy's new number of balls, and the index at which it failed, or -1."""
    own_links, own_radii, size, threshold = copy
    (links, radii, gaps, rests, _), low, high = group
    memo, tries = scratch
    head = rests[low, CENTER]
    margin = threshold + (gaps[low] + radii[low] + threshold) * _ROUNDING + noise
    count = _line_up(oracle, memo, tries, own_links[:size], head, gaps[low] + radii[low] + margin)
    for i in range(low, high):
        point, gap, radius = links[i, CENTER], gaps[i], radii[i]
        if count and tries.gaps[0] + gap + radius <= own_radii[tries.balls[0]]:
            join(own_links, tries.balls[0], rests, i, costs)
            break
        # The first ball that holds this one as it is, or else the nearest within the threshold.
        best, nearest = -1, np.inf
        for t in range(count):
            if abs(tries.gaps[t] - gap) <= margin:
                ball = tries.balls[t]
                found = _to_ball(oracle, memo, own_links[np.uint64(ball), CENTER], point, i - low)
                if found + radius <= own_radii[np.uint64(ball)]:
                    best, nearest, ahead = ball, found, min(t, 1 + t // 8)  # it may well hold the next ones too
                    tries.balls[t], tries.balls[ahead] = tries.balls[ahead], tries.balls[t]
                    tries.gaps[t], tries.gaps[ahead] = tries.gaps[ahead], tries.gaps[t]
                    break
                if found <= threshold and found < nearest:
                    best, nearest = ball, found
        if best >= 0:
            join(own_links, best, links, i, costs)
            own_radii[best] = max(own_radii[best], nearest + radius)
        elif size == len(own_radii):
            return size, i
        else:
            for field in range(3):
                own_links[size, field] = links[i, field]
            own_radii[size], tries.balls[count], tries.gaps[count] = radius, size, _to_head(oracle, memo, head, point)
            size, count = size + 1, count + 1
    return size, -1


@kernel
def feed(
    oracle: Oracle,
    table: Table,
    first_row: int,
    thresholds: Floats,
    groups: Groups,
    start: int,
    costs: Floats,
    noise: float,
) -> Integers:
    """Feeds the balls from `start` on to the copies from `first_row` on. Gives where each failed, or -1."""
    links, radii, sizes = table
    rests, starts = groups[3:]
    points, room = len(costs), radii.shape[1]
    to_balls = np.empty((min(_REMEMBERED, room * len(thresholds)) if len(thresholds) > 1 else 0, GROUP))
    memo = Memo(np.full(points, -1), np.empty(points), np.empty(points), np.full(points, -1), to_balls, np.full(1, 0))
    scratch = memo, Tries(np.full(room, 0), np.empty(room), np.full(_MOST_BINS, 0))
    stops = np.full(len(thresholds), -1)
    for group in range(len(starts) - 1):
        low, high, memo.rows_used[0] = max(start, starts[group]), starts[group + 1], 0
        for number in range(len(thresholds) if low < high else 0):
            row, threshold = first_row + number, thresholds[number]
            if stops[number] >= 0:
                continue
            if sizes[row] == 1:  # as most copies have, and then mostly the same one
                reach = _reach(oracle, memo, links[row, 0, CENTER], groups, low, high)
                if reach <= threshold:
                    join(links[row], 0, rests, low, costs)
                    radii[row, 0] = max(radii[row, 0], reach)
                    continue
            copy = links[row], radii[row], sizes[row], threshold
            sizes[row], stops[number] = _feed_group(oracle, copy, (groups, low, high), costs, noise, scratch)
    return stops


@kernel(_nrt=False)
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
