"""One Avro value as JSON, in time and memory that follow its bytes."""

import io
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import fastavro
import msgspec
from fastavro import _read_py

from streamkit.api import MAX_DIMENSIONS

_NO_BYTES = {"type": "fixed", "name": "nothing", "size": 0}
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


class AvroReader:
    def __init__(self, schema: str, references: Iterable[str]) -> None:
        named: dict[str, Any] = {}
        for text in references:
            fastavro.parse_schema(json.loads(text), named)
        self._schema = fastavro.parse_schema(json.loads(schema), named)
        everything = [self._schema, *named.values()]
        # Where a record may hold itself, a deep message would overflow the compiled reader's stack and end the process.
        self._read = (_read_py if _holds_itself(everything) else fastavro).schemaless_reader
        # A few bytes can claim any number of items that take none. Each is made to ask the stream, which counts them.
        hollow = [array for array in _arrays(everything) if _takes_no_bytes(array["items"], named)]
        for array in hollow:
            array["items"] = _NO_BYTES
        self._stream = _CountedStream if hollow else io.BytesIO

    def as_json(self, data: bytes) -> bytes:
        """May raise any exception if the bytes are not one value of the schema."""
        stream = self._stream(data)
        value = self._read(stream, self._schema, None)
        if stream.tell() < len(data):
            raise ValueError("bytes are left over")
        text = _encode(value)
        # msgspec writes an infinity as null, and it must not pass for missing.
        return _encode(_with_infinities(value)) if b"null" in text else text


class _CountedStream(io.BytesIO):
    """Allows only so many reads of nothing. An empty text is one too, but has a byte for its length."""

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


def _with_infinities(value: Any) -> Any:
    if type(value) is dict:
        return {name: _with_infinities(inner) for name, inner in value.items()}
    if type(value) is list:
        return list(map(_with_infinities, value))
    return msgspec.Raw(json.dumps(value)) if type(value) is float and math.isinf(value) else value
