"""From facilities to `k` centers and their certificate."""

from typing import NamedTuple

import numpy as np

from streamkit_clustering.arrays import Floats, Integers
from streamkit_clustering.centers import Centers, diameter, embedded
from streamkit_clustering.k_median.dual import table_bound
from streamkit_clustering.k_median.facilities import Facilities
from streamkit_clustering.k_median.facility_kernels import MOVED, RADIUS, WEIGHT
from streamkit_clustering.k_median.median_kernels import swap
from streamkit_clustering.k_median.spaces import Points, Space

_ROUNDS = 4
_CANDIDATES = 64
"""How many of a cluster's facilities are tried as its center in one round."""


class Medians(NamedTuple):
    """Chosen centers, and bounds on their cost and on the best."""

    centers: Centers
    error: float
    among: float
    """A lower bound for centers among the anchors' places, if no record lies anywhere else; otherwise 0."""
    anywhere: float
    """A lower bound for any centers."""


def spacing_bound(space: Space, points: Points, k: int) -> float:
    """A lower bound on what these points cost under any `k` centers. Those of disjoint records add up.

    In a group, all points but `k` are no centers, and pay at least the distance to their nearest neighbour.
    """
    groups = len(points) // max(8, 3 * k)
    if not groups:
        return 0.0
    paying = len(points) - groups * k
    total = float(np.partition(space.spacings(points, groups), paying - 1)[:paying].sum())
    return space.metric.below(total, paying) / space.spacing_stretch * (1 - 1e-10)


def choose(space: Space, facilities: Facilities, k: int, most: int, rng: np.random.Generator) -> Medians:
    """Local search on at most `most` facilities, then the best center for each cluster from them all."""
    coarse, rows = facilities, np.arange(len(facilities))
    if len(facilities) > most:
        coarse, rows = facilities.reduced(space, most, 1.0, rng)
    table, weights = space.table(coarse.anchors), coarse.weights.copy()
    chosen = _seeded(table, weights, rng.random(min(k, len(table))))
    reach = swap(table, weights, chosen)
    error = space.error(coarse.anchors)
    if coarse is facilities and facilities.sums is None and not error:
        owners, distances = table[chosen].argmin(axis=0), reach[0]
        cost = float(facilities.totals[:, MOVED].sum() + (weights * distances).sum())
    else:
        chosen, owners, distances, cost = _polished(space, facilities, rows[chosen])

    metric, count = space.metric, int(weights.sum())
    terms, rounding = count * (coarse.hops + 1), 1e-12 + count * 2.0**-52
    moved = metric.above(float(coarse.totals[:, MOVED].sum()), terms) * (1 + rounding)
    among = anywhere = 0.0
    if (weights * reach[0]).sum() > moved:  # otherwise nothing would be left of the bound
        among = metric.below(table_bound(table, weights, k, reach), count) * (1 - rounding) * (1 - error)
        stretch = space.stretch_within(float(table.max()) * (1 + error))
        anywhere = max(0.0, among / stretch * (1 - rounding) - moved)

    radii = np.zeros(len(chosen))
    np.maximum.at(radii, owners, distances + facilities.totals[:, RADIUS])
    centers = Centers(
        facilities.points[chosen],
        facilities.positions[chosen],
        None if facilities.ids is None else facilities.ids[chosen],
        np.bincount(owners, facilities.totals[:, WEIGHT], len(chosen)).astype(np.int64),
        np.minimum([metric.above(radius, facilities.hops + 1) for radius in radii.tolist()], diameter(metric)),
        None if facilities.carried is None else facilities.carried[chosen],
    )
    cost = min(metric.above(cost, terms) * (1 + rounding), centers.trivial_cost())
    return Medians(centers, cost, 0.0 if moved else among, anywhere)


def _seeded(table: Floats, weights: Floats, draws: Floats) -> Integers:
    """A center for each draw, picked with a probability that follows its present cost. Fewer once nothing costs."""
    centers, nearest, shares = [], np.full(len(table), np.inf), weights.cumsum()
    for draw in draws:
        if not shares[-1]:
            break
        centers.append(shares.searchsorted(min(draw * shares[-1], np.nextafter(shares[-1], 0)), "right"))
        shares = (weights * np.minimum(nearest, table[centers[-1]], out=nearest)).cumsum()
    return np.array(centers, np.int64)


def _polished(space: Space, facilities: Facilities, chosen: Integers) -> tuple[Integers, Integers, Floats, float]:
    """Better centers, each facility's center and the distance to it, and a bound on the whole cost."""
    metric, candidates, before = space.metric, embedded(space.metric, facilities.points), np.inf
    for rounds_left in reversed(range(_ROUNDS + 1)):
        chosen = chosen[~np.triu(space.table(candidates[chosen]) == 0, 1).any(axis=0)]  # no two at one place
        owners, distances = space.nearest(facilities.anchors, candidates[chosen], exact=True)
        for slot in np.flatnonzero(owners[chosen] != np.arange(len(chosen))).tolist():  # a center stands for itself
            own = chosen[slot : slot + 1]
            owners[own], distances[own] = slot, metric.pairwise(facilities.anchors[own], candidates[own])[0]
        order = np.lexsort((distances, owners))
        clusters = np.split(order, np.cumsum(np.bincount(owners))[:-1])
        costs = [
            float(facilities.costs(metric, members, candidates[chosen[slot : slot + 1]]).sum())
            for slot, members in enumerate(clusters)
        ]
        if not rounds_left or sum(costs) >= before * 0.998:
            break
        before = sum(costs)
        for slot, members in enumerate(clusters):
            tried = facilities.costs(metric, members, candidates[members[:_CANDIDATES]]).sum(axis=0)
            if tried.min() < costs[slot]:
                chosen[slot] = members[tried.argmin()]
    return chosen, owners, distances, sum(costs)
