"""The transform stage: a split's tables in, and rows with keys, times and the wanted columns out."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from streamkit.api import Malformed, Table, UsageError
from streamkit.api.names import is_glob, loose
from streamkit.batch import Indexes, Wanted
from streamkit.config.transform import TransformPlan
from streamkit.formats import fields
from streamkit.formats.arrow import Array, holds, matching, present, replaced
from streamkit.formats.cells import JSON, Causes, as_text, is_text, not_empty, plain, trimmed
from streamkit.formats.times import TimeReader, TimeSpelling
from streamkit.formats.vectors import from_matrix, read_vectors
from streamkit.transform.carry import json_objects, json_values
from streamkit.transform.fields import count_of, exploded, lookup, to_arrow
from streamkit.transform.numbers import NumberFields
from streamkit.transform.points import coordinate_columns, coordinate_fields
from streamkit.transform.readings import FieldsReader
from streamkit.transform.rows import FILTERED, NO_TIME, Rows, joined

Named = dict[str, Array]
"""The columns of the fields that are read by name."""
_CELL_CHARACTERS = 60
_DECIMAL_POINT = r"\s*[-+]?(?:0\.\d+|[1-9]\d*\.(?:\d{1,2}|\d{4,})|[1-9]\d{3,}\.\d+)\s*"
"""A number whose point cannot be one that parts thousands."""
_MEASUREMENT = r'[\s"]*[-+]?(?:0\.\d{3,}|\d+\.\d{5,})[\s"]*'
"""Such a number that cannot be a date, a time of day or a version either, as a cell that is not read might be."""


class Transform:
    """Transforms the tables of one split, in their order.

    `name` is the split as messages call it. In a `live` split a record's meaning depends only on the records before
    it, and a field that is absent may yet turn up. `state` is what an earlier instance's `state()` gave.
    """

    def __init__(self, plan: TransformPlan, name: str, *, live: bool, state: Mapping[str, Any] | None = None) -> None:
        self._plan, self._name, self._live, state = plan, name, live, state or {}
        self._numbers = NumberFields(plan, live=live, state=state.get("marks", {}))
        time = plan.time and TimeSpelling(plan.time.field, plan.time.format, plan.time.unit, plan.time.timezone)
        self._times = time and TimeReader(time, live=live, state=state.get("previous"), decimal=plan.decimal)
        self._aside = (*plan.key, *plan.time_fields)
        self._readings = {
            names: FieldsReader(names, self._aside, self._numbers) for kind, names in plan.wanted if kind == "readings"
        }
        self._coordinates: dict[str, list[str]] = dict(state.get("coordinates", {}))
        for globs, names in self._coordinates.items():
            plan.coordinates.setdefault(globs, names)
        self._points: bool | None = state.get("points")
        """Whether the first record between semicolons had decimal points. `None` until there is such a record."""
        self._counted = 0
        self._faulty_columns: dict[str, Sequence[Array]] = {}

    def state(self) -> dict[str, Any]:
        """What the records so far mean for later ones, as plain data."""
        state: dict[str, Any] = {"marks": self._numbers.state(), "previous": self._times.state() if self._times else {}}
        state |= {} if self._points is None else {"points": self._points}
        return state | ({"coordinates": dict(self._coordinates)} if self._coordinates else {})

    def apply(self, table: Table, split: int, written: ArrayLike | None = None) -> Rows:
        """The table's records, malformed ones included, in the order of their offsets.

        `written` has the timestamp of each record's message, in nanoseconds, or -1 where it has none.
        """
        table, written = self.reshaped(table, written)
        count = count_of(table)
        columns: dict[str, Any] = {
            "split": np.full(count, split, np.int64),
            "offset": np.asarray(table.lines, np.int64),
        }
        if table.indexes is not None:
            columns["index"] = np.asarray(table.indexes, np.int32)
        if written is not None:
            columns["written"] = np.asarray(written, np.int64)
        cells = {field: self._find(table, field, count) for field in self._plan.fields}
        if table.delimiter == ";" and count and self._has_decimal_points(table):
            table = replace(table, delimiter="\t")  # The readers of numbers doubt a point only between semicolons.
        refused = self._read_key_and_time(cells, table.delimiter, columns)
        faulty = [np.empty(0, np.intp), *(rows for cause, rows in refused.items() if cause != FILTERED)]
        for i, wanted in enumerate(self._plan.wanted):
            if wanted[0] == "readings":
                columns[f"value{i}"], rows = self._readings[wanted[1]].read(table, cells, count)
                faulty.append(rows)
                continue
            columns[f"value{i}"], causes = self._read(wanted, table, cells, count)
            if causes:
                columns[f"cause{i}"], columns[f"cell{i}"] = _by_row(causes, count), self._faulty_cells(causes, count)
                faulty += causes.values()
        if table.texts is not None:
            texts = to_arrow(table.texts)
            columns["text"] = (texts.storage if texts.type == JSON else texts).cast(pa.binary())
        elif len(rows := np.unique(np.concatenate(faulty))):
            columns["text"] = _written_out(cells | dict(table.columns) if self._readings else cells, rows, count)
        self._leave_out(columns, refused, count)
        self._faulty_columns.clear()
        return _with_malformed(pa.table(columns), table.malformed, split)

    def reshaped(self, table: Table, written: ArrayLike | None = None) -> tuple[Table, ArrayLike | None]:
        """The table with its lines numbered and its array exploded. Doing this twice changes nothing."""
        count = count_of(table)
        if table.lines is None:
            table = replace(table, lines=np.arange(count) + self._counted + 1)
            self._counted += count + len(table.malformed)
        if not (self._plan.explode and count) or table.indexes is not None:
            return table, written
        if (items := exploded(table, self._plan.explode)) is None:
            if not self._live:
                raise fields.absent(self._name, self._plan.explode, table.columns)
            return table, written
        if written is not None:
            written = np.asarray(written)[np.searchsorted(np.asarray(table.lines), np.asarray(items.lines))]
        return items, written

    def _has_decimal_points(self, table: Table) -> bool:
        """Whether the first record's numbers have points and no commas, although semicolons suggest decimal commas."""
        if self._points is None:
            aside = {loose(name) for name in (*self._aside, *self._plan.request(self._name).texts)}
            firsts = (to_arrow(cells[:1]) for name, cells in table.columns.items() if loose(name) not in aside)
            texts = pa.array([first[0].as_py() for first in firsts if is_text(first)], pa.string())
            line = as_text(to_arrow([""] if table.texts is None else table.texts[:1]))[0]
            row = pa.concat_arrays([texts, pc.split_pattern(line, ";").flatten().cast(pa.string())])
            has_point = matching(texts, _DECIMAL_POINT).any() or matching(row, _MEASUREMENT).any()
            self._points = bool(has_point and not matching(row, r'[-+\d.,\s"]*,\d+[\s"]*').any())
        return self._points

    def _find(self, table: Table, field: str, count: int) -> Array:
        found = lookup(table.columns, field)
        if found is None and count and not self._live:
            raise fields.absent(self._name, field, table.columns)
        return plain(pa.nulls(count) if found is None else found)

    def _read_key_and_time(self, cells: Named, delimiter: str | None, columns: dict[str, Any]) -> Causes:
        """Adds the key and the time to `columns`, and gives the rows that lack either."""
        refused: Causes = {}
        parts = []
        for field in self._plan.key:
            texts, causes = _read_texts(cells[field], delimiter)
            if texts.null_count:
                causes["is missing, and every record needs a key"] = np.flatnonzero(~present(texts))
            refused |= self._about([field], causes, [cells[field]])
            parts.append(texts)
        if parts:
            columns["key"] = parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(_escaped, parts), "/")
        if self._times:
            names = self._plan.time_fields
            parts, filters = ([cells[field] for field in each] for each in (names, self._plan.selecting))
            columns["time"], causes = self._times.read(parts, columns.get("key"), filters)
            refused |= self._about(names, causes, parts)
            if self._plan.start is not None or self._plan.until is not None:
                refused = {FILTERED: self._outside(columns["time"], causes)} | refused
        return {cause: rows for cause, rows in refused.items() if len(rows)}

    def _outside(self, times: Any, faults: Causes) -> Indexes:
        start, until = self._plan.start, self._plan.until
        outside = (times < (NO_TIME if start is None else start)) | (times >= (~NO_TIME if until is None else until))
        for rows in faults.values():
            outside[rows] = False
        return np.flatnonzero(outside)

    def _leave_out(self, columns: dict[str, Any], refused: Causes, count: int) -> None:
        if refused:
            columns["message"] = messages = _by_row(refused, count)
            columns["cell"] = self._faulty_cells(refused, count)
            columns["reason"] = pc.if_else(pc.equal(messages, FILTERED), FILTERED, "invalid")
            if "time" in columns:
                columns["time"] = np.where(present(messages), NO_TIME, columns["time"])

    def _read(self, wanted: Wanted, table: Table, cells: Named, count: int) -> tuple[Any, Causes]:
        kind, names = wanted
        field, delimiter = names[0], table.delimiter
        if kind == "record":
            return self._carried(names, table, cells, count), {}
        if kind == "number":
            values, causes = self._numbers.reader(field).read(
                cells[field], delimiter, exact=wanted not in self._plan.compared
            )
        elif kind == "text":
            values, causes = _read_texts(cells[field], delimiter)
        else:
            return self._read_point(names, table, cells, count)
        return values, self._about([field], causes, [cells[field]])

    def _read_point(self, patterns: Sequence[str], table: Table, cells: Named, count: int) -> tuple[Array, Causes]:
        names = self._matching_coordinates(patterns, table, count) if any(map(is_glob, patterns)) else patterns
        if not names:
            return from_matrix(np.full((count, 1), np.nan)), {}
        columns = (
            [cells[name] for name in names] if names is patterns else coordinate_columns(table, patterns, names, count)
        )
        if len(names) == 1:
            reader = self._numbers.reader(names[0])
            vectors, causes = read_vectors(
                columns[0], table.delimiter, reader, self._numbers.native, self._plan.decimal
            )
            return vectors, self._about(names, causes, columns)
        matrix = np.empty((len(names), count), np.float32 if all(c.type == pa.float32() for c in columns) else float)
        causes = {}
        for values, name, column in zip(matrix, names, columns, strict=True):
            values[:], found = self._numbers.reader(name).read(column, table.delimiter)
            causes |= self._about([name], found, [column])
        return from_matrix(matrix.T), causes

    def _matching_coordinates(self, patterns: Sequence[str], table: Table, count: int) -> Sequence[str]:
        globs = ",".join(patterns)
        if count and globs not in self._coordinates:
            ids = [names[0] for kind, names in self._plan.wanted if kind == "text"]
            found = coordinate_fields(table, patterns, [*self._aside, *ids])
            if not found and table.cells is None and not self._live:
                raise fields.absent(self._name, globs, table.columns)
            if found:
                known = self._coordinates[globs] = self._plan.coordinates.setdefault(globs, found)
                if not self._live and table.cells is None and (odd := set(found).symmetric_difference(known)):
                    raise UsageError(
                        f"{self._name}: point matches other fields than in an earlier file, such as {min(odd)!r}"
                    )
        return self._coordinates.get(globs, ())

    def _about(self, names: Sequence[str], causes: Causes, columns: Sequence[Array]) -> Causes:
        """The causes in whole sentences. The columns that they are about are noted for `_faulty_cells`."""
        subject = " with ".join(map(repr, names))
        causes = {f"the field {subject} {cause}": rows for cause, rows in causes.items() if len(rows)}
        self._faulty_columns |= dict.fromkeys(causes, columns)
        return causes

    def _faulty_cells(self, causes: Causes, count: int) -> Array:
        """The start of the cell behind each row's first cause, or null."""
        cells = pa.nulls(count, pa.string())
        for cause, rows in reversed(causes.items()):
            if columns := self._faulty_columns.get(cause):
                rows = np.unique(rows)
                texts = pc.binary_join_element_wise(*(_shown(column.take(rows)) for column in columns), " ")
                cells = replaced(cells, rows, pc.utf8_slice_codeunits(texts, 0, _CELL_CHARACTERS))
        return cells

    def _carried(self, names: Sequence[str], table: Table, cells: Named, count: int) -> Array:
        if names != ("*",):
            return json_objects({name: cells[name] for name in names}, count)
        if getattr(table.texts, "type", None) == JSON:
            return json_values(table.texts)
        attached = dict(self._plan.attach)
        return json_objects({name: to_arrow(c) for name, c in table.columns.items() if name not in attached}, count)


