"""Reads the files that a sink wrote, as they were when they were opened."""

import codecs
import csv
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from streamkit.api import UsageError
from streamkit.output.folder import OPEN, result_files
from streamkit.output.formats import DELIMITERS, known_format
from streamkit.results.decoding import CsvCell, Item, Row
from streamkit.results.tables import check_columns
from streamkit.s3 import S3Path, located

_MOST_OPEN = 200
"""So many files of a folder are held open. The largest parts, which a service no longer changes, are opened later."""
_ATTEMPTS = 100
_LINE_START = b'{"version":1,'


class WrittenFile(NamedTuple):
    """An open file of results, and its size at the time of opening. A service may append to it or replace it."""

    path: Path
    file: BinaryIO | None
    size: int
    is_parquet: bool


def open_written(path: Path, stack: ExitStack) -> list[WrittenFile]:
    """Opens a file, or the files of a Parquet folder. `-` is standard input."""
    path = located(path)
    if known_format(path) == "geojson":
        raise UsageError(
            f"{path} holds only a map of the results; write them as JSON Lines or Parquet to read them back"
        )
    try:
        return _open_folder(path, stack) if path.is_dir() else [_open_file(path, stack)]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def text_items(written: WrittenFile) -> Iterator[Item]:
    """The JSON lines or the CSV rows of a file. A last one that is half written is `None`."""
    name, lines = str(written.path), _lines(written)
    if (format := known_format(written.path)) not in DELIMITERS:
        for number, line in enumerate(lines, 1):
            if not line.isspace():
                yield name, number, line if line.endswith(b"\n") or not _is_half_written(line) else None
        return
    csv.field_size_limit(2**31 - 1)
    rows = csv.reader(codecs.iterdecode(lines, "utf-8-sig"), delimiter=DELIMITERS[format])
    check_columns(name, header := next(rows, ["id", "item"]))
    for cells in filter(None, rows):
        if len(cells) < len(header) and not any(rows):
            yield name, rows.line_num, None
        else:
            row: Row = {column: CsvCell(cell) for column, cell in zip(header, cells, strict=True) if cell}
            yield name, rows.line_num, row | {"item": int(row["item"])}


def _lines(written: WrittenFile) -> Iterator[bytes]:
    """The lines of a file. Several scans may be under way at once, so each keeps a position of its own."""
    assert written.file
    file, at = written.file, 0
    while at < written.size:
        file.seek(at)
        if not (block := (file.read(2**20) + file.readline())[: written.size - at]):
            return
        at += len(block)
        yield from io.BytesIO(block)


def _is_half_written(line: bytes) -> bool:
    """Whether a line begins as a result does, and is not yet whole JSON."""
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        return _LINE_START.startswith(line[: len(_LINE_START)])
    return False


def _open_file(path: Path, stack: ExitStack) -> WrittenFile:
    file: BinaryIO = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    if str(path) == "-" or not file.seekable():
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        file = copy
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return WrittenFile(path, file, size, file.read(4) == b"PAR1" or known_format(path) == "parquet")


def _open_folder(folder: Path, stack: ExitStack) -> list[WrittenFile]:
    """A service publishes a file before it removes those that the file replaces, and an open file outlasts its name.

    So the files that two listings agree on, and that were opened between the two, hold every result. The file of open
    results is opened first, since a result leaves it only after it has entered a part.
    """
    for _ in range(_ATTEMPTS):
        paths = result_files(folder)
        with ExitStack() as attempt:
            try:
                held = paths[::-1]
                if len(held) > _MOST_OPEN and not isinstance(folder, S3Path):  # An open object takes no descriptor.
                    held.sort(key=lambda path: (not path.name.startswith(OPEN), path.stat().st_size))
                    del held[_MOST_OPEN:]
                files = {path: _open_file(path, attempt) for path in held}
            except FileNotFoundError:
                continue
            if result_files(folder) == paths:
                stack.enter_context(attempt.pop_all())
                return [files.get(path) or WrittenFile(path, None, 0, True) for path in paths]
    raise UsageError(f"cannot read {folder}: its files keep changing, or one is a broken link")
