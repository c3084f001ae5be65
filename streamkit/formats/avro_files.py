"""Reads Avro container files. One block at a time is in memory, and fields that are not wanted are skipped."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import fastavro
import numpy as np
import pyarrow as pa
from fastavro.schema import UnknownType

from streamkit.api import ReadRequest, StreamkitError, Table
from streamkit.formats.columnar import damaged, rows_per_table, seekable, wanted_columns

_AT_ONCE = 2**14
"""The most records that are Python objects at a time."""
_VALUE = "value"
"""The field of a file whose items are not records."""
_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
    "date": pa.date32(),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    with seekable(file) as source:
        try:
            yield from _tables(source, request)
        except StreamkitError:
            raise
        except Exception as error:  # fastavro has no error class of its own for damage
            raise damaged(request, "Avro", error) from None


def _tables(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    start, reader = file.tell(), fastavro.reader(file)
    schema = json.loads(reader.metadata["avro.schema"])
    records: Iterator[Any] = reader
    if isinstance(schema, dict) and schema["type"] == "record":
        names = wanted_columns([field["name"] for field in schema["fields"]], request)
        wanted = [field for field in schema["fields"] if field["name"] in names]
        if len(wanted) < len(schema["fields"]) and _stands_alone(narrow := schema | {"fields": wanted}):
            file.seek(start)
            records = fastavro.reader(file, narrow)
    else:
        wanted_columns([_VALUE], request)
        wanted, records = [{"name": _VALUE, "type": schema}], ({_VALUE: item} for item in reader)
    types = {field["name"]: _arrow_type(field["type"]) for field in wanted}
    line, count = 1, 16
    while part := list(islice(records, count)):
        columns = {name: _column([record[name] for record in part], kind) for name, kind in types.items()}
        yield Table(columns, np.arange(len(part)) + line)
        size = sum(getattr(cells, "nbytes", 100 * len(part)) for cells in columns.values())
        line, count = line + len(part), min(_AT_ONCE, rows_per_table(4 * size / len(part), request))


def _stands_alone(schema: dict[str, Any]) -> bool:
    """Whether a narrowed schema is valid. It is not if a field that was left out defines a type that another uses."""
    try:
        return bool(fastavro.parse_schema(schema))
    except UnknownType:
        return False


def _arrow_type(schema: Any) -> Any:
    """The Arrow type for values of a schema, or `None` if the values must tell."""
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch != "null"]
        return _arrow_type(branches[0]) if len(branches) == 1 else None
    if not isinstance(schema, dict):
        return _TYPES.get(schema)
    if schema.get("logicalType") == "decimal":
        return pa.decimal128(schema["precision"], schema.get("scale", 0)) if schema["precision"] <= 38 else None
    if "logicalType" in schema:
        return _TYPES.get(schema["logicalType"])
    if schema["type"] == "record":
        members = {field["name"]: _arrow_type(field["type"]) for field in schema["fields"]}
        return None if None in members.values() else pa.struct(members)
    if schema["type"] not in ("array", "map"):
        return _arrow_type(schema["type"])
    if (inner := _arrow_type(schema.get("items") or schema["values"])) is None:
        return None
    return pa.list_(inner) if schema["type"] == "array" else pa.map_(pa.string(), inner)


def _column(values: list[Any], kind: Any) -> Any:
    return values if kind is None else pa.array(values, kind)
