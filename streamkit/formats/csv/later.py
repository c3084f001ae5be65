"""Lines among the records that are no data: copies of the header, other headers, and the preambles above them.

They turn up where files were joined, or where a logger was started again.
"""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from streamkit.api import ReadRequest, Table, UsageError
from streamkit.api.names import loose
from streamkit.formats.arrow import Array, Int64s, bytes_within, initials, mask
from streamkit.formats.csv.header import SEARCHED, STATUS, Header, is_figure, split
from streamkit.formats.limits import MAX_RECORD

_BEGINS_NO_NUMBER = ~np.isin(np.arange(256), list(b"0123456789+-.["))
_LONGEST_NAME = 80
_PROBED = 32
"""How many of a header's columns are examined to find the lines that may be another header."""


def later_headers(
    table: Table, lines: Array, first_line: int, header: Header, request: ReadRequest, figures: Collection[str]
) -> Iterator[tuple[int, Header]]:
    """The lines that were read as records of `header` but are headers, each with the header that holds below it.

    `figures` are the columns that are known to hold numbers or dates, as `columns_of_figures` gives them.
    """
    if len(header.names) < 2 and not set(request.fields) - request.texts:
        return  # In a list of words, any word is a record.
    suspects = np.r_[_worded(table, request), [bad.line for bad in table.malformed]]
    if not len(rows := np.unique(suspects).astype(np.intp) - first_line):
        return
    mark = rf"\x{ord(header.delimiter):02x}"
    names = [name for name in (*request.fields[:_PROBED], *header.names[:_PROBED]) if name]
    cell = rf"(?i)(?:^|{mark})\W*(?:{'|'.join(map(re.escape, names))})\W*(?:{mark}|$)"
    rows = rows[mask(pc.match_substring_regex(lines.take(rows), cell))]
    for row, line in zip(rows.tolist(), lines.take(rows).to_pylist(), strict=True):
        names = cells_of(line, header.delimiter)
        if _comparable(names) == _comparable(header.names):
            yield row, header
        elif not request.columns and _is_other_header(names, header, request):
            if shared := _only_shared_word(names, header, request, figures):
                raise UsageError(
                    f"{request.name}:{first_line + row}: this row may be a record or a new header, since it has the "
                    f"column name {shared!r} beside other words; if it is a record, set columns to "
                    f"{header.names[:20]}, and if it is a header, begin a file of its own with it"
                )
            spelt = {loose(name): name for name in header.names}
            header = Header(header.delimiter, [n if n in header.names else spelt.get(loose(n), n) for n in names])
            yield row, header


def columns_of_figures(table: Table, header: Header) -> list[str]:
    """The columns in which the first record with any number or date has one."""
    for text in table.texts[:_PROBED].to_pylist():
        pairs = zip(header.names[:_PROBED], cells_of(text, header.delimiter), strict=False)
        if found := [loose(name) for name, cell in pairs if is_figure(cell)]:
            return found
    return []


def cells_of(line: bytes, delimiter: str) -> list[str]:
    return split([line.decode("utf-8-sig", "replace")], delimiter)[0] if len(line) <= MAX_RECORD else []


def _comparable(names: list[str]) -> str:
    return "\n".join(map(loose, names)).rstrip()


def _worded(table: Table, request: ReadRequest) -> Int64s:
    """The lines that have no number in any of the columns that may hold numbers or times."""
    lines = np.asarray(table.lines)
    worded = np.ones(len(lines), bool)
    texts = set(map(loose, request.texts))
    # A column whose name begins like a number, such as a year, would show a number in a header too.
    probed = (cells for name, cells in table.columns.items() if loose(name) not in texts and name[:1] > "9")
    for cells in islice(probed, _PROBED):
        if not cells.null_count and bytes_within(cells, "\0", "9"):
            return lines[:0]
        if not (worded := worded & _BEGINS_NO_NUMBER[initials(cells)]).any():
            break
    return lines[worded]


def _is_other_header(names: list[str], header: Header, request: ReadRequest) -> bool:
    """Whether a line names columns. A record may hold a column's name by chance, so the evidence must be strong."""
    new, old = list(map(loose, names)), list(map(loose, header.names))
    fields, texts = set(map(loose, request.fields)), set(map(loose, request.texts))
    shared = {name for name in {*new} & {*old, *fields} if name and not is_figure(name)}
    if not (fields - texts or request.globs):
        return False  # Only a number that is missing from its column can show that a line is no record.
    if not shared or sum(map(bool, new)) < 2 or any(new.count(field) > 1 for field in fields):
        return False
    if len(shared) > 1 and fields - texts and fields <= shared:
        return True
    if any(is_figure(name) or STATUS.fullmatch(name) or len(name) > _LONGEST_NAME for name in new if name not in old):
        return False
    if shared & set(map(loose, request.times)):
        return True
    if len(new) != len(old):
        return len(shared) > 1 or new[0] == old[0]
    pairs = list(zip(new, old, strict=True))
    return all(one or not other for one, other in pairs) and any(one == other in shared for one, other in pairs)


def _only_shared_word(names: list[str], header: Header, request: ReadRequest, figures: Collection[str]) -> str | None:
    """The one name that makes a line look like a header, if a record could have it too, in a column of text."""
    known = set(map(loose, (*header.names, *request.fields)))
    exact = {*figures, *map(loose, {*request.fields} - request.texts), *map(loose, request.times)}
    shared = {loose(name): name for name in names if name and loose(name) in known}
    if len(shared) > 1 or shared.keys() & exact or any(names[len(header.names) :]):
        return None
    return next(iter(shared.values()), None)


class Preamble:
    """The lines above the first header. Lines of the same shapes directly above a later header are its preamble.

    A shape is a line's first cell and its number of filled cells.
    """

    def __init__(self, shapes: list[str], delimiter: str) -> None:
        self.shapes, self._delimiter = shapes, delimiter

    @classmethod
    def of(cls, lines: list[bytes], delimiter: str) -> "Preamble":
        rows = (cells_of(line, delimiter) for line in lines)
        return cls([_shape(cells) for cells in rows if any(cells) and not is_figure(cells[0])], delimiter)

    def rows_above(self, lines: Array, start: int, end: int) -> list[int]:
        """The rows from `end` back to `start` that repeat the preamble in its order, with no record between them."""
        found, left = [], self.shapes[::-1]
        for row in range(end - 1, max(start, end - 2 * SEARCHED) - 1, -1):
            if not left:
                break
            if any(cells := cells_of(lines[row].as_py(), self._delimiter)) and (shape := _shape(cells)) in left:
                found.append(row)
                left = left[left.index(shape) + 1 :]
            elif any(map(is_figure, cells)):
                break
        return found


def _shape(cells: list[str]) -> str:
    """A line's shape. The digits in a lone cell do not count, since it is a title and they may change."""
    filled = sum(map(bool, cells))
    return f"{filled} {(cells[0] if filled > 1 else re.sub(r'[0-9]+', '0', cells[0]))[:60]}"
