"""Puts bounded input in the order of time: merges splits that are each in order, and sorts what is not.

Both are stable: of equal times, the earlier split's records come first, in their own order.
"""

import heapq
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import StreamkitError
from streamkit.batch import RECORD_BYTES
from streamkit.transform.alignment import Aligner
from streamkit.transform.rows import NO_TIME, Rows, column_of, joined, separated

Reader = Generator[Rows, None, None]

IN_MEMORY = 48 * 2**20
"""The bytes of records that are sorted at once. More than that is sorted in runs, which are merged from disk."""
MOST_OPEN = 200
"""How many splits are read side by side. If more overlap in time, the rest of the input is sorted."""
_MOST_WAITING = 128 * 2**20
"""Likewise, how many bytes of records may wait for their turn."""
_MERGED_BYTES = 4 * 2**20
"""How much is read between two merges, each of which has a cost for every split that waits."""
_FAN_IN = 64
_RUN_BATCH_BYTES = 2**18


def merged(starts: Sequence[int], read: Callable[[int], Reader]) -> Reader:
    """Merges splits, of which `starts` has the first times. A split is opened only when the merge has come that far."""
    aligner, merged_at = Aligner(live=False), 0.0
    horizons = sorted((start, split) for split, start in enumerate(starts))  # This is a heap of the unfinished splits.
    readers: dict[int, tuple[Rows | None, Reader]] = {}  # Each is one part ahead, so that it is closed at its end.

    def rest(split: int) -> Iterator[Rows]:
        waiting, (ahead, reader) = aligner.remove(split), readers.get(split) or (None, None)
        yield from (rows for rows in (waiting, ahead) if rows is not None)
        if split in unfinished:
            yield from reader or read(split)

    try:
        while horizons:
            if len(readers) > MOST_OPEN or merged_at > _MOST_WAITING:
                unfinished = {split for _, split in horizons}
                yield from by_time(rows for split in range(len(starts)) for rows in rest(split))
                return
            reach, split = heapq.heappop(horizons)
            rows, reader = readers.pop(split) if split in readers else _opened(read(split))
            if rows is not None:
                aligner.add(split, rows)
                if (ahead := next(reader, None)) is not None:
                    readers[split] = ahead, reader
                    heapq.heappush(horizons, (max(reach, aligner.reach(split)), split))
            if not horizons or aligner.nbytes - merged_at >= _MERGED_BYTES:
                if (taken := aligner.take_until(horizons[0] if horizons else None)) is not None:
                    yield taken
                merged_at = aligner.nbytes
    finally:
        for _, reader in readers.values():
            reader.close()


def by_time(parts: Iterable[Rows]) -> Reader:
    """Sorts in bounded memory. Rejected and filtered records come first, as they are met."""
    with closing(_Runs()) as runs:
        held, size = [], 0
        for part in parts:
            rows, others = separated(part)
            if len(others):
                yield others
            held.append(rows)
            if (size := size + rows.nbytes) > IN_MEMORY:
                runs.write(_sorted(held))
                size = 0
        if not runs.paths:
            yield from _sorted(held)
            return
        runs.write(_sorted(held))
        yield from runs.read()


def _opened(reader: Reader) -> tuple[Rows | None, Reader]:
    return next(reader, None), reader


def _sorted(held: list[Rows]) -> Iterator[Rows]:
    """The held records by time. It empties `held`, so that they are not in memory twice."""
    if held:
        rows = joined(held).combine_chunks()
        held.clear()
        order = np.argsort(column_of(rows, "time"), kind="stable")
        step = max(1, len(rows) * _MERGED_BYTES // max(1, rows.nbytes))
        for first in range(0, len(rows), step):
            yield rows.take(order[first : first + step])


class _Runs:
    """Sorted runs of records, as Arrow files in a temporary folder."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._written = 0

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def write(self, parts: Iterable[Rows]) -> None:
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="streamkit-sort-")
            self._written += 1
            self.paths.append(path := Path(self._folder.name, str(self._written)))
            with pa.OSFile(str(path), "wb") as file:
                for rows in map(with_short_texts, parts):
                    with pa.ipc.new_stream(file, rows.schema) as writer:  # Parts may differ in their columns.
                        writer.write_table(rows, max(1, len(rows) * _RUN_BATCH_BYTES // max(1, rows.nbytes)))
        except OSError as error:
            raise StreamkitError(
                f"the source is out of order, and sorting it in {tempfile.gettempdir()} failed: "
                f"{error.strerror or error}; set TMPDIR to a folder with more room"
            ) from None

    def read(self) -> Reader:
        while len(self.paths) > _FAN_IN:
            paths, self.paths = self.paths, []
            for first in range(0, len(paths), _FAN_IN):
                self.write(_merged_runs(paths[first : first + _FAN_IN]))
        yield from _merged_runs(self.paths)


def _merged_runs(paths: list[Path]) -> Reader:
    return merged([NO_TIME] * len(paths), partial(_read_run, paths))


def _read_run(paths: list[Path], number: int) -> Reader:
    with pa.OSFile(str(paths[number])) as file:
        while file.tell() < file.size():
            for batch in pa.ipc.open_stream(file):
                yield pa.Table.from_batches([batch])
    paths[number].unlink()


def with_short_texts(rows: Rows) -> Rows:
    """The rows with only as much of each record's text as a rejection would show."""
    if "text" not in rows.schema.names:
        return rows
    return rows.set_column(rows.schema.get_field_index("text"), "text", pc.binary_slice(rows["text"], 0, RECORD_BYTES))
