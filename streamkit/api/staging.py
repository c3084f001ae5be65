"""Records that wait for their block to fill."""

from functools import lru_cache
from typing import Any

import numpy as np

from streamkit.api.records import Columns

Forms = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


@lru_cache(256)
def _shared(forms: Forms) -> Forms:
    """One object for equal forms, since there may be a stage for each of a million keys."""
    return forms


class Stage:
    """Columns that grow by appending, at a small cost for a small slice and with no room set aside."""

    __slots__ = ("_buffers", "_forms", "size")

    def __init__(self, first: Columns) -> None:
        self.size = 0
        self._forms = _shared(tuple((name, column.dtype, column.shape[1:]) for name, column in first.items()))
        self._buffers: list[Any] = [[] if column.dtype == object else bytearray() for column in first.values()]

    def append(self, columns: Columns) -> None:
        for (name, _, _), buffer in zip(self._forms, self._buffers, strict=True):
            column = columns[name]
            buffer.extend(column.tolist() if type(buffer) is list else column.data)
        self.size += len(column)

    def columns(self) -> Columns:
        """A copy of what was appended."""
        return {
            name: np.fromiter(buffer, dtype, self.size)
            if type(buffer) is list
            else np.ndarray((self.size, *shape), dtype, buffer[:])
            for (name, dtype, shape), buffer in zip(self._forms, self._buffers, strict=True)
        }
