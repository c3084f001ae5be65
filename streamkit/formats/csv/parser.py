"""Reads delimited text: finds its header and any later ones, and gives the lines below each to a `Body`."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow.compute as pc

from streamkit.api import ReadRequest, Table
from streamkit.formats.arrow import Array, matching
from streamkit.formats.csv.body import Body
from streamkit.formats.csv.header import Header, find_header
from streamkit.formats.csv.later import joined, later_headers
from streamkit.formats.cutter import blocks, read_lines

_HEAD = 4096
"""The lines in which the header is looked for, blank ones included."""


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    return read_lines(blocks(file, request), CsvParser(request, live=False), request)


class CsvParser:
    def __init__(self, request: ReadRequest, *, live: bool, state: dict[str, Any] | None = None) -> None:
        self._request, self._live = request, live
        self._body = Body(Header(state["delimiter"], state["names"]), request, live) if state else None

    def state(self) -> dict[str, Any]:
        return self._body.header._asdict() if self._body else {}

    def parse(self, lines: Array, first_line: int, final: bool) -> tuple[Table | None, int]:
        before = 0
        if self._request.delimiter == " ":
            lines = _single_spaced(lines)
        if not self._body:
            before = 0 if len(lines) and lines[0].as_py().strip() else _leading_blanks(lines)
            head = lines.slice(before, _HEAD).to_pylist()
            found = find_header(head, self._request, final=final or len(head) == _HEAD, live=self._live)
            if not found:
                return None, len(lines) if final else before + (_HEAD if len(head) == _HEAD else 0)
            self._body, before = Body(found[0], self._request, self._live), before + found[1]
        if before == len(lines):
            return None, before
        table, taken = self._below(self._body, lines.slice(before), first_line + before, final)
        return table, before + taken

    def _below(self, body: Body, lines: Array, first_line: int, final: bool) -> tuple[Table, int]:
        table, taken = body.parse(lines, first_line, final)
        tables, start = [], 0
        for row, header in later_headers(table, lines, first_line, body.header, self._request):
            tables.append(body.parse(lines[start:row], first_line + start, True)[0])
            body, start = Body(header, self._request, self._live), row + 1
        if not tables:
            return table, taken
        self._body = body
        table, taken = body.parse(lines.slice(start), first_line + start, final)
        return joined([*tables, table]), start + taken


def _single_spaced(lines: Array) -> Array:
    """Spaces line up columns, so any number of them is one delimiter."""
    lines = pc.replace_substring_regex(lines, r'((?:"[^"]*"|[^" ])+)( ?) *', r"\1\2")
    return pc.replace_substring_regex(lines, r"^ +| (\r?\n)", r"\1")


def _leading_blanks(lines: Array) -> int:
    return int(np.argmin(np.r_[matching(lines, r"\s*"), False]))
