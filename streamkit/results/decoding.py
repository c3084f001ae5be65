"""Turns JSON and flat rows back into output records."""

import csv
import logging
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import msgspec

from streamkit.api import Cell, OutputRecord, Result, UnsupportedError, UsageError, parse_times
from streamkit.output.delimited import unescaped
from streamkit.output.flat import CERTIFICATE, OTHER, OUTER_CELLS, is_outer
from streamkit.output.json import to_json
from streamkit.registry import Kind, Registry

log = logging.getLogger(__name__)

Row = dict[str, Any]
"""A flat row."""
Item = tuple[str, int, bytes | Row | None]
"""The name of a file or sink, a line's number in it, and its JSON or its row. `None` is a half-written last line."""

_FAULTS = (csv.Error, msgspec.MsgspecError, UnicodeDecodeError, RecursionError, LookupError, TypeError, ValueError)


class _Message(OutputRecord, kw_only=True, gc=False):
    """A record whose result is not parsed yet, since most versions of an open result are never looked at."""

    content: msgspec.Raw = msgspec.field(name="result")
    chunk: dict[str, int] | None = None


class _Certificate(msgspec.Struct):
    """The shape that a written certificate must have."""

    error: float
    lower_bound: float | None
    confidence: float | None = None


class FlatResult(list[Row]):
    """The inner fields of a record's flat rows, which stand for its result until that is needed."""


_decode_message = msgspec.json.Decoder(_Message).decode
_decode_dict = msgspec.json.Decoder(dict[str, Any]).decode


def unreadable(place: str, error: Exception) -> UsageError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return UsageError(f"{place}: not a summary or row ({cause}); give what a sink of streamkit wrote")


class Decoder:
    """Reads records in two steps: first all but their results, and then, with `completed`, those that are wanted."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._cells: dict[tuple[str, bytes], dict[str, Cell]] = {}
        self._left_out: set[str] = set()

    def records(self, items: Iterable[Item]) -> Iterator[OutputRecord]:
        """The records in some items. The flat rows of one result are joined, and so are its chunks."""
        rows: dict[str | None, list[Row]] = {}  # Only the messages of one key are sure to be in order.
        chunks: dict[str, list[_Message]] = {}
        name, number = "", 0
        try:
            for name, number, item in items:
                if item is None:
                    self._leave_out(f"{name}:{number}", flat=bool(rows))
                elif isinstance(found := _parsed(item), _Message):
                    if whole := (_joined(found, chunks) if found.chunk else found):
                        yield _checked(whole)
                elif found is not None and found["item"]:
                    rows[found.get("key")].append(found)
                elif found is not None:
                    if earlier := rows.pop(found.get("key"), None):
                        yield _from_rows(earlier)
                    rows[found.get("key")] = [found]
            yield from map(_from_rows, rows.values())
        except UsageError:
            raise
        except _FAULTS as error:
            raise unreadable(f"{name}:{number}", error) from None
        if chunks:
            raise UsageError(
                f"{name}: the result {min(chunks)} was cut to fit the sink's messages, and a chunk is missing"
            )

    def records_of_table(self, table: Any) -> Iterator[OutputRecord]:
        """Takes a flat Arrow table of whole results."""
        from streamkit.output.tables import python_values
        from streamkit.output.versions import result_starts

        starts = result_starts(table)
        present = [name for name in table.column_names if table[name].null_count < len(table)]
        outer = {name: python_values(table[name].take(starts)) for name in present if is_outer(name)}
        inner = {name: python_values(table[name]) for name in present if not is_outer(name)}
        rows = [dict(zip(inner, row, strict=True)) for row in zip(*inner.values(), strict=True)] or [{}] * len(table)
        for head, (start, stop) in zip(zip(*outer.values(), strict=True), pairwise([*starts, len(table)]), strict=True):
            yield _from_rows([dict(zip(outer, head, strict=True)) | rows[start], *rows[start + 1 : stop]])

    def completed(self, record: OutputRecord, *, strict: bool = True) -> OutputRecord:
        """The record with its result. Unless `strict`, flat rows that the type cannot put together stay a list."""
        content, cells = record.content, self.cells(record)
        try:
            if isinstance(content, FlatResult):
                content = self._unflattened(record, _typed(content, cells), strict)
            else:
                content = _decode_dict(content)
                if binary := [name for name, cell in cells.items() if cell == "binary"]:
                    _decode_binary(content, binary)
        except UsageError:
            raise
        except _FAULTS as error:
            raise unreadable(f"the result {record.id}", error) from None
        fields = {name: getattr(record, name) for name in OutputRecord.__struct_fields__}
        fields["content"] = content
        return OutputRecord(**fields)

    def kind(self, record: OutputRecord) -> Kind:
        return self._registry.types.find(record.type)

    def cells(self, record: OutputRecord) -> dict[str, Cell]:
        """The columns that the record's type declares. A row has no settings, so it gets those of the defaults."""
        known = record.type, to_json(record.settings)
        if known not in self._cells:
            self._cells[known] = {}
            with suppress(Exception):  # The type may not be installed, or may need a setting that is not known.
                declared = self.kind(record).declared
                model, given = declared.settings_model, record.settings
                settings = model.model_validate(given, context=self._registry) if given else model.model_construct()
                self._cells[known] = declared.flat_columns(settings)
        return self._cells[known]

    def _leave_out(self, place: str, *, flat: bool) -> None:
        """Passes over a half-written line, but not a flat row, since the rows before it may be of its result."""
        if flat:
            raise UsageError(
                f"{place}: the last row is half written, so a result may be cut; try again while the pipeline runs"
            )
        if place not in self._left_out:
            self._left_out.add(place)
            log.warning("%s: the last line is half written, and is left out", place)

    def _unflattened(self, record: OutputRecord, rows: list[Row], strict: bool) -> Result:
        kind = self.kind(record)
        if record.kind == "row" and len(rows) == 1 and not kind.defines("flatten"):
            return rows[0]
        try:
            return kind.declared.unflatten([row for row in rows if any(value is not None for value in row.values())])
        except UnsupportedError:
            if not strict:
                return {"rows": rows}
            raise UsageError(
                f"results of the type {kind.name} cannot be read back from a flat table; write them as JSON Lines"
            ) from None


