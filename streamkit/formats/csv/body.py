"""The lines below a header: the simple ones are read with Arrow, all at once, and the others one by one."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamkit.api import Malformed, ReadRequest, StreamkitError, Table
from streamkit.formats.arrow import (
    Array,
    Int64s,
    Mask,
    bytes_within,
    content,
    holds,
    initials,
    mask,
    matching,
    offsets_of,
    only,
    undecodable,
    whole,
)
from streamkit.formats.csv.header import Header, is_figure, item_index, matching_columns, named_columns
from streamkit.formats.csv.records import Grammar
from streamkit.formats.limits import MAX_RECORD, TOO_LONG, not_text, shown

_SHORTEST = 8
"""A short row is filled up for Arrow if that makes it less than this many times as wide."""
_BEGINS_BLANK = np.isin(np.arange(256), [*range(33), *b',;|"\xc2'])
"""The bytes with which a blank line may begin."""


@dataclass
class _Odd:
    """The records that were read one by one."""

    rows: list[int] = field(default_factory=list)
    texts: list[bytes] = field(default_factory=list)
    cells: list[list[bytes]] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)


class Body:
    """Splits the lines below one header into the cells that are read."""

    def __init__(self, header: Header, request: ReadRequest, spellings: dict[str, str], *, live: bool) -> None:
        """`spellings` has the name under which each named field is given, as nulls if the header lacks it."""
        self.header, self._request, self._live = header, request, live
        self.named = named_columns(header, request, required=False)
        positions = {spellings[field]: at for field, at in self.named.items()}
        indexes = {field: item_index(field, header.names[at]) for field, at in self.named.items()}
        self._items = {spellings[field]: index for field, index in indexes.items() if index is not None}
        """The fields that are items of the arrays in their columns, each with its place."""
        named = {at for field, at in self.named.items() if indexes[field] is None}
        positions |= {name: at for name, at in matching_columns(header, request).items() if at not in named}
        self._positions = dict(sorted(positions.items(), key=lambda pair: pair[1]))
        self._absent = [name for field, name in spellings.items() if field not in self.named]
        self._columns = sorted(set(positions.values())) or [0]
        self._width = len(header.names)
        self._grammar = Grammar(header.delimiter, self._width)
        self._exact = {at for field, at in self.named.items() if field not in request.texts}
        """The columns of numbers and times, which NUL bytes may have cut short."""
        self._maybe_exact = set() if request.whole else set(self._columns) - named
        """The columns under a glob, for which that holds where they have a number."""
        self.blank, self.last_read = self._grammar.blank, self._columns[-1]
        self.saw_short_row = False
        """Whether the last call of `parse` met a record without its last cells."""

    def widths(self, lines: Array) -> Int64s:
        """Each line's number of cells."""
        return self._widths(lines)[0]

    def _widths(self, lines: Array) -> tuple[Int64s, Array]:
        unquoted = pc.replace_substring_regex(lines, self._grammar.quoted_cell, r"\1x") if holds(lines, '"') else lines
        return np.asarray(pc.count_substring(unquoted, self.header.delimiter)) + 1, unquoted

    def parse(self, lines: Array, first_line: int, final: bool) -> tuple[Table, int]:
        """The records, and how many lines hold only whole ones."""
        self.saw_short_row = False
        broken = undecodable(lines)
        if len(broken) and not self._live:
            raise StreamkitError(f"{self._request.name}:{first_line + broken[0]}: {not_text(self._request.encoding)}")
        short = content(lines).size <= MAX_RECORD
        simple = np.ones(len(lines), bool) if short else np.diff(offsets_of(lines)) <= MAX_RECORD
        simple[broken] = False
        if holds(lines, "\0"):
            simple &= ~mask(pc.match_substring(lines, "\0"))
        tidy = lines
        if holds(lines, '"') and not (fits := matching(lines, self._grammar.simple)).all():
            padded = matching(only(lines, ~fits), self._grammar.padded)
            if padded.any():
                unpadded = pc.replace_substring_regex(only(lines, padded), self._grammar.padded_quotes, r"\1")
                tidy = pc.coalesce(unpadded, lines)
            simple &= fits | padded
        odd = _Odd()
        taken = self._read_odd(lines, np.flatnonzero(~simple), simple, odd, first_line, final)
        rows = np.flatnonzero(simple[:taken])
        texts = lines if len(rows) == len(lines) else lines.take(rows)
        cells, fitting = self._read_simple(texts if tidy is lines else tidy.take(rows))
        if not fitting.all():
            self._read_odd(lines, rows[~fitting], simple, odd, first_line, final)
            rows, texts = rows[fitting], texts.filter(fitting)
        if (blank := self._blank(cells[0], texts)).any():
            rows, texts, cells = rows[~blank], texts.filter(~blank), [column.filter(~blank) for column in cells]
        if odd.rows:
            rows = np.r_[rows, odd.rows]
            order = np.argsort(rows, kind="stable")
            rows, texts = rows[order], _merged(texts, odd.texts, order)
            cells = [_merged(*pair, order) for pair in zip(cells, zip(*odd.cells, strict=True), strict=True)]
        by_position = dict(zip(self._columns, cells, strict=True))
        columns = {name: by_position[position] for name, position in self._positions.items()}
        columns |= {name: _item(columns[name], index) for name, index in self._items.items()}
        columns |= dict.fromkeys(self._absent, pa.nulls(len(rows), pa.string()))
        return Table(columns, rows + first_line, texts, odd.malformed, self.header.delimiter), taken

    def _read_simple(self, lines: Array) -> tuple[list[Array], Mask]:
        """The wanted cells of the lines that have the right number of cells, and which lines those are."""
        fitting = np.ones(len(lines), bool)
        if not len(lines):
            return [pa.nulls(0, pa.string())] * len(self._columns), fitting
        try:
            return self._with_arrow(lines, self._width), fitting
        except pa.ArrowInvalid:
            pass
        widths, unquoted = self._widths(lines)
        width = self._width
        if width < (usual := int(np.median(widths))) < width + 1000:  # Every record may end in a delimiter.
            fitting = (widths == usual) & matching(unquoted, self._grammar.ending_in_empty(usual - width))
            width = usual
        else:
            short = (widths > 1) & (widths < width) & (widths * _SHORTEST > width) & (self.header.delimiter != " ")
            fitting = short | (widths == width)
            if short.any():
                self.saw_short_row |= not matching(lines.filter(short), self.blank).all()
                lines = self._filled_up(lines, short * (width - widths))
        cells = self._with_arrow(lines.filter(fitting), width) if fitting.any() else self._read_simple(lines[:0])[0]
        return cells, fitting

    def _filled_up(self, lines: Array, cells: Any) -> Array:
        """The lines, each with so many more empty cells."""
        delimiters = pc.binary_repeat(self.header.delimiter.encode(), pa.array(cells))
        bare = pc.ascii_rtrim(lines.view(pa.string()), "\r\n").view(pa.binary())
        return pc.binary_join_element_wise(bare, delimiters, b"\n", b"")

    def _with_arrow(self, lines: Array, width: int) -> list[Array]:
        names, wanted = list(map(str, range(width))), list(map(str, self._columns))
        text = content(lines)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            # One block gives each column in one piece. Other threads are busy with the stages that follow.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=text.size + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=self.header.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return [whole(column) for column in table.columns]

    def _blank(self, cells: Array, lines: Array) -> Mask:
        """The blank lines. Only those need a look whose first wanted cell is null, or begins as a blank line may."""
        blank = np.zeros(len(lines), bool)
        if cells.null_count or self._width == 1 or not bytes_within(cells, "#", "~"):
            rows = np.flatnonzero(_BEGINS_BLANK[initials(cells)])
            blank[rows] = matching(lines.take(rows), self._grammar.blank)
        return blank

    def _read_odd(self, lines: Array, rows: Any, simple: Mask, odd: _Odd, first_line: int, final: bool) -> int:
        """Reads the records that begin in `rows`, and returns how many lines hold only whole records."""
        if not len(rows):
            return len(lines)
        data = content(lines).to_pybytes()
        offsets = offsets_of(lines) - offsets_of(lines)[0]
        rows = rows[~matching(lines.take(rows), self._grammar.blank)]
        after = 0
        for row, start, line_end in zip(rows.tolist(), offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True):
            if row < after:
                continue
            if line_end - start > MAX_RECORD:
                odd.malformed.append(Malformed(first_line + row, TOO_LONG, shown(data[start:line_end])))
                continue
            if not (record := self._grammar.record(data, start, final)):
                return int(row)
            text = data[start : record.end]
            if record.end > line_end:
                after = row + text.count(b"\n")
                simple[row:after] = False
            if fault := record.fault or self._fault(record.cells, text):
                odd.malformed.append(Malformed(first_line + row, fault, shown(text)))
            elif any(map(bytes.strip, record.cells)):
                odd.rows.append(row)
                odd.texts.append(text)
                odd.cells.append(
                    [_unpadded(record.cells[at]) if at < len(record.cells) else b"" for at in self._columns]
                )
        return len(lines)

    def _is_cut_short(self, cell: bytes, at: int) -> bool:
        text = _unpadded(cell)
        exact = at in self._exact or (at in self._maybe_exact and is_figure(text.decode(errors="replace")))
        return b"\0" in (cell if exact else text)

    def _fault(self, cells: list[bytes], text: bytes) -> str | None:
        """Why a row is malformed, if it is. It may leave out its last cells, as spreadsheets do with empty ones."""
        if b"\0" in text and (
            text.startswith(b"\0") or any(self._is_cut_short(cell, at) for at, cell in enumerate(cells))
        ):
            return "the record holds NUL bytes, as after a crash of its writer"
        if not text.isascii() and text.decode(errors="replace").encode() != text:
            return not_text(self._request.encoding)
        delimiter, given = self.header.delimiter, self._request.columns
        expected = f"{self._width} cells " + ("that columns names" if given else "of the header")
        if any(map(bytes.strip, cells[self._width :])):
            hint = "quote cells that hold the delimiter" + (", such as decimal commas" * (delimiter == ","))
            return f"the record has more than the {expected}; {'name every column, and ' * bool(given)}{hint}"
        if delimiter == " " and len(cells) < self._width:
            return f'the record has fewer than the {expected}; between spaces, write an empty cell as ""'
        if len(cells) == 1 and self._columns != [0]:
            return f"the record has only one of the {expected}" + "; check delimiter" * bool(given)
        return None


