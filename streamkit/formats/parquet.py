"""Reads the wanted columns of a Parquet file. A record's line is its row, from 1."""

import shutil
import tempfile
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any, BinaryIO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from streamkit.api import ReadRequest, StreamkitError, Table, UsageError
from streamkit.formats import fields
from streamkit.formats.limits import MOST_RECORDS

_PROBED = 16
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    if not file.seekable():  # the index is at the end
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            yield from read(copy, request)
        return
    try:
        # Nanoseconds would wrap around for the far dates that Spark's old timestamps can hold.
        reader = pyarrow.parquet.ParquetFile(
            file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        outside = _partitions(request, reader.schema_arrow.names)
        names = _columns(reader.schema_arrow, request, outside)
        for batch in reader.iter_batches(_rows(reader, names, request.size), columns=names, use_threads=False):
            constant = {field: pa.repeat(value, len(batch)) for field, value in outside.items()}
            yield Table(constant | dict(zip(batch.schema.names, batch.columns, strict=True)))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise StreamkitError(f"{request.name}: not a sound Parquet file; is it cut off or damaged? ({error})") from None


def _partitions(request: ReadRequest, names: list[str]) -> dict[str, Any]:
    """The fields that pandas, Spark and DuckDB take out of a file, and put in folders' names such as `site=oslo`."""
    parts = (part.partition("=") for part in PurePath(request.name).parent.parts)
    folders = {unquote(name): unquote(value) for name, equals, value in parts if equals}
    return {
        field: pa.scalar(None if folders[field] == _NO_VALUE else folders[field], pa.string())
        for field in request.fields
        if field in folders and not fields.matches(field, names)
    }


def _columns(schema: Any, request: ReadRequest, outside: Container[str]) -> list[str]:
    """The outermost columns that may hold the fields."""
    names, wanted = schema.names, []
    for field in request.fields:
        if field in outside:
            continue
        outer = [field, *(name for name, _ in fields.splits(field))]
        found = [field] if field in names else [names[i] for name in outer for i in fields.matches(name, names)]
        if not found:
            raise fields.absent(request.name, field, names)
        if field in request.times and _is_period(schema.field(names.index(found[0]))):
            raise UsageError(f"{request.name}: {field!r} holds periods of pandas; save it after to_timestamp()")
        wanted += found
    return list(dict.fromkeys(wanted))


def _is_period(column: Any) -> bool:
    """Its numbers count days or months, and would pass for seconds. It has a type only once pandas has used one."""
    name = getattr(column.type, "extension_name", "").encode() or (column.metadata or {}).get(b"ARROW:extension:name")
    return name == b"pandas.period"


def _rows(reader: Any, names: list[str], size: int) -> int:
    """How many rows fill about twice `size` bytes, by the widest row group and by the first rows once decoded.

    The sizes of single columns are not asked for: on a damaged footer, Arrow would abort the process.
    """
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    widths = [group.total_byte_size / max(1, group.num_rows) for group in groups]
    for first in islice(reader.iter_batches(_PROBED, columns=names, use_threads=False), 1):
        widths.append(first.nbytes / max(1, len(first)))
    return max(1, min(MOST_RECORDS, int(2 * size / max([8, *widths]))))
