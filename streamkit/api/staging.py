"""Records that wait for their block to fill."""

from functools import lru_cache
from typing import Any

import numpy as np

from streamkit.api.records import Columns

Forms = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]
"""Each column's name, type, and shape of one record."""


@lru_cache(256)
def _shared(forms: Forms) -> Forms:
    """Returns the same object for equal forms, to save memory where each of a million series has a stage."""
    return forms


class Stage:
    """Columns that grow by appending. A small slice is cheap to append, and no memory is reserved ahead."""

    __slots__ = ("_buffers", "_forms", "size")

    def __init__(self, first: Columns) -> None:
        self.size = 0
        self._forms = _shared(tuple((name, column.dtype, column.shape[1:]) for name, column in first.items()))
        self._buffers: list[Any] = [[] if column.dtype == object else bytearray() for column in first.values()]

    def append(self, columns: Columns) -> None:
        for name, dtype, _ in self._forms:
            if columns[name].dtype != dtype:
                self._append_mixed(columns)
                return
        for (name, _, _), buffer in zip(self._forms, self._buffers, strict=True):
            column = columns[name]
            buffer.extend(column.tolist() if type(buffer) is list else column.data)
        self.size += len(column)

    def _append_mixed(self, columns: Columns) -> None:
        """Points may come as float32 in one batch and as float64 in the next. Then all are kept as float64."""
        common = {name: np.promote_types(dtype, columns[name].dtype) for name, dtype, _ in self._forms}
        if any(common[name] != dtype for name, dtype, _ in self._forms):
            widened = Stage(earlier := {name: column.astype(common[name]) for name, column in self.columns().items()})
            widened.append(earlier)
            self._forms, self._buffers = widened._forms, widened._buffers
        self.append({name: columns[name].astype(dtype) for name, dtype in common.items()})

    def columns(self) -> Columns:
        """A copy of what was appended."""
        return {
            name: np.fromiter(buffer, dtype, self.size)
            if type(buffer) is list
            else np.ndarray((self.size, *shape), dtype, buffer[:])
            for (name, dtype, shape), buffer in zip(self._forms, self._buffers, strict=True)
        }
