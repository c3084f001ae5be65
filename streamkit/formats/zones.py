"""Local times to UTC, across clock changes."""

from datetime import datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from streamkit.api import SECOND
from streamkit.batch import Indexes
from streamkit.formats.arrow import Array, Int64s, Mask, to_numpy

_DAY = 86_400
_RECENT = 3
"""How many of a key's times are kept: enough to see two steps of the same length."""
_EPOCH = datetime(1970, 1, 1)


class Zone:
    """Remembers each key's latest times, by which a local time that occurs twice is read.

    A live source runs forward, so it only remembers times on the days near a clock change: its state stays small.
    """

    def __init__(self, zone: tzinfo, *, live: bool, state: dict[str, Any] | None = None) -> None:
        self._zone, self._live = zone, live
        self._previous: dict[str, list[int]] = dict(state or {})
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
        """Each time's first and second reading, which are swapped in a gap; and whether its day is near a change."""
        seconds = times // SECOND
        days, day_of = np.unique(seconds // _DAY, return_inverse=True)
        start = self._offsets(days * _DAY - 1, fold=0)
        end = self._offsets((days + 1) * _DAY + _RECENT * 3600, fold=1)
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
        bounds = np.searchsorted(codes, np.arange(len(names) + 1)).tolist()

        def recent(code: int, stop: int) -> list[int]:
            found, start = self._previous.get(names[code], []), max(bounds[code], stop - _RECENT)
            for time, kept in zip(times[start:stop].tolist(), counted[start:stop].tolist(), strict=True):
                found = [*found, time] if kept else []
            return found[-_RECENT:]

        for at in np.flatnonzero(times != later[order]).tolist():
            if before := recent(codes[at], at):
                times[at] = self._following(before, times.item(at), later.item(order[at]))
        for code, name in enumerate(names):
            if latest := recent(code, bounds[code + 1]):
                self._previous[name] = latest
            else:
                self._previous.pop(name, None)
        chosen = np.empty_like(times)
        chosen[order] = times
        return chosen

    def _following(self, before: list[int], earlier: int, later: int) -> int:
        """The reading nearer the previous record.

        Hourly records would both get the same, so they keep their pace. Half-hourly ones tie, and go on the way that
        the file runs.
        """
        previous = before[-1]
        for reading, step in ((later, later - earlier), (earlier, earlier - later)):
            if before == [reading - steps * step for steps in range(_RECENT, 0, -1)]:
                return reading
        if previous - earlier != later - previous:
            return earlier if previous - earlier < later - previous else later
        return earlier if not self._live and self._first is not None and previous < self._first else later


def _codes(keys: Array | None, rows: Indexes) -> tuple[Indexes, list[str]]:
    if keys is None:
        return np.zeros(len(rows), np.intp), [""]
    encoded = keys.take(rows).dictionary_encode()
    return to_numpy(encoded.indices), encoded.dictionary.to_pylist()
