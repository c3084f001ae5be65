"""Output as flat rows: one for each bucket, center, segment, cluster or neighbour."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, OutputRecord, Role, StreamkitError, Summaries
from streamkit.api.results import as_written
from streamkit.output.columnar import Items, in_columns, ranges
from streamkit.output.json import to_json
from streamkit.output.plan import OutputPlan

OTHER = "other"
"""A table's columns are fixed once it is begun. Fields that turn up later go here, as a JSON object."""
CERTIFICATE = {"certificate_error": "error", "lower_bound": "lower_bound", "ratio": "ratio", "confidence": "confidence"}
"""The columns that hold a certificate, and the name of each in JSON."""

_HEAD: dict[str, Cell] = {
    "version": "integer",
    "kind": "text",
    "id": "text",
    "item": "integer",
    "pipeline": "text",
    "summary": "text",
    "type": "text",
    "key": "text",
}
_WINDOWS: dict[str | None, dict[str, Cell]] = {
    None: {},
    "time": {"window_start": "time", "window_end": "time"},
    "records": {"window_first": "integer", "window_last": "integer"},
}
_TAIL: dict[str, Cell] = {
    "part": "text",
    "final": "boolean",
    "summary_count": "integer",
    "missing": "integer",
    "certificate_error": "number",
    "lower_bound": "number",
    "ratio": "number",
}
_REJECTED: dict[str, Cell] = {
    "kind": "text",
    "reason": "text",
    "message": "text",
    "summary": "text",
    "file": "text",
    "line": "integer",
    "topic": "text",
    "partition": "integer",
    "offset": "integer",
    "record": "text",
}
OUTER_CELLS: dict[str, Cell] = {
    **_HEAD,
    **_TAIL,
    **_WINDOWS["time"],
    **_WINDOWS["records"],
    "field": "text",
    "confidence": "number",
    "settings": "text",
}
"""The columns that describe a whole output record, apart from `key.NAME`."""

Values = list[Any] | NDArray[Any]


def declared_columns(plan: OutputPlan, role: Role) -> dict[str, Cell]:
    """The columns that are known before any row is."""
    if role != "results":
        return {**(_REJECTED if role == "rejected" else {"kind": "text"}), OTHER: "text"}
    series: dict[str, Cell] = dict.fromkeys(
        [*(f"key.{n}" for n in plan.key_fields), *["field"] * plan.has_fields], "text"
    )
    inner = {column_name(name): cell for name, cell in plan.result_columns.items()}
    return {**_HEAD, **series, **_WINDOWS[plan.window], **_TAIL, **inner, "settings": "text", OTHER: "text"}


def is_outer(name: str) -> bool:
    """Whether a column describes the whole output record, and not its result."""
    return name in OUTER_CELLS or name.startswith(("window_", "key."))


def column_name(field: str) -> str:
    """The column of a result's field: its own name, unless that would hide a field of the record."""
    return f"result_{field}" if is_outer(field) else field


def flat_dicts(plan: OutputPlan, role: Role, records: Sequence[Any]) -> list[dict[str, Any]]:
    """The rows as dicts, each with only the fields that its own record has."""
    if role != "results":
        return [{name: value for item in record.items() for name, value in _spread(*item)} for record in records]
    rows = []
    for record in records:
        outer = _outer(record)
        first, *later = _flattened(plan, record)
        rows.append({**outer, "item": 0, **first, **({} if record.settings is None else {"settings": record.settings})})
        rows += [{**outer, "item": item, **row} for item, row in enumerate(later, 1)]
    return rows


class _Piece(NamedTuple):
    """Some cells of a column: row `rows[i]` has the value `values[picks[i]]`, or `values[i]` without `picks`."""

    values: Values
    rows: NDArray[np.int64]
    picks: NDArray[np.int64] | None = None


