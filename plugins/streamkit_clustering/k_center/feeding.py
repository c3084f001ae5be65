"""The threshold rule, compiled: a ball joins a center within the threshold, or else becomes one.

From the distance between a center and a group's head, the triangle inequality tells which centers to try first, which
to leave out, and which balls need no distance at all.
"""

import math
from typing import NamedTuple

import numpy as np

from streamkit.api import kernel
from streamkit_clustering.arrays import CENTER, FLOAT32_ERROR, Floats, Integers, Table
from streamkit_clustering.k_center.groups import GROUP, Groups, join
from streamkit_clustering.measure import Oracle, measure

_CACHED_ROWS = 512
_FEWEST_BINS, _MOST_BINS = 16, 256
_ROUNDING = 4 * FLOAT32_ERROR
"""The relative margin with which the triangle inequality rules a center out."""
_FEW_CENTERS = 256
"""A copy with room for more first shortlists the centers that are near a whole run of groups."""
_UNKNOWN = -1


class Cache(NamedTuple):
    """A cache of the present group's distances. Copies share centers, so what one has measured serves the others."""

    head: Integers
    """For each point: the head to which it was last measured. The next three hold only for that head's group."""
    to_head: Floats
    reach: Floats
    """The radius at which the point holds all of the group."""
    row: Integers
    """The point's row of `to_balls`."""
    to_balls: Floats
    rows_used: Integers


class Candidates(NamedTuple):
    """A copy's balls that may absorb some of the present group, roughly sorted by their `offsets` from its head."""

    balls: Integers
    offsets: Floats
    bins: Integers


@kernel(_nrt=False, forceinline=True)
def _to_head(oracle: Oracle, cache: Cache, head: int, center: int) -> float:
    at = np.uint64(center)  # unsigned, which spares the check for an index from the end
    if cache.head[at] != head:
        cache.head[at], cache.to_head[at] = head, measure(oracle, head, center)
        cache.reach[at], cache.row[at] = _UNKNOWN, _UNKNOWN
    return float(cache.to_head[at])


@kernel(_nrt=False, forceinline=True)
def _to_ball(oracle: Oracle, cache: Cache, center: int, point: int, place: int) -> float:
    at = np.uint64(center)
    if cache.row[at] == _UNKNOWN:
        if cache.rows_used[0] == len(cache.to_balls):
            return measure(oracle, point, center)
        cache.row[at] = cache.rows_used[0]
        cache.rows_used[0] += 1
        for other in range(GROUP):
            cache.to_balls[cache.row[at], other] = _UNKNOWN
    cell = np.uint64(cache.row[at]), np.uint64(place)
    if cache.to_balls[cell] == _UNKNOWN:
        cache.to_balls[cell] = measure(oracle, point, center)
    return float(cache.to_balls[cell])


@kernel(_nrt=False)
def _covering_radius(oracle: Oracle, cache: Cache, center: int, groups: Groups, low: int, high: int) -> float:
    links, radii, offsets, suffixes, _ = groups
    offset = _to_head(oracle, cache, suffixes[low, CENTER], center)
    if cache.reach[center] == _UNKNOWN:
        reach = 0.0
        for i in range(low, high):
            if offset + offsets[i] + radii[i] <= reach:
                break
            reach = max(reach, _to_ball(oracle, cache, center, links[i, CENTER], i - low) + radii[i])
        cache.reach[center] = reach
    return float(cache.reach[center])


@kernel(_nrt=False)
def _list_candidates(
    oracle: Oracle, cache: Cache, candidates: Candidates, links: Integers, near: Integers, head: int, limit: float
) -> int:
    """Fills `candidates`, by a counting sort, with the `near` balls whose centers are within `limit` of the head."""
    bins, count = min(max(len(near), _FEWEST_BINS), _MOST_BINS), 0
    scale = min((bins - 1) / limit, 1e300) if limit < np.inf else 0.0
    for at in range(bins):
        candidates.bins[at] = 0
    for ball in near:
        offset = _to_head(oracle, cache, head, links[ball, CENTER])
        if offset <= limit:
            candidates.bins[np.uint64(offset * scale)] += 1
    for at in range(bins):
        candidates.bins[at], count = count, count + candidates.bins[at]
    for ball in near:
        offset = cache.to_head[links[ball, CENTER]]
        if offset <= limit:
            place = candidates.bins[np.uint64(offset * scale)]
            candidates.bins[np.uint64(offset * scale)] += 1
            candidates.balls[place], candidates.offsets[place] = ball, offset
    return count


