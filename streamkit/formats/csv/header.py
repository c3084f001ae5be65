"""Finds the header of delimited text, and with it the delimiter.

The header is the first line that names every field that the pipeline reads. That tells it from a title, and tells the
delimiter from a decimal comma, more surely than the statistics of a sample, and it needs no look at the records.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from streamkit.api import ReadRequest, StreamkitError, UsageError
from streamkit.formats import fields
from streamkit.formats.limits import MAX_RECORD, not_text

DELIMITERS = ("\t", ";", "|", ",")
"""A later one is more likely to be a part of a cell."""
_SEARCHED = 200
"""How many lines that are not blank may come before the header."""
_WRAPPED = 8
"""Over how many lines the quoted names of a header may run."""
_BLANK = re.compile(r'[\s,;|"\x1a]*')


class Header(NamedTuple):
    delimiter: str
    names: list[str]


class _Candidate(NamedTuple):
    named: int
    """How many of the fields it has."""
    width: int
    header: Header
    end: int
    """The number of lines up to its end."""


def find_header(lines: list[bytes], request: ReadRequest, *, final: bool, live: bool) -> tuple[Header, int] | None:
    """The header, and the number of lines before the records. `None` if these lines do not tell yet."""
    texts = [line.decode(errors="replace") if len(line) <= MAX_RECORD else "" for line in lines]
    filled = [index for index, text in enumerate(texts) if not _BLANK.fullmatch(text)][:_SEARCHED]
    if not filled:
        return None
    if request.columns:
        first = texts[filled[0] : filled[0] + _WRAPPED]
        if not final and len(first) < _WRAPPED and all(text.count('"') % 2 for text in accumulate(first)):
            return None  # a quoted cell of the first record runs on
        return _given(request, request.columns, first, filled[0])
    seen: list[_Candidate] = []
    for index in filled:
        if seen and seen[-1].named == len(request.fields) and index < seen[-1].end:
            continue
        seen.append(best := max(_candidates(texts, index, request), key=lambda each: (each.named, each.width)))
        if len(seen) > 1 and seen[-2].named == len(request.fields):  # a title may name a field too, but is narrower
            chosen = best if best.named == seen[-2].named and best.width > seen[-2].width else seen[-2]
            return chosen.header, chosen.end
    if seen[-1].named == len(request.fields):
        return (seen[-1].header, seen[-1].end) if final else None
    if final or len(filled) == _SEARCHED or (live and _records_began(seen)):
        raise _no_header(request, seen, lines[: filled[-1] + 1])
    return None


def positions(header: Header, request: ReadRequest) -> dict[str, int]:
    """Each field's column."""
    exact = _indexes(header.names)
    loose = _indexes(map(fields.loose, header.names))
    found = {field: exact.get(field) or loose.get(fields.loose(field), []) for field in request.fields}
    for field, columns in found.items():
        if not columns:
            raise fields.absent(request.name, field, header.names)
        if len(columns) > 1:
            numbers = " and ".join(str(column + 1) for column in columns[:2])
            raise UsageError(f"{request.name}: columns {numbers} are both named {field!r}; rename one of them")
    return {field: columns[0] for field, columns in found.items()}


def _indexes(names: Iterable[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        found.setdefault(name, []).append(index)
    return found


def _delimiters(request: ReadRequest) -> tuple[str, ...]:
    return (request.delimiter,) if request.delimiter else DELIMITERS


def split(texts: list[str], delimiter: str) -> tuple[list[str], int]:
    """The cells of the first record, and its number of lines."""
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=delimiter != " ")
    try:
        return [cell.strip() for cell in next(reader, [])], reader.line_num
    except csv.Error:
        return [], 1


def _candidates(texts: list[str], index: int, request: ReadRequest) -> Iterator[_Candidate]:
    wanted = [fields.loose(field) for field in request.fields]
    for delimiter in _delimiters(request):
        names, length = split(texts[index : index + _WRAPPED], delimiter)
        record = "".join(texts[index : index + length])
        if record.count('"') % 2 and length > 1:
            names, length = split(texts[index : index + 1], delimiter)
        known = set(map(fields.loose, names))
        # With one column, any delimiter would do that its numbers do not hold.
        header = Header(delimiter if len(names) > 1 or request.delimiter else "\t", names)
        yield _Candidate(sum(field in known for field in wanted), sum(map(bool, names)), header, index + length)


def _given(request: ReadRequest, columns: tuple[str, ...], first: list[str], index: int) -> tuple[Header, int]:
    cells_by = {delimiter: split(first, delimiter)[0] for delimiter in _delimiters(request)}
    fitting = (
        each for each, cells in cells_by.items() if len(cells) >= len(columns) and not any(cells[len(columns) :])
    )
    delimiter = next(fitting, None) or max(reversed(cells_by), key=lambda each: len(cells_by[each]))
    repeated = list(map(fields.loose, cells_by[delimiter])) == list(map(fields.loose, columns))
    return Header(delimiter, list(columns)), index + repeated


def _records_began(seen: list[_Candidate]) -> bool:
    """Whether a table has begun under another header, so that a followed file need not grow before that is told."""

    def is_record(line: _Candidate) -> bool:
        return line.width > 2 or bool(re.fullmatch(r"[-+]?\d[-+\d.,:TZ ]*", "".join(line.header.names[:1])))

    return any(
        first.width == second.width == third.width and (first.named or (is_record(second) and is_record(third)))
        for first, second, third in zip(seen, seen[1:], seen[2:], strict=False)
    )


def _no_header(request: ReadRequest, seen: list[_Candidate], lines: list[bytes]) -> StreamkitError:
    best = max(seen, key=lambda each: (each.named, each.width))
    names = best.header.names
    if any("\ufffd" in name or "\0" in name for name in names) or b"\0" in lines[0]:
        return StreamkitError(f"{request.name}: {not_text(request.encoding)}")
    known = set(map(fields.loose, names))
    field = next(field for field in request.fields if fields.loose(field) not in known)
    if len(names) == 1 and re.search(r"\w\W+\w", names[0]):
        hint = "if that is several fields, set delimiter"
    elif not best.named and any(re.fullmatch(r"[-+]?[\d.,]+", name) for name in names):
        hint = "if the file has no header, name its fields with columns"
    else:
        hint = ""
    return fields.absent(request.name, field, names, hint)
