"""Finds the header of delimited text, and with it the delimiter.

The header is the first line that names every field that the pipeline reads. That tells it from a title, and tells the
delimiter from a decimal comma, more surely than the statistics of a sample, and it needs no look at the records.
Only where the pipeline names no field, as with `value: "*"`, is the header told by the records below it.
"""

import csv
import re
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate, pairwise
from statistics import fmean, median_high
from typing import NamedTuple

from streamkit.api import ReadRequest, StreamkitError, UsageError
from streamkit.api.names import dotted, loose
from streamkit.formats import fields
from streamkit.formats.limits import MAX_RECORD, not_text

DELIMITERS = ("\t", ";", "|", ",")
"""The delimiters that are tried, in this order. A later one is more likely to be a part of a cell."""
SEARCHED = 200
"""How many lines that are not blank may come before the header."""
_WRAPPED = 8
"""Over how many lines the quoted names of a header may run."""
_BLANK = re.compile(r'[\s,;|"\x1a]*')


_FIGURE = r"[-+(]?[$€£]?[.,]?\d[-+\d.,:/'eETZ )]*(?: ?[^\w\s,;|\"]\w?| [A-Za-z]{1,4})?"
_HAS_FIGURE = re.compile(rf'(?:^|[\t;|, ])"?{_FIGURE}"? *(?:[\t;|,]|\s*$)')
_BEGINS_WITH_FIGURE = re.compile(r'\s*"?[-+]?\d')
STATUS = re.compile(
    r"(?i)\W+|#\S+[!?]|#?n/?a|nan|null|none|true|false|on|off|ok|err(or)?|fault|fail(ed)?|bad|unknown|missing|offline"
)
"""Words that a record has in place of a number, and that are unlikely names for a column."""
_SURE_RUN = 20
"""So many lines in a row that hold numbers are records, and no preamble. If each begins with one, three are enough."""


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a time, and so not like a name."""
    return len(cell) < 100 and bool(re.fullmatch(_FIGURE, cell))


class Header(NamedTuple):
    """The names of a file's columns, and the character between them."""

    delimiter: str
    names: list[str]


class _Candidate(NamedTuple):
    """A line, read as a header with one of the delimiters."""

    named: int
    """How many of the fields it has."""
    width: int
    header: Header
    end: int
    """The number of lines up to its end."""


def find_header(lines: list[bytes], request: ReadRequest, *, final: bool, live: bool) -> tuple[Header, int] | None:
    """The header, and the number of lines before the records. `None` if these lines do not tell yet."""
    texts: list[str] = []
    filled: list[int] = []
    for index, line in enumerate(lines):
        texts.append(line.decode(errors="replace") if len(line) <= MAX_RECORD else "")
        if not _BLANK.fullmatch(texts[-1]):
            filled.append(index)
            if len(filled) == SEARCHED:
                break
    if not filled:
        return None
    if request.columns:
        first = texts[filled[0] : filled[0] + _WRAPPED]
        if not final and len(first) < _WRAPPED and all(text.count('"') % 2 for text in accumulate(first)):
            return None  # a quoted cell of the first record runs on
        return _given(request, request.columns, first, filled[0])
    if not request.fields:
        return _by_shape(texts, filled, request, final=final or len(filled) == SEARCHED)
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
    if final or len(filled) == SEARCHED or (live and _records_began(seen)):
        raise _no_header(request, seen, lines[: filled[-1] + 1])
    return None


def named_columns(header: Header, request: ReadRequest, *, required: bool = True) -> dict[str, int]:
    """The column of each named field."""
    exact = _indexes(header.names)
    alike = _indexes(map(loose, header.names))
    found = {field: exact.get(field) or alike.get(_column_for(field, alike), []) for field in request.fields}
    for field, columns in found.items():
        if not columns and required:
            raise fields.absent(request.name, field, header.names)
        if len(columns) > 1:
            numbers = " and ".join(str(column + 1) for column in columns[:2])
            raise UsageError(f"{request.name}: columns {numbers} are both named {field!r}; rename one of them")
    return {field: columns[0] for field, columns in found.items() if columns}


def item_index(field: str, column: str) -> int | None:
    """The place in the column's arrays that a field such as `power[1]` names. `None` if it names the column itself."""
    return None if loose(field) == loose(column) else int(dotted(field).rpartition(".")[2])


def _column_for(field: str, known: Container[str]) -> str:
    """The loose name of the field's own column, or else of the column whose arrays hold it."""
    item = loose(field) not in known and re.fullmatch(r"(.+)\.[0-9]{1,9}", dotted(field))
    return loose(item[1] if item else field)


def matching_columns(header: Header, request: ReadRequest) -> dict[str, int]:
    """The columns that the request asks for by globs, or as whole records.

    A repeated name gets a number, as in `temp (2)`. In whole records, a column without one is as in `column 1`.
    """
    found: dict[str, int] = {}
    for name, columns in _indexes(header.names if request.globs or request.whole else ()).items():
        if name and request.wants(name):
            found |= {f"{name} ({number + 1})" if number else name: at for number, at in enumerate(columns)}
        elif not name and request.whole:
            found |= {f"column {at + 1}": at for at in columns if any(header.names[at:])}
    return found


