"""Weighted k-median on a symmetric table of distances: a local search, and a bound on how far it is from the best."""

import numpy as np

from streamkit.api import kernel
from streamkit_clustering.k_median.facility_kernels import Floats, Indexes

_PASSES = 30


@kernel
def seeded(table: Floats, weights: Floats, draws: Floats) -> Indexes:
    """A center for each draw, picked with a probability that follows its present cost. Fewer once nothing costs."""
    centers, nearest = np.zeros(len(draws), np.int64), np.empty(len(table))
    shares = weights.copy()
    for count, draw in enumerate(draws):
        left = 0.0
        for share in shares:
            left += share
        if left == 0:
            return centers[:count]
        left *= draw
        for i, share in enumerate(shares):
            if share > 0:
                centers[count], left = i, left - share
                if left < 0:
                    break
        for i in range(len(table)):
            nearest[i] = min(nearest[i], table[centers[count], i]) if count else table[centers[count], i]
            shares[i] = weights[i] * nearest[i]
    return centers


@kernel(inline="always")
def _rank(slots: Indexes, reach: Floats, i: int, slot: int, distance: float) -> None:
    """Enters a center among the two nearest to point `i`."""
    if distance < reach[0, i]:
        slots[1, i], reach[1, i] = slots[0, i], reach[0, i]
        slots[0, i], reach[0, i] = slot, distance
    elif distance < reach[1, i]:
        slots[1, i], reach[1, i] = slot, distance


@kernel
def _replace(table: Floats, weights: Floats, centers: Indexes, slots: Indexes, reach: Floats, slot: int) -> float:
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


@kernel
def swap(table: Floats, weights: Floats, centers: Indexes) -> Floats:
    """Swaps `centers` for other points while that lowers the cost, as FasterPAM does (Schubert and Rousseeuw, 2021).

    Returns each point's distances to its nearest and its second nearest center.
    """
    size = len(table)
    slots, reach = np.zeros((2, size), np.int64), np.empty((2, size))
    cost = _replace(table, weights, centers, slots, reach, np.int64(0))  # type: ignore[arg-type]
    losses, idle = np.empty(len(centers)), 0
    for step in range(_PASSES * size):
        candidate, idle = step % size, idle + 1
        if idle > size:
            break
        if reach[0, candidate] == 0:
            continue
        losses.fill(0.0)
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
    return reach


@kernel
def _largest(values: Floats, found: Indexes) -> None:
    """Fills `found` with the indexes of the largest values."""
    for i in range(len(values)):
        at = min(i, len(found))
        while at and values[found[at - 1]] < values[i]:
            if at < len(found):
                found[at] = found[at - 1]
            at -= 1
        if at < len(found):
            found[at] = i


@kernel
def dual_bound(table: Floats, weights: Floats, k: int, offers: Floats, cost: float, steps: int) -> float:
    """A lower bound on the cost of any `k` of the points as centers, by Lagrangian relaxation.

    Let each point offer a distance. A center collects from each point what its offer exceeds their distance by, so the
    offers, less the `k` largest takings, never exceed the cost. Subgradient steps toward `cost` improve the `offers`.
    """
    size = len(table)
    takings, served, heading, richest = np.empty(size), np.empty(size), np.zeros(size), np.zeros(k, np.int64)
    best, pace = 0.0, 0.5
    for _ in range(steps):
        takings.fill(0.0)
        served.fill(0.0)
        offered = taken = norm = 0.0
        for i in range(size):
            offer, weight = offers[i], weights[i]
            offered += weight * offer
            for j in range(size):
                takings[j] += weight * max(0.0, offer - table[i, j])
        _largest(takings, richest)
        for center in richest:
            taken += takings[center]
            for i in range(size):
                served[i] += table[center, i] < offers[i]
        bound = offered - taken - 1e-11 * (offered + taken)
        best, pace = max(best, bound), pace * (1.1 if bound > best else 0.9)
        for i in range(size):
            heading[i] = 0.7 * heading[i] + 0.3 * (1 - served[i])
            norm += weights[i] * heading[i] ** 2
        if best > 0.995 * cost or norm == 0:
            break
        for i in range(size):
            offers[i] = max(0.0, offers[i] + pace * (cost - best) / norm * heading[i])
    return best