def rejecting(table: Table, rows: list[int], cause: str) -> Table:
    """A table that a `Body` gave, with some of its records moved to the malformed ones."""
    lines, kept = np.asarray(table.lines), np.ones(len(table.texts), bool)
    kept[rows] = False
    return replace(
        table,
        columns={name: cells.filter(kept) for name, cells in table.columns.items()},
        lines=lines[kept],
        texts=table.texts.filter(kept),
        malformed=[*table.malformed, *(Malformed(lines.item(r), cause, shown(table.texts[r].as_py())) for r in rows)],
    )


def _item(cells: Array, index: int) -> Array:
    """One item of each flat array in brackets, or null. Semicolons part the items, or else commas, or else spaces."""
    (inner,) = pc.extract_regex(cells, r"^\s*[\[({]\s*(?P<inner>[^\[\](){}]*?)\s*[\])}]\s*$").flatten()
    parted = pc.replace_substring_regex(inner, r"\s+", ";")
    for sign in ",;":
        parted = pc.if_else(pc.match_substring(inner, sign), pc.replace_substring(inner, sign, ";"), parted)
    items = pc.list_slice(pc.split_pattern(parted, ";"), index, index + 1)
    return pc.utf8_trim(pc.binary_join(items, ""), " \t\r\n\"'")


def _unpadded(cell: bytes) -> bytes:
    """The cell without the NUL bytes with which exports of fixed-width text fill it up."""
    return cell.rstrip().rstrip(b"\0") if b"\0" in cell else cell


def _merged(simple: Array, odd: Any, order: Any) -> Array:
    return pa.concat_arrays([simple, pa.array(odd, simple.type)]).take(order)
