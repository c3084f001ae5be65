"""Cuts series into windows, each one summary or a run of rows, and describes them with their type's own plot."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkit.api import ABSENT, Bars, OutputRecord, Plot, StoredRows, parse_times
from streamkit.api.bounds import Integers
from streamkit.output import to_json
from streamkit.registry import Registry
from streamkit.results.reader import ResultReader
from streamkit.results.tables import grouped_by
from streamkit.web.page.catalog import Series, has_timeline
from streamkit.web.page.figures import drawn
from streamkit.web.page.words import certificate_in_words, span_in_words

log = logging.getLogger(__name__)

ROWS_IN_A_WINDOW = 5000
WINDOWS_IN_A_TREND = 2000
_LINES_IN_A_TREND = 6
_SHOWN_BYTES = 20_000

Described = dict[str, Any]


class Windows:
    """The windows of all series that a reader gives. They are numbered in the order of series, time and part.

    Only the results' heads are read until `read` is called.
    """

    def __init__(self, reader: ResultReader, registry: Registry) -> None:
        self._reader, self._registry = reader, registry
        self.heads = heads = reader.heads()
        names, owners = grouped_by(heads, Series._fields)
        series = list(map(Series._make, names))
        times, is_row = StoredRows(heads), pc.equal(heads["kind"], "row").to_numpy()
        # A row's id is that of its window and part, a dash, and its position.
        ends = pc.struct_field(pc.extract_regex(heads["id"], r"-(?P<position>\d{1,18})$"), "position")
        _, parts = grouped_by(heads, ["part"])
        keys = np.stack([times.integers("window_first"), parts, times.times("window_start"), owners])
        self._order = np.lexsort([pc.if_else(is_row, ends, None).cast(pa.int64()).fill_null(0).to_numpy(), *keys])
        keys, places = keys[:, self._order], np.arange(len(heads))
        run_starts = np.maximum.accumulate(np.r_[0, places[1:] * (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
        sizes = np.where(is_row & ~self._stepped(series, owners)[owners], ROWS_IN_A_WINDOW, 1)[self._order]
        self._starts = np.r_[np.flatnonzero((places - run_starts[: len(heads)]) % sizes == 0), len(heads)]
        edges = keys[-1, self._starts[:-1]].searchsorted(np.arange(len(series) + 1)).tolist()
        self.of = {one: range(edges[number], edges[number + 1]) for number, one in enumerate(series)}
        """The numbers of each series' windows."""

    def ids(self, numbers: range) -> list[str]:
        """The id of each window's first result, which stays the same as further results come."""
        return list(self.heads["id"].take(self._order[self._starts[numbers.start : numbers.stop]]).to_pylist())

    def spans(self, numbers: range) -> tuple[Integers, Integers]:
        """The start and end of each window in nanoseconds, or `ABSENT`."""
        rows = StoredRows(self.heads.take(self._order[self._starts[numbers.start : numbers.stop]]))
        return rows.times("window_start"), rows.times("window_end")

    def size(self, numbers: range) -> int:
        """The number of results in some windows."""
        return int(self._starts[numbers.stop] - self._starts[numbers.start])

    def reader_of(self, windows: Sequence[range]) -> ResultReader:
        return self._reader.only(self._marked(windows))

    def read(self, windows: Sequence[range]) -> dict[int, list[OutputRecord]]:
        """The results of some windows, by number."""
        marked = self._marked(windows)
        found = dict(zip(np.flatnonzero(marked).tolist(), self._reader.only(marked).records(), strict=True))
        return {
            number: [found[at] for at in self._order[self._starts[number] : self._starts[number + 1]].tolist()]
            for numbers in windows
            for number in numbers
        }

    def described(self, records: Sequence[OutputRecord]) -> Described:
        """The facts, sentences and figures of one window."""
        first, last, settings = records[0], records[-1], self._reader.settings_of(records[-1]) or {}
        plot, figures = self._plotted(records)
        label = [span_in_words(first.window, first.window)]
        if first.kind == "row" and (position := first.id.rpartition("-")[2]) != "0" and not (plot and plot.row_name):
            label.append(f"from position {position}")
        certificate = last.certificate if isinstance(last.certificate, dict) else None
        described = {
            "id": first.id,
            "label": plot.row_name if plot and plot.row_name else ", ".join(label),
            "part": first.part,
            "final": last.final,
            "count": len(records) if last.count is None else last.count,
            "missing": last.missing or 0,
            "settings": settings,
            "words": [*certificate_in_words(certificate, plot or Plot([])), *(plot.remarks if plot else ())],
            "figures": figures,
        }
        if plot is None:
            text = b"\n".join(to_json(record.result) for record in records)
            described["raw"] = text[:_SHOWN_BYTES].decode(errors="ignore") + " …" * (len(text) > _SHOWN_BYTES)
        return described

    def has_trend(self, records: Sequence[OutputRecord]) -> bool:
        """Whether a window is one of time whose only figure is a few bars, which can then be followed over time."""
        return self._bars(records) is not None

    def trend(self, windows: Sequence[Sequence[OutputRecord]]) -> Described | None:
        """A line for each bar of the last window, through all windows that have bars of those names."""
        found = [(records[0].window or {}, bars) for records in windows if (bars := self._bars(records))]
        if len(found := [(window, bars) for window, bars in found if bars.names == found[-1][1].names]) < 2:
            return None
        spans = {end: parse_times([window[end] for window, _ in found]) // 10**6 for end in ("start", "end")}
        last, values = found[-1][1], np.array([bars.values for _, bars in found], float).T
        return {"value_name": last.value_name, "names": list(map(str, last.names)), "values": values.tolist(), **spans}

    def _bars(self, records: Sequence[OutputRecord]) -> Bars | None:
        if records[0].kind != "summary" or "start" not in (records[0].window or ()):
            return None
        plot, _ = self._plotted(records)
        match plot and list(plot.figures):
            case [Bars() as bars] if 0 < len(bars.values) <= _LINES_IN_A_TREND:
                return bars
        return None

    def _marked(self, windows: Sequence[range]) -> NDArray[np.bool_]:
        marked = np.zeros(len(self.heads), bool)
        for numbers in windows:
            marked[self._order[self._starts[numbers.start] : self._starts[numbers.stop]]] = True
        return marked

    def _stepped(self, series: list[Series], owners: Integers) -> NDArray[np.bool_]:
        """Marks the series whose type plots each row by itself. One row of each summary is read to find that out."""
        _, firsts = np.unique(owners, return_index=True)
        samples = {
            (one.pipeline, one.summary): first
            for one, first in zip(series, firsts.tolist(), strict=True)
            if one.kind == "row" and not has_timeline(one.type, self._registry)
        }
        records = (
            self._reader.only(np.isin(np.arange(len(self.heads)), [*samples.values()])).records() if samples else ()
        )
        stepped = {
            (row.pipeline, row.summary) for row in records if (plot := self._plotted([row])[0]) and plot.row_name
        }
        return np.array([(one.pipeline, one.summary) in stepped for one in series], bool)

    def _plotted(self, records: Sequence[OutputRecord]) -> tuple[Plot | None, list[Described]]:
        name = records[0].type
        if name not in self._registry.types:
            _warn_once(f"the type {name!r} is not installed, so its results are shown as JSON")
            return None, []
        try:
            settings, results = self._reader.settings_of(records[-1]) or {}, [record.result for record in records]
            if (plot := self._registry.types[name].declared.plot(settings, results)) is None:
                _warn_once(f"the type {name!r} draws no plots, so its results are shown as JSON")
            return plot, [figure for declared in (plot.figures if plot else ()) if (figure := drawn(declared))]
        except Exception as error:  # A plugin that fails to plot one result must not break the whole page.
            _warn_once(f"the type {name!r} failed to plot a result ({type(error).__name__}), so it is shown as JSON")
            return None, []


def last_before(starts: Integers, end: int | None) -> int:
    """The place of the last window that starts before a time, or else of the first."""
    return len(starts) - 1 if end is None else max(int(((starts < end) | (starts == ABSENT)).sum()) - 1, 0)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
