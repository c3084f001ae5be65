"""Decodes raw messages, as a broker gives them. Whatever is not JSON becomes JSON first, so all go on by one path."""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamkit.api import Format, Malformed, ReadRequest, StreamkitError, Table
from streamkit.contracts import ContractError, validated_table
from streamkit.formats.arrow import Array, Int64s, replaced
from streamkit.formats.json.messages import JsonMessages
from streamkit.formats.json.objects import to_json
from streamkit.formats.limits import MAX_RECORD, TOO_DEEP, TOO_LONG, not_text, shown

ToJson = Callable[[bytes], bytes]
"""Turns one message into JSON in UTF-8, or raises `MalformedError`."""
Faults = dict[int, str]
"""The rows of messages that cannot be read, each with its cause."""


class MalformedError(Exception):
    """One message cannot be read. The text is the cause."""


def guarded(convert: Callable[[bytes], bytes], misfit: str) -> ToJson:
    """Turns whatever `convert` raises into a `MalformedError`, so that a bad message costs only itself."""

    def read(message: bytes) -> bytes:
        if len(message) > MAX_RECORD:
            raise MalformedError(TOO_LONG)
        try:
            return convert(message)
        except (MalformedError, ContractError):
            raise
        except RecursionError:
            raise MalformedError(TOO_DEEP) from None
        except Exception:  # A decoder raises whatever the bytes lead it into.
            raise MalformedError(misfit) from None

    return read


def each_as_json(messages: Array, convert: ToJson) -> tuple[Array, Faults]:
    """Each message's JSON, which is null for a tombstone. A message that has a fault stays as it is."""
    texts, faults = messages.to_pylist(), {}
    for row, message in enumerate(texts):
        try:
            texts[row] = None if message is None else convert(message)
        except MalformedError as fault:
            faults[row] = str(fault)
    return pa.array(texts, pa.binary()), faults


def converter(kind: Format | None, request: ReadRequest) -> ToJson | None:
    """Reads each message as a file of this format, or else as JSON. It is `None` where there is nothing to convert."""
    if kind and kind.name not in ("json", "jsonl"):
        request = replace(request, partial=True)
        return guarded(lambda message: _records(kind, request, message), f"the message is not valid {kind.name}")
    if request.encoding != "utf-8":
        return guarded(lambda message: message.decode(request.encoding).encode(), not_text(request.encoding))
    return None


def _records(kind: Format, request: ReadRequest, message: bytes) -> bytes:
    records: list[dict[str, Any]] = []
    try:
        for table in map(validated_table, kind.read(io.BytesIO(message), request)):
            if table.malformed:
                raise MalformedError(table.malformed[0].cause)
            columns = (cells.tolist() if hasattr(cells, "tolist") else cells for cells in table.columns.values())
            records += (dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True))
    except ContractError:
        raise
    except StreamkitError as error:
        raise MalformedError(str(error).removeprefix(f"{request.name}: ")) from None
    return to_json(records[0] if len(records) == 1 else records)


class MessageDecoder:
    """Makes tables of messages. `convert` turns each into JSON, if it is not that already."""

    def __init__(self, request: ReadRequest, convert: ToJson | None = None) -> None:
        self._json, self._convert = JsonMessages(replace(request, encoding="utf-8")), convert

    def table(self, values: Array, offsets: Int64s, faults: Mapping[int, str] | None = None) -> Table:
        """A null value is a tombstone, and gives no record. The rows in `faults` are known to be malformed."""
        values, found = each_as_json(values, self._convert) if self._convert else (values, {})
        found |= faults or {}
        rows = sorted(row for row in found if values[row].is_valid)
        malformed = [Malformed(offsets.item(row), found[row], shown(values[row].as_py())) for row in rows]
        table = self._json.table(replaced(values, rows, [None] * len(rows)) if rows else values, offsets)  # type: ignore[arg-type]
        return replace(table, malformed=[*table.malformed, *malformed]) if malformed else table