def _by_shape(texts: list[str], filled: list[int], request: ReadRequest, *, final: bool) -> tuple[Header, int] | None:
    """Finds the header where no name is known. Lines of words above a table of numbers are all taken for its preamble.

    In any other table a line of words may be a record, so there the first line that is as full as a record counts.
    """
    records = dict(_records(texts, filled))
    filled, numeric = list(records), [bool(_HAS_FIGURE.search(text[:4096])) for text in records.values()]
    start = _first_of_many(list(records.values()), numeric)
    if start is None and not final:
        return None
    lines = [max(_candidates(texts, index, request), key=lambda line: line.width) for index in filled]
    usual = median_high(line.width for line in lines[len(lines) // 2 :])
    if start is None:  # the file is short, so its longest run of full lines with numbers stands for the records
        full = (has_number and line.width * 2 > usual for has_number, line in zip(numeric, lines, strict=True))
        runs = re.finditer("1+", "".join(str(int(each)) for each in full))
        run = max(runs, key=lambda run: len(run[0]), default=None)
        start = run.start() if run and sum(numeric) > 1 and fmean(numeric[run.start() :]) > 0.6 else None
    elif fmean(numeric[start:]) < 0.9:
        start = None
    record = filled[max(at for at, line in enumerate(lines) if line.width >= usual) if start is None else start]

    def fit(line: _Candidate) -> tuple[bool, bool]:
        """Whether the line could name the record's cells, and whether it names them all."""
        names, cells = line.header.names, split(texts[record : record + _WRAPPED], line.header.delimiter)[0]
        needed = sum(map(bool, cells)) - (names[:1] == [""])
        fitting = line.width * 2 >= needed and (len(cells) > 1 or line.width == 1)
        fitting &= line.width > 1 or lines[filled.index(record)].width < (2 if start is None else 3)
        return fitting, fitting and line.width >= needed and not any(map(STATUS.fullmatch, names))

    def merit(at: int) -> tuple[tuple[bool, bool], int, int, int]:
        # Of equally full lines, the upper has names and the lower units. Above a narrow table, the upper is a title.
        line = lines[at]
        return fit(line), sum(numeric[:at]), len(set(line.header.names) - {""}), -at if line.width > 2 else at

    if start is None:
        fitting = (
            at
            for at, line in enumerate(lines)
            if fit(line)[0] and line.width + (line.header.names[:1] == [""]) >= usual
        )
        best = next(fitting, 0)
    else:
        best = max((at for at in range(start) if not numeric[at] and fit(lines[at])[0]), key=merit, default=start)
    header, end = lines[best].header, lines[best].end
    counted = [int(name) for name in header.names if name.isdecimal()]  # such as years, or what pandas numbers
    steps = {later - earlier for earlier, later in pairwise(counted)}
    steady = len(steps) == 1 and min(steps) > 0 and (counted[0] == 0 or len(header.names) > len(counted) > 2)
    if steady or not any(map(is_figure, header.names)):
        return header, end
    raise UsageError(f"{request.name}: no line looks like a header; if the file has none, name its fields with columns")


def _first_of_many(lines: list[str], numeric: list[bool]) -> int | None:
    """Where the first run of lines with numbers begins that is too long for a preamble."""
    start = 0
    for at, has_number in enumerate(numeric):
        if not has_number:
            start = at + 1
        elif (length := at - start + 1) == _SURE_RUN or (
            length >= 3 and all(map(_BEGINS_WITH_FIGURE.match, lines[at - 2 : at + 1]))
        ):
            return start
    return None


def _records(texts: list[str], filled: list[int]) -> Iterator[tuple[int, str]]:
    """Each record's first line and its text. A quoted cell may run over several lines."""
    after = 0
    for index in filled:
        if index < after:
            continue
        joined = list(accumulate(texts[index : index + _WRAPPED])) if texts[index].count('"') % 2 else [texts[index]]
        more = next((more for more, text in enumerate(joined) if not text.count('"') % 2), 0)
        after = index + more + 1
        yield index, joined[more]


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
    for delimiter in _delimiters(request):
        names, length = split(texts[index : index + _WRAPPED], delimiter)
        record = "".join(texts[index : index + length])
        if record.count('"') % 2 and length > 1:
            names, length = split(texts[index : index + 1], delimiter)
        known = set(map(loose, names))
        # With one column, any delimiter would do that its numbers do not hold.
        header = Header(delimiter if len(names) > 1 or request.delimiter else "\t", names)
        named = sum(_column_for(field, known) in known for field in request.fields)
        yield _Candidate(named, sum(map(bool, names)), header, index + length)


def _given(request: ReadRequest, columns: tuple[str, ...], first: list[str], index: int) -> tuple[Header, int]:
    cells_by = {delimiter: split(first, delimiter)[0] for delimiter in _delimiters(request)}
    fitting = (
        each for each, cells in cells_by.items() if len(cells) >= len(columns) and not any(cells[len(columns) :])
    )
    delimiter = next(fitting, None) or max(reversed(cells_by), key=lambda each: len(cells_by[each]))
    cells, names = list(map(loose, cells_by[delimiter])), list(map(loose, columns))
    repeated = bool(cells) and cells in (names, names[1:], names[:-1])  # the file's own header may lack a name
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
    known = set(map(loose, names))
    field = next(field for field in request.fields if _column_for(field, known) not in known)
    if len(names) == 1 and re.search(r"\w\W+\w", names[0]):
        hint = "if that is several fields, set delimiter"
    elif not best.named and any(re.fullmatch(r"[-+]?[\d.,]+", name) for name in names):
        hint = "if the file has no header, name its fields with columns"
    else:
        hint = ""
    return fields.absent(request.name, field, names, hint)
