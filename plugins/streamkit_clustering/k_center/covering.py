"""Compiled searches for centers among balls that are all at hand. Centers are given as numbers of balls."""

import numpy as np

from streamkit.api import kernel
from streamkit_clustering.k_center.balls import Floats, Integers
from streamkit_clustering.k_center.measure import Oracle, measure

Cover = tuple[Integers, Integers, Floats]
"""The centers; and for each ball, which of them is its nearest, and how far away."""

_TRIALS = 6
_WORTHWHILE = 0.995


@kernel(_nrt=False)
def _claim(oracle: Oracle, points: Integers, cover: Cover, count: int, claimant: int, between: Floats) -> None:
    """Gives one of the first `count` centers the balls that are nearer to it than to their own."""
    centers, owners, gaps = cover
    point = points[centers[claimant]]
    for other in range(count):
        between[other] = np.inf if other == claimant else measure(oracle, point, points[centers[other]]) / 2
    for ball in range(len(points)):
        if gaps[ball] > between[owners[ball]]:  # otherwise the triangle inequality says that it is no nearer
            found = measure(oracle, point, points[ball])
            if found < gaps[ball]:
                owners[ball], gaps[ball] = claimant, found


@kernel
def farthest_first(
    oracle: Oracle, points: Integers, radii: Floats, seeds: Integers, most: int, costs: Floats, budget: float
) -> Cover:
    """Takes the seeds, and then again and again the farthest ball that the budget allows. Takes no place twice."""
    centers, between = np.empty(most, np.int64), np.empty(most)
    owners, gaps = np.zeros(len(points), np.int64), np.empty(len(points))
    for ball in range(len(points)):
        gaps[ball] = measure(oracle, points[seeds[0]], points[ball])
    centers[0], count, seed = seeds[0], 1, 1
    budget -= costs[seeds[0]]
    while count < most:
        chosen, reach = -1, 0.0
        if seed < len(seeds):
            chosen, seed = seeds[seed], seed + 1
        else:
            for ball in range(len(points)):
                if gaps[ball] + radii[ball] > reach and gaps[ball] > 0 and costs[ball] <= budget:
                    chosen, reach = ball, gaps[ball] + radii[ball]
        if chosen < 0:
            break
        if gaps[chosen] > 0:
            centers[count], count, budget = chosen, count + 1, budget - costs[chosen]
            _claim(oracle, points, (centers, owners, gaps), count, count - 1, between)
    return centers[:count], owners, gaps


@kernel
def _recenter(
    oracle: Oracle, points: Integers, radii: Floats, members: Integers, gaps: Floats, costs: Floats, limit: float
) -> int:
    """A member that costs at most `limit` and is a better center for all of them, whose `gaps` it sets; or -1.

    Outlying members bound from below how well each member could do, so that few need to be tried.
    """
    bounds, trial = np.zeros(len(members)), np.empty(len(members))
    best, radius, outlier = -1, 0.0, members[0]
    for ball in members:
        if gaps[ball] + radii[ball] > radius:
            radius, outlier = gaps[ball] + radii[ball], ball
    for _ in range(_TRIALS):
        hopeful, least = -1, radius
        for i, ball in enumerate(members):
            if bounds[i] < radius and costs[ball] <= limit:
                bounds[i] = max(bounds[i], measure(oracle, points[outlier], points[ball]) + radii[outlier])
                if bounds[i] < least:
                    hopeful, least = ball, bounds[i]
        if hopeful < 0:
            break
        reach = 0.0
        for i, ball in enumerate(members):
            trial[i] = measure(oracle, points[hopeful], points[ball])
            if trial[i] + radii[ball] > reach:
                reach, outlier = trial[i] + radii[ball], ball
        if reach < radius:
            best, radius = hopeful, reach
            for i, ball in enumerate(members):
                gaps[ball] = trial[i]
    return best


@kernel
def improve(
    oracle: Oracle, points: Integers, radii: Floats, cover: Cover, costs: Floats, budget: float, rounds: int
) -> None:
    """Moves each center to the middle of its balls and lets the balls choose again. The largest reach never grows."""
    centers, owners, gaps = cover
    members, between = np.empty(len(points), np.int64), np.empty(len(centers))
    for center in centers:
        budget -= costs[center]
    before = np.inf
    for _ in range(rounds):
        reach = 0.0
        for ball in range(len(points)):
            reach = max(reach, gaps[ball] + radii[ball])
        if not 0 < reach < before * _WORTHWHILE:
            break
        before = reach
        for number in range(len(centers)):
            count, limit = 0, budget + costs[centers[number]]
            for ball in range(len(points)):
                members[count] = ball
                count += owners[ball] == number
            better = _recenter(oracle, points, radii, members[:count], gaps, costs, limit) if count else -1
            if better >= 0:
                centers[number], budget = better, limit - costs[better]
        for number in range(len(centers)):
            _claim(oracle, points, cover, len(centers), number, between)


@kernel
def distances_from(oracle: Oracle, origin: int, points: Integers) -> Floats:
    found = np.empty(len(points))
    for i, point in enumerate(points):
        found[i] = measure(oracle, origin, point)
    return found
