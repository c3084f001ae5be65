"""The stored rows that a question needs, each with the time for which it answers."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import ABSENT, StoredRows, UsageError
from streamkit.api.bounds import Integers
from streamkit.api.times import EARLIEST, LATEST
from streamkit.output.columnar import ranges
from streamkit.registry import Kind, Registry
from streamkit.results.query.overlaps import Shares, have_overlap
from streamkit.results.reader import ResultReader
from streamkit.results.tables import grouped_by

log = logging.getLogger(__name__)

SERIES = ("summary", "key", "field")
_SURVEYED = (*SERIES, "type", "window_start", "window_end", "first_time", "last_time", "summary_count")
_KEPT_BYTES = 64 * 2**20
"""Results up to this size are read once and kept. Larger ones are read twice, the first time only in a few columns."""


class Part(NamedTuple):
    """Rows of one type, and their shares: row `at[i]` answers for the times from `starts[i]` up to `ends[i]`.

    Where windows overlap, a row may have no share or several. The other arrays have an entry for each share too.
    """

    kind: Kind
    rows: StoredRows
    at: Integers
    series: Integers
    starts: Integers
    ends: Integers


class Scan:
    """Reads the results whose type defines `method`. It first surveys their range of time and their windows."""

    def __init__(self, reader: ResultReader, registry: Registry, method: str, verb: str) -> None:
        self._reader, self._registry, self._method = reader, registry, method
        self._numbers: dict[tuple[str | None, ...], int] = {}
        self._left_out: dict[str, str] = {}
        self._kept = _all_if_small(reader.tables())
        self.first, self.last = LATEST, EARLIEST
        """The earliest and the latest time of any record."""
        windows = [np.empty((0, 2), np.int64)]
        for _, rows in self._typed(_SURVEYED):
            self.first = min(self.first, int(rows.times("first_time").min()))
            self.last = max(self.last, int(rows.times("last_time").max()))
            windows.append(_distinct(rows.times("window_start"), rows.times("window_end")))
        self._overlap = have_overlap(_distinct(*np.concatenate(windows).T))
        if not EARLIEST <= self.first <= LATEST >= self.last:
            raise UsageError("the results hold a time outside the years 1700 to 2200; were they edited?")
        reasons = "; ".join(self._left_out.values())
        if reasons and self.last < self.first:
            able = ", ".join(name for name, kind in registry.types.items() if kind.defines(method))
            raise UsageError(f"cannot {verb} these results: {reasons}. It takes those of {able}, made with times")
        if reasons:
            log.warning("some results are left out: %s", reasons)

    def parts(self, edges: Integers) -> Iterator[Part]:
        """The rows that touch the time between the outer edges. Overlapping windows hand over at edges if they can."""
        shares = Shares(self._windows(), edges) if self._overlap else None
        for kind, rows in self._typed(None):
            at, series = np.arange(len(rows)), self._series(rows.table)
            starts, ends = rows.times("first_time"), rows.times("last_time") + 1
            if shares:
                at, lower, upper = shares.of(series, rows.times("window_start"))
                starts, ends = np.maximum(starts[at], lower), np.minimum(ends[at], upper)
            starts, ends = np.maximum(starts, edges[0]), np.minimum(ends, edges[-1])
            if (touch := starts < ends).any():
                yield Part(kind, rows, at[touch], series[at[touch]], starts[touch], ends[touch])

    def names(self) -> tuple[Any, Integers]:
        """A table with the names of each series, by its number, and the rank of each in the order of the names."""
        columns = zip(*self._numbers, strict=True) if self._numbers else [[]] * len(SERIES)
        table = pa.table([pa.array(column, pa.string()) for column in columns], SERIES)
        order = pc.sort_indices(table, [(name, "ascending") for name in SERIES])
        return table, order.to_numpy().argsort()

    def _typed(self, columns: tuple[str, ...] | None) -> Iterator[tuple[Kind, StoredRows]]:
        for table in self._reader.tables(columns) if self._kept is None else self._kept:
            types = table["type"].unique().to_pylist()
            for name in types:
                rows = StoredRows(table if len(types) == 1 else table.filter(pc.equal(table["type"], name)))
                kind = self._registry.types.get(name)
                if not (kind and kind.defines(self._method)):
                    self._left_out[name] = f"the type {name} " + ("does not offer it" if kind else "is not installed")
                    continue
                timed = (rows.times("first_time") != ABSENT) & (rows.times("last_time") != ABSENT)
                if (~timed & (rows.integers("summary_count") != 0)).any():
                    self._left_out[f"{name} times"] = f"results of {name} have no times"
                if timed.any():
                    yield kind, rows if timed.all() else StoredRows(rows.table.filter(timed))

    def _series(self, table: Any) -> Integers:
        """The number of each row's series."""
        names, groups = grouped_by(table, SERIES)
        return np.array([self._numbers.setdefault(name, len(self._numbers)) for name in names])[groups]

    def _windows(self) -> Integers:
        """The distinct rows of series, start and end."""
        found = [
            _distinct(self._series(rows.table), rows.times("window_start"), rows.times("window_end"))
            for _, rows in self._typed(_SURVEYED)
        ]
        return _distinct(*np.concatenate(found).T)


def cut(part: Part, edges: Integers, most: int) -> Iterator[tuple[Part, Integers]]:
    """Cuts each share at the edges. Gives about `most` pieces at a time, and the interval of each."""
    firsts = edges.searchsorted(part.starts, "right") - 1
    sizes = edges.searchsorted(part.ends) - firsts
    for some in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(sizes.cumsum() // most)) + 1):
        own, intervals = some.repeat(sizes[some]), ranges(firsts[some], sizes[some])
        starts, ends = np.maximum(part.starts[own], edges[intervals]), np.minimum(part.ends[own], edges[intervals + 1])
        yield Part(part.kind, part.rows, part.at[own], part.series[own], starts, ends), intervals


def _all_if_small(tables: Iterator[Any]) -> list[Any] | None:
    kept, size = [], 0
    for table in tables:
        kept.append(table)
        if (size := size + table.nbytes) > _KEPT_BYTES:
            return None
    return kept


def _distinct(*columns: Integers) -> Integers:
    """The distinct rows of some columns, sorted."""
    rows = np.column_stack(columns)[np.lexsort(columns[::-1])]
    return rows.compress(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)][: len(rows)], axis=0)