class FlatRows:
    """The flat rows of some output, by columns. What a record's rows share is converted once for all of them."""

    def __init__(self, plan: OutputPlan, role: Role, records: Sequence[Any]) -> None:
        self._pieces: dict[str, list[_Piece]] = {}
        if role == "results":
            self._add_records(plan, records)
        else:
            self._length = len(records)
            self._add_dicts(flat_dicts(plan, role, records), np.arange(len(records)))

    def widened(self, columns: Mapping[str, Cell]) -> dict[str, Cell]:
        """`columns`, and one more for each further field that has a value here. `other` stays the last."""
        wider = {name: cell for name, cell in columns.items() if name != OTHER}
        for name in self._pieces:
            if name not in columns and (found := [value for value in self._values(name) if value is not None]):
                wider[name] = _cell_for(found[0])
        return wider | {OTHER: "text"}

    def lists(self, columns: Mapping[str, Cell]) -> dict[str, list[Any]]:
        """The values under each of `columns`, as a result holds them."""
        return {name: self._other(columns) if name == OTHER else self._values(name) for name in columns}

    def table(self, columns: Mapping[str, Cell]) -> Any:
        import pyarrow as pa

        def column(name: str, cell: Cell) -> Any:
            if name == OTHER:
                return _array(name, cell, self._other(columns)) if self._later(columns) else self._nulls(cell)
            if not (pieces := self._pieces.get(name)):
                return self._nulls(cell)
            picks = self._picks(pieces)
            values = pa.concat_arrays([_array(name, cell, piece.values) for piece in pieces])
            return values.take(pa.array(picks, mask=picks < 0) if (picks < 0).any() else picks)

        return pa.table({name: column(name, cell) for name, cell in columns.items()})

    def _add_records(self, plan: OutputPlan, records: Sequence[OutputRecord]) -> None:
        groups, sizes = list(_flat_in_columns(plan, records)), np.zeros(len(records), np.int64)
        for group in groups:
            sizes[group.owners] = group.sizes.clip(min=1)  # A summary with no items still has one row.
        plain = np.flatnonzero(sizes == 0)
        flattened = [_flattened(plan, records[owner]) for owner in plain.tolist()]
        sizes[plain] = list(map(len, flattened))
        starts, self._length = sizes.cumsum() - sizes, int(sizes.sum())
        rows, owners = np.arange(self._length), np.arange(len(records)).repeat(sizes)
        for name, values in _outer_columns(records):
            self._pieces[name] = [_Piece(values, rows, owners)]
        self._pieces["item"] = [_Piece(rows - starts[owners], rows)]
        self._pieces["settings"] = [_Piece(_settings_texts(records), starts)]
        self._add_dicts(list(chain.from_iterable(flattened)), ranges(starts[plain], sizes[plain]))
        for group in groups:
            own_rows = ranges(starts[group.owners], group.sizes)
            for name, column in group.columns.items():
                taken = column[group.indexes]
                piece = _Piece(taken.tolist() if taken.dtype == object else taken, own_rows)
                self._pieces.setdefault(column_name(name), []).append(piece)

    def _add_dicts(self, dicts: list[dict[str, Any]], rows: NDArray[np.int64]) -> None:
        for name in dict.fromkeys(chain.from_iterable(dicts)):
            self._pieces.setdefault(name, []).append(_Piece(list(map(dict.get, dicts, repeat(name))), rows))

    def _picks(self, pieces: list[_Piece]) -> NDArray[np.int64]:
        """For each row, the index of its value among the values of all the pieces, or -1."""
        if len(pieces) == 1 and len(pieces[0].rows) == self._length:
            return self._all_rows if pieces[0].picks is None else pieces[0].picks
        picks, offset = np.full(self._length, -1), 0
        for piece in pieces:
            picks[piece.rows] = offset + (np.arange(len(piece.rows)) if piece.picks is None else piece.picks)
            offset += len(piece.values)
        return picks

    @cached_property
    def _all_rows(self) -> NDArray[np.int64]:
        return np.arange(self._length)

    def _values(self, name: str) -> list[Any]:
        pieces = self._pieces.get(name, [])
        values = [*chain.from_iterable(_listed(piece.values) for piece in pieces), None]
        return list(map(values.__getitem__, self._picks(pieces).tolist()))

    def _later(self, columns: Mapping[str, Cell]) -> list[str]:
        return sorted(name for name in self._pieces if name == OTHER or name not in columns)

    def _other(self, columns: Mapping[str, Cell]) -> list[Any]:
        if not (names := self._later(columns)):
            return [None] * self._length
        return [
            {name: value for name, value in zip(names, row, strict=True) if value is not None} or None
            for row in zip(*map(self._values, names), strict=True)
        ]

    def _nulls(self, cell: Cell) -> Any:
        import pyarrow as pa

        return pa.nulls(self._length, arrow_types()[cell])


