"""Decoded records, as sources hand them to the engine: NumPy columns, and the records that could not be read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Line = dict[str, Any]
"""One line or message of output."""

Reason = Literal["malformed", "invalid", "late", "future"]
Indexes = NDArray[np.intp]
Wanted = tuple[Literal["number", "vector", "text"], tuple[str, ...]]
"""A column to read: its kind, and its fields. Only a vector may have several."""

RECORD_BYTES = 64 * 1024
"""How much of a record `rejected` shows."""


@dataclass(slots=True)
class Numbers:
    values: NDArray[np.float64]
    """Finite, or NaN where the cell is missing or invalid."""
    invalid: dict[str, Indexes] = field(default_factory=dict)
    """Causes, such as `the field 'temp' is not a number`, with their rows. A cause never quotes the value."""


@dataclass(slots=True)
class Vectors:
    values: NDArray[np.float64]
    """The finite coordinates of all rows, one row after the other."""
    lengths: NDArray[np.int64]
    """Each row's number of coordinates: 0 where it is missing or invalid."""
    invalid: dict[str, Indexes] = field(default_factory=dict)


@dataclass(slots=True)
class Texts:
    codes: NDArray[np.int32]
    """Indexes into `names`, or -1 where the cell is empty, null or absent. `NA` is a text like any other."""
    names: list[str]
    """Distinct texts."""
    invalid: dict[str, Indexes] = field(default_factory=dict)


Column = Numbers | Vectors | Texts


@dataclass(slots=True)
class Batch:
    """Records that have a usable key and time, in the order of their arrival."""

    keys: Texts | None
    """No code is -1. `None` for a pipeline without `key`."""
    times: NDArray[np.int64] | None
    """Nanoseconds, from `EARLIEST` up to `LATEST`. `None` for a pipeline without `time`."""
    columns: dict[Wanted, Column]
    """One for each of the pipeline's `wanted`."""
    partitions: NDArray[np.int64]
    """Each record's Kafka partition, or the number of its file."""
    offsets: NDArray[np.int64]
    """Each record's Kafka offset, or its line."""
    describe: Callable[[Indexes], list[tuple[dict[str, Any], str]]]
    """The `source` and the text of some rows, for rejecting them. It may be slow, but is called once per batch."""
    rejected: list[Line] = field(default_factory=list)
    """A `rejection` for each record that was read and is not in the batch."""
    written: NDArray[np.int64] | None = None
    """The messages' timestamps in nanoseconds, where the source has them."""

    def __len__(self) -> int:
        return len(self.offsets)


def rejection(reason: Reason, message: str, source: dict[str, Any], record: str, summary: str | None = None) -> Line:
    """The line for `rejected`. Like a cause, `message` never quotes the value: equal causes are counted together."""
    record = record[:RECORD_BYTES].encode(errors="replace")[:RECORD_BYTES].decode(errors="ignore")
    return {
        "kind": "rejected",
        "reason": reason,
        "message": message,
        "summary": summary,
        "source": source,
        "record": record,
    }
