"""Reads the splits of any bounded source to their end, and gives the engine's batches in the order of time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from streamkit.api import ReadRequest, Table
from streamkit.batch import Batch
from streamkit.config.transform import TransformPlan
from streamkit.transform.attach import Attachments
from streamkit.transform.rows import NO_TIME, Place, Rows, column_of, joined, to_batch
from streamkit.transform.sorting import Reader, by_time, merged
from streamkit.transform.stage import Transform

BLOCK = 4 * 2**20
"""The bytes that are read at a time from a split that is read alone."""
_GLANCE = 2**15
"""The bytes that are read at a time to find a split's first time."""
_KEPT_BYTES = 32 * 2**20
"""How much is kept of the splits that end within that first look, so that they are not read again."""
_BATCH_ROWS = 2**17
_BATCH_BYTES = 16 * 2**20
_BATCH_REJECTS = 10_000


class BoundedReader:
    """One pass over a bounded source.

    `names` are the splits as messages call them. `read` gives the tables of the split with some number from its start,
    and may be called twice for one split if the plan has a time.
    """

    def __init__(
        self, plan: TransformPlan, names: Sequence[str], read: Callable[[int, ReadRequest], Iterable[Table]]
    ) -> None:
        self._plan, self._names, self._read = plan, names, read
        self._attachments = Attachments(plan.attach)
        self._sorting = False
        self._records_read = self._records_given = 0

    def progress(self, read: int) -> int:
        """How many of the bytes that were read count as done. Under a sort, reading is the first half of the work."""
        return (read + read * self._records_given // max(1, self._records_read)) // 2 if self._sorting else read

    def batches(self, place: Place, *, sort: bool) -> Generator[Batch, None, None]:
        """All records: as they come, with several splits merged by time, or else sorted by time."""
        with closing(self._ordered(sort)) as parts:
            for rows in gathered(parts):
                self._records_given += len(rows)
                yield to_batch(rows, self._plan, place)

    def in_turn(self, splits: range) -> Reader:
        """The rows of some splits, one split after the other. With attachments these must be all splits."""
        for split in splits:
            yield from self._rows(split, BLOCK)
        self._attachments.require_all_used()

    def _ordered(self, sort: bool) -> Reader:
        splits = range(len(self._names))
        if not self._plan.time or not (sort or len(splits) > 1):
            return self.in_turn(splits)
        # Attached rows belong to the records of one split after the other, so those cannot be read side by side.
        self._sorting = sort or bool(self._plan.attach)
        return by_time(self.in_turn(splits)) if self._sorting else self._merged()

    def _merged(self) -> Reader:
        starts, kept, room = [], {}, _KEPT_BYTES
        for split in range(len(self._names)):
            with closing(self._rows(split, min(BLOCK, _GLANCE))) as reader:
                parts = list(islice(reader, 3))
            starts.append(_first_time(parts))
            if len(parts) < 3 and (room := room - sum(rows.get_total_buffer_size() for rows in parts)) >= 0:
                kept[split] = parts
        side_by_side: set[int] = set()

        def read(split: int) -> Reader:
            """Splits that follow each other in time get whole blocks, and those that overlap get ever smaller ones."""
            side_by_side.add(split)
            yield from kept.pop(split) if split in kept else self._rows(split, BLOCK // min(16, len(side_by_side)))
            side_by_side.remove(split)

        yield from merged(starts, read)

    def _rows(self, split: int, size: int) -> Reader:
        name = self._names[split]
        transform = Transform(self._plan, name, live=False)
        tables = iter(self._read(split, self._plan.request(name, size)))
        try:
            for table in tables:
                if len(rows := transform.apply(self._attachments.added_to(table), split)):
                    self._records_read += len(rows)
                    yield rows
        finally:
            if isinstance(tables, Generator):
                tables.close()


def _first_time(parts: list[Rows]) -> int:
    for rows in parts:
        times = column_of(rows, "time")
        if (timed := times != NO_TIME).any():
            return int(times[timed.argmax()])
    return NO_TIME


def gathered(parts: Iterator[Rows]) -> Iterator[Rows]:
    """Joins small parts, since the engine has a cost for each batch, and divides large ones."""
    held: list[Rows] = []
    count = size = left_out = 0
    for part in parts:
        part_size = part.nbytes
        step = -(-len(part) // (1 + max(len(part) // (4 * _BATCH_ROWS), part_size // (2 * _BATCH_BYTES))))
        for first in range(0, len(part), max(1, step)):
            held.append(rows := part.slice(first, step))
            count, size = count + len(rows), size + part_size * len(rows) // len(part)
            left_out += len(rows) - rows["reason"].null_count if "reason" in rows.schema.names else 0
            if count >= _BATCH_ROWS or size >= _BATCH_BYTES or left_out >= _BATCH_REJECTS:
                yield joined(held)
                held, count, size, left_out = [], 0, 0, 0
    if held:
        yield joined(held)
