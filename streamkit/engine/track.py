"""One summary of one key, through its windows."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from streamkit.api import Columns, Records
from streamkit.batch import Indexes
from streamkit.config.pipeline import SummarySpec
from streamkit.engine.blame import blamed
from streamkit.engine.desk import Desk
from streamkit.engine.host import Place
from streamkit.engine.pane import Pane
from streamkit.engine.screen import MISSING, Screen

PARTITION, OFFSET = "#partition", "#offset"
"""On a live source, the columns that give a summary its `part`."""
WATERMARK = "#watermark"
"""On a live source with overlapping windows, the time up to which windows had closed when a record came."""

NO_WIDTHS: Mapping[str, int] = MappingProxyType({})


class Track:
    __slots__ = ("desk", "key", "panes", "position", "spec", "widths")

    def __init__(self, desk: Desk, spec: SummarySpec, key: str | None) -> None:
        self.desk, self.spec, self.key = desk, spec, key
        self.panes: dict[int, Pane] = {}
        self.position = 0
        """The number of records taken, where windows are counted in records."""
        self.widths = NO_WIDTHS

    def learn_widths(self, screen: Screen, group: int) -> None:
        self.widths = {role: int(widths[group]) for role, widths in screen.widths.items()}

    def feed(self, columns: Columns, start: int, stop: int, watermark: int, *, in_order: bool = True) -> None:
        """Takes records, and closes the windows that they fill or that end by `watermark`."""
        windows = self.desk.windows
        if windows.records:
            self._feed_counted(columns, start, stop)
        elif not windows.size:
            self._give(0, columns, slice(start, stop))
        elif in_order and WATERMARK not in columns:
            for window, first, last in windows.cut(columns["time"], start, stop):
                self.close_until(min(watermark, window + windows.size - 1))
                self._give(window, columns, slice(first, last))
        else:
            order = start + np.argsort(columns["time"][start:stop], kind="stable")
            for window, first, last in windows.cut(columns["time"][order], 0, len(order)):
                self.close_until(min(watermark, window + windows.size - 1))
                rows = np.sort(order[first:last])
                if WATERMARK in columns:
                    rows = rows[columns[WATERMARK][rows] < window + windows.size]
                if len(rows):
                    self._give(window, columns, rows)
        self.close_until(watermark)

    def close_until(self, watermark: int) -> None:
        if size := self.desk.windows.size:
            while self.panes and (window := min(self.panes)) + size <= watermark:
                self.close(window)

    def close(self, window: int) -> None:
        pane = self.panes.pop(window)
        self.write(pane, final=True)
        pane.handle.close()
        self.desk.open_panes -= 1

    def write(self, pane: Pane, *, final: bool) -> None:
        try:
            summary, rows, restarts = pane.handle.ending()
        except Exception as error:
            raise blamed(error, self.spec, [self.key]) from error
        pane.unwritten = False
        self.desk.count_restarts(pane, restarts)
        self.desk.post(self.spec, self.key, pane, final, rows, summary)

    def _feed_counted(self, columns: Columns, start: int, stop: int) -> None:
        """A missing value takes no position, and counts in the window that the next record will fall in."""
        size = self.desk.windows.records
        present = start + np.flatnonzero(~columns[MISSING][start:stop]) if MISSING in columns else range(start, stop)
        while start < stop:
            room = size - self.position % size
            window = self.position + room - size
            end = int(present[room - 1]) + 1 if room <= len(present) else stop
            self._give(window, columns, slice(start, end))
            self.position += min(room, len(present))
            if room <= len(present):
                self.close(window)
            start, present = end, present[room:]

    def _give(self, window: int, columns: Columns, rows: slice | Indexes) -> None:
        try:
            pane = self.panes.get(window) or self._open(window, columns, rows)
            pane.unwritten = pane.unstored = True
            taken = {name: column[rows] for name, column in columns.items() if name[0] != "#"}
            if MISSING in columns and (missing := columns[MISSING][rows]).any():
                pane.missing += int(np.count_nonzero(missing))
                taken = {name: column[~missing] for name, column in taken.items()}
            if count := len(taken["data"]):
                completed = pane.handle.update(Records(pane.count, taken))
                pane.count += count
                if completed is not None:
                    self.desk.post(self.spec, self.key, pane, True, completed, None)
        except Exception as error:
            raise blamed(error, self.spec, [self.key]) from error

    def _open(self, window: int, columns: Columns, rows: slice | Indexes) -> Pane:
        part = f"{columns[PARTITION][rows][0]}@{columns[OFFSET][rows][0]}" if OFFSET in columns else None
        place = Place(self.spec.name, self.key, self.desk.windows.describe(window))
        handle = self.desk.host.start(self.spec.kind, self.spec.settings_for(self.key), place)
        pane = self.panes[window] = Pane(window, part, handle)
        self.desk.open_panes += 1
        return pane
