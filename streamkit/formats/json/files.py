"""Files of JSON: a record or an array of records on each line, or a document that lists them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow.compute as pc

from streamkit.api import ReadRequest, Table
from streamkit.formats import fields
from streamkit.formats.arrow import Array
from streamkit.formats.cutter import blocks, read_lines
from streamkit.formats.json.document import Wrapper, elements, explode_hint, head_of, is_one_large_object
from streamkit.formats.json.records import JsonRecords
from streamkit.formats.limits import MAX_RECORD, MOST_RECORDS

_START = rb"(?:\xef\xbb\xbf)?\s*+"
DOCUMENT = re.compile(_START + rb'(?:\[[ \t]*+(?:\{[^\r\n]*[^\]\s][ \t]*+|\{[ \t]*+)?[\r\n]|\{[ \t]*+[\r\n]\s*+")')
"""How a file begins whose first array or record is spread over lines."""
_ARRAY = re.compile(_START + rb"\[\s*+(?:\{|\]\s*+\Z)")
_ARRAY_LINES = re.compile(_START + rb"\[[^\r\n]*\][ \t]*+[\r\n]\s*+[\[{]")


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    """Tells lines from a document by the content, since `.json` and `.jsonl` are each used for both."""
    text, parser = blocks(file, request), JsonParser(request)
    head, text = head_of(text, request.size)
    if is_one_large_object(head) and (wrapper := Wrapper.find(head, request)):
        for records, lines in wrapper.items(text):
            step = max(1, MAX_RECORD // len(wrapper.before))
            for at in range(0, len(records), step):
                wrapped = pc.binary_join_element_wise(wrapper.before, records[at : at + step], wrapper.after, b"")
                table = parser.records.table(wrapped, lines[at : at + step])
                yield replace(table, indexes=np.full(len(np.asarray(table.lines)), -1))
    elif DOCUMENT.match(head) or (_ARRAY.match(head) and not _ARRAY_LINES.match(head)):
        for records, lines in elements(text, request.name):
            for at in range(0, len(records), MOST_RECORDS):
                yield parser.records.table(records.slice(at, MOST_RECORDS), lines[at : at + MOST_RECORDS])
    else:
        yield from read_lines(text, parser, request)
    parser.check_fields()


class JsonParser:
    """Reads JSON Lines for the cutter."""

    def __init__(self, request: ReadRequest, state: dict[str, Any] | None = None) -> None:
        self._request = request
        self.records = JsonRecords(request, (state or {}).get("spellings"))

    def state(self) -> dict[str, Any]:
        return {"spellings": self.records.spellings}

    def parse(self, lines: Array, first_line: int, final: bool) -> tuple[Table | None, int]:
        return self.records.table(lines, np.arange(len(lines)) + first_line) if len(lines) else None, len(lines)

    def check_fields(self) -> None:
        """At the end of a file that had records, refuses a field that was in none of them."""
        records, explode = self.records, self._request.explode
        for field in (*filter(None, [explode]), *self._request.fields):
            if field in records.unseen and records.spellings is not None and not (explode and records.is_hollow):
                if field == explode and field in records.names:
                    raise fields.no_array(self._request.name, field)
                hint = explode_hint(records.wrapper, field) if records.wrapper and field != explode else ""
                raise fields.absent(self._request.name, field, records.names, hint)
