"""What a summarizer takes: consecutive records, as columns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

MAX_DIMENSIONS = 16_384

Columns = dict[str, NDArray[Any]]

Invalid = dict[str, NDArray[np.bool_]]
"""Causes, each with a mask of the records that it rules out, such as `{"the cost is negative": costs < 0}`."""


@dataclass(frozen=True, slots=True)
class Read:
    """One column that a type reads from each record."""

    setting: str
    """The setting with which a pipeline names the fields, for messages."""
    kind: Literal["number", "vector", "text"]
    """Gives finite float64 of shape (n,), finite float64 of shape (n, d), or an object array of shape (n,)."""
    fields: tuple[str, ...]
    """Several for a vector of numeric fields. None in the library, where the caller hands over the columns."""
    optional: bool = False
    """An empty text is `None` in the column, where otherwise its record would count as missing."""
    width: int | None = None
    """The length that a vector must have. By default a key's first vector sets it."""


@dataclass(slots=True)
class Records:
    """Records at the positions `first`, `first + 1`, and so on.

    `columns` has a C-contiguous array for each entry of the settings' `reads()`, and `time` where there are times.
    The arrays are lent: do not change them, and copy what you keep.
    """

    first: int
    columns: Columns

    @property
    def data(self) -> NDArray[Any]:
        """The values or points."""
        return self.columns["data"]

    @property
    def times(self) -> NDArray[np.int64] | None:
        """Nanoseconds since the epoch."""
        return self.columns.get("time")

    @property
    def ids(self) -> NDArray[np.object_] | None:
        """The text of the `id` field."""
        return self.columns.get("id")

    def __len__(self) -> int:
        return len(self.columns["data"])

    def slice(self, start: int, stop: int | None = None) -> "Records":
        """A view of the records from index `start` (at least 0) up to `stop`."""
        return Records(self.first + start, {name: column[start:stop] for name, column in self.columns.items()})
