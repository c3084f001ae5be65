"""The loops of `v-optimal`. An atom is a run of records, as a row of `COUNT`, `BASE`, `OFFSET` and `SSE`.

The mean is `BASE + OFFSET`, where `BASE` is the run's first value. Only differences of values are ever squared and
no sum of squares is subtracted from another, so nothing cancels, however far from zero the values lie.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel

Atoms = NDArray[np.float64]
Indexes = NDArray[np.int64]

COUNT, BASE, OFFSET, SSE = range(4)
TINY = 1e-307
"""Added for each square that may have underflowed, so that an SSE of 0 means equal values."""


@kernel
def _joined(count: float, offset: float, more: float, apart: float) -> tuple[float, float]:
    """Chan's update: the offset after `more` records whose mean is `apart` from the base, and the SSE that it adds."""
    gap = apart - offset
    shift = gap * (more / (count + more))
    return offset + shift, shift * count * gap + (TINY if gap else 0.0)


@kernel
def grow(last: Atoms, values: NDArray[np.float64], threshold: float) -> Atoms:
    """The atom in `last`, if any, and then `values`, as atoms that each grow while their SSE is at most `threshold`."""
    atoms = np.empty((len(values) + 1, 4))
    count, base, offset, sse = 0.0, values[0], 0.0, 0.0
    if len(last):
        count, base, offset, sse = last[0, COUNT], last[0, BASE], last[0, OFFSET], last[0, SSE]
    done = 0
    for value in values:
        moved, added = _joined(count, offset, 1.0, value - base)
        if sse + added <= threshold:
            count, offset, sse = count + 1, moved, sse + added
        else:
            atoms[done, COUNT], atoms[done, BASE], atoms[done, OFFSET], atoms[done, SSE] = count, base, offset, sse
            done += 1
            count, base, offset, sse = 1.0, value, 0.0, 0.0
    atoms[done, COUNT], atoms[done, BASE], atoms[done, OFFSET], atoms[done, SSE] = count, base, offset, sse
    return atoms[: done + 1].copy()


@kernel
def join(atoms: Atoms, starts: Indexes, threshold: float) -> tuple[Atoms, Indexes]:
    """Joins neighbours, and returns the index at which each new atom starts too.

    A new atom starts at each of the ascending `starts`, the first of which is 0, and wherever the SSE would pass
    `threshold`.
    """
    joined, found = np.empty((len(atoms), 4)), np.empty(len(atoms), np.int64)
    at, passed = -1, 0
    for i in range(len(atoms)):
        if passed < len(starts) and starts[passed] == i:
            passed += 1
        else:
            apart = (atoms[i, BASE] - joined[at, BASE]) + atoms[i, OFFSET]
            offset, added = _joined(joined[at, COUNT], joined[at, OFFSET], atoms[i, COUNT], apart)
            sse = joined[at, SSE] + atoms[i, SSE] + added
            if sse <= threshold:
                joined[at, COUNT], joined[at, OFFSET], joined[at, SSE] = (
                    joined[at, COUNT] + atoms[i, COUNT],
                    offset,
                    sse,
                )
                continue
        at += 1
        found[at] = i
        for field in range(4):
            joined[at, field] = atoms[i, field]
    return joined[: at + 1].copy(), found[: at + 1].copy()


# A candidate for the last bucket is an atom whose SSE includes all earlier buckets, and these fields besides. It beats
# every later candidate for means from _LOW to _HIGH, and loses to an earlier one from _LOST_LOW to _LOST_HIGH.
_START, _LOW, _HIGH, _LOST_LOW, _LOST_HIGH = range(4, 9)


@kernel
def _prune(candidates: Atoms, alive: int, level: float, base: float) -> tuple[int, float, float]:
    """Drops the candidates that are best for no mean, once one more begins at the cost `level`.

    Returns how many are left, and a range of means, relative to `base`, in which the new one loses.
    """
    kept, lost_low, lost_high = 0, np.inf, -np.inf
    for c in range(alive):
        lead = level - candidates[c, SSE]
        if lead < 0:
            continue
        reach = math.sqrt(lead / candidates[c, COUNT])
        low, high = candidates[c, OFFSET] - reach, candidates[c, OFFSET] + reach
        shift = candidates[c, BASE] - base
        if low + shift <= lost_high and high + shift >= lost_low:
            lost_low, lost_high = min(lost_low, low + shift), max(lost_high, high + shift)
        else:
            lost_low, lost_high = low + shift, high + shift
        low, high = max(low, candidates[c, _LOW]), min(high, candidates[c, _HIGH])
        if low > high or (candidates[c, _LOST_LOW] <= low and high <= candidates[c, _LOST_HIGH]):
            continue
        if kept < c:
            for field in range(9):
                candidates[kept, field] = candidates[c, field]
        candidates[kept, _LOW], candidates[kept, _HIGH] = low, high
        kept += 1
    return kept, lost_low, lost_high


@kernel
def _sweep(atoms: Atoms, before: NDArray[np.float64], price: float, best: NDArray[np.float64]) -> Indexes:
    """Sets `best[i]` to the least `before[j] + price` plus the SSE of a bucket over `atoms[j:i]`; returns each j.

    Functional pruning (Rigaill, 2015) keeps the candidates for j few. `before` may be `best` itself.
    """
    links = np.zeros(len(atoms) + 1, np.int64)
    candidates, alive = np.empty((len(atoms), 9)), 0
    for i in range(len(atoms)):
        more, base, offset, sse = atoms[i, COUNT], atoms[i, BASE], atoms[i, OFFSET], atoms[i, SSE]
        level = before[i] + price
        if level < np.inf:
            alive, lost_low, lost_high = _prune(candidates, alive, level, base)
            for field, value in enumerate((0.0, base, 0.0, level, float(i), -np.inf, np.inf, lost_low, lost_high)):
                candidates[alive, field] = value
            alive += 1
        least, start = np.inf, 0.0
        for c in range(alive):
            apart = (base - candidates[c, BASE]) + offset
            candidates[c, OFFSET], added = _joined(candidates[c, COUNT], candidates[c, OFFSET], more, apart)
            candidates[c, COUNT] += more
            candidates[c, SSE] += sse + added
            if candidates[c, SSE] < least:
                least, start = candidates[c, SSE], candidates[c, _START]
        best[i + 1], links[i + 1] = least, int(start)
    return links


@kernel
def priced(atoms: Atoms, price: float) -> tuple[Indexes, NDArray[np.float64]]:
    """Where the best buckets start if each costs `price`, and the least SSE plus prices of every prefix."""
    best = np.zeros(len(atoms) + 1)
    links = _sweep(atoms, best, price, best)
    starts = np.empty(len(atoms), np.int64)
    at = end = len(atoms)
    while end:
        at -= 1
        starts[at] = end = links[end]
    return starts[at:], best


@kernel
def layered(atoms: Atoms, buckets: int) -> Indexes:
    """Where the best `buckets` start, which are no more than the atoms. Takes one sweep for each."""
    band = len(atoms) - buckets + 1  # bucket b starts at one of the atoms from b to b + band - 1
    links = np.empty((buckets, band), np.int32)
    before, best = np.empty(band), np.empty(band + 1)
    for i in range(band):
        before[i] = np.inf if i else 0.0
    for b in range(buckets):
        found = _sweep(atoms[b : b + band], before, 0.0, best)
        for i in range(band):
            before[i], links[b, i] = best[i + 1], found[i + 1]
    starts = np.empty(buckets, np.int64)
    at = band - 1
    for b in range(buckets - 1, -1, -1):
        at = links[b, at]
        starts[b] = b + at
    return starts
