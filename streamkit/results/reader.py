"""The one reader of written results, for every command and every sink."""

import copy
import hashlib
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkit.api import OutputRecord
from streamkit.api.results import SummaryAt
from streamkit.output import OutputPlan, ResultBatch
from streamkit.output.flat import OUTER_CELLS, arrow_types, column_name
from streamkit.output.records import written_settings
from streamkit.output.versions import last_versions, only_results, result_starts
from streamkit.registry import Registry, installed
from streamkit.results.decoding import Decoder, Item
from streamkit.results.files import WrittenFile, open_written, text_items
from streamkit.results.selection import Selection
from streamkit.results.tables import check_columns, whole_results, with_columns

if TYPE_CHECKING:
    from streamkit.config.pipeline import Pipeline

__all__ = ["ResultReader", "Selection"]

Piece = Any
"""An `OutputRecord` whose result is not parsed yet, or a flat Arrow table of whole results."""
Scan = Callable[[Sequence[str] | None], Iterator[Piece]]
"""Reads one file or sink from its start. It is told the columns that a table needs, or `None` for all."""

_RECORDS_IN_A_TABLE = 2000
_VERSION_COLUMNS = ("id", "final", "part", "summary_count")
_version_of = attrgetter("id", "final", "part", "count")
_HEAD_NAMES = ("id", "kind", "pipeline", "summary", "type", "key", "field", "part")
_HEAD_COLUMNS = (*_HEAD_NAMES, "window_start", "window_end", "window_first")


