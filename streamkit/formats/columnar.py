"""What the readers of binary files with named, typed columns have in common."""

import shutil
import tempfile
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from streamkit.api import ReadRequest, StreamkitError, Table, UsageError
from streamkit.api.names import dotted
from streamkit.formats import fields
from streamkit.formats.limits import MOST_RECORDS


@contextmanager
def seekable(file: BinaryIO) -> Iterator[BinaryIO]:
    """The file, or a copy of it on disk if it is a pipe or is being unpacked."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy, 2**20)
        copy.seek(0)
        yield copy


def damaged(request: ReadRequest, kind: str, error: BaseException) -> StreamkitError:
    return StreamkitError(f"{request.name}: not a sound {kind} file; is it cut off or damaged? ({error})")


def wanted_columns(names: Sequence[str], request: ReadRequest, elsewhere: Container[str] = ()) -> list[str]:
    """The outermost columns that may hold the requested fields, in the file's order.

    Raises `UsageError` for a named field that none of them can hold, unless it is found `elsewhere`.
    """
    for field in request.fields:
        outer = [field, *(name for path in (field, dotted(field)) for name, _ in fields.splits(path))]
        if field not in elsewhere and field not in names and not any(fields.matches(name, names) for name in outer):
            raise fields.absent(request.name, field, names)
    return [name for name in dict.fromkeys(names) if request.wants(name)]


def refuse_periods(schema: Any, request: ReadRequest) -> None:
    """Refuses a time that is a period of pandas, whose numbers count days or months and would pass for seconds."""
    for field in request.times:
        for column in map(schema.field, fields.matches(field, schema.names)):
            # The column has a type of its own only once pandas has been imported.
            noted = (column.metadata or {}).get(b"ARROW:extension:name", b"").decode()
            if getattr(column.type, "extension_name", noted) == "pandas.period":
                raise UsageError(f"{request.name}: {field!r} holds periods of pandas; save it after to_timestamp()")


def rows_per_table(row_bytes: float, request: ReadRequest) -> int:
    return max(1, min(MOST_RECORDS, int(2 * request.size / max(8, row_bytes))))


def in_parts(batch: Any, first_line: int, request: ReadRequest) -> Iterator[Table]:
    """An Arrow batch as tables of a bounded size."""
    step = rows_per_table(batch.nbytes / max(1, len(batch)), request)
    for start in range(0, len(batch), step):
        part = batch.slice(start, step)
        columns = dict(zip(part.schema.names, part.columns, strict=True))
        yield Table(columns, np.arange(len(part)) + first_line + start)
