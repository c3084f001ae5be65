"""Records as the transform stage hands them to the engine: NumPy columns, and the records that were left out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Read

JsonObject = dict[str, Any]
"""An output record or a line of metrics, as plain data."""
Rejection = dict[str, Any]
"""A rejected record as it is written, with its place and reason."""

Reason = Literal["malformed", "invalid", "late", "future"]
Indexes = NDArray[np.intp]
Wanted = tuple[Literal["number", "vector", "text", "record", "readings"], tuple[str, ...]]
"""A column to read: its kind, and its fields or globs."""

RECORD_BYTES = 64 * 1024
"""How much of a record `rejected` shows."""


@dataclass(slots=True)
class Numbers:
    """One number for each record."""

    values: NDArray[np.float64]
    """Finite, or NaN where the cell is missing or invalid."""
    invalid: dict[str, Indexes] = field(default_factory=dict)
    """Causes, such as `the field 'temp' is not a number`, with their rows. A cause never quotes the value."""


@dataclass(slots=True)
class Vectors:
    """One vector for each record."""

    values: NDArray[Any]
    """The finite coordinates of all rows, one row after the other, as float64 or float32."""
    lengths: NDArray[np.int64]
    """Each row's number of coordinates: 0 where it is missing or invalid."""
    invalid: dict[str, Indexes] = field(default_factory=dict)


@dataclass
class Texts:
    """One text for each record, dictionary-encoded."""

    codes: NDArray[np.int32]
    """Indexes into `names`, or -1 where the cell is empty, null or absent. `NA` is a text like any other."""
    distinct: Any
    """The distinct texts, as a list or an Arrow array. Read them through `names` or `arrow`."""
    invalid: dict[str, Indexes] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """The distinct texts, at the cost of a Python string for each."""
        return self.distinct if isinstance(self.distinct, list) else list(self.distinct.to_pylist())

    @cached_property
    def arrow(self) -> Any:
        """The distinct texts as a `pyarrow.StringArray`."""
        import pyarrow as pa

        return pa.array(self.distinct, pa.string()) if isinstance(self.distinct, list) else self.distinct


@dataclass(slots=True)
class Readings:
    """The numbers under a glob or a list of fields, in long form: one entry for each cell, ordered by row."""

    rows: Indexes
    fields: NDArray[np.int32]
    """Indexes into `names`."""
    values: NDArray[np.float64]
    """Finite, or NaN where the cell is missing or invalid. A field under a glob has no entry where it is empty."""
    names: list[str | None]
    """`None` is the one field whose own name is the glob, and whose results therefore name no field."""
    invalid: dict[str, Indexes] = field(default_factory=dict)
    """Causes with their entries, which are not rows."""
    passed: dict[tuple[str, str], int] = field(default_factory=dict)
    """How many cells were passed over, by their field and by what they held: text, arrays or times."""


Column = Numbers | Vectors | Texts | Readings


@dataclass(slots=True)
class Batch:
    """Records that have a usable key and time, in the order of their arrival."""

    keys: Texts | None
    """No code is -1. `None` for a pipeline without `key`."""
    times: NDArray[np.int64] | None
    """Nanoseconds, from `EARLIEST` up to `LATEST`. `None` for a pipeline without `time`."""
    columns: dict[Wanted, Column]
    """One for each of the pipeline's `wanted`."""
    splits: NDArray[np.int64]
    """Each record's split: the number of its partition or file."""
    offsets: NDArray[np.int64]
    """Each record's offset in its partition, or its line in its file."""
    describe: Callable[[Indexes], list[tuple[dict[str, Any], str]]]
    """The `source` and the text of some rows, for rejecting them. It may be slow, but is called once per batch."""
    rejected: list[Rejection] = field(default_factory=list)
    """A `rejection` for each record that was read and is not in the batch."""
    written: NDArray[np.int64] | None = None
    """The messages' timestamps in nanoseconds, where the source has them."""
    indexes: NDArray[np.int32] | None = None
    """Each record's place in its line or message, or -1 if it is alone there. `None` if all are alone."""
    filtered: int = 0
    """How many records were read and lay outside `from` and `until`."""
    cells: dict[tuple[int, str], str] = field(default_factory=dict)
    """How each invalid cell begins, by its row and cause."""

    def __len__(self) -> int:
        return len(self.offsets)

    def column(self, read: Read) -> Column:
        """The column for one of a type's reads, with vectors scaled and as wide as the type asks for."""
        column = self.columns[wanted_by(read)]
        if not isinstance(column, Vectors):
            return column
        if isinstance(read.scale, tuple):
            return _scaled(column, read.scale)
        return (
            column if read.float32 else Vectors(np.asarray(column.values, np.float64), column.lengths, column.invalid)
        )


def wanted_by(read: Read) -> Wanted:
    return "readings" if read.many else read.kind, read.fields


def _scaled(column: Vectors, scale: tuple[float, ...]) -> Vectors:
    fits = column.lengths == len(scale)
    values = column.values if fits.all() else column.values[np.repeat(fits, column.lengths)]
    with np.errstate(over="ignore"):
        matrix = values.reshape(-1, len(scale)) / np.array(scale)
    finite = np.isfinite(matrix).all(axis=1)
    faults = {
        f"the point does not have the {len(scale)} coordinates of scale": np.flatnonzero(~fits & (column.lengths > 0)),
        "the point is too large for a float once it is divided by scale": np.flatnonzero(fits)[~finite],
    }
    fits[fits] = finite
    invalid = column.invalid | {cause: rows for cause, rows in faults.items() if len(rows)}
    return Vectors((matrix if finite.all() else matrix[finite]).ravel(), fits * len(scale), invalid)


def rejection(
    reason: Reason,
    message: str,
    source: dict[str, Any],
    record: str,
    summary: str | None = None,
    cell: str | None = None,
) -> Rejection:
    """The line for `rejected`. Equal messages are counted together, so only `cell` quotes the value."""
    record = record[:RECORD_BYTES].encode(errors="replace")[:RECORD_BYTES].decode(errors="ignore")
    return {
        "kind": "rejected",
        "reason": reason,
        "message": message,
        "summary": summary,
        "source": source,
        "record": record,
    } | ({} if cell is None else {"cell": cell})
