"""What is asked, checked alike for the command line, Python and HTTP, and the intervals that it stands for."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from streamkit.api import SECOND, UsageError
from streamkit.api.bounds import Integers
from streamkit.config.moments import moment_of
from streamkit.results.selection import Patterns, Selection
from streamkit.windows import DAY, WindowAssigner, time_windows

MOST_INTERVALS = 5_000_000
"""The limit on the intervals of a question, and on the rows of its answer."""
_MILLISECOND = 10**6
_ROUND_SIZES = [
    *(size * _MILLISECOND for size in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(size * unit * SECOND for unit in (1, 60) for size in (1, 2, 5, 10, 15, 30)),
    *(size * 3600 * SECOND for size in (1, 2, 3, 6, 12)),
    *(size * DAY for size in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)),
]


@dataclass(frozen=True)
class Question:
    """Which series and times are asked about, and in which intervals. `of` makes one from a user's options."""

    selection: Selection
    every: WindowAssigner | None = None
    points: int | None = None
    timezone: str | None = None
    above: float | None = None

    @classmethod
    def of(
        cls,
        *,
        summary: Patterns = None,
        key: Patterns = None,
        field: Patterns = None,
        start: Any = None,
        until: Any = None,
        every: str | None = None,
        points: int | str | None = None,
        timezone: str | None = None,
        above: float | str | None = None,
    ) -> Self:
        """Raises `UsageError`. A time is ISO 8601 text, a date, or seconds since the epoch; numbers may be text."""
        if every is not None and points is not None:
            raise UsageError("give every or points, not both")
        try:
            time_windows(DAY, timezone=timezone)
        except ValueError as error:
            raise UsageError(f"timezone: {error}") from None
        try:
            windows = None if every is None else time_windows(str(every), timezone=timezone)
        except ValueError as error:
            raise UsageError(f"every: {error}") from None
        first, end = _time("from", start, timezone), _time("until", until, timezone)
        if first is not None and end is not None and end <= first:
            raise UsageError("until must be later than from")
        most, level = _number("points", points), _number("above", above)
        if most is not None and not (most.is_integer() and 1 <= most <= MOST_INTERVALS):
            raise UsageError(f"points must be a whole number from 1 to {MOST_INTERVALS:,}")
        return cls(Selection(summary, key, field, first, end), windows, int(most) if most else None, timezone, level)

    def edges(self, first: int, last: int) -> Integers:
        """The edges of the intervals, for records from `first` to `last`. `from` and `until` cut the outer ones."""
        start, end = self.selection.start, self.selection.end
        if start is not None:
            first = max(first, start) if self.every else start
        if end is not None:
            last = min(last, end - 1) if self.every else end - 1
        if last < first:
            return np.empty(0, np.int64)
        if self.every:
            edges = _edges(self.every, first, last)
        else:
            edges = next(self._round_edges(first, last), np.array([first // SECOND, last // SECOND + 1]) * SECOND)
        return edges.clip(edges[0] if start is None else start, edges[-1] if end is None else end)

    def _round_edges(self, first: int, last: int) -> Iterator[Integers]:
        """The edges for each round size that makes no more intervals than `points`, from the smallest on."""
        for size in _ROUND_SIZES:
            if self.points and (last - first) // size < self.points:
                edges = _edges(time_windows(size, timezone=self.timezone if size >= 60 * SECOND else None), first, last)
                if len(edges) <= self.points + 1:
                    yield edges


def _edges(windows: WindowAssigner, first: int, last: int) -> Integers:
    if (last - first) // windows.size >= MOST_INTERVALS:
        raise UsageError(
            f"these are over {MOST_INTERVALS:,} intervals; choose longer ones, or a shorter time with from and until"
        )
    # Calendar windows vary in length. The samples fall into most of them, and their ends lead to the others.
    samples = np.r_[first + windows.size * np.arange((last - first) // windows.size + 1), last]
    starts = np.unique(windows.starts(samples))
    while len(missed := (ends := windows.ends(starts))[:-1][ends[:-1] != starts[1:]]):
        starts = np.union1d(starts, missed)
    return np.append(starts, ends[-1])


def _number(name: str, given: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if given is None or math.isfinite(number := float(given)):
            return None if given is None else number
    raise UsageError(f"{name} must be a number, not {given!r}")


def _time(name: str, given: Any, timezone: str | None) -> int | None:
    """Nanoseconds since the epoch. A time without a zone is in `timezone`, or else in UTC."""
    if given is None:
        return None
    try:  # As text, a whole number such as 2026 could be a year. As a number, it is seconds.
        return moment_of(f"{given}.0" if isinstance(given, Integral) else str(given), ZoneInfo(timezone or "UTC"))
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
