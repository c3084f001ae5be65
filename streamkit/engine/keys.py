"""Keyed state: each key's watermark, and how long it has been silent."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkit.api.times import EARLIEST
from streamkit.batch import Batch
from streamkit.engine import kernels
from streamkit.engine.columns import Integers, Mask, for_kernel
from streamkit.engine.key_table import KeyTable
from streamkit.engine.layout import FOREVER, KEY, NEVER, NO_ROW
from streamkit.engine.plan import EnginePlan

_BEGINNING = EARLIEST - 1
"""The clock of a key without records. A `lateness` can be taken from it without overflow."""


class Trace(NamedTuple):
    """What each record of a batch met as it arrived. Bounded input is never late, and has only the first two."""

    rows: Integers
    """The rows of the batch's keys."""
    codes: Integers | None
    """The index of the record's key in `rows`, or `None` if that has an item for each record."""
    watermarks: Integers
    """Its key's windows that end by this time had closed."""
    marks: Integers
    """Its key's records up to this time had left the reorder buffers."""
    task_clocks: Integers


class KeyedState:
    """The keys that are known. A key that is forgotten and speaks again gets a new row."""

    def __init__(self, plan: EnginePlan) -> None:
        self._plan = plan
        self.table = KeyTable(KEY, clock=_BEGINNING, latest=_BEGINNING, flushed=NEVER)
        self.splits, self.clocks = np.zeros(1, np.int64), np.zeros(1, np.int64)
        """Silence is measured by a clock for each split, which messages' timestamps and quiet ticks move on."""
        self.watermark = NEVER
        """The watermark that all keys of bounded input share."""

    def names(self, rows: Integers) -> list[str | None]:
        return list(self.table.columns["name"][rows].tolist()) if len(rows) else []

    def find(self, name: str | None) -> int:
        """The row of a key, or `NO_ROW`."""
        return int(self.table.find(pa.array([name], pa.string())).item())

    def add(self, names: list[str | None]) -> Integers:
        self.table.name(rows := self.table.add(len(names)), names)
        return rows

    def trace_sorted(self, batch: Batch) -> Trace:
        """Takes a batch of bounded input, whose reader has put it in the order of time."""
        if (times := batch.times) is not None:
            self.watermark = times.item(-1)
        names, codes, rows = self._look_up(batch)
        if len(new := np.flatnonzero(rows == NO_ROW)):
            rows[new] = self.add(names.take(new).to_pylist())
        return Trace(rows, codes.astype(np.int64), *[np.empty(0, np.int64)] * 3)

    def trace(self, batch: Batch, refused: Mask, written: Integers, now: int) -> Trace:
        """Takes a batch of unbounded input. A record moves its key's clock no further than when it was `written`."""
        plan, table = self._plan, self.table
        names, codes, current = self._look_up(batch)
        times = written if batch.times is None else for_kernel(batch.times)
        if batch.written is None:  # Files have no timestamps, so only ticks tell of silence.
            splits = stamps = np.zeros(len(batch), np.int64)
        else:
            splits, stamps = self._split_numbers(batch.splits), np.minimum(written, now)
        spare, met = table.spare(len(batch)), np.zeros((4, len(batch)), np.int64)
        rows, watermarks, marks, task_clocks = outcome = met[0], met[1], met[2], met[3]
        records = np.where(refused, np.int64(-1), codes), times, np.minimum(times, written), stamps, splits
        rules = plan.lateness, self._patience, plan.idle, _BEGINNING
        table.dirty[current[current != NO_ROW]] = True
        used = kernels.trace_keys(table.rows, spare, current, self.clocks, records, rules, outcome)
        table.occupy(new := spare[:used])
        if used:
            code_of = np.empty(table.top, np.int64)
            code_of[rows[~refused]] = codes[~refused]
            self.table.name(new, names.take(code_of[new]).to_pylist())
        return Trace(rows, None, watermarks, marks, task_clocks)

    def tick(self, quiet: int) -> None:
        """Forgets the keys that have been silent for `idle`, and flushes those that have been for `lateness`."""
        self.clocks += quiet
        keys, live = self.table.rows[: self.table.top], self.table.live[: self.table.top]
        silence = self.clocks[keys["split"]] - keys["heard"]
        self.end(np.flatnonzero(live & (silence >= self._plan.idle) & ~keys["ended"]))
        rows = np.flatnonzero(live & (silence >= self._patience))
        reach = np.minimum(keys["latest"][rows], keys["clock"][rows] + np.minimum(silence[rows], self._plan.idle))
        keys["flushed"][rows] = np.maximum(keys["flushed"][rows], reach)  # The stored clocks give this again.

    def end(self, rows: Integers) -> None:
        self.table["ended"][rows] = self.table.dirty[rows] = True

    def marks(self) -> Integers:
        """For each row, the time up to which the key's records leave the reorder buffers."""
        keys = self.table.rows[: self.table.top]
        return np.where(keys["ended"], FOREVER, np.maximum(keys["clock"] - self._plan.lateness, keys["flushed"]))

    def ended(self) -> Integers:
        top = self.table.top
        return np.flatnonzero(self.table["ended"][:top] & self.table.live[:top])

    @property
    def _patience(self) -> int:
        """The silence after which held records are taken. That can make a straggler late, so `reject` never does."""
        return self._plan.lateness if self._plan.keeps_late else FOREVER

    def _look_up(self, batch: Batch) -> tuple[Any, NDArray[Any], Integers]:
        """The batch's distinct keys in Arrow, each record's index among them, and the row of each that is known."""
        names = batch.keys.arrow if batch.keys else pa.nulls(1, pa.string())
        return names, batch.keys.codes if batch.keys else np.zeros(len(batch), np.int32), self.table.find(names)

    def _split_numbers(self, splits: Integers) -> Integers:
        """Each split's index among the clocks."""
        order = self.splits.argsort()
        numbers: Integers = order.take(self.splits[order].searchsorted(splits), mode="clip")
        if len(new := np.unique(splits[self.splits[numbers] != splits])):
            self.splits, self.clocks = np.append(self.splits, new), np.append(self.clocks, 0 * new)
            return self._split_numbers(splits)
        return numbers
