"""Reads delimited text: finds its header and any later ones, and gives the lines below each to a `Body`."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import ReadRequest, Table, UsageError
from streamkit.formats.arrow import Array, matching, replaced
from streamkit.formats.csv.body import Body, rejecting
from streamkit.formats.csv.footers import Footers
from streamkit.formats.csv.header import Header, find_header, item_index, named_columns
from streamkit.formats.csv.later import Preamble, cells_of, columns_of_figures, later_headers
from streamkit.formats.cutter import blocks, read_lines

_HEAD = 4096
"""The lines in which the header is looked for, blank ones included."""
_WATCHED = 1000
"""In a followed file, only so many first records can show that the header is a cell short."""
_CUT_OFF = "the last row has no line end and too few cells, so the file seems to be cut off"


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    return read_lines(blocks(file, request), CsvParser(request, live=False), request)


class CsvParser:
    """Parses the lines of one file in their order. In a `live` file, where a read ends makes no difference."""

    def __init__(self, request: ReadRequest, *, live: bool, state: dict[str, Any] | None = None) -> None:
        self._request, self._live = request, live
        self.unended = False
        """Whether the last of the final lines had no line end in the file."""
        self._body: Body | None = None
        if state:
            self._begin(Header(state["delimiter"], state["names"]), state)

    def _begin(self, header: Header, state: dict[str, Any]) -> Body:
        request = self._request
        columns = {} if "spellings" in state else named_columns(header, request)
        own = {field: field for field in columns}
        if request.globs or request.whole:
            own |= {field: name for field, at in columns.items() if item_index(field, name := header.names[at]) is None}
        self._spellings: dict[str, str] = state.get("spellings", own)
        """The name under which each named field is given. Beside globs, that is how the first header spells it."""
        self._body = Body(header, request, self._spellings, live=self._live)
        self._preamble = Preamble(state.get("preamble", []), header.delimiter)
        self._figures: list[str] = state.get("figures", [])
        """The columns of numbers or dates, where a column's name shows a line to be a header."""
        self._ragged: bool = state.get("ragged", False)
        """Whether a record has left out its last cells."""
        self._overhanging: list[int] | None = state.get("overhanging")
        """While every record has had one cell more than the header: how many there were, and how many filled it."""
        # A footer does harm only if it can pass for a record. It cannot where records need a time, and where the
        # first cell is read as text it becomes a key of its own.
        first_is_text = any(at == 0 and field in request.texts for field, at in self._body.named.items())
        unnoticed = not (request.times or first_is_text or len(header.names) == 1)
        self._footers = Footers(request.name, header.delimiter, state.get("totals")) if unnoticed else None
        return self._body

    def state(self) -> dict[str, Any]:
        if not self._body:
            return {}
        return self._body.header._asdict() | {
            "spellings": self._spellings,
            "preamble": self._preamble.shapes,
            "figures": self._figures,
            "ragged": self._ragged,
            "overhanging": self._overhanging,
            "totals": self._footers and self._footers.state(),
        }

    def parse(self, lines: Array, first_line: int, final: bool) -> tuple[Table | None, int]:
        before = 0
        if self._request.delimiter == " ":
            lines = _single_spaced(lines)
        if not (body := self._body):
            before = 0 if len(lines) and lines[0].as_py().strip() else _leading_blanks(lines)
            head = lines.slice(before, _HEAD).to_pylist()
            found = find_header(head, self._request, final=final or len(head) == _HEAD, live=self._live)
            if not found:
                return None, len(lines) if final else before + (_HEAD if len(head) == _HEAD else 0)
            header, length = found
            preamble = Preamble.of(head[: max(0, length - 1)], header.delimiter)
            body = self._begin(header, {"preamble": preamble.shapes, "overhanging": [0, 0]})
            before += length
        lines, first_line = lines.slice(before), first_line + before
        if not final:
            lines = lines[: self._undecided(lines, body)]
        if not len(lines):
            return None, before
        table, taken = self._sections(body, lines, first_line, final)
        if self._footers:
            table = self._footers.without_footers(table, lookahead=not self._live, at_end=final)
        return table, before + taken

    def _undecided(self, lines: Array, body: Body) -> int:
        """The first of the last lines whose meaning depends on what follows: a preamble, or perhaps a footer."""
        end = min(self._preamble.rows_above(lines, 0, len(lines)), default=len(lines))
        return end - self._footers.awaits_more(lines[:end], body.blank) if self._footers and not self._live else end

    def _sections(self, body: Body, lines: Array, first_line: int, final: bool) -> tuple[Table, int]:
        """Reads the lines below one header. Only if later ones are among them are they read again, in sections."""
        table, taken = body.parse(lines, first_line, final)
        self._figures = self._figures or columns_of_figures(table, body.header)
        headers = list(later_headers(table, lines, first_line, body.header, self._request, self._figures))
        tables, start = [], 0
        no_data: list[int] = []
        for row, _ in headers:
            no_data += [*reversed(self._preamble.rows_above(lines, no_data[-1] + 1 if no_data else 0, row)), row]
        if headers:
            lines = replaced(lines, np.array(no_data), [b"\n"] * len(no_data))
            for row, header in headers:
                if header != body.header:
                    tables.append(body.parse(lines[start:row], first_line + start, True)[0])
                    body, start = Body(header, self._request, self._spellings, live=self._live), row
                    self._body, self._overhanging = body, None
            table, taken = body.parse(lines.slice(start), first_line + start, final)
        self._check_header_width(body, lines.slice(start, taken), final)
        if final and self.unended:
            table = self._without_cut_off_row(body, table, first_line + len(lines) - 1)
        self._ragged |= body.saw_short_row
        return _joined([*tables, table]) if tables else table, start + taken

    def _check_header_width(self, body: Body, lines: Array, final: bool) -> None:
        """Refuses a header with no name for one column, as R writes it, since it is not known which column that is."""
        if self._overhanging is None or self._request.columns:
            return
        delimiter, names = body.header
        for part in (lines[:4], lines[4:]):  # As a rule the first record settles it.
            part = part.filter(~matching(part, body.blank))
            count, filled = self._overhanging
            longer = np.logical_and.accumulate(body.widths(part) == len(names) + 1)
            longer[max(0, _WATCHED - count) if self._live else len(longer) :] = False
            filling = longer & ~matching(part, rf'(?s).*\x{ord(delimiter):02x} *(?:"")?\s*')
            count, filled = self._overhanging = [count + int(longer.sum()), filled + int(filling.sum())]
            if filled and count >= (2 if final and longer.all() and not self._live else 3):
                raise UsageError(
                    f"{self._request.name}: the records have one cell more than the header; if the first column has no "
                    f"name, set columns to {['row', *names[:20]]}" + "; or quote decimal commas" * (delimiter == ",")
                )
            if not longer.all():
                self._overhanging = None
                return

    def _without_cut_off_row(self, body: Body, table: Table, line: int) -> Table:
        """A short last row is rejected if a cell that is read may be incomplete, unless earlier rows were short too."""
        lines = np.asarray(table.lines)
        if not len(lines) or lines[-1] != line or self._ragged:
            return table
        text = table.texts[-1].as_py()
        count, width = len(cells_of(text, body.header.delimiter)), len(body.header.names)
        if count >= width or count - 1 > body.last_read or (body.widths(table.texts[:-1]) < width).any():
            return table
        return rejecting(table, [len(lines) - 1], _CUT_OFF)


def _joined(tables: list[Table]) -> Table:
    """One table, in which a column is null where a header lacked it."""
    columns = {
        name: pa.concat_arrays([t.columns.get(name, pa.nulls(len(t.texts), pa.string())) for t in tables])
        for name in dict.fromkeys(name for table in tables for name in table.columns)
    }
    return Table(
        columns,
        np.concatenate([np.asarray(table.lines) for table in tables]),
        pa.concat_arrays([table.texts for table in tables]),
        [bad for table in tables for bad in table.malformed],
        tables[0].delimiter,
    )


def _single_spaced(lines: Array) -> Array:
    """The lines with one space for each run of them, since spaces line up columns."""
    lines = pc.replace_substring_regex(lines, r'((?:"[^"]*"|[^" ])+)( ?) *', r"\1\2")
    return pc.replace_substring_regex(lines, r"^ +| (\r?\n)", r"\1")


def _leading_blanks(lines: Array) -> int:
    return int(np.argmin(np.r_[matching(lines, r"\s*"), False]))