def _parsed(item: bytes | Row) -> _Message | Row | None:
    """A record, a flat row, or `None` for a rejected record or metrics."""
    if isinstance(item, bytes):
        item = item.removeprefix(b"\xef\xbb\xbf")
        with suppress(msgspec.ValidationError):
            return _decode_message(item)
        item = _decode_dict(item)
    if item.get("kind") in ("rejected", "metrics"):
        return None
    return item if "item" in item and "result" not in item else _decode_message(to_json(item))


def _checked(record: OutputRecord) -> OutputRecord:
    if window := record.window:
        if list(window) == ["first", "last"]:
            msgspec.convert(window, dict[str, int])
        else:
            parse_times([window["start"], window["end"]])
    if record.kind == "summary":
        if record.count is None or record.missing is None or min(record.count, record.missing) < 0:
            raise ValueError("a summary needs a count and a number of missing values")
        msgspec.convert(record.certificate or None, _Certificate | None)
    return record


def _joined(message: _Message, waiting: dict[str, list[_Message]]) -> _Message | None:
    """The whole of a result that a sink cut into chunks, once `message` is the last of them."""
    place, identity = message.chunk or {}, message.id.rpartition(".")[0]
    chunks = waiting[identity] = [*waiting.get(identity, [])[: place["index"]], message]
    if len(chunks) < place["of"]:
        return None
    del waiting[identity]
    result = _concatenated([_decode_dict(chunk.content) for chunk in chunks])
    return msgspec.structs.replace(message, id=identity, content=msgspec.Raw(to_json(result)), chunk=None)


def _concatenated(shares: list[Any]) -> Any:
    if isinstance(shares[0], dict):
        return {name: _concatenated([share[name] for share in shares]) for name in shares[0]}
    return [item for share in shares for item in share] if isinstance(shares[0], list) else shares[0]


class CsvCell(str):
    """A cell of a CSV file, whose type is not known yet."""

    __slots__ = ()


def _value(value: Any, cell: Cell | None) -> Any:
    if isinstance(value, str) and cell == "binary":
        return b64decode(unescaped(value), validate=True)
    if isinstance(value, CsvCell) and cell in ("text", "time"):
        return unescaped(str(value))
    if isinstance(value, CsvCell) or (isinstance(value, str) and cell in ("integer", "number", "boolean", "numbers")):
        try:  # A column that two types declare differently holds JSON too.
            return msgspec.json.decode(str(value))
        except msgspec.DecodeError:
            return unescaped(str(value))
    return value


def _from_rows(rows: list[Row]) -> OutputRecord:
    """A record from all its flat rows."""
    rows = [row | _decode_dict(str(other)) if (other := row.get(OTHER)) else row for row in rows]
    outer = {name: _value(value, OUTER_CELLS.get(name, "text")) for name, value in rows[0].items() if is_outer(name)}
    outer = {name: value for name, value in outer.items() if value is not None}
    settings = outer.get("settings")
    fields = {
        **{name: outer[name] for name in ("version", "kind", "id", "pipeline", "summary", "type", "final")},
        **{name: outer.get(name) for name in ("key", "field", "part", "missing")},
        "settings": _decode_dict(settings) if isinstance(settings, str) else settings,
        "key_fields": _prefixed(outer, "key."),
        "window": _prefixed(outer, "window_"),
        "count": outer.get("summary_count"),
        "result": FlatResult(
            {_field(name): row[name] for name in row if name != OTHER and not is_outer(name)} for row in rows
        ),
    }
    if outer["kind"] == "summary":
        certificate = {name: outer.get(column) for column, name in CERTIFICATE.items()}
        if certificate["confidence"] is None:
            del certificate["confidence"]
        fields["certificate"] = certificate if "certificate_error" in outer else None
    return _checked(msgspec.convert(fields, OutputRecord))


def _prefixed(outer: Row, prefix: str) -> Row | None:
    return {name.removeprefix(prefix): value for name, value in outer.items() if name.startswith(prefix)} or None


def _field(column: str) -> str:
    """The inverse of `column_name`."""
    return field if is_outer(field := column.removeprefix("result_")) else column


def _typed(rows: list[Row], cells: dict[str, Cell]) -> list[Row]:
    """A table cannot tell a null from an absent field. Declared text, such as `record_id`, is taken to be null."""
    nullable = dict.fromkeys(name for name, cell in cells.items() if cell == "text")
    return [
        nullable | {name: _value(value, cells.get(name)) for name, value in row.items() if value is not None}
        for row in rows
    ]


def _decode_binary(value: Any, names: list[str]) -> None:
    """Turns base64 back into bytes, in place, in a result and in the items of its lists."""
    for name, inner in value.items():
        if name in names and isinstance(inner, str):
            value[name] = b64decode(inner, validate=True)
        elif isinstance(inner, list):
            for item in inner:
                if isinstance(item, dict):
                    _decode_binary(item, names)
