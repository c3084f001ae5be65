"""Cuts text into whole lines for a parser, so that it does not matter where a read ends."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from streamkit.api import Malformed, ReadRequest, StreamkitError, Table
from streamkit.formats.arrow import Array, cut_at
from streamkit.formats.limits import MAX_RECORD, MOST_RECORDS, TOO_LONG, not_text, shown

_LF, _CR = 10, 13
_HOPELESS = 8 * MAX_RECORD
"""In a bounded run, a line of this length ends the file: it is not text, or it is a compressed bomb."""
_CONTINUED = "this is the rest of a line that was read as a whole record, after the file had long been unchanged"


class Parser(Protocol):
    """Turns the lines of one file into records."""

    def parse(self, lines: Array, first_line: int, final: bool) -> tuple[Table | None, int]:
        """Reads UTF-8 lines, each with its line feed. Gives their records, and how many lines it is done with.

        The other lines come again, with more. If they are `final` it takes them all.
        """

    def state(self) -> dict[str, Any]:
        """What the lines so far mean for later ones, as plain data."""


class Cut(NamedTuple):
    """The records in some data."""

    table: Table | None
    size: int
    """The bytes that were consumed."""
    lines: int


class Cutter:
    """Gives a parser the whole lines in some data, and rejects a line that is too long to hold."""

    def __init__(
        self, parser: Parser, fields: tuple[str, ...], *, skipping: bool = False, unended: bool = False
    ) -> None:
        self._parser, self._fields = parser, fields
        self.skipping = skipping
        """Whether the data goes on in a line that was refused for its length."""
        self.unended = unended
        """Whether the last line was taken without its line end."""

    def cut(self, data: bytes, first_line: int, final: bool) -> Cut:
        size, unended = len(data), final and data[-1:] not in (b"", b"\n", b"\r")
        if hasattr(self._parser, "unended"):
            self._parser.unended = unended
        data, ends = _line_ends(data, final)
        if self.skipping and not len(ends):
            return Cut(None, size - data.endswith(b"\r"), 0)
        refused = []
        if self.unended and len(ends) and (rest := data[: ends[0]]).strip():
            self.skipping, refused = True, [Malformed(first_line, _CONTINUED, shown(rest))]
        self.unended = unended if len(ends) else self.unended
        start = len(codecs.BOM_UTF8) if first_line == 1 and data.startswith(codecs.BOM_UTF8) else 0
        skipped, self.skipping = int(self.skipping), False
        offsets = ends if skipped else np.r_[start, ends]
        overlong = size - offsets[-1] > MAX_RECORD + 1
        table, taken = None, len(offsets) - 1
        if taken or final:
            table, taken = self._parser.parse(cut_at(data, offsets), first_line + skipped, final or overlong)
        if overlong:
            self.skipping, size = True, size - data.endswith(b"\r")
            refused.append(Malformed(first_line + skipped + taken, TOO_LONG, shown(data[offsets[-1] :])))
        elif not final:
            size = offsets.item(taken) if taken + skipped else 0
        if refused:
            table = table or Table(dict.fromkeys(self._fields, ()))
            table = replace(table, malformed=[*table.malformed, *refused])
        return Cut(table, size, taken + skipped)


def _line_ends(data: bytes, final: bool) -> tuple[bytes, Any]:
    """The data with a line feed at the end of every line, and the offsets after those."""
    if final and data and not data.endswith(b"\n"):
        data += b"\n"
    codes = np.frombuffer(data, np.uint8)
    if b"\r" in data:
        returns = np.flatnonzero(codes[:-1] == _CR)  # A line feed may yet follow the last byte.
        if len(lone := returns[codes[returns + 1] != _LF]):
            codes = codes.copy()
            codes[lone] = _LF
            data = codes.tobytes()
    return data, np.flatnonzero(codes == _LF) + 1


def blocks(file: BinaryIO, request: ReadRequest) -> Iterator[bytes]:
    """The file's text in UTF-8. Only the last block is empty."""
    decoder = None if request.encoding == "utf-8" else codecs.getincrementaldecoder(request.encoding)()
    while True:
        block = file.read(request.size)
        try:
            text = decoder.decode(block, final=not block).encode() if decoder else block
        except UnicodeError:
            raise StreamkitError(f"{request.name}: {not_text(request.encoding)}") from None
        if text or not block:
            yield text
        if not block:
            return


def read_lines(text: Iterator[bytes], parser: Parser, request: ReadRequest) -> Iterator[Table]:
    """The tables of a file that is read to its end."""
    cutter = Cutter(parser, request.fields)
    waiting, line, skipped = b"", 1, 0
    for block in chain.from_iterable(map(_in_few_lines, text)):
        if not waiting and not cutter.skipping and block.startswith(b"\n\n") and not block.strip(b"\n"):
            line += len(block)  # Gigabytes of blank lines take little room in an archive, and must take little time.
            continue
        data = waiting + block
        table, size, lines = cutter.cut(data, line, final=not block)
        waiting, line, skipped = data[size:], line + lines, 0 if lines else skipped + size
        if skipped > _HOPELESS:
            raise StreamkitError(f"{request.name}:{line}: {TOO_LONG}, and far longer; is this a file of records?")
        if table:
            yield table


def _in_few_lines(block: bytes) -> Iterator[bytes]:
    """The block in pieces of at most `MOST_RECORDS` lines."""
    codes = np.frombuffer(block, np.uint8)
    if max(np.count_nonzero(codes == _LF), b"\r" in block and np.count_nonzero(codes == _CR)) <= MOST_RECORDS:
        yield block
    else:
        yield from _in_few_lines(block[: len(block) // 2])
        yield from _in_few_lines(block[len(block) // 2 :])