def _read_texts(cells: Array, delimiter: str | None) -> tuple[Array, Causes]:
    texts, causes = as_text(cells)
    return trimmed(texts) if delimiter else not_empty(texts), causes


def _shown(cells: Array) -> Array:
    return json_values(cells) if pa.types.is_nested(cells.type) or cells.type == JSON else as_text(cells)[0]


def _escaped(texts: Array) -> Array:
    """Escapes one part of a key of several fields."""
    for sign, escape in (("%", "%25"), ("/", "%2F")):
        texts = pc.replace_substring(texts, sign, escape) if holds(texts, sign) else texts
    return texts


def _by_row(causes: Causes, count: int) -> Array:
    """Each row's first cause, or null."""
    codes = np.full(count, -1)
    for code, rows in reversed(list(enumerate(causes.values()))):
        codes[rows] = code
    return pa.array(list(causes), pa.string()).take(pa.array(codes, mask=codes < 0))


def _with_malformed(rows: Rows, malformed: Sequence[Malformed], split: int) -> Rows:
    if not malformed:
        return rows
    lines, causes, texts = zip(*(bad[:3] for bad in malformed), strict=True)
    columns = {
        "split": np.full(len(lines), split, np.int64),
        "offset": np.array(lines, np.int64),
        "text": pa.array([text.encode(errors="replace") for text in texts], pa.binary()),
        "reason": pa.repeat("malformed", len(lines)),
        "message": pa.array(causes, pa.string()),
    }
    if "time" in rows.schema.names:
        columns["time"] = np.full(len(lines), NO_TIME)
    rows = joined([rows, pa.table(columns)])
    return rows.take(pc.sort_indices(rows["offset"]))


def _written_out(columns: Mapping[str, Any], rows: Indexes, count: int) -> Array:
    """JSON for the rows whose cells cannot be told from their decoded values, and null for the others."""
    picked = {name: plain(to_arrow(cells).take(rows)) for name, cells in columns.items()}
    readable = {name: c.cast(pa.string()) if pa.types.is_temporal(c.type) else c for name, c in picked.items()}
    records = pa.table(readable).to_pylist() if readable else [{}] * len(rows)
    texts = [json.dumps(record, default=str, ensure_ascii=False).encode() for record in records]
    return replaced(pa.nulls(count, pa.binary()), rows, texts)
