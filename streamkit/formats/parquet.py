"""Reads the wanted columns of a Parquet file. A record's line is its row, from 1."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from streamkit.api import ReadRequest, StreamkitError, Table
from streamkit.formats import fields

_MOST_ROWS = 2**18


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
        for batch in reader.iter_batches(_rows(reader.metadata, names, request.size), columns=names, use_threads=False):
            yield Table(dict(zip(batch.schema.names, batch.columns, strict=True)))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise StreamkitError(f"{request.name}: not a whole Parquet file; is it cut off? ({error})") from None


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


def _rows(metadata: Any, names: list[str], size: int) -> int:
    """How many rows fill about twice `size` bytes once they are decoded, by the widest row group."""
    outer, widest = {name.split(".")[0] for name in names}, 8.0
    for index in range(0, metadata.num_row_groups, max(1, metadata.num_row_groups // 16)):
        group = metadata.row_group(index)
        chunks = (group.column(column) for column in range(group.num_columns))
        wanted = (chunk for chunk in chunks if chunk.path_in_schema.split(".")[0] in outer)
        decoded = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in wanted)
        widest = max(widest, decoded / max(1, group.num_rows))
    return max(1, min(_MOST_ROWS, int(2 * size / widest)))