class ResultReader:
    """A context manager that gives the last version of each chosen result, in the order of writing.

    Each of `places` is a file that a sink wrote, a Parquet folder, `-` for standard input, a flat Arrow table, a
    `ResultBatch`, or a pipeline or its file, which stands for its sink. They are opened once, so every scan sees the
    same results while a service goes on.

        with ResultReader(["out.parquet"], Selection(key="pump-*")) as reader:
            for record in reader.records(): ...

    A scan holds one row group or a few lines at a time. Unless there is only one Parquet file from a sink, the reader
    also holds the ids while it finds out which versions count.
    """

    def __init__(
        self,
        places: "Iterable[str | Path | Pipeline]",
        selection: Selection | None = None,
        registry: Registry | None = None,
    ) -> None:
        self._places, self._selection = list(places), selection or Selection()
        self._registry = registry or installed()
        self._decoder = Decoder(self._registry)
        self._stack = ExitStack()
        self._scans: list[Scan] = []
        self._tidy_files = 0
        self._only: NDArray[np.bool_] | None = None
        self.pipelines: dict[str, Pipeline] = {}
        """The pipelines among the places, by name."""

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            for place in self._places:
                self._open(place)
            opened = self._stack.pop_all()
        self._stack = opened
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def records(self) -> Iterator[OutputRecord]:
        """Whole results. Binary cells are bytes, and times are text."""
        for piece in self._latest(None):
            for record in self._records_of(piece):
                if record.kind == "summary":
                    record.settings = self.settings_of(record)
                yield self._decoder.completed(record)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[Any]:
        """Flat Arrow tables of whole results, with times in nanoseconds.

        Each has exactly `columns`, of which one that was not written is all null. Without them it has all that were.
        """
        for are_records, pieces in groupby(self._latest(columns), _is_record):
            for table in self._tables_of(pieces, columns) if are_records else pieces:
                if len(table):
                    yield table if columns is None else with_columns(table, columns)

    def heads(self) -> Any:
        """An Arrow table with the id, series, part and window of each result, for which no result is decoded."""
        names = attrgetter(*_HEAD_NAMES)

        def head(record: OutputRecord) -> tuple[Any, ...]:
            return *names(record), *map((record.window or {}).get, ("start", "end", "first"))

        return _first_rows(self._latest(_HEAD_COLUMNS), _HEAD_COLUMNS, head)

    def settings_of(self, record: OutputRecord) -> dict[str, Any] | None:
        """Rows, and the tables of version 0.1, hold no settings. A pipeline among the places stands in for them."""
        pipeline = self.pipelines.get(record.pipeline)
        if record.settings is None and (spec := pipeline and pipeline.summaries.get(record.summary)):
            return written_settings(spec.settings_for(record.key, record.field))
        return record.settings

    def only(self, chosen: NDArray[np.bool_]) -> Self:
        """A reader of those results whose rows in `heads` are marked. It is open for as long as this one is."""
        narrowed, counted = copy.copy(self), self._counted()
        narrowed._only = np.ones(len(chosen), bool) if counted is None else counted.copy()
        narrowed._only[np.flatnonzero(narrowed._only)] = chosen
        return narrowed

    def _open(self, place: Any) -> None:
        if isinstance(place, ResultBatch):
            self._open_batch(place)
        elif hasattr(place, "column_names"):
            check_columns("this", place.column_names)
            self._scans.append(lambda _: self._scan_tables([place], "the table"))
        elif not isinstance(place, str | Path):
            self._open_sink(place)
        elif Path(place).suffix.lower() in (".yaml", ".yml"):
            from streamkit.config.load import load

            self._open_sink(load(Path(place), registry=self._registry))
        else:
            self._open_files(Path(place))

    def _open_batch(self, batch: ResultBatch) -> None:
        """Results that lie in columns become a table. The others become JSON, from which every type can be read."""
        if in_columns := [record for record in batch.records if type(record.content) is SummaryAt]:
            self._open(ResultBatch(batch.plan, "results", in_columns).table())
        others = ResultBatch(batch.plan, "results", [r for r in batch.records if type(r.content) is not SummaryAt])
        messages = [("the open results", number, text) for number, text in enumerate(others.messages()[1], 1)]
        self._scans.append(lambda _: self._scan_items(messages))

    def _open_files(self, path: Path) -> None:
        for written in open_written(path, self._stack):
            self._scans.append(self._scan_of(written))

    def _scan_of(self, written: WrittenFile) -> Scan:
        if not written.is_parquet:
            return lambda _: self._scan_items(text_items(written))
        from streamkit.results.parquet import ParquetResults

        file = ParquetResults(written, self._selection)
        self._tidy_files += file.is_tidy
        return file.tables

    def _open_sink(self, pipeline: "Pipeline") -> None:
        """A server's answer may change from one reading to the next, so it is read once, into a temporary file."""
        self.pipelines[pipeline.name] = pipeline
        sink, spool, chosen = pipeline.sink.connector, _Spool(self._stack), self._selection
        try:
            for item in sink.select(pipeline.context(), chosen.patterns, chosen.start, chosen.end):
                if isinstance(item, Path):
                    self._open_files(item)
                else:
                    spool.add(item)
        finally:
            sink.close()
        if spool.count:
            self._scans.append(lambda _: self._scan_spool(spool, str(sink)))

    def _scan_items(self, items: Iterable[Item]) -> Iterator[Piece]:
        return filter(self._selection.takes, self._decoder.records(items))

    def _scan_spool(self, spool: "_Spool", name: str) -> Iterator[Piece]:
        for are_messages, items in groupby(spool, lambda item: isinstance(item, bytes | dict)):
            if are_messages:
                yield from self._scan_items((name, number, item) for number, item in enumerate(items, 1))
            else:
                yield from self._scan_tables(items, name)

    def _scan_tables(self, tables: Iterable[Any], name: str) -> Iterator[Piece]:
        from streamkit.output.parquet import to_nanoseconds

        return map(self._selection.of_table, whole_results(map(to_nanoseconds, tables), name))

    def _pieces(self, columns: Sequence[str] | None, kept: NDArray[np.bool_] | None = None) -> Iterator[Piece]:
        """Every version of the chosen results, or those that `kept` marks."""
        at = 0
        for scan in self._scans:
            for piece in scan(columns):
                if kept is None:
                    yield piece
                elif isinstance(piece, OutputRecord):
                    at += 1
                    if kept[at - 1]:
                        yield piece
                else:
                    start, at = at, at + len(result_starts(piece))
                    yield only_results(piece, kept[start:at])

    def _latest(self, columns: Sequence[str] | None) -> Iterator[Piece]:
        return self._pieces(columns, self._counted())

    def _counted(self) -> NDArray[np.bool_] | None:
        """Marks the versions that this reader gives. It is `None` if that is all of them."""
        if self._only is not None:
            return self._only
        return None if len(self._scans) == self._tidy_files == 1 else self._kept

    @cached_property
    def _kept(self) -> NDArray[np.bool_]:
        """Marks the versions that count.

        Bounded runs over different files can write one id. Their results are final and have no part. They are no
        versions of each other, so all that differ are kept.
        """
        versions = _first_rows(self._pieces(_VERSION_COLUMNS), _VERSION_COLUMNS, _version_of)
        ids, final = versions["id"].cast(pa.large_string()).combine_chunks(), versions["final"].to_numpy()
        kept = last_versions(ids, final, versions["summary_count"].fill_null(0).to_numpy())
        bounded = final & versions["part"].is_null().to_numpy()
        if kept[bounded].all():
            return kept
        codes = ids.dictionary_encode().indices.to_numpy()
        doubtful = bounded & (np.bincount(codes[bounded], minlength=len(codes))[codes] > 1)
        records = (record for piece in self._pieces(None, doubtful) for record in self._records_of(piece))
        kept[doubtful] = False
        distinct: dict[bytes, int] = {}
        for index, record in zip(np.flatnonzero(doubtful).tolist(), records, strict=True):
            distinct.setdefault(_fingerprint(self._decoder.completed(record, strict=False)), index)
        kept[list(distinct.values())] = True
        return kept

    def _records_of(self, piece: Piece) -> Iterable[OutputRecord]:
        return [piece] if isinstance(piece, OutputRecord) else self._decoder.records_of_table(piece)

    def _tables_of(self, records: Iterator[OutputRecord], columns: Sequence[str] | None) -> Iterator[Any]:
        while some := [self._decoder.completed(record) for record in islice(records, _RECORDS_IN_A_TABLE)]:
            alike: dict[tuple[Any, ...], list[OutputRecord]] = {}
            for record in some:
                shape = record.summary, record.type, tuple(record.window or ()), tuple(record.key_fields or ())
                alike.setdefault(shape, []).append(record)
            for group in alike.values():
                yield self._selection.of_table(self._table_of(group, columns))

    def _table_of(self, records: list[OutputRecord], columns: Sequence[str] | None) -> Any:
        first = records[0]
        plan = OutputPlan(
            first.pipeline,
            kinds={first.summary: self._decoder.kind(first)},
            key_fields=tuple(first.key_fields or ()),
            has_fields=True,
            window=None if not first.window else "time" if "start" in first.window else "records",
        )
        batch = ResultBatch(plan, "results", records)
        declared = {column_name(name): cell for name, cell in self._decoder.cells(first).items()}
        cells = batch.flat_rows.widened(batch.columns | declared)
        needed = cells if columns is None else {*columns, *self._selection.columns}
        return batch.table({name: cell for name, cell in cells.items() if name in needed})


