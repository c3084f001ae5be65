"""The page as one file of a bounded size. Each series is compressed by itself, and is unpacked when it is looked at."""

import base64
import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamkit.api import StreamkitError, UsageError
from streamkit.output import to_json
from streamkit.registry import Registry
from streamkit.results.reader import ResultReader, Selection
from streamkit.web.page.catalog import Series, catalog, has_timeline, in_order
from streamkit.web.page.html import standalone_html
from streamkit.web.page.outline import outline
from streamkit.web.page.timeline import POINTS, timeline
from streamkit.web.page.windows import WINDOWS_IN_A_TREND, Windows

log = logging.getLogger(__name__)

DATA_BYTES = 24 * 10**6
"""The most that the series take in a report. The scripts and the map come on top."""
MOST_SERIES = 10_000
MOST_TIMELINES = 1000
_MOST_RESULTS = 200_000
"""The windows' own plots are made from about so many results in all, the newest of each series."""
_MOST_POINTS = 32 * POINTS
_INTERVAL_BYTES, _RECORD_BYTES = 24, 8
"""Guesses at the compressed size of an interval and of a record. A series that comes out too large is made coarser."""


class Report:
    """A report on all that a reader gives. `span` is the time that the reader was asked for."""

    def __init__(self, reader: ResultReader, registry: Registry, span: Selection) -> None:
        self._registry, self._span = registry, Selection(start=span.start, end=span.end)
        self._windows = Windows(reader, registry)
        self.results = len(self._windows.heads)
        self._series = in_order(self._windows.of)[:MOST_SERIES]
        self.left_out = len(self._windows.of) - len(self._series)
        """The number of series that found no room."""
        self._has_map = False

    def html(self) -> Iterator[str]:
        counts = self._windows.heads.group_by(["summary", "id"]).aggregate([([], "count_all")])
        if len(twice := counts.filter(pc.greater(counts["count_all"], 1))):
            raise UsageError(
                f"different runs wrote the summary {twice['summary'][0].as_py()!r} of one key and window; "
                "report each run by itself, or give the pipelines different names"
            )
        return standalone_html(self._data())

    def _data(self) -> Iterator[tuple[str, str]]:
        windows, series = self._windows, self._series
        # The catalog is not compressed, so that a search through files finds a key.
        index = to_json(catalog(series, self._registry)).decode()
        yield "catalog", index
        tables = self._tables([one for one in series if has_timeline(one.type, self._registry)][:MOST_TIMELINES])
        newest = {one: self._newest(windows.of[one], _MOST_RESULTS // len(series)) for one in series}
        records, room = windows.read(list(newest.values())), DATA_BYTES - len(index.encode())
        for place, one in enumerate(series):
            share = room // (len(series) - place)  # What a small series leaves over goes to those after it.
            parts = {"timeline": self._timeline(tables.pop(one), share * 2 // 3)} if one in tables else {}
            own = [records.pop(number) for number in newest[one]]
            parts["windows"] = self._newest_windows(one, own, share - len(parts.get("timeline", "")))
            for name, text in parts.items():
                if 0 < len(text) <= room:
                    room -= len(text)
                    yield f"{name}-{place}", text
        if self._has_map:
            yield "outline", _compressed(outline())
        title = ", ".join(sorted({one.pipeline for one in series}))
        yield "status", _packed({"title": title, "health": None, "left_out": self.left_out})

    def _newest(self, numbers: range, results: int) -> range:
        while len(numbers) > 1 and self._windows.size(numbers) > results:
            numbers = numbers[(len(numbers) + 7) // 8 :]
        return numbers

    def _tables(self, series: list[Series]) -> dict[Series, list[Any]]:
        """The flat tables of each of some series."""
        found = defaultdict(list)
        for table in self._windows.reader_of([self._windows.of[one] for one in series]).tables():
            names = [name for name in Series._fields if name in table.column_names]
            numbered = table.select(names).append_column("row", [np.arange(len(table))])
            for group in numbered.group_by(names, use_threads=False).aggregate([("row", "list")]).to_pylist():
                found[Series._make(map(group.get, Series._fields))].append(table.take(group["row_list"]))
        return found

    def _timeline(self, tables: list[Any], room: int) -> str:
        """The view of the whole period, and under `detail` the finest one that fits, from which the page zooms."""
        while True:
            points, records = min(room // _INTERVAL_BYTES + 1, _MOST_POINTS), room // _RECORD_BYTES
            try:
                view = timeline(tables, self._registry, self._span, min(points, POINTS), records)
            except StreamkitError as error:
                log.warning("a series is shown only window by window: %s", error)
                return ""
            if view and self._span.start is not None:
                view["first"] = max(view["first"], self._span.start / 10**6)
            if view and self._span.end is not None:
                view["last"] = min(view["last"], (self._span.end - 1) // 10**6)
            if view and points >= 4 * POINTS and "records" not in view:
                view["detail"] = timeline(tables, self._registry, self._span, points - POINTS, 0)
            if len(text := _packed(view)) <= room or points == 1:
                return text if view else ""
            room = min(room * room // len(text), room * 3 // 4)

    def _newest_windows(self, series: Series, records: list[list[Any]], room: int) -> str:
        windows, numbers = self._windows, self._windows.of[series]
        trend = windows.trend(records[-WINDOWS_IN_A_TREND:]) if windows.has_trend(records[-1]) else None
        described = list(map(windows.described, records))
        self._has_map |= any(figure.get("shape") == "cap" for window in described for figure in window["figures"])
        while True:
            starts = windows.spans(numbers[-len(described) :])[0] // 10**6
            text = _packed({"count": len(numbers), "windows": described, "starts": starts, "trend": trend})
            if len(text) <= room or len(described) == 1:
                return text
            described = described[-max(len(described) * room // len(text) * 7 // 8, 1) :]


def _packed(value: Any) -> str:
    return _compressed(to_json(value))


def _compressed(json: bytes) -> str:
    return base64.b64encode(zlib.compress(json, 5)).decode()
