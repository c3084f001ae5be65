"""The best buckets over a row of atoms, and what they prove about the records behind them."""

import math
from typing import NamedTuple

import numpy as np

from streamkit_histograms.atom_kernels import COUNT, SSE, TINY, Atoms, Indexes, join, layered, priced

_SMALL_TABLE = 2**10
"""Up to so many cells, the plain search is quicker than a search for the price."""
_LARGE_TABLE = 2**21
"""Beyond so many cells, buckets that are provably close to the best will do."""


class Cuts(NamedTuple):
    """Buckets that start at the atoms `starts`, and their whole SSE."""

    starts: Indexes
    sse: float


def grouped(atoms: Atoms, starts: Indexes) -> Atoms:
    """One atom for each bucket."""
    return join(atoms, starts, np.inf)[0]


def coarsened(atoms: Atoms, threshold: float) -> tuple[Atoms, Indexes]:
    """Neighbours joined while their SSE is at most `threshold`, and where each new atom starts."""
    return join(atoms, np.zeros(1, np.int64), threshold)


def rounding(count: float) -> float:
    """The relative error allowed to an SSE of `count` records."""
    return 1e-10 + count * 2.0**-50


def rounded_down(sse: float, count: float) -> float:
    return max(0.0, sse * (1 - rounding(count)) - 4 * count * TINY)


def quick_bound(atoms: Atoms, buckets: int) -> float:
    """A lower bound in linear time: of any disjoint runs, a histogram leaves all but `buckets - 1` uncut."""
    count, bound = float(atoms[:, COUNT].sum()), 0.0
    while (uncut := len(atoms) - buckets + 1) > 0:
        bound = max(bound, float(np.partition(atoms[:, SSE], uncut - 1)[:uncut].sum()))
        if len(atoms) == 1:
            break
        atoms = grouped(atoms, np.arange(0, len(atoms), 2))
    return rounded_down(bound, count)


def cut_bound(atoms: Atoms, buckets: int, whole: float) -> float:
    """A lower bound for buckets that may cut atoms, from the bound `whole` for those that may not.

    The best histogram cuts at most `buckets - 1` atoms. Flattening those moves the data by the root of their SSE at
    most, and a flat run never needs cutting.
    """
    cut = float(np.sort(atoms[:, SSE])[::-1][: buckets - 1].sum()) * (1 + rounding(float(atoms[:, COUNT].sum())))
    return (math.sqrt(whole - cut) - math.sqrt(cut)) ** 2 if whole > 2 * cut else 0.0


def best_cuts(atoms: Atoms, buckets: int, slack: float) -> tuple[Indexes, float]:
    """Where the best buckets start, and a lower bound on the SSE of any that start at atoms.

    The bound is their own SSE. Only where proving that would take long may it be less, by the share `slack` at most.
    """
    if len(atoms) <= buckets:
        return _cuts(atoms, np.arange(len(atoms)))
    if buckets <= 3 or _cells(len(atoms), buckets) <= _SMALL_TABLE:
        return _cuts(atoms, layered(atoms, buckets))
    few, many, price = _bracket(atoms, buckets)
    if price is None:
        return few

    # No price gives exactly so many buckets, but the two nearest answers bound the best and show where to look.
    bound = many.sse + price * (len(many.starts) - buckets)
    found = _cuts(atoms, _spliced(few.starts, many.starts, buckets))

    def affordable(places: Indexes) -> bool:
        return _cells(len(places), buckets) <= _LARGE_TABLE or found.sse > bound * (1 + slack)

    if affordable(places := np.union1d(few.starts, many.starts)):
        found = _best_among(atoms, places, buckets)
        # With its prices, a histogram that starts a bucket at an atom costs at least `through` there.
        through = (priced(atoms, price)[1] + priced(atoms[::-1].copy(), price)[1][::-1])[:-1]
        within = (found.sse + price * buckets) * (1 + rounding(len(atoms)))
        if affordable(places := np.union1d(found.starts, np.flatnonzero(through <= within))):
            return _best_among(atoms, places, buckets)
    return found.starts, bound


def _cells(places: int, buckets: int) -> int:
    return buckets * (places - buckets)


def _cuts(atoms: Atoms, starts: Indexes) -> Cuts:
    return Cuts(starts, float(grouped(atoms, starts)[:, SSE].sum()))


def _best_among(atoms: Atoms, places: Indexes, buckets: int) -> Cuts:
    return _cuts(atoms, places[layered(grouped(atoms, places), buckets)])


def _bracket(atoms: Atoms, buckets: int) -> tuple[Cuts, Cuts, float | None]:
    """Searches for a price per bucket at which `buckets` are best, which takes a few sweeps however many they are.

    Returns the nearest answers with fewer and with more, and the price at which both are best; or the answer with
    exactly so many, and `None`.
    """
    few, many = _cuts(atoms, np.zeros(1, np.int64)), _cuts(atoms, np.arange(len(atoms)))
    cheap, dear, guess = 0.0, math.inf, few.sse / buckets**2 / 2
    while few.sse > many.sse:
        span = len(many.starts) - len(few.starts)
        tie = (few.sse - many.sse) / span
        price = guess if span > 4 and cheap < guess < dear else tie
        found = _cuts(atoms, priced(atoms, price)[0])
        count = len(found.starts)
        if count == buckets:
            # Prices far above the SSE drown it in rounding; one no larger than the SSE gives as many buckets.
            while price > 4 * found.sse > 0:
                price = found.sse
                again = _cuts(atoms, priced(atoms, price)[0])
                found = again if len(again.starts) <= buckets else found
            return found, found, None
        progress = len(few.starts) < count < len(many.starts)
        if not progress and price == tie:
            return few, many, price
        if count < buckets:
            few, dear = found if progress else few, price
        else:
            many, cheap = found if progress else many, price
        guess = price * (count / buckets) ** 2 if progress else math.nan
    return few, few, None


def _spliced(few: Indexes, many: Indexes, buckets: int) -> Indexes:
    """Exactly `buckets` starts: those of `many` up to some atom, and those of `few` after it."""
    passed = np.searchsorted(few, many, side="right")
    last = int(np.argmax(np.arange(1, len(many) + 1) + len(few) - passed == buckets))
    return np.concatenate([many[: last + 1], few[passed[last] :]])
