"""Splits a JSON array, or a run of indented objects, into records, without holding the whole of it."""

import codecs
from collections.abc import Iterator

import numpy as np

from streamkit.api import StreamkitError
from streamkit.formats.arrow import Array, Int64s, cut_at
from streamkit.formats.limits import MAX_RECORD, TOO_LONG

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_STRUCTURE = bytes(code in b'[]{},"' for code in range(256))
_VISIBLE = bytes(code not in b" \t\r\n" for code in range(256))


def elements(text: Iterator[bytes], name: str) -> Iterator[tuple[Array, Int64s]]:
    """Records, each on one line that ends in a line feed, and the lines on which they began."""
    waiting = next(text).removeprefix(codecs.BOM_UTF8)
    is_open = listed = waiting.lstrip().startswith(b"[")
    waiting, line = waiting.replace(b"[", b" ", int(listed)), 1
    for block in text:
        ends, closed = _separators(waiting, listed) if is_open or not listed else (np.empty(0, np.int64), False)
        if len(ends):
            yield _records(waiting, ends, line, listed)
            line += waiting.count(b"\n", 0, ends[-1])
            waiting, is_open = waiting[ends[-1] :], is_open and not closed
        rest = waiting.lstrip()
        line += waiting.count(b"\n", 0, len(waiting) - len(rest))
        if len(rest) > MAX_RECORD:
            raise StreamkitError(f"{name}:{line}: {TOO_LONG}, or a quote or bracket in it is not closed")
        if rest and listed and not is_open:
            raise StreamkitError(f"{name}:{line}: there is more after the end of the JSON array")
        if not block and (rest or is_open):
            raise StreamkitError(
                f"{name}:{line}: the JSON is cut off, or a quote or bracket from here on is not closed"
            )
        waiting = rest + block


def _separators(data: bytes, listed: bool) -> tuple[Int64s, bool]:
    """The offset after each whole record, with its comma; and whether the last ends the array."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    places = np.flatnonzero(np.frombuffer(data.translate(_STRUCTURE), np.bool_))
    codes = np.frombuffer(data, np.uint8)[places]
    outside = ~np.logical_xor.accumulate(codes == ord('"'))
    places, codes = places[outside], codes[outside]
    depths = np.cumsum(_STEPS[codes], dtype=np.int32)
    if not listed:
        return places[(depths <= 0) & (_STEPS[codes] < 0)] + 1, False
    ends = places[(depths == 0) & (codes == ord(","))]
    if len(closing := places[depths < 0][:1]):
        return np.r_[ends[ends < closing[0]], closing] + 1, True
    return ends + 1, False


def _records(data: bytes, ends: Int64s, line: int, listed: bool) -> tuple[Array, Int64s]:
    codes = np.frombuffer(data, np.uint8, ends[-1])
    feeds = np.flatnonzero(codes == ord("\n"))
    visible = np.frombuffer(data.translate(_VISIBLE), np.bool_, ends[-1])
    words = np.flatnonzero(visible & ~np.r_[False, visible[:-1]])
    starts = np.r_[0, ends[:-1]]
    next_word = words.take(np.searchsorted(words, starts), mode="clip")
    lines = line + np.searchsorted(feeds, np.where(visible[starts], starts, next_word))
    if listed:
        codes = codes.copy()
    else:  # there is no comma for the line feed to replace
        feeds += np.searchsorted(ends, feeds, side="right")
        codes, ends = np.insert(codes, ends, 0), ends + np.arange(1, len(ends) + 1)
    codes[feeds] = ord("\t")  # like a line feed, it is padding between values and a fault inside a string
    codes[ends - 1] = ord("\n")
    return cut_at(codes, np.r_[0, ends]), lines
