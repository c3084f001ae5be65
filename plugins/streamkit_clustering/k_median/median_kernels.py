"""Weighted k-median: a local search on a symmetric table of distances, and the ascent of the Lagrangian dual."""

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit_clustering.arrays import Arrays, Floats, Integers

_PASSES = 30


@kernel(_nrt=False, forceinline=True)
def _rank(slots: Integers, reach: Floats, i: int, slot: int, distance: float) -> None:
    """Enters a center among the two nearest to point `i`."""
    if distance < reach[0, i]:
        slots[1, i], reach[1, i] = slots[0, i], reach[0, i]
        slots[0, i], reach[0, i] = slot, distance
    elif distance < reach[1, i]:
        slots[1, i], reach[1, i] = slot, distance


@kernel(_nrt=False)
def _replace(table: Floats, weights: Floats, centers: Integers, slots: Integers, reach: Floats, slot: int) -> float:
    """Updates each point's two nearest centers after `centers[slot]` has changed, and returns the cost."""
    cost = 0.0
    for i in range(len(table)):
        if slots[0, i] == slot or slots[1, i] == slot:
            reach[0, i] = reach[1, i] = np.inf
            for other, center in enumerate(centers):
                _rank(slots, reach, i, other, table[i, center])
        else:
            _rank(slots, reach, i, slot, table[centers[slot], i])
        cost += weights[i] * reach[0, i]
    return cost


def swap(table: Floats, weights: Floats, centers: Integers) -> Floats:
    """Swaps `centers` for other points while that lowers the cost, as FasterPAM does (Schubert and Rousseeuw, 2021).

    Returns each point's distances to its nearest and its second nearest center.
    """
    reach = np.empty((2, len(table)))
    _swap(table, weights, centers, np.zeros(reach.shape, np.int64), reach, np.empty(len(centers)))
    return reach


@kernel(_nrt=False)
def _swap(table: Floats, weights: Floats, centers: Integers, slots: Integers, reach: Floats, losses: Floats) -> None:
    size, idle, cost = len(table), 0, _replace(table, weights, centers, slots, reach, 0)
    for step in range(_PASSES * size):
        candidate, idle = step % size, idle + 1
        if idle > size:
            break
        if reach[0, candidate] == 0:
            continue
        for slot in range(len(centers)):
            losses[slot] = 0.0
        gain = 0.0
        for i in range(size):  # every term is positive, so a far cluster cannot cancel away a near one
            distance = table[candidate, i]
            gain += weights[i] * max(0.0, reach[0, i] - distance)
            losses[np.uint64(slots[0, i])] += weights[i] * max(0.0, min(distance, reach[1, i]) - reach[0, i])
        slot = 0
        for other in range(len(centers)):
            slot = other if losses[other] < losses[slot] else slot
        if gain - losses[slot] > 1e-9 * cost:
            centers[slot], idle = candidate, 0
            cost = _replace(table, weights, centers, slots, reach, slot)


@kernel(_nrt=False)
def _largest(values: Floats, found: Integers) -> None:
    """Fills `found` with the indexes of the largest values."""
    for i in range(len(values)):
        at = min(i, len(found))
        while at and values[found[at - 1]] < values[i]:
            if at < len(found):
                found[at] = found[at - 1]
            at -= 1
        if at < len(found):
            found[at] = i


def ascend(
    pairs: tuple[Integers, NDArray[np.int32], Floats],
    weights: Floats,
    limits: Floats,
    multipliers: Floats,
    best_savings: Floats,
    goal: tuple[int, float, int],
) -> float:
    """Takes subgradient steps on the multipliers, each of which stays below its entry of `limits`.

    `pairs` has, for each point, the sites that are nearer than its limit: their number, indexes and distances. `goal`
    has k, a known cost, and the most steps. For the best multipliers that it met, it fills `best_savings` with each
    site's saving, and returns their weighted sum.
    """
    scratch = (
        np.empty_like(best_savings),
        np.empty_like(best_savings),
        np.zeros(len(weights)),
        np.empty(goal[0], np.int64),
    )
    return _ascend(pairs, weights, limits, multipliers, best_savings, goal, scratch)


@kernel(_nrt=False)
def _ascend(
    pairs: Arrays,
    weights: Floats,
    limits: Floats,
    multipliers: Floats,
    best_savings: Floats,
    goal: tuple[int, float, int],
    scratch: Arrays,
) -> float:
    (sizes, sites, distances), (_, cost, steps), (savings, opened, direction, top) = pairs, goal, scratch
    best, best_total, pace = 0.0, 0.0, 0.5
    for _step in range(steps):
        for site in range(len(savings)):
            savings[site] = opened[site] = 0.0
        total = saved = norm = 0.0
        start = 0
        for i in range(len(sizes)):
            size, multiplier, weight = sizes[i], multipliers[i], weights[i]
            for at in range(np.uint64(start), np.uint64(start + size)):
                savings[np.uint32(sites[at])] += weight * max(0.0, multiplier - distances[at])
            total, start = total + weight * multiplier, start + size
        _largest(savings, top)
        for site in top:
            saved, opened[site] = saved + savings[site], 1.0
        pace *= 1.1 if total - saved > best else 0.9
        if total - saved > best:
            best, best_total = total - saved, total
            for site in range(len(savings)):
                best_savings[site] = savings[site]
        start = 0
        for i in range(len(sizes)):
            size, served = sizes[i], 0.0
            for at in range(np.uint64(start), np.uint64(start + size)):
                served += opened[np.uint32(sites[at])] * (distances[at] < multipliers[i])
            direction[i], start = 0.7 * direction[i] + 0.3 * (1 - served), start + size
            norm += weights[i] * direction[i] ** 2
        if best > 0.995 * cost or norm == 0:
            break
        for i in range(len(sizes)):
            multipliers[i] = min(limits[i], max(0.0, multipliers[i] + pace * (cost - best) / norm * direction[i]))
    return best_total