@cache
def arrow_types() -> dict[Cell, Any]:
    import pyarrow as pa

    return {
        "integer": pa.int64(),
        "number": pa.float64(),
        "text": pa.string(),
        "boolean": pa.bool_(),
        "time": pa.timestamp("ns", "UTC"),
        "numbers": pa.list_(pa.float64()),
        "binary": pa.binary(),
    }


def _array(name: str, cell: Cell, values: Values) -> Any:
    import pyarrow as pa

    wanted = arrow_types()[cell]
    try:
        if isinstance(values, np.ndarray) and cell != "text":
            mask = np.ma.getmask(values) if np.ma.is_masked(values) else None
            return pa.array(np.ma.getdata(values), mask=mask).cast(wanted)
        values = _listed(values)
        if cell == "text" and set(map(type, values)) - {str, type(None)}:
            values = [value if value is None or isinstance(value, str) else to_json(value).decode() for value in values]
        return pa.array(values, pa.string()).cast(wanted) if cell == "time" else pa.array(values, wanted)
    except (pa.ArrowException, OverflowError) as error:
        raise StreamkitError(
            f"the column {name!r} holds values that are not of the type {cell}; its type should declare flat_columns"
        ) from error


def _listed(values: Values) -> list[Any]:
    return as_written(values) if isinstance(values, np.ndarray) else values


def _cell_for(value: Any) -> Cell:
    if isinstance(value, bool | bytes):
        return "boolean" if isinstance(value, bool) else "binary"
    return "number" if isinstance(value, int | float | np.number) else "text"


def _outer(record: OutputRecord) -> dict[str, Any]:
    """The fields that all rows of a record share."""
    outer = {name: getattr(record, name) for name in _HEAD if name != "item"}
    outer |= {f"key.{name}": value for name, value in (record.key_fields or {}).items()}
    outer |= {} if record.field is None else {"field": record.field}
    outer |= {f"window_{name}": value for name, value in (record.window or {}).items()}
    outer |= {"part": record.part, "final": record.final}
    if record.kind == "summary":
        certificate = record.certificate or {}
        outer |= {"summary_count": record.count, "missing": record.missing}
        outer |= {column: certificate[name] for column, name in CERTIFICATE.items() if name in certificate}
    return outer


def _outer_columns(records: Sequence[OutputRecord]) -> Iterator[tuple[str, list[Any]]]:
    """`_outer` of many records, by columns. A column with no value is left out."""
    for name in (*_HEAD, "field", "part", "final", "count", "missing"):
        if name != "item" and (values := list(map(attrgetter(name), records))).count(None) < len(values):
            yield "summary_count" if name == "count" else name, values
    renamed = {name: column for column, name in CERTIFICATE.items()}
    for field, prefix in (("key_fields", "key."), ("window", "window_"), ("certificate", "")):
        dicts = [found or {} for found in map(attrgetter(field), records)]
        for name in dict.fromkeys(chain.from_iterable(dicts)):
            yield prefix + name if prefix else renamed[name], list(map(dict.get, dicts, repeat(name)))


def _settings_texts(records: Sequence[OutputRecord]) -> list[str | None]:
    distinct = {id(record.settings): record.settings for record in records}
    texts = {known: None if settings is None else to_json(settings).decode() for known, settings in distinct.items()}
    return [texts[id(record.settings)] for record in records]


def _flat_in_columns(plan: OutputPlan, records: Sequence[OutputRecord]) -> Iterator[Items]:
    """The flat rows that can be had without making a dict of any result."""
    for found, owners, indexes in in_columns(records):
        lists = found if isinstance(found, Summaries) else plan.kind_of(records[owners[0]]).flatten_many(found)
        if lists is not None:
            yield Items.of(lists, owners, indexes)


def _flattened(plan: OutputPlan, record: OutputRecord) -> list[dict[str, Any]]:
    return [
        dict(zip(names, row.values(), strict=True)) if (names := _renamed(tuple(row))) else row
        for row in plan.kind_of(record).flatten(record.result) or [{}]
    ]


@lru_cache(256)
def _renamed(fields: tuple[str, ...]) -> tuple[str, ...] | None:
    return None if (names := tuple(map(column_name, fields))) == fields else names


def _spread(field: str, entry: Any) -> list[tuple[str, Any]]:
    return list(entry.items()) if field == "source" else [(field, entry)]
