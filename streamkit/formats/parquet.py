"""Reads the wanted columns of a Parquet file. A record's line is its row, from 1."""

from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from streamkit.api import MAX_DIMENSIONS, ReadRequest, Table, UsageError
from streamkit.api.names import loose
from streamkit.formats import fields
from streamkit.formats.arrow import Array, present, to_numpy
from streamkit.formats.columnar import damaged, refuse_periods, rows_per_table, seekable, wanted_columns

_PROBED = 16
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    with seekable(file) as source:  # The index is at the end.
        yield from _tables(source, request)


def _tables(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    try:
        # Nanoseconds would wrap around for the far dates that Spark's old timestamps can hold.
        reader = pyarrow.parquet.ParquetFile(
            file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us", page_checksum_verification=True
        )
        outside = _partitions(request, reader.schema_arrow.names)
        names = wanted_columns(reader.schema_arrow.names, request, outside) or reader.schema_arrow.names[:1]
        refuse_periods(reader.schema_arrow, request)
        instants = _instants(reader)
        for batch in reader.iter_batches(_rows(reader, names, request), columns=names, use_threads=False):
            constant = {field: pa.repeat(value, len(batch)) for field, value in outside.items()}
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns |= {name: cells.view(_in_utc(cells.type)) for name, cells in columns.items() if name in instants}
            yield from _with_dense_vectors(constant | columns, request)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(request, "Parquet", error) from None


def _instants(reader: Any) -> set[str]:
    """The columns with INT96 timestamps. Those are in UTC, unless Arrow wrote them and so has noted their zone."""
    if b"ARROW:schema" in (reader.metadata.metadata or {}):
        return set()
    paths = [column.path for column in reader.schema if column.physical_type == "INT96"]
    return {name for name in reader.schema_arrow.names for path in paths if f"{path}.".startswith(f"{name}.")}


def _in_utc(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_in_utc(member.type)) for member in kind])
    if pa.types.is_list(kind):
        return pa.list_(_in_utc(kind.value_type))
    return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) else kind


def _with_dense_vectors(columns: dict[str, Array], request: ReadRequest) -> Iterator[Table]:
    """The table, with Spark's vectors as lists. Sparse ones grow by that, so it may come in several parts."""
    whole = set(map(loose, request.fields))
    vectors = [
        name
        for name, cells in columns.items()
        if loose(name) in whole and pa.types.is_struct(cells.type) and cells.type.names == _SPARK_VECTOR
    ]
    if not vectors:
        yield Table(columns)
        return
    widest = max(pc.max(pc.struct_field(columns[name], "size")).as_py() or 1 for name in vectors)
    if widest > MAX_DIMENSIONS:
        raise UsageError(f"{request.name}: a sparse vector has more than the limit of {MAX_DIMENSIONS:,} dimensions")
    step = max(1, request.size // (4 * max(1, widest)))
    for start in range(0, len(columns[vectors[0]]), step):
        part = {name: cells.slice(start, step) for name, cells in columns.items()}
        yield Table(part | {name: _dense(part[name]) for name in vectors})


def _dense(vectors: Array) -> Array:
    """Spark's vectors as lists. Raises `ArrowInvalid` if a sparse vector's indices do not fit it."""
    kinds, sizes, indices, values = vectors.flatten()
    sparse = to_numpy(kinds, 1) == 0
    given = to_numpy(pc.list_value_length(values), 0)
    lengths = np.where(sparse, np.maximum(0, to_numpy(sizes, 0)), given)
    offsets, rows = np.r_[0, np.cumsum(lengths)], np.repeat(np.arange(len(vectors)), given)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(given) - given, given)
    if (to_numpy(pc.list_value_length(indices), 0) != given)[sparse].any():
        raise pa.ArrowInvalid("a sparse vector has not as many indices as values")
    places[sparse[rows]] = to_numpy(indices.filter(sparse).flatten(), -1)
    if ((places < 0) | (places >= lengths[rows])).any():
        raise pa.ArrowInvalid("a sparse vector has an index beyond its size")
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + places] = to_numpy(values.flatten(), np.nan)
    return pa.ListArray.from_arrays(offsets.astype(np.int32), dense, mask=pa.array(~present(vectors)))


def _partitions(request: ReadRequest, names: list[str]) -> dict[str, Any]:
    """The fields that pandas, Spark and DuckDB take out of a file, and put in folders' names such as `site=oslo`."""
    parts = (part.partition("=") for part in PurePath(request.name).parent.parts)
    folders = {unquote(name): unquote(value) for name, equals, value in parts if equals}
    return {
        field: pa.scalar(None if folders[field] == _NO_VALUE else folders[field], pa.string())
        for field in folders
        if (request.whole or field in request.fields) and not fields.matches(field, names)
    }


def _rows(reader: Any, names: list[str], request: ReadRequest) -> int:
    """How many rows make one table, by the widest row group and by the first rows once decoded.

    The sizes of single columns are not asked for: on a damaged footer, Arrow would abort the process.
    """
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    widths = [group.total_byte_size / max(1, group.num_rows) for group in groups]
    for first in islice(reader.iter_batches(_PROBED, columns=names, use_threads=False), 1):
        decoded = (
            cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells for cells in first.columns
        )
        widths.append(sum(cells.nbytes for cells in decoded) / max(1, len(first)))
    return rows_per_table(max(widths, default=0), request)
