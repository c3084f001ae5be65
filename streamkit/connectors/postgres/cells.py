"""Arrow columns as PostgreSQL's cells, and back. Rows are encoded for a binary COPY a whole column at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import Cell

SQL_TYPES: dict[Cell, str] = {
    "integer": "bigint",
    "number": "double precision",
    "text": "text",
    "boolean": "boolean",
    "time": "timestamp with time zone",
    "numbers": "double precision[]",
    "binary": "bytea",
}
NANOS, NANOS_TYPE = "_nanos", "smallint"
"""The ending and type of the column that holds what a time has beyond whole microseconds."""
ARROW_TYPES = {
    NANOS_TYPE: pa.int16(),
    SQL_TYPES["integer"]: pa.int64(),
    SQL_TYPES["number"]: pa.float64(),
    SQL_TYPES["text"]: pa.string(),
    SQL_TYPES["boolean"]: pa.bool_(),
    SQL_TYPES["time"]: pa.timestamp("us", "UTC"),
    SQL_TYPES["numbers"]: pa.list_(pa.float64()),
    SQL_TYPES["binary"]: pa.binary(),
}
COPY_START, COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_EPOCH = 946_684_800 * 10**6
"""PostgreSQL counts microseconds from the year 2000."""
_FLOAT8 = 701
_ESCAPES = (("␀", "␀1"), ("\0", "␀0"))
"""PostgreSQL's text cannot hold NUL. This spelling can be undone, so that two keys never become one."""
_BYTES = pa.large_binary()
_NOTHING, _NULL = pa.scalar(b"", _BYTES), pa.scalar(b"\xff" * 4, _BYTES)


def escaped(text: str) -> str:
    for plain, spelt in _ESCAPES:
        text = text.replace(plain, spelt)
    return text


def nanos_of(times: Any) -> Any:
    """What times in nanoseconds lose when they are rounded down to microseconds."""
    return pa.array((_integers(times) % 1000).astype(np.int16), mask=times.is_null().to_numpy(zero_copy_only=False))


def copy_rows(columns: Sequence[Any]) -> memoryview:
    """The rows of some Arrow arrays, as they stand between `COPY_START` and `COPY_END`."""
    rows = _joined(pa.scalar(len(columns).to_bytes(2), _BYTES), *map(_fields, columns))
    return memoryview(rows.buffers()[2]).cast("B")[: pc.sum(pc.binary_length(rows)).as_py()]


def from_cells(values: Sequence[Any], sql_type: str) -> Any:
    """An Arrow array from fetched values, among which times are the integers that the server sent."""
    if sql_type == SQL_TYPES["time"]:
        return pc.add(pa.array(values, pa.int64()), _EPOCH).cast(ARROW_TYPES[sql_type])
    column = pa.array(values, ARROW_TYPES[sql_type])
    if sql_type == SQL_TYPES["text"]:
        for plain, spelt in reversed(_ESCAPES):
            column = pc.replace_substring(column, spelt, plain)
    return column


def _fields(column: Any) -> Any:
    """Each value with its length in front. A null is the length -1."""
    kind = column.type
    if pa.types.is_string(kind):
        if _may_need_escapes(column):
            for plain, spelt in _ESCAPES:
                column = pc.replace_substring(column, plain, spelt)
        fields = _sized(column.cast(_BYTES))
    elif pa.types.is_binary(kind):
        fields = _sized(column.cast(_BYTES))
    elif pa.types.is_list(kind):
        items = pa.ListArray.from_arrays(column.offsets, _fields(column.values))
        # An array begins with its dimensions, "has nulls", its items' type, its length and its first index.
        head = np.tile(np.array([1, 1, _FLOAT8, 0, 1], ">i4"), (len(column), 1))
        head[:, 3] = np.diff(column.offsets)
        fields = _sized(_joined(_as_bytes(head), pc.binary_join(items, _NOTHING)))
    else:
        if pa.types.is_timestamp(kind):
            values = _integers(column) // 1000 - _EPOCH
        else:
            values = column.fill_null(pa.scalar(0).cast(kind)).to_numpy(zero_copy_only=False)
        packed = np.empty(len(values), [("size", ">i4"), ("value", values.dtype.newbyteorder(">"))])
        packed["size"], packed["value"] = values.itemsize, values
        fields = _as_bytes(packed)
    return pc.if_else(column.is_valid(), fields, _NULL) if column.null_count else fields


def _may_need_escapes(texts: Any) -> bool:
    data = bytes(texts.buffers()[2] or b"")
    return any(plain.encode() in data for plain, _ in _ESCAPES)


def _integers(times: Any) -> Any:
    return times.cast(pa.int64()).fill_null(0).to_numpy()


def _sized(values: Any) -> Any:
    return _joined(_as_bytes(pc.binary_length(values).fill_null(0).to_numpy().astype(">i4")), values)


def _as_bytes(rows: Any) -> Any:
    """The bytes of each row of a NumPy array."""
    offsets = np.arange(len(rows) + 1, dtype=np.int64) * (rows.nbytes // max(1, len(rows)))
    return pa.Array.from_buffers(_BYTES, len(rows), [None, pa.py_buffer(offsets), pa.py_buffer(rows.tobytes())])


def _joined(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*parts, _NOTHING)
