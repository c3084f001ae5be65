"""The open windows of one summary, and the records that they have not yet handed to its type."""

from typing import NamedTuple

import numpy as np

from streamkit.api import Columns
from streamkit.engine import kernels
from streamkit.engine.columns import Integers, Mask, offsets_of
from streamkit.engine.keys import KeyedState
from streamkit.engine.layout import NEVER, NO_ROW, PAGE, WINDOW
from streamkit.engine.plan import EnginePlan
from streamkit.engine.series import INDEX, MISSING, OFFSET, SPLIT, SeriesState
from streamkit.engine.tables import IndexedTable, Table
from streamkit.output.columnar import ranges

_MOST_WAITING = 4096
"""A late part that is still receiving records keeps so many unsettled when room is made."""


class Pieces(NamedTuple):
    """Runs of records, each of which goes to one window."""

    windows: Integers
    starts: Integers
    stops: Integers


class WindowState:
    """A table of windows, each a part of one series' window, and a table of pages that hold their records.

    The pages of all windows share their columns, so a window that has had few records costs no Python object.
    """

    def __init__(self, plan: EnginePlan, series: SeriesState, page_size: int, *, ordered: bool) -> None:
        """With `ordered`, the records of a late part are sorted by time before the type gets them."""
        empty = {"head": NO_ROW, "tail": NO_ROW, "newest": NEVER, "floor": NEVER, "low": np.inf, "high": -np.inf}
        self.table = IndexedTable(WINDOW, news=True, **empty)
        self.pages = Table(PAGE, page_size)
        self._plan, self._series, self._ordered = plan, series, ordered

    def series_of(self, rows: Integers) -> Integers:
        return np.asarray(self.table["owner"][rows] >> 1)

    def ready(self, rows: Integers) -> Integers:
        """How many buffered records each window may hand over."""
        return np.asarray(self.table["buffered"][rows] - self.table["waiting"][rows], np.int64)

    def open(self, owners: Integers, starts: Integers) -> tuple[Integers, Integers]:
        """The row of each window, and the indexes of those that had to be opened."""
        rows, added = self.table.find_or_add(owners, starts)
        self.table["end"][rows[added]] = self._plan.windows.ends(starts[added])
        return rows, added

    def assign(self, columns: Columns, entries: Columns) -> Pieces:
        """Finds or opens the windows of entries that are on time, and cuts the entries into pieces."""
        windows, series = self._plan.windows, entries["series"]
        edges = series[1:] != series[:-1]
        firsts = lasts = windows.starts(entries["at"])
        edges |= lasts[1:] != lasts[:-1]
        if windows.step:
            firsts = windows.first_starts(entries["after"])
            edges |= firsts[1:] != firsts[:-1]
        bounds = np.flatnonzero(np.concatenate(([True], edges, [True])))
        starts, stops = bounds[:-1], bounds[1:]
        labels = firsts[starts]
        if windows.step:
            counts = (lasts[starts] - labels) // windows.step + 1
            labels = labels.repeat(counts) + windows.step * ranges(0 * counts, counts)
            starts, stops = starts.repeat(counts), stops.repeat(counts)
        rows, added = self.open(2 * series[starts], labels)
        self._name(rows[added], columns, entries["source"][starts[added]])
        return Pieces(rows, starts, stops)

    def assign_late(self, columns: Columns, entries: Columns) -> Pieces:
        """Finds or opens the late parts of entries, each of which is a piece for each of its windows."""
        table, windows, sources = self.table, self._plan.windows, entries["source"]
        most = len(sources) * windows.overlap
        spare, (rows, pieces, added) = table.spare(most), np.empty((3, most), np.int64)
        times = columns["time"][sources] if self._ordered else np.zeros(len(sources), np.int64)
        count, used = kernels.gather_late(
            (self._series.table.rows, table.rows, table.index(most), spare, table.blank),
            (
                *(entries["series"], entries["first"], entries["last"], windows.ends(entries["last"])),
                *(times, entries["mark"], entries["clock"], columns[MISSING][sources]),
            ),
            (windows.step, *self._plan.late_pauses, self._ordered),
            (rows, pieces, added, table.dirty),
        )
        table.occupy(spare[:used])
        self._series.table.dirty[entries["series"]] = True
        self._name(spare[:used], columns, sources[added[:used]])
        return Pieces(rows[:count], pieces[:count], pieces[:count] + 1)

    def make_room(self) -> None:
        """Settles the late parts, except the small ones that their series' last late record went to."""
        table = self.table
        rows = np.flatnonzero(table["open"] & table["gathering"])
        series = self._series.table.rows[self.series_of(rows)]
        current = (table["label"][rows] <= series["late_start"]) & (series["late_start"] < table["end"][rows])
        settled = rows[~current | (table["waiting"][rows] > _MOST_WAITING)]
        table["floor"][settled], table["waiting"][settled] = table["newest"][settled], 0
        table["changed"][settled] = table["unseen"][settled] = table.dirty[settled] = True
        table["gathering"][rows[~current]] = False
        table["open"][rows[~current & (table["end"][rows] <= series["late_mark"])]] = False

    def due(self, keys: KeyedState, hold: int, *, queued: bool) -> Integers:
        """The windows that have closed. Those that end after `hold` still have `queued` records to take."""
        plan, table = self._plan, self.table
        kernels.find_due(
            (table.rows, table.live, table.dirty, self._series.table.rows, keys.table.rows),
            (plan.lateness, keys.watermark, hold, bool(plan.windows.records)),
            (int(keys.clocks.max()), *plan.late_pauses, queued),
            due := np.zeros(table.top, bool),
        )
        return np.flatnonzero(due)

    def append(self, pieces: Pieces, columns: Columns, sources: Integers) -> None:
        """Buffers the pieces, which are runs of `sources`, which in turn are indexes in `columns`."""
        pages, total = self.pages, int((pieces.stops - pieces.starts).sum())
        if not total:
            return
        spare = pages.spare(min(total, total // pages.size + len(pieces.windows)))
        moved, slots = np.empty((2, total), np.int64)
        data = columns["data"]
        watched = self._plan.thrifty and data.ndim == 1 and data.dtype == np.float64
        count, used = kernels.append(
            self.table.rows,
            (pages.rows, pages.fill, pages.dirty, spare, pages.size),
            (*pieces,),
            sources,
            (columns.get(MISSING, _NO_MASK), columns.get("time", _NO_TIMES), data if watched else _NO_VALUES),
            (moved, slots),
        )
        pages.occupy(spare[:used])
        own = {name: column.take(moved[:count], axis=0) for name, column in columns.items() if name[0] != "#"}
        pages.write(slots[:count], own)
        self.table.dirty[pieces.windows] = True
        if self._plan.thrifty and not watched:
            self.table["news"][pieces.windows] = True

    def read(self, rows: Integers) -> tuple[Columns, Integers]:
        """The records that these windows may hand over, and the offset of each window's."""
        slots, offsets = self._slots(rows)
        if (ready := self.ready(rows)).sum() < len(slots):
            slots, offsets = slots[ranges(offsets[:-1], ready)], offsets_of(ready)
        return self.pages.read(slots), offsets

    def consume(self, rows: Integers, counts: Integers) -> None:
        """Drops the first records that `read` gives for these windows, and counts them as handed over."""
        table, pages = self.table, self.pages
        left = table["buffered"][rows] - counts
        if len(partial := np.flatnonzero(left)):
            slots, offsets = self._slots(rows[partial])
            rest = pages.read(slots[ranges(offsets[:-1] + counts[partial], left[partial])])
        used = np.empty((-(-table["buffered"][rows] // pages.size)).sum(), np.int64)
        kernels.list_slots(table["head"][rows].astype(np.int64), pages.rows, pages.fill[:0], 1, used)
        pages.free(used)
        table["head"][rows] = table["tail"][rows] = NO_ROW
        table["handed"][rows] += counts
        table["buffered"][rows], table.dirty[rows] = 0, True
        if len(partial):
            changed, offsets = table["changed"][rows], offsets_of(left[partial])
            self.append(Pieces(rows[partial], offsets[:-1], offsets[1:]), rest, np.arange(offsets[-1]))
            table["changed"][rows] = changed

    def remove(self, rows: Integers) -> None:
        self.consume(rows, self.table["buffered"][rows].astype(np.int64))
        self.table.free(rows)

    def parts(self, rows: Integers) -> list[str | None]:
        """The `part` of each window: the origin of one of its records, which no other part of the window has."""
        if self._plan.bounded:
            return [None] * len(rows)
        origins = zip(*(self.table[name][rows].tolist() for name in ("split", "offset", "index")), strict=True)
        return [f"{split}@{offset}.{index}" if index > 0 else f"{split}@{offset}" for split, offset, index in origins]

    def _name(self, rows: Integers, columns: Columns, sources: Integers) -> None:
        if not self._plan.bounded:
            for name in (SPLIT, OFFSET, INDEX):
                self.table[name[1:]][rows] = columns[name][sources]

    def _slots(self, rows: Integers) -> tuple[Integers, Integers]:
        """The slots of these windows' records, in the order in which the type takes them, and each window's offset."""
        table, pages = self.table, self.pages
        counts = table["buffered"][rows]
        offsets = offsets_of(counts)
        slots = np.empty(offsets[-1], np.int64)
        kernels.list_slots(table["head"][rows].astype(np.int64), pages.rows, pages.fill, pages.size, slots)
        if self._ordered and len(slots) and len(late := np.flatnonzero(table["owner"][rows] & 1)):
            at = ranges(offsets[late], counts[late])
            slots[at] = slots[at[np.lexsort((pages.columns["time"][slots[at]], late.repeat(counts[late])))]]
        return slots, offsets


_NO_MASK: Mask = np.empty(0, bool)
_NO_TIMES = np.empty(0, np.int64)
_NO_VALUES = np.empty(0)