@kernel(_nrt=False)
def _feed_group(
    oracle: Oracle,
    copy: tuple[Integers, Floats, int, float],
    group: tuple[Groups, int, int],
    near: Integers,
    costs: Floats,
    noise: float,
    scratch: tuple[Cache, Candidates],
) -> tuple[int, int]:
    """Gives the copy's new number of balls, and the index at which it failed, or -1."""
    own_links, own_radii, size, threshold = copy
    (links, radii, offsets, suffixes, _), low, high = group
    cache, candidates = scratch
    head = suffixes[low, CENTER]
    margin = threshold + (offsets[low] + radii[low] + threshold) * _ROUNDING + noise
    count = _list_candidates(oracle, cache, candidates, own_links, near, head, offsets[low] + radii[low] + margin)
    for i in range(low, high):
        point, offset, radius = links[i, CENTER], offsets[i], radii[i]
        if count and candidates.offsets[0] + offset + radius <= own_radii[candidates.balls[0]]:
            join(own_links, candidates.balls[0], suffixes, i, costs)
            break
        # The first ball that holds this one as it is, or else the nearest within the threshold.
        best, nearest = -1, np.inf
        for t in range(count):
            if abs(candidates.offsets[t] - offset) <= margin:
                ball = candidates.balls[t]
                found = _to_ball(oracle, cache, own_links[np.uint64(ball), CENTER], point, i - low)
                if found + radius <= own_radii[np.uint64(ball)]:
                    best, nearest, ahead = ball, found, min(t, 1 + t // 8)  # it may well hold the next ones too
                    candidates.balls[t], candidates.balls[ahead] = candidates.balls[ahead], candidates.balls[t]
                    candidates.offsets[t], candidates.offsets[ahead] = candidates.offsets[ahead], candidates.offsets[t]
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
            own_radii[size], candidates.balls[count], candidates.offsets[count] = (
                radius,
                size,
                _to_head(oracle, cache, head, point),
            )
            size, count = size + 1, count + 1
    return size, -1


@kernel(_nrt=False)
def _extent(oracle: Oracle, groups: Groups, pivot: int, starts: Integers) -> float:
    """The radius around `pivot` that holds the groups which begin at `starts`."""
    _, radii, offsets, suffixes, _ = groups
    extent = 0.0
    for start in starts:
        extent = max(extent, measure(oracle, pivot, suffixes[start, CENTER]) + offsets[start] + radii[start])
    return extent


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
    points, copies, room = len(costs), len(thresholds), table[1].shape[1]
    to_balls = np.empty((min(_CACHED_ROWS, room * copies) if copies > 1 else 0, GROUP))
    cache = Cache(np.full(points, -1), np.empty(points), np.empty(points), np.full(points, -1), to_balls, np.full(1, 0))
    scratch = cache, Candidates(np.zeros(room, np.int64), np.empty(room), np.zeros(_MOST_BINS, np.int64))
    shortlists, stops = (np.empty((copies, room), np.int64), np.zeros(copies, np.int64)), np.full(copies, -1)
    _feed(oracle, (table, first_row, thresholds, stops), groups, start, costs, noise, scratch, shortlists)
    return stops


@kernel(_nrt=False)
def _feed(
    oracle: Oracle,
    copies: tuple[Table, int, Floats, Integers],
    groups: Groups,
    start: int,
    costs: Floats,
    noise: float,
    scratch: tuple[Cache, Candidates],
    nearby: tuple[Integers, Integers],
) -> None:
    """`nearby` has room for each copy's shortlist of the balls near the present run of groups, and for its length."""
    (links, radii, sizes), first_row, thresholds, stops = copies
    suffixes, starts, cache, (shortlists, listed) = groups[3], groups[4], scratch[0], nearby
    run_end, run_length = 0, int(math.sqrt(len(starts))) if radii.shape[1] > _FEW_CENTERS else len(starts)
    for group in range(len(starts) - 1):
        low, high, cache.rows_used[0] = max(start, starts[group]), starts[group + 1], 0
        if low < high and group >= run_end:
            run_end = min(group + run_length, len(starts) - 1)
            pivot, extent = suffixes[starts[(group + run_end) // 2], CENTER], np.inf
            if run_length < len(starts) - 1:
                extent = _extent(oracle, groups, pivot, starts[group:run_end])
            for number in range(len(thresholds)):
                row, limit = first_row + number, (extent + thresholds[number]) * (1 + 4 * _ROUNDING) + 2 * noise
                listed[number] = 0
                for ball in range(sizes[row] if stops[number] < 0 else 0):
                    if limit == np.inf or _to_head(oracle, cache, pivot, links[row, ball, CENTER]) <= limit:
                        shortlists[number, listed[number]] = ball
                        listed[number] += 1
        for number in range(len(thresholds) if low < high else 0):
            row, threshold = first_row + number, thresholds[number]
            if stops[number] >= 0:
                continue
            if sizes[row] == 1:  # as most copies have, and then mostly the same one
                reach = _covering_radius(oracle, cache, links[row, 0, CENTER], groups, low, high)
                if reach <= threshold:
                    join(links[row], 0, suffixes, low, costs)
                    radii[row, 0] = max(radii[row, 0], reach)
                    continue
            copy = links[row], radii[row], sizes[row], threshold
            near = shortlists[number, : listed[number]]
            size, stops[number] = _feed_group(oracle, copy, (groups, low, high), near, costs, noise, scratch)
            for ball in range(sizes[row], size):
                shortlists[number, listed[number]] = ball
                listed[number] += 1
            sizes[row] = size
