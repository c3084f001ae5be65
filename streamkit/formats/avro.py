"""One Avro value as JSON, in time and memory that follow its bytes."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import fastavro
from fastavro import _read_py

from streamkit.api import MAX_DIMENSIONS
from streamkit.formats.json.objects import to_json

_NO_BYTES = {"type": "fixed", "name": "nothing", "size": 0}
_LAYOUT = ("type", "name", "namespace", "size", "symbols", "precision", "scale")
"""The attributes of a type on which the meaning of its bytes depends."""
_COMPOUND = ("record", "error", "enum", "fixed", "array", "map")
_LENIENT = "streamkit-"
"""Begins the names of our logical types, which fastavro keeps in one table with its own."""

LogicalReader = Callable[[Any, Any, Any], Any]


def _exact_decimal(data: bytes, schema: dict[str, Any], _: Any) -> Decimal | bytes:
    """Reads a decimal, or gives its bytes if the logical type is invalid, as the specification says."""
    scale = schema.get("scale", 0)
    return Decimal(f"{int.from_bytes(data, signed=True)}e{-scale}") if 0 <= scale <= schema["precision"] > 0 else data


def _lenient(read: LogicalReader) -> LogicalReader:
    """A reader that gives text for a value that Python cannot hold, which then matters only if the field is read."""

    def read_or_name(data: Any, schema: Any, reader_schema: Any) -> Any:
        try:
            return read(data, schema, reader_schema)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return "out of range" if isinstance(data, int) else data

    return read_or_name


for _name, _read in list(fastavro.read.LOGICAL_READERS.items()):
    _own = _name.replace("-", f"-{_LENIENT}", 1)
    fastavro.read.LOGICAL_READERS[_own] = _lenient(_exact_decimal if _name.endswith("decimal") else _read)


def _layout(schema: Any) -> Any:
    """The schema without what only a writer needs. Java accepts defaults and decimals that fastavro would refuse."""
    if isinstance(schema, list):
        return list(map(_layout, schema))
    if not isinstance(schema, dict):
        return schema
    logical = schema.get("logicalType")
    if schema["type"] not in _COMPOUND and f"{schema['type']}-{logical}" not in fastavro.read.LOGICAL_READERS:
        return _layout(schema["type"])
    kept = {name: schema[name] for name in _LAYOUT if name in schema}
    kept |= {name: _layout(schema[name]) for name in ("items", "values") if name in schema}
    if "fields" in schema:
        kept["fields"] = [{"name": field["name"], "type": _layout(field["type"])} for field in schema["fields"]]
    return kept | ({"logicalType": f"{_LENIENT}{logical}"} if logical else {})


class AvroReader:
    """Reads the values of one schema. `references` are the schemas whose types it uses, each after its own."""

    def __init__(self, schema: str, references: Iterable[str]) -> None:
        named: dict[str, Any] = {}
        for text in references:
            fastavro.parse_schema(_layout(json.loads(text)), named)
        # Only a record keeps the named types that fastavro needs, and a record of one field takes no more bytes.
        wrapper = {"type": "record", "name": "_streamkit", "fields": [{"name": "value", "type": json.loads(schema)}]}
        self._schema = fastavro.parse_schema(_layout(wrapper), named)
        everything = [self._schema, *named.values()]
        # Where a record may hold itself, a deep message would overflow the compiled reader's stack and end the process.
        self._read = (_read_py if _holds_itself(everything) else fastavro).schemaless_reader
        # A few bytes can claim any number of items that take none. Each is made to ask the stream, which counts them.
        hollow = [array for array in _arrays(everything) if _takes_no_bytes(array["items"], named)]
        for array in hollow:
            array["items"] = _NO_BYTES
        self._stream = _CountedStream if hollow else io.BytesIO

    def as_json(self, data: bytes) -> bytes:
        """The value as JSON. It may raise any exception if the bytes are not one value of the schema."""
        stream = self._stream(data)
        wrapper: Any = self._read(stream, self._schema, None)
        if stream.tell() < len(data):
            raise ValueError("bytes are left over")
        return to_json(wrapper["value"])


class _CountedStream(io.BytesIO):
    """A stream that allows only so many reads of nothing. An empty text is one too, but has a byte for its length."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._left = len(data) + MAX_DIMENSIONS

    def read(self, size: int | None = -1, /) -> bytes:
        self._left -= size == 0
        if self._left < 0:
            raise ValueError("too many empty items")
        return super().read(size)


def _parts(schema: dict[str, Any]) -> list[Any]:
    return [schema.get(name) for name in ("type", "fields", "items", "values")]


def _arrays(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, list):
        for part in schema:
            yield from _arrays(part)
    elif isinstance(schema, dict):
        if schema["type"] == "array":
            yield schema
        yield from _arrays(_parts(schema))


def _takes_no_bytes(schema: Any, named: dict[str, Any], enclosing: tuple[str, ...] = ()) -> bool:
    if isinstance(schema, str):
        if schema in named and schema not in enclosing:
            return _takes_no_bytes(named[schema], named, (*enclosing, schema))
        return schema == "null"
    if not isinstance(schema, dict):
        return False
    if "fields" in schema:
        return all(_takes_no_bytes(field["type"], named, enclosing) for field in schema["fields"])
    return bool(schema["type"] == "null" or (schema["type"] == "fixed" and not schema["size"]))


def _holds_itself(schema: Any, enclosing: tuple[str, ...] = ()) -> bool:
    if isinstance(schema, list):
        return any(_holds_itself(part, enclosing) for part in schema)
    if not isinstance(schema, dict):
        return schema in enclosing
    return _holds_itself(_parts(schema), (*enclosing, schema["name"]) if "fields" in schema else enclosing)
