"""The Parquet sink of an unbounded run: a folder that holds each result once, in few files.

Final results lie in `part-PIPELINE-FIRST-LAST.parquet`, and open ones in `open-PIPELINE.parquet`. A commit replaces
the newest part while that is small, or else adds one, and then replaces the open file. Between commits, parts of like
size are merged into one whose numbers span theirs. It is made durable under a hidden name, and then takes their place
with no wait for the disk in between. Its name tells a later start what a crash has left to do.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamkit.api import Cell, Results, StreamkitError, UsageError
from streamkit.connectors.files.changes import Plan, Replacement, content_of, replace_file
from streamkit.output.encoders import flat_rows
from streamkit.output.flat import OTHER, arrow_types
from streamkit.output.folder import OPEN
from streamkit.output.json import to_json
from streamkit.output.parquet import ResultsWriter, to_nanoseconds
from streamkit.output.staging import StagedFile, sync_folder
from streamkit.output.tables import python_values
from streamkit.output.versions import last_versions, only_results, result_starts

_SMALL_BYTES = 2**19
"""A commit writes the newest part anew, with its own results added, until that part is this large."""
_LARGE_BYTES = 32 * 2**20
"""A part of this size is merged no further, so that no merge holds up a commit for long."""
_MERGED_AT_ONCE = 4
_HIDDEN = ".{}.merged"
_UNMERGED = re.compile(r"part-\d{19}-[0-9a-f]{8}\.parquet")
"""The name of a part of version 0.1, which holds every version that a commit wrote, with times in nanoseconds."""
_VERSION_COLUMNS = ["id", "item", "final", "summary_count"]


class _Part(NamedTuple):
    """A file of final results, which stands for the parts from `first` to `last`."""

    first: int
    last: int
    path: Path
    size: int


class ParquetFolder:
    """Plans the commits of one pipeline to a folder. Whenever it is called, all earlier commits are settled."""

    def __init__(self, path: Path, pipeline: str, empty: Results) -> None:
        if path.is_file():
            raise UsageError(f"an unbounded run writes {path} as a folder of parts, but it is a file; move it away")
        self._path, self._pipeline, self._empty = path, pipeline, empty
        self._versioned = empty.role == "results"
        self._open = path / f"{OPEN}{pipeline}.parquet"
        self._upgraded = not self._versioned

    def plan(self, results: Results) -> Plan:
        self._path.mkdir(parents=True, exist_ok=True)
        try:
            self._tidy()
            return self._changes(results) if results else []
        except pa.ArrowException as error:
            raise StreamkitError(f"a file in {self._path} is damaged ({error}); move it away") from error

    def _changes(self, results: Results) -> Plan:
        parts = self._parts()
        is_small = bool(parts) and parts[-1].size < _SMALL_BYTES
        number = parts[-1].last + 1 if parts else 1
        newest = parts[-1].path if is_small else self._part_path(number, number)
        earlier = {path: content_of(path) for path in (newest, self._open)}
        existing = [path for path in (*(part.path for part in parts[-1:]), self._open) if path.exists()]
        columns = self._columns(existing) if existing else flat_rows(results).widened(results.columns)
        added = results.table(columns)
        old = [_conformed(table, columns) for path in earlier if earlier[path] for table in _tables(path)]
        table = pa.concat_tables([*old, added])
        if not self._versioned:
            contents = {newest: _encoded(table)}
        else:
            table = only_results(table, _last_versions(table))
            contents = {self._open: _encoded(table.filter(pc.invert(table["final"])))}
            if pc.any(added["final"]).as_py():  # The part comes first, so that a reader of both misses no result.
                contents = {newest: _encoded(table.filter(table["final"]))} | contents
        return [
            (Replacement.of(path, earlier[path], new), new) for path, new in contents.items() if new != earlier[path]
        ]

    def _tidy(self) -> None:
        if not self._upgraded:
            self._upgrade()
            self._upgraded = True
        parts = self._parts()
        run: list[_Part] = []
        for part in reversed(parts if parts and parts[-1].size >= _SMALL_BYTES else []):
            if part.size >= _LARGE_BYTES or (run and part.size > 2 * sum(later.size for later in run)):
                break
            run.insert(0, part)
        if len(run) >= _MERGED_AT_ONCE:
            self._merge([part.path for part in run], self._part_path(run[0].first, run[-1].last))

    def _parts(self) -> list[_Part]:
        """The pipeline's parts in order, once any merged part has taken the place of those that it stands for."""
        pattern = re.compile(rf"(\.)?part-{re.escape(self._pipeline)}-(\d+)-(\d+)\.parquet(?(1)\.merged)")
        named = ((pattern.fullmatch(path.name), path) for path in self._path.iterdir())
        found = [_Part(int(name[2]), int(name[3]), path, path.stat().st_size) for name, path in named if name]
        parts: list[_Part] = []
        changed = False
        for part in sorted(found, key=lambda part: (part.first, -part.last, part.path.name)):
            shown = self._part_path(part.first, part.last)
            if not parts or part.last > parts[-1].last:
                parts.append(part._replace(path=shown))
                if part.path.name.startswith("."):
                    part.path.replace(shown)
                    changed = True
            elif shown != parts[-1].path:
                part.path.unlink()
                changed = True
        if changed:
            sync_folder(self._path)
        return parts

    def _upgrade(self) -> None:
        """Rewrites the parts of version 0.1 as part 0. After a crash it is simply done again, with what is left."""
        unmerged = [
            path
            for path in sorted(self._path.iterdir())
            if _UNMERGED.fullmatch(path.name)
            and pq.ParquetFile(path).read(["pipeline"]).column(0).unique().to_pylist() == [self._pipeline]
        ]
        if unmerged:
            target = self._part_path(0, 0)
            self._merge([path for path in (target, *unmerged, self._open) if path.exists()], target)
            for path in unmerged:
                path.unlink()
            sync_folder(self._path)

    def _merge(self, paths: list[Path], target: Path) -> None:
        """Publishes the final results of some files as `target`, and any open ones as the open file."""
        columns, writer, still_open = self._columns(paths), ResultsWriter(), []
        with closing(StagedFile(target.with_name(_HIDDEN.format(target.name)))) as staged:
            staged.write(writer.write(self._empty.table(columns)))
            for table in self._latest(paths):
                table = _conformed(table, columns)
                if self._versioned and not pc.all(table["final"], min_count=0).as_py():
                    still_open.append(table.filter(pc.invert(table["final"])))
                    table = table.filter(table["final"])
                staged.write(writer.write(table))
            staged.write(writer.finish())
            staged.complete()
            if still_open or self._open in paths:
                replace_file(self._open, _encoded(pa.concat_tables([self._empty.table(columns), *still_open])))
            staged.publish()
        self._parts()

    def _latest(self, paths: list[Path]) -> Iterator[Any]:
        """The rows of some files, with only the last version of each result."""
        tables = (table for path in paths for table in _tables(path))
        if not self._versioned:
            yield from tables
            return
        heads = pa.concat_tables(pq.ParquetFile(path).read(_VERSION_COLUMNS) for path in paths)
        kept, at = _last_versions(heads).repeat(np.diff(result_starts(heads), append=len(heads))), 0
        del heads
        for table in tables:
            yield table.filter(kept[at : at + len(table)])
            at += len(table)

    def _columns(self, paths: Iterable[Path]) -> dict[str, Cell]:
        """The declared columns and those of some files. One that has two types is text."""
        columns = self._empty.columns
        for path in paths:
            for field in to_nanoseconds(pq.read_schema(path).empty_table()).schema:
                cell: Cell = next((cell for cell, kind in arrow_types().items() if kind == field.type), "text")
                columns[field.name] = cell if columns.get(field.name, cell) == cell else "text"
        columns[OTHER] = columns.pop(OTHER)
        return columns

    def _part_path(self, first: int, last: int) -> Path:
        return self._path / f"part-{self._pipeline}-{first:08}-{last:08}.parquet"


def _tables(path: Path) -> Iterator[Any]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        yield from (to_nanoseconds(file.read_row_group(group)) for group in range(file.num_row_groups))


def _last_versions(table: Any) -> Any:
    heads = table.select(_VERSION_COLUMNS).take(result_starts(table))
    counts = heads["summary_count"].fill_null(0).to_numpy()
    return last_versions(heads["id"].combine_chunks(), heads["final"].to_numpy(), counts)


def _conformed(table: Any, columns: dict[str, Cell]) -> Any:
    """The table with exactly these columns."""

    def column(name: str, kind: Any) -> Any:
        if name not in table.column_names:
            return pa.nulls(len(table), kind)
        if table[name].type == kind:
            return table[name].cast(kind)
        values = python_values(table[name])
        return pa.array([v if v is None or isinstance(v, str) else to_json(v).decode() for v in values], kind)

    return pa.table({name: column(name, arrow_types()[cell]) for name, cell in columns.items()})


def _encoded(table: Any) -> bytes:
    writer = ResultsWriter()
    return writer.write(table) + writer.finish() if len(table) else b""
