"""Transformed records as one Arrow table, which can be sliced, merged and sorted before it becomes a `Batch`.

Rejected and filtered records keep their places in the table, so every slice agrees with a position in the source.
A column in brackets is left out where it would be null throughout.

    split, offset, [index]    where the record came from
    [text]                    the record as it was written
    key, time, written        where the pipeline and the source have them
    [reason, message, cell]   why the record is not to be summarized
    value{i}                  the plan's wanted column number i
    [cause{i}, cell{i}]       what is wrong with its cell, and how that cell begins
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import format_times
from streamkit.batch import Batch, Column, Indexes, Numbers, Rejection, Texts, Vectors, rejection
from streamkit.config.transform import TransformPlan
from streamkit.formats.arrow import Array, present, to_numpy, whole
from streamkit.formats.limits import shown
from streamkit.transform.readings import readings_of, written_readings

Rows: TypeAlias = Any
"""A `pyarrow.Table` with the columns above."""
Place = Callable[[int, int], dict[str, Any]]
"""Gives the `source` of a rejected record, from its split and offset."""

FILTERED = "filtered"
"""The `reason` of a record outside `from` and `until`."""
_OF_REJECTED = ("split", "offset", "index", "text", "reason", "message", "cell")
NO_TIME = -(2**63)
"""The `time` of a record that is not to be summarized. Such a record goes as soon as the one before it has."""


def joined(parts: Iterable[Rows]) -> Rows:
    """The parts one after the other. Vectors of float32 are widened if any part has float64."""
    return pa.concat_tables(parts, promote_options="permissive")


def column_of(rows: Rows, name: str, null: Any = None) -> Any:
    """A column of numbers, or `None` if the table does not have it."""
    return to_numpy(whole(rows[name]), null) if name in rows.schema.names else None


def separated(rows: Rows) -> tuple[Rows, Rows]:
    """The records that are to be summarized, and the others."""
    if "reason" not in rows.schema.names or rows["reason"].null_count == len(rows):
        return rows, rows.slice(0, 0)
    return rows.filter(rows["reason"].is_null()), rows.filter(rows["reason"].is_valid())


def to_batch(rows: Rows, plan: TransformPlan, place: Place) -> Batch:
    """The rows in the form that the engine takes."""
    rows, others = separated(rows)
    rejected = _rejections(others, place) if len(others) else []

    def describe(chosen: Indexes) -> list[tuple[dict[str, Any], str]]:
        taken = rows.take(chosen)
        if "text" in taken.schema.names and not taken["text"].null_count:
            taken = taken.select([name for name in taken.schema.names if not name.startswith("value")])
        return [(_source(row, place), shown(row.get("text") or _written_out(row, plan))) for row in taken.to_pylist()]

    return Batch(
        keys=_texts(rows["key"], {}) if plan.key else None,
        times=column_of(rows, "time"),
        columns={wanted: _column(wanted[0], rows, i) for i, wanted in enumerate(plan.wanted)},
        splits=column_of(rows, "split"),
        offsets=column_of(rows, "offset"),
        describe=describe,
        rejected=rejected,
        written=column_of(rows, "written", -1),
        indexes=column_of(rows, "index", -1),
        cells=_faulty_cells(rows, len(plan.wanted)),
        filtered=len(others) - len(rejected),
    )


def _rejections(others: Rows, place: Place) -> list[Rejection]:
    names = [name for name in _OF_REJECTED if name in others.schema.names]
    rows = others.select(names).filter(pc.not_equal(others["reason"], FILTERED))
    return [
        rejection(
            row["reason"], row["message"], _source(row, place), shown(row.get("text") or b""), cell=row.get("cell")
        )
        for row in rows.to_pylist()
    ]


def _faulty_cells(rows: Rows, columns: int) -> dict[tuple[int, str], str]:
    found: dict[tuple[int, str], str] = {}
    for i in range(columns):
        if f"cell{i}" in rows.schema.names:
            at = np.flatnonzero(present(whole(rows[f"cell{i}"])))
            causes, cells = (rows[f"{name}{i}"].take(at).to_pylist() for name in ("cause", "cell"))
            found |= zip(zip(at.tolist(), causes, strict=True), cells, strict=True)
    return found


def _source(row: dict[str, Any], place: Place) -> dict[str, Any]:
    source, index = place(row["split"], row["offset"]), row.get("index")
    return source if index is None or index < 0 else source | {"index": index}


def _texts(cells: Array, invalid: dict[str, Indexes]) -> Texts:
    encoded = whole(cells).dictionary_encode()
    return Texts(to_numpy(encoded.indices, -1), encoded.dictionary, invalid)


def _column(kind: str, rows: Rows, number: int) -> Column:
    values, invalid = whole(rows[f"value{number}"]), {}
    if f"cause{number}" in rows.schema.names:
        causes = whole(rows[f"cause{number}"])
        faulty = np.flatnonzero(present(causes))
        found = _texts(causes.take(faulty), {})
        invalid = {cause: faulty[found.codes == code] for code, cause in enumerate(found.names)}
    match kind:
        case "number":
            return Numbers(to_numpy(values, np.nan), invalid)
        case "text":
            return _texts(values, invalid)
        case "record":  # Records all differ, so a search for equal ones would be wasted.
            return Texts(np.arange(len(values), dtype=np.int32), values, invalid)
        case "readings":
            return readings_of(values)
    return Vectors(to_numpy(values.flatten()), to_numpy(values.value_lengths()).astype(np.int64), invalid)


def _written_out(row: dict[str, Any], plan: TransformPlan) -> bytes:
    """The text of a record that never had one: the fields that were read."""
    record = {"/".join(plan.key): row["key"]} if plan.key else {}
    if plan.time:
        record[" ".join(plan.time_fields)] = format_times([row["time"]])[0]
    for i, (kind, fields) in enumerate(plan.wanted):
        value = row[f"value{i}"]
        if kind == "readings":
            record |= written_readings(value, fields[0])
        elif kind == "record":
            record |= msgspec.json.decode(value)
        elif len(fields) > 1 and len(value) == len(fields):
            record |= dict(zip(fields, value, strict=True))
        else:
            record[",".join(fields)] = value
    return msgspec.json.encode(record)
