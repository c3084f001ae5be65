"""Reads flat results from a Parquet file, and skips the row groups and columns that a question does not need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamkit.api import UsageError
from streamkit.output.parquet import INDEXED, LAYOUT, NANOS, to_nanoseconds
from streamkit.results.files import WrittenFile
from streamkit.results.selection import Selection
from streamkit.results.tables import check_columns, whole_results


class ParquetResults:
    """The chosen results of one Parquet file."""

    def __init__(self, written: WrittenFile, selection: Selection) -> None:
        self._written, self._selection = written, selection
        with self._explained():
            self._metadata = pq.read_metadata(written.file or written.path)
        self._names = self._metadata.schema.to_arrow_schema().names
        self.is_tidy = LAYOUT in (self._metadata.metadata or {})
        """Whether the file holds each result once, and whole within one row group."""
        check_columns(str(written.path), self._names)

    def tables(self, columns: Sequence[str] | None) -> Iterator[Any]:
        groups = self._read(columns)
        return map(self._selection.of_table, groups if self.is_tidy else whole_results(groups, str(self._written.path)))

    def _read(self, columns: Sequence[str] | None) -> Iterator[Any]:
        wanted = None if columns is None else {*columns, *self._selection.columns, "item" if self.is_tidy else "id"}
        names = wanted and [name for name in self._names if name in wanted or name.removesuffix(NANOS) in wanted]
        if not self._groups:
            return
        source = self._written.file or self._written.path
        with (
            self._explained(),
            pq.ParquetFile(source, metadata=self._metadata, page_checksum_verification=True) as file,
        ):
            for group in self._groups:
                yield to_nanoseconds(file.read_row_group(group, names, use_threads=False))

    @cached_property
    def _groups(self) -> list[int]:
        """The row groups whose statistics leave room for a chosen result."""
        metadata, selection = self._metadata, self._selection
        useful = {name for name in INDEXED if name in selection.columns and (self.is_tidy or "_time" not in name)}
        leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
        indexes = {leaf.path: index for index, leaf in enumerate(leaves) if leaf.path in useful}
        units = {name: _unit(leaves[index]) for name, index in indexes.items()}

        def may_hold(group: Any) -> bool:
            ranges: dict[str, tuple[Any, Any]] = {}
            for name, index in indexes.items():
                if (statistics := group.column(index).statistics) is None or not statistics.has_min_max:
                    continue
                if name in selection.patterns:
                    ranges[name] = statistics.min, statistics.max
                elif (unit := units[name]) and not statistics.null_count:  # A row without times may be of any time.
                    ranges[name] = statistics.min_raw * unit, (statistics.max_raw + 1) * unit - 1
                if name in ranges and not selection.may_take(ranges):
                    return False
            return bool(group.num_rows)

        return [group for group in range(metadata.num_row_groups) if may_hold(metadata.row_group(group))]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise UsageError(
                f"cannot read {self._written.path}, which is damaged or no Parquet file: {error}"
            ) from None


def _unit(leaf: Any) -> int | None:
    """The nanoseconds in a step of a column of times."""
    described = str(leaf.logical_type)
    return next(
        (size for unit, size in {"milli": 10**6, "micro": 1000, "nano": 1}.items() if f"={unit}" in described), None
    )
