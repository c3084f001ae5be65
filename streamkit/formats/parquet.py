"""Reads the wanted columns of a Parquet file. A record's line is its row, from 1."""

import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from streamkit.api import ReadRequest, StreamkitError, Table
from streamkit.formats import fields
from streamkit.formats.limits import MOST_RECORDS

_PROBED = 16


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
        names = _columns(reader.schema_arrow, request)
        for batch in reader.iter_batches(_rows(reader, names, request.size), columns=names, use_threads=False):
            yield Table(dict(zip(batch.schema.names, batch.columns, strict=True)))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise StreamkitError(f"{request.name}: not a sound Parquet file; is it cut off or damaged? ({error})") from None


def _columns(schema: Any, request: ReadRequest) -> list[str]:
    """The outermost columns that may hold the fields."""
    names, wanted = schema.names, []
    for field in request.fields:
        outer = [field, *(name for name, _ in fields.splits(field))]
        found = [field] if field in names else [names[i] for name in outer for i in fields.matches(name, names)]
        if not found:
            raise fields.absent(request.name, field, names)
        wanted += found
    return list(dict.fromkeys(wanted))


def _rows(reader: Any, names: list[str], size: int) -> int:
    """How many rows fill about twice `size` bytes, by the widest row group and by the first rows once decoded.

    The sizes of single columns are not asked for: on a damaged footer, Arrow would abort the process.
    """
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    widths = [group.total_byte_size / max(1, group.num_rows) for group in groups]
    for first in islice(reader.iter_batches(_PROBED, columns=names, use_threads=False), 1):
        widths.append(first.nbytes / max(1, len(first)))
    return max(1, min(MOST_RECORDS, int(2 * size / max([8, *widths]))))
