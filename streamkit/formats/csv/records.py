"""The records that Arrow's reader cannot be trusted with: quoted line breaks, stray quotes and ragged rows."""

import re
from typing import NamedTuple

from streamkit.formats.limits import MAX_RECORD

_STRAY_AFTER = 20
"""A quote that is still open after this many lines that each look like a record was not meant to open a cell."""

_OPEN = "a quote is opened and not closed; inside a quoted cell, write a quote twice"


class Record(NamedTuple):
    """The cells of one record, or the `fault` that makes it malformed."""

    cells: list[bytes]
    end: int
    """The offset after its last line."""
    fault: str | None = None


class Grammar:
    """RFC 4180, with padding around quotes, and with quotes as plain text where they do not enclose a cell."""

    def __init__(self, delimiter: str, width: int) -> None:
        self._delimiter, self._width = delimiter.encode(), width
        mark = f"\\x{ord(delimiter):02x}"
        pad = "".join(space for space in " \t" if space != delimiter)
        cell = rf'(?:"(?:[^"]|"")*"|[{pad}]*(?:[^"{pad}{mark}][^{mark}]*)?)'
        self.simple = rf"{cell}(?:{mark}{cell})*\r?\n"
        """For RE2: a line that is one record, which Arrow reads as this grammar does."""
        self.padded_quotes = rf'[{pad}]*("(?:[^"]|"")*")[{pad}]*'
        cell = rf'(?:{self.padded_quotes}|[^"{mark}]*)'
        self.padded = rf"{cell}(?:{mark}{cell})*\r?\n"
        """For RE2: a line that is simple once each match of `padded_quotes` is replaced by its group."""
        self.quoted_cell = rf'(^|{mark})"(?:[^"]|"")*"'
        """For RE2: a quoted cell of a simple line, after the delimiter before it."""
        self.blank = rf'(?:[\s{mark}\x1a]|""|\xc2\xa0)*' if width > 1 else rf'(?:[\s{mark},;|\x1a]|""|\xc2\xa0)*'
        self._opening = re.compile(rf'[{pad}]*+"'.encode())
        self._quoted = re.compile(rb'[^"]*+(?:""[^"]*+)*+')
        self._closing = re.compile(rf'"[{pad}]*+({mark}|\r?\n)'.encode())
        self._bare = re.compile(rf"([^{mark}\n]*+)({mark}|\n)".encode())
        other = rf'[^"{mark}\n]*+'
        lookalike = rf"(?:\r?\n)*+{other}(?:{mark}{other}){{{width - 1}}}\n"
        self._runaway = re.compile(rf'[^"\n]*+\n(?:{lookalike}){{{_STRAY_AFTER}}}'.encode())

    def ending_in_empty(self, count: int) -> str:
        """For RE2: a line whose last cells are empty."""
        return rf".*(?:\x{self._delimiter[0]:02x} *){{{count}}}\r?\n"

    def record(self, data: bytes, start: int, final: bool) -> Record | None:
        """The record at `start` of whole lines. `None` if it runs on beyond them."""
        cells: list[bytes] = []
        at, line_end = start, data.index(b"\n", start) + 1
        if data.find(b'"', start, line_end) < 0:
            return Record(data[start:line_end].split(self._delimiter), line_end)
        limit = min(len(data), start + MAX_RECORD)
        while opening := self._opening.match(data, at) or self._bare.match(data, at):
            if opening.re is self._bare:
                cells.append(opening[1])
                at = opening.end()
            else:
                if self._width > 1 and self._runaway.match(data, opening.end(), limit):
                    break
                inside = self._quoted.match(data, opening.end(), limit)
                assert inside
                if inside.end() == len(data) and len(data) - start < MAX_RECORD and not final:
                    return None
                if not (closing := self._closing.match(data, inside.end(), limit)):
                    break
                cells.append(inside[0].replace(b'""', b'"').replace(b"\r\n", b"\n"))
                at = closing.end()
            if at > line_end and len(cells) > self._width and cells[-1].strip():
                break
            if data[at - 1] == ord("\n"):
                if at == line_end or len(cells) >= self._width:
                    return Record(cells, at)
                break
        return self._unquoted(data[start:line_end], line_end)

    def _unquoted(self, line: bytes, end: int) -> Record:
        """Reads a line as one of a writer that never quotes. It must have every cell, and none with a lone quote."""
        cells = line.split(self._delimiter)
        if len(cells) == self._width and not any(cell.count(b'"') % 2 for cell in cells):
            return Record([_without_quotes(cell.strip()) for cell in cells], end)
        return Record([], end, _OPEN)


def _without_quotes(cell: bytes) -> bytes:
    enclosed = len(cell) > 1 and cell.startswith(b'"') and cell.endswith(b'"')
    return cell[1:-1].replace(b'""', b'"') if enclosed else cell
