"""Finds the rows of a batch's keys from their Arrow buffers, without a Python string for each."""

import secrets
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkit.engine import kernels
from streamkit.engine.columns import Integers, for_kernel
from streamkit.engine.layout import NO_ROW
from streamkit.engine.tables import Table

_NONE = np.empty(0, np.int64)


class KeyTable(Table):
    """A table of keys. Those that have not ended are found by name, through a hash table that is not stored."""

    def clear(self) -> None:
        super().clear()
        self._seed = secrets.randbits(63)  # Nobody can then choose keys that collide. No result depends on it.
        self._spans = np.empty((0, 2), np.int64)
        """Where each row's text lies in `_bytes`."""
        self._bytes = np.empty(0, np.uint8)
        self.rebuild()

    def find(self, texts: Any) -> Integers:
        """The row of each text of an Arrow array, or `NO_ROW`."""
        return self._probe(*_buffers(texts), _NONE)

    def name(self, rows: Integers, names: list[str | None]) -> None:
        """Gives new rows their names."""
        self.put(rows, {"name": np.fromiter(names, object, len(names))})
        if 2 * (self._entries + len(rows)) > len(self._slots):
            self.rebuild()
        else:
            self._enter(rows)

    def rebuild(self) -> None:
        """Makes the hash table afresh, without the slots and texts of keys that have ended."""
        self._slots = np.full(1 << (3 * self.count + 16).bit_length(), NO_ROW, np.int32)
        self._entries = self._size = 0
        self._enter(self.numbers())

    def _enter(self, rows: Integers) -> None:
        if len(rows := rows[~self["ended"][rows]]):
            offsets, data = _buffers(pa.array(self.columns["name"][rows], pa.large_string()))
            self._spans, self._bytes = _at_least(self._spans, self.top), _at_least(self._bytes, self._size + len(data))
            self._bytes[self._size : self._size + len(data)] = data
            self._spans[rows] = self._size + np.column_stack((offsets[:-1], offsets[1:]))
            self._entries, self._size = self._entries + len(rows), self._size + len(data)
            self._probe(offsets, data, rows)

    def _probe(self, offsets: Integers, data: NDArray[np.uint8], entering: Integers) -> Integers:
        rows = np.empty(len(offsets) - 1, np.int64)
        index = self._slots, self._spans, self._bytes, self["ended"], self._seed
        kernels.look_up_texts(index, offsets, data, entering, rows)
        return rows


def _buffers(texts: Any) -> tuple[Integers, NDArray[np.uint8]]:
    """The offsets and the bytes of an array of texts. The null that stands for the lack of a key has no bytes."""
    _, offsets, data = texts.cast(pa.large_string()).buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1] if len(texts) else [0]
    return for_kernel(np.asarray(bounds)), for_kernel(np.frombuffer(data or b"", np.uint8)[: bounds[-1]], np.uint8)


def _at_least(array: NDArray[Any], length: int) -> NDArray[Any]:
    return array if len(array) >= length else np.resize(array, (2 * length, *array.shape[1:]))
