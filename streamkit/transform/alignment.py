"""Timestamp alignment: merges splits by time, so that none runs ahead and makes the records of the others late."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from streamkit.api import SECOND
from streamkit.formats.arrow import Int64s
from streamkit.transform.rows import NO_TIME, Rows, column_of, joined

FUTURE = 3600 * SECOND
"""A time that lies further ahead of its message, of the present or of the next record must hold nothing back."""
_LOOKAHEAD = 16
"""Among how many following lines or messages the next one with a time is looked for."""

Horizon = tuple[int, int]
"""A time and a split. Everything that is still to be read sorts at or after that split's records of that time."""


@dataclass(slots=True)
class _Queue:
    """The records of one split that wait for their turn."""

    rows: Rows
    times: Int64s
    turns: Int64s
    """The time at which each record goes. It never falls, since a split's records never pass each other."""
    settled: int
    """How many of the turns cannot be changed by records that are still to be read."""
    low_mark: int
    """More of the split is read once no more than this many turns are settled."""
    row_bytes: float


class Aligner:
    """Merges splits. It takes the earliest of the splits' first records, and the lower split's on a tie.

    That order depends on neither the sizes of reads nor where a run was restarted. A `live` aligner keeps the records
    of one line or message together, so that an offset is a whole position, and does not wait for a wrong time.
    """

    def __init__(self, *, live: bool) -> None:
        self._live = live
        self._queues: dict[int, _Queue] = {}
        self.nbytes = 0.0
        """About how much memory the waiting records take."""

    def add(self, split: int, rows: Rows, now: int = 0) -> None:
        """Queues a split's next records. `now` is the present, in nanoseconds, for an unbounded source."""
        if not len(rows):
            return
        times = _trusted_times(rows, now) if self._live else column_of(rows, "time")
        size, low_mark = float(rows.nbytes), len(rows) // 2
        self.nbytes += size
        if queue := self._queues.get(split):
            size += queue.row_bytes * len(queue.times)
            rows, times = joined([queue.rows, rows]), np.concatenate([queue.times, times])
        turns, settled = _live_turns(rows, times) if self._live else (np.maximum.accumulate(times), len(times))
        self._queues[split] = _Queue(rows, times, turns, settled, low_mark, size / len(rows))

    def wants(self, split: int) -> bool:
        """Whether to read more of a split. Topping up before its queue is empty keeps the batches large."""
        queue = self._queues.get(split)
        return queue is None or queue.settled <= queue.low_mark

    def waiting(self, split: int) -> int:
        """How many records of a split were added and not yet taken."""
        return len(queue.times) if (queue := self._queues.get(split)) else 0

    def next_offset(self, split: int) -> int | None:
        """The offset of a split's first waiting record, where reading must go on after a restart."""
        return int(queue.rows["offset"][0].as_py()) if (queue := self._queues.get(split)) else None

    def reach(self, split: int) -> int:
        """No record that is still to be read from the split has its turn before this time."""
        queue = self._queues.get(split)
        return queue.turns.item(queue.settled - 1) if queue and queue.settled else NO_TIME

    def remove(self, split: int) -> Rows | None:
        """Takes a split's waiting records out of turn."""
        return self._cut(split, self.waiting(split))[0] if split in self._queues else None

    def take(self, unfinished: Collection[int]) -> Rows | None:
        """All records that are sure to come before whatever the `unfinished` splits have still to give."""
        return self.take_until(min(((self.reach(split), split) for split in unfinished), default=None), unfinished)

    def take_until(self, horizon: Horizon | None, unfinished: Collection[int] = ()) -> Rows | None:
        """The records that sort before a horizon, or all if there is none."""
        taken = []
        for split, queue in sorted(self._queues.items()):
            count = queue.settled if split in unfinished else len(queue.turns)
            if horizon:
                count = min(
                    count, int(queue.turns.searchsorted(horizon[0], "right" if split <= horizon[1] else "left"))
                )
            if count:
                taken.append(self._cut(split, count))
        if len(taken) < 2:
            return taken[0][0] if taken else None
        rows, turns = joined(rows for rows, _ in taken), np.concatenate([turns for _, turns in taken])
        return rows.take(np.argsort(turns, kind="stable")) if (turns[1:] < turns[:-1]).any() else rows

    def _cut(self, split: int, count: int) -> tuple[Rows, Int64s]:
        queue = self._queues[split]
        taken = queue.rows.slice(0, count), queue.turns[:count]
        self.nbytes -= count * queue.row_bytes
        if count == len(queue.turns):
            del self._queues[split]
        else:
            queue.rows, queue.times, queue.turns = queue.rows.slice(count), queue.times[count:], queue.turns[count:]
            queue.settled -= count
        return taken


def _trusted_times(rows: Rows, now: int) -> Int64s:
    """Each record's time as far as it can move a watermark, which is no further than when it was written."""
    times, stamps = column_of(rows, "time"), column_of(rows, "written", -1)
    if stamps is None:
        return np.full(len(rows), NO_TIME) if times is None else np.where(times > now + FUTURE, NO_TIME, times)
    written = np.where((stamps > 0) & (stamps <= now + FUTURE), stamps, now)
    times = stamps if times is None else times
    return np.where(times > written + FUTURE, NO_TIME, np.minimum(times, written))


def _live_turns(rows: Rows, times: Int64s) -> tuple[Int64s, int]:
    """The turns, and how many are settled. A message goes at its earliest time, or with the next if far ahead of it."""
    starts, offsets = None, column_of(rows, "offset")
    if (offsets[1:] == offsets[:-1]).any():
        starts = np.flatnonzero(np.r_[True, offsets[1:] != offsets[:-1]])
        latest = np.maximum.reduceat(times, starts)
        times = np.minimum(np.minimum.reduceat(np.where(times == NO_TIME, ~NO_TIME, times), starts), latest)
    timed = np.flatnonzero(times != NO_TIME)
    known = times[timed]
    ahead = np.flatnonzero(known[:-1] > known[1:] + FUTURE)
    if len(ahead := ahead[timed[ahead + 1] - timed[ahead] <= _LOOKAHEAD]):
        times = times.copy()
        times[timed[ahead]] = known[ahead + 1]
    turns = np.maximum.accumulate(times)
    settled = timed.item(-1) if len(timed) and len(times) - timed[-1] <= _LOOKAHEAD else len(times)
    if starts is None:
        return turns, settled
    bounds = np.r_[starts, len(rows)]
    return np.repeat(turns, np.diff(bounds)), bounds.item(settled)
