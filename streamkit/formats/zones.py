"""Local times to UTC, across clock changes."""

from datetime import datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from streamkit.api import SECOND
from streamkit.batch import Indexes
from streamkit.formats.arrow import Array, Int64s, Mask, to_numpy

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)


class Zone:
    """Remembers each key's previous time, by which a local time that occurs twice is read.

    A live source runs forward, so it only remembers times on the day of a clock change: its state stays small.
    """

    def __init__(self, zone: tzinfo, *, live: bool, state: dict[str, Any] | None = None) -> None:
        self._zone, self._live = zone, live
        self._previous: dict[str, int] = dict(state or {})
        self._first: int | None = None

    def state(self) -> dict[str, Any]:
        return dict(self._previous)

    def to_utc(self, times: Int64s, local: Mask, usable: Mask, keys: Array | None) -> tuple[Int64s, Indexes]:
        """The times in UTC, and the rows whose local time never occurs."""
        rows = np.flatnonzero(usable)
        times, local = times.copy(), local[rows]
        earlier, later, changing = self._readings(times[rows], local)
        never = earlier > later
        times[rows] = earlier
        skipped, rows = rows[never], rows[~never]
        if len(rows):
            codes, names = _codes(keys, rows)
            self._first = times.item(rows[0]) if self._first is None else self._first
            counted = changing[~never] if self._live else np.ones(len(rows), bool)
            times[rows] = self._choose(earlier[~never], later[~never], counted, codes, names)
        return times, skipped

    def _readings(self, times: Int64s, local: Mask) -> tuple[Int64s, Int64s, Mask]:
        """Each time's first and second reading, which are swapped in a gap; and whether its day has a change."""
        seconds = times // SECOND
        days, day_of = np.unique(seconds // _DAY, return_inverse=True)
        start, end = self._offsets(days * _DAY - 1, fold=0), self._offsets((days + 1) * _DAY, fold=1)
        changing = (start != end)[day_of]
        offsets = np.array([start[day_of]] * 2)
        moments, moment_of = np.unique(seconds[changing], return_inverse=True)
        for fold in (0, 1):
            offsets[fold, changing] = self._offsets(moments, fold)[moment_of]
        earlier, later = times - offsets * local
        return earlier, later, changing

    def _offsets(self, seconds: Int64s, fold: int) -> Int64s:
        moments = ((_EPOCH + timedelta(seconds=second)).replace(fold=fold) for second in seconds.tolist())
        return np.array([self._zone.utcoffset(moment) for moment in moments], "m8[ns]").view(np.int64)

    def _choose(self, earlier: Int64s, later: Int64s, counted: Mask, codes: Indexes, names: list[str]) -> Int64s:
        order = np.argsort(codes, kind="stable")
        times, codes, counted = earlier[order], codes[order], counted[order]
        for at in np.flatnonzero(times != later[order]).tolist():
            if at and codes[at - 1] == codes[at]:
                previous = times.item(at - 1) if counted[at - 1] else None
            else:
                previous = self._previous.get(names[codes[at]])
            if previous is not None:
                times[at] = self._nearer(previous, times.item(at), later.item(order[at]))
        last = np.flatnonzero(np.r_[codes[1:] != codes[:-1], True])
        for code, time, kept in zip(codes[last].tolist(), times[last].tolist(), counted[last].tolist(), strict=True):
            if kept:
                self._previous[names[code]] = time
            else:
                self._previous.pop(names[code], None)
        chosen = np.empty_like(times)
        chosen[order] = times
        return chosen

    def _nearer(self, previous: int, earlier: int, later: int) -> int:
        """Half-hourly records tie. They go on the way that the file runs."""
        if previous - earlier != later - previous:
            return earlier if previous - earlier < later - previous else later
        return earlier if not self._live and self._first is not None and previous < self._first else later


def _codes(keys: Array | None, rows: Indexes) -> tuple[Indexes, list[str]]:
    if keys is None:
        return np.zeros(len(rows), np.intp), [""]
    encoded = keys.take(rows).dictionary_encode()
    return to_numpy(encoded.indices), encoded.dictionary.to_pylist()
