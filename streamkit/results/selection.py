"""Which written results a question needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamkit.api import OutputRecord, parse_times
from streamkit.api.names import glob_matches
from streamkit.output.versions import only_results, result_starts
from streamkit.results.tables import grouped_by

Patterns = str | Sequence[str] | None
"""One name or several, in which `*` stands for any text. `None` takes all."""

_SPANS = (("window_start", "window_end"), ("first_time", "last_time"))


@dataclass(frozen=True)
class Selection:
    """The results of some series that may hold a record from `start` up to `end`, in nanoseconds.

    A result is always taken whole. One that holds no record in that time may be taken too.
    """

    summary: Patterns = None
    key: Patterns = None
    field: Patterns = None
    start: int | None = None
    end: int | None = None

    @cached_property
    def patterns(self) -> dict[str, list[str]]:
        """The patterns that were given, by the column that they apply to."""
        given = {"summary": self.summary, "key": self.key, "field": self.field}
        return {name: [one] if isinstance(one, str) else list(one) for name, one in given.items() if one or one == ""}

    @cached_property
    def columns(self) -> list[str]:
        """The columns of a flat table that `of_table` looks at."""
        return ["item", *self.patterns, *(name for span in _SPANS for name in span if self._timed)]

    def has_series(self, summary: str, key: str | None, field: str | None) -> bool:
        names = {"summary": summary, "key": key, "field": field}
        return all(self._matches(name, names[name]) for name in self.patterns)

    def takes(self, record: OutputRecord) -> bool:
        """Judges a record by its series and window, without its result."""
        if self.patterns and not self.has_series(record.summary, record.key, record.field):
            return False
        window = record.window
        return not (self._timed and window and "start" in window) or bool(
            self._overlaps(_parsed(window["start"]), _parsed(window["end"]) - 1)
        )

    def of_table(self, table: Any) -> Any:
        """The chosen results in a flat table of whole results, whose times are in nanoseconds."""
        if not len(table) or not (self.patterns or self._timed):
            return table
        rows = np.ones(len(table), bool)
        for name in self.patterns:
            texts, groups = grouped_by(table, [name])
            rows &= np.array([self._matches(name, text) for (text,) in texts])[groups]
        for first, last in _SPANS:
            if self._timed and all(
                name in table.column_names and pa.types.is_timestamp(table[name].type) for name in (first, last)
            ):
                firsts = table[first].cast(pa.int64()).fill_null(-(2**63)).to_numpy()
                lasts = table[last].cast(pa.int64()).fill_null(2**63 - 1).to_numpy()
                rows &= self._overlaps(firsts, lasts - (last == "window_end"))
        return only_results(table, np.logical_or.reduceat(rows, result_starts(table)))

    def may_take(self, ranges: Mapping[str, tuple[Any, Any]]) -> bool:
        """Whether rows may be chosen, given the least and greatest value of some of their columns."""
        for name, patterns in self.patterns.items():
            if name in ranges and not any(_may_match(pattern, *ranges[name]) for pattern in patterns):
                return False
        return all(
            self._overlaps(ranges[first][0], ranges[last][1])
            for first, last in _SPANS
            if {first, last} <= ranges.keys()
        )

    @property
    def _timed(self) -> bool:
        return self.start is not None or self.end is not None

    def _matches(self, name: str, text: str | None) -> bool:
        return text is not None and any(glob_matches(glob, text) for glob in self.patterns[name])

    def _overlaps(self, first: Any, last: Any) -> Any:
        return (self.start is None or last >= self.start) & (self.end is None or first < self.end)


def _may_match(pattern: str, least: str, greatest: str) -> bool:
    prefix, star, _ = pattern.partition("*")
    return (least[: len(prefix)] if star else least) <= prefix <= greatest


@lru_cache(4096)
def _parsed(time: str) -> int:
    return int(parse_times([time])[0])