class _Spool:
    """Objects in a temporary file that only this process can reach, to be read any number of times."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.count = 0

    @cached_property
    def _file(self) -> Any:
        return self._stack.enter_context(tempfile.TemporaryFile())

    def add(self, item: Any) -> None:
        pickle.dump(item, self._file)
        self.count += 1

    def __iter__(self) -> Iterator[Any]:
        at = 0
        for _ in range(self.count):
            self._file.seek(at)
            item, at = pickle.load(self._file), self._file.tell()
            yield item


def _is_record(piece: Piece) -> bool:
    return isinstance(piece, OutputRecord)


def _first_rows(
    pieces: Iterable[Piece], columns: Sequence[str], row_of: Callable[[OutputRecord], tuple[Any, ...]]
) -> Any:
    """A table with some columns of each result's first flat row. `row_of` gives them for a record."""
    schema = pa.schema([(name, arrow_types()[OUTER_CELLS[name]]) for name in columns])
    tables = []
    for are_records, alike in groupby(pieces, _is_record):
        if are_records:
            while rows := list(map(row_of, islice(alike, 2**16))):
                tables.append(pa.table(list(map(list, zip(*rows, strict=True))), columns))
        else:
            tables += [with_columns(table, columns).take(result_starts(table)) for table in alike]
    return pa.concat_tables([schema.empty_table(), *(table.cast(schema) for table in tables)])


def _fingerprint(record: OutputRecord) -> bytes:
    content = record.id, record.count, record.missing, record.certificate or None, record.result
    return hashlib.blake2b(msgspec.json.encode(content, order="sorted"), digest_size=16).digest()
