"""Headers below the first, as where files were joined or a logger was set up anew."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import ReadRequest, Table
from streamkit.formats import fields
from streamkit.formats.arrow import Array, Int64s, content, initials, mask
from streamkit.formats.csv.header import Header, split
from streamkit.formats.limits import MAX_RECORD

_BEGINS_NO_NUMBER = ~np.isin(np.arange(256), list(b"0123456789+-.["))


def later_headers(
    table: Table, lines: Array, first_line: int, header: Header, request: ReadRequest
) -> Iterator[tuple[int, Header]]:
    """Each of the lines that was read as a record of `header`, but is a header with other columns than the one before.

    It names every field once. So that no record passes for one, it also shares two names with the one before.
    """
    numeric = sorted(set(request.fields) - request.texts, key=lambda field: (field in request.times, field))
    if request.columns or not numeric:
        return
    suspects = np.r_[_worded(table, numeric[0]), [bad.line for bad in table.malformed]]
    if not len(rows := np.sort(suspects).astype(np.intp) - first_line):
        return
    mark = rf"\x{ord(header.delimiter):02x}"
    cell = rf"(?i)(?:^|{mark})\W*{re.escape(numeric[0])}\W*(?:{mark}|$)"
    rows = rows[mask(pc.match_substring_regex(lines.take(rows), cell))]
    known = None
    for row, line in zip(rows.tolist(), lines.take(rows).to_pylist(), strict=True):
        if line == known or len(line) > MAX_RECORD:
            continue
        known, names = line, split([line.decode("utf-8-sig", "replace")], header.delimiter)[0]
        new, old = list(map(fields.loose, names)), list(map(fields.loose, header.names))
        once = Counter(new)
        if new != old and len({*new} & {*old} - {""}) > 1 and all(once[fields.loose(f)] == 1 for f in request.fields):
            header = Header(header.delimiter, names)
            yield row, header


def _worded(table: Table, field: str) -> Int64s:
    """The lines in which a field of numbers may hold a name instead."""
    cells, lines = table.columns[field], np.asarray(table.lines)
    if not cells.null_count and np.frombuffer(content(cells), np.uint8).max(initial=0) <= ord("9"):
        return lines[:0]
    return lines[_BEGINS_NO_NUMBER[initials(cells)]]


def joined(tables: list[Table]) -> Table:
    return Table(
        {name: pa.concat_arrays([table.columns[name] for table in tables]) for name in tables[0].columns},
        np.concatenate([np.asarray(table.lines) for table in tables]),
        pa.concat_arrays([table.texts for table in tables]),
        [bad for table in tables for bad in table.malformed],
        tables[0].delimiter,
    )
