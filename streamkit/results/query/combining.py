"""Combines the bounds on the pieces of an interval into bounds on the interval."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import ABSENT, Bounds, Spans
from streamkit.api.bounds import Floats, Integers

_ROUNDING = 2.0**-51


@dataclass(frozen=True, slots=True)
class PartialBounds:
    """Bounds on disjoint sets of records, here called pieces. The pieces of one `group` make up one answer."""

    group: Integers
    count: Integers
    min: Floats
    max: Floats
    mean: Floats
    slack: Floats
    above: Integers
    min_time: Integers
    max_time: Integers

    @classmethod
    def of(cls, group: Integers, bounds: Bounds, spans: Spans) -> Self:
        """The pieces that may hold a record."""
        count, least, most, unknown = bounds.count, bounds.min, bounds.max, np.full(len(group), ABSENT)
        level = np.inf if spans.above is None else spans.above
        lower = np.where(least[0] > level, count[0], (most[0] > level) & (count[0] > 0))
        upper = np.where(most[1] > level, count[1] - (least[1] <= level), 0)
        if bounds.above is not None:
            lower, upper = np.maximum(lower, bounds.above[0]), np.minimum(upper, bounds.above[1])
        pieces = cls(
            group,
            count,
            least,
            most,
            np.stack([least[0], most[1]]) if bounds.mean is None else bounds.mean.clip(least[0], most[1]),
            np.zeros(len(group)) if bounds.slack is None else bounds.slack,
            np.stack([lower, upper]),
            unknown if bounds.min_time is None else bounds.min_time,
            unknown if bounds.max_time is None else bounds.max_time,
        )
        return pieces if count[1].all() else pieces.take(count[1] > 0)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts], axis=-1) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.group)

    def take(self, chosen: NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, field.name)[..., chosen] for field in fields(self)))

    def compacted(self) -> Self:
        """Fewer pieces that give the same answers. Those whose count is known can be combined at no loss."""
        known = self.count[0] == self.count[1]
        return self.joined([self.take(known).combined(), self.take(~known)])

    def combined(self) -> Self:
        """One piece for each group, in the order of the groups."""
        if not len(self):
            return self
        pieces = self if (self.group[1:] >= self.group[:-1]).all() else self.take(self.group.argsort(kind="stable"))
        groups, certain = _Groups(pieces.group), pieces.count[0] > 0
        most, max_time = groups.greatest(pieces.max, pieces.max_time, certain)
        negated, min_time = groups.greatest(-pieces.min[::-1], pieces.min_time, certain)
        least = -negated[::-1]
        with np.errstate(over="ignore"):
            mean = np.stack(
                [-groups.highest_mean(-pieces.mean[0], pieces), groups.highest_mean(pieces.mean[1], pieces)]
            )
        return type(self)(
            pieces.group[groups.firsts],
            groups.sum(pieces.count),
            least,
            most,
            mean.clip(least[0], most[1]) + 0.0,
            np.zeros(len(groups.firsts)),
            groups.sum(pieces.above),
            min_time,
            max_time,
        )


class _Groups:
    """Reductions over runs of equal, sorted numbers."""

    def __init__(self, group: Integers) -> None:
        begins = np.r_[True, group[1:] != group[:-1]]
        self.firsts, self._own = np.flatnonzero(begins), begins.cumsum() - 1

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.firsts, axis=-1)

    def _max(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.maximum.reduceat(values, self.firsts)

    def greatest(self, bounds: Floats, times: Integers, certain: NDArray[np.bool_]) -> tuple[Floats, Integers]:
        """Bounds on each group's maximum, and the earliest known time of a record that lies within them."""
        reached = self._max(np.where(certain, bounds[0], -np.inf))
        # If no piece is sure to hold a record, the only one may be in the lowest piece.
        lower = np.where(reached > -np.inf, reached, -self._max(-bounds[0]))
        witness = certain & (bounds[0] == lower[self._own]) & (times != ABSENT)
        latest = np.iinfo(np.int64).max
        time = np.minimum.reduceat(np.where(witness, times, latest), self.firsts)
        return np.stack([lower, self._max(bounds[1])]), np.where(time == latest, ABSENT, time)

    def highest_mean(self, means: Floats, pieces: PartialBounds) -> Floats:
        """The highest mean that any counts within the bounds can give, rounded up.

        This is Dinkelbach's method: a piece above the present mean takes its greatest count and the others their
        least, until the mean stops rising. It starts from the greatest counts.
        """
        (least, most), slack, highest = pieces.count, self.sum(pieces.slack), self._max(means)

        def mean_at(counts: Integers) -> Floats:
            totals = self.sum(counts).clip(1)
            return np.asarray(self.sum(counts / totals[self._own] * means) + slack / totals)

        best = mean_at(most)
        while (least < most).any() and ((mean := mean_at(np.where(means > best[self._own], most, least))) > best).any():
            best = np.maximum(best, mean)
        # A group that need not hold a record may hold just one, and then that is its mean.
        best = np.where(self.sum(least) > 0, best, highest + slack)
        size = self._max(np.abs(means)) + slack
        margin = size * _ROUNDING * (np.diff(self.firsts, append=len(means)) + 2) + (size > 0) * 1e-320
        return np.asarray(best + margin)
