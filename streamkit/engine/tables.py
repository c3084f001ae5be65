"""Tables of flat rows, in which the engine keeps all its state, and which know what has changed in them."""

from collections.abc import Iterator
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkit.api import Columns, State
from streamkit.engine import kernels
from streamkit.engine.columns import Integers, harmonized, portions
from streamkit.engine.layout import NO_ROW
from streamkit.output.columnar import ranges

_OBJECT_BYTES = 120
"""About what Python needs for a text beyond its characters, with its place in an index."""
_DELTA_BYTES = 16 * 2**20
_NONE = np.empty(0, np.int64)


class Table:
    """Rows of a structured type. Each row also has `size` slots in some `columns`, which are filled once, in order.

    A row keeps its number for life, and the number of a freed row is used again. Whoever changes a row marks it in
    `dirty`. Adding rows may replace every array, so keep no view of one across that.
    """

    def __init__(self, dtype: np.dtype[Any], size: int = 1, /, **defaults: float) -> None:
        self.size = size
        self.blank = np.zeros(1, dtype)
        for name, value in defaults.items():
            self.blank[name] = value
        self.clear()

    def clear(self) -> None:
        self.rows: Any = np.zeros(16, self.blank.dtype)
        self.live, self.dirty = np.zeros(16, bool), np.zeros(16, bool)
        self.fill = np.zeros(16, np.uint8)
        """How many of each row's slots are in use."""
        self.columns: Columns = {}
        self.count = self.top = 0
        """The number of rows in use, and a number above theirs."""
        self._saved = np.zeros(16, np.uint8)
        self._weights = np.zeros(0, np.int64)
        """For each slot, the bytes of its objects."""
        self._object_bytes = 0

    def __getitem__(self, field: str) -> NDArray[Any]:
        column: NDArray[Any] = self.rows[field]
        return column

    @property
    def nbytes(self) -> int:
        """The memory of the rows in use."""
        return self.count * (self.blank.itemsize + self.size * self._slot_bytes()) + self._object_bytes

    def numbers(self) -> Integers:
        """The rows in use."""
        return np.flatnonzero(self.live[: self.top])

    def spare(self, count: int) -> Integers:
        """Numbers for so many new rows. Those that are used must be passed to `occupy` before the next call."""
        holes = np.flatnonzero(~self.live[: self.top])[:count] if self.count < self.top and count else _NONE
        self._reserve(stop := self.top + count - len(holes))
        return np.concatenate((holes, np.arange(self.top, stop)))

    def occupy(self, rows: Integers) -> None:
        """Begins the life of some rows, whose numbers ascend."""
        if len(rows):
            self._reserve(int(rows[-1]) + 1)
            self.live[rows] = self.dirty[rows] = True
            self.count, self.top = self.count + len(rows), max(self.top, int(rows[-1]) + 1)

    def add(self, count: int) -> Integers:
        """So many new, blank rows."""
        self.occupy(rows := self.spare(count))
        self._blank_out(rows)
        return rows

    def free(self, rows: Integers) -> None:
        if self._object_bytes:
            slots = ranges(rows * self.size, self.fill[rows])
            self._object_bytes -= int(self._grown(self._weights)[slots].sum())
            self._weights[slots] = 0
            for column in self.columns.values():
                if column.dtype == object:
                    self._grown(column)[slots] = None
        self.live[rows], self.dirty[rows], self.fill[rows], self._saved[rows] = False, True, 0, 0
        self.count -= len(rows)

    def put(self, rows: Integers, columns: Columns) -> None:
        """Sets the one slot of each of some rows."""
        self.fill[rows], self._saved[rows], self.dirty[rows] = 1, 0, True
        self.write(rows, columns)

    def write(self, slots: Integers, columns: Columns) -> None:
        """Sets slots that `fill` already counts."""
        if not len(slots):
            return
        weights = None
        for name, values in columns.items():
            column = self.columns.get(name)
            column, values = harmonized(values[:0].copy() if column is None else column, values)
            self.columns[name] = self._grown(column)
            self.columns[name][slots] = values
            if values.dtype == object:
                lengths = np.fromiter(map(length_hint, values), np.int64, len(values))
                weights = lengths + _OBJECT_BYTES + (0 if weights is None else weights)
        if weights is not None:
            self._weights = self._grown(self._weights)
            self._object_bytes += int(weights.sum() - self._weights[slots].sum())
            self._weights[slots] = weights

    def read(self, slots: Integers) -> Columns:
        return {name: column.take(slots, axis=0) for name, column in self.columns.items()}

    def weigh(self, rows: Integers, *, whole: bool = False) -> Integers:
        """The bytes before compression that storing each of some rows takes, with all slots or the unsaved ones."""
        slots = self.fill[rows] if whole else self.fill[rows] - self._saved[rows]
        sizes: Integers = self.rows.itemsize + slots * np.int64(self._slot_bytes())
        if self._object_bytes:
            sizes += slots * self._grown(self._weights)[rows * self.size]
        return sizes

    def mark_unsaved(self, rows: Integers) -> None:
        """Makes the next deltas hold these rows whole."""
        self.dirty[rows], self._saved[rows] = True, 0

    def deltas(self) -> Iterator[tuple[State, int]]:
        """What has changed since the last call, in pieces of bounded size, each with its bytes before compression."""
        changed = np.flatnonzero(self.dirty[: self.top])
        sizes = np.where(self.live[changed], self.weigh(changed), 1)
        for portion in portions(sizes, _DELTA_BYTES):
            live = self.live[changed[portion]]
            rows, freed = changed[portion][live], changed[portion][~live]
            saved, fill = self._saved[rows], self.fill[rows]
            words = _words(self.rows).take(rows, axis=0)
            columns = self.read(ranges(rows * self.size + saved, fill - saved))
            arrays: Columns = {"rows": rows, "freed": freed, "words": words.T, "saved": saved, "fill": fill}
            delta: State = {name: _packed(array) for name, array in arrays.items()}
            delta["columns"] = {name: _packed(column) for name, column in columns.items()}
            yield delta, int(sizes[portion].sum())
        self.dirty[changed], self._saved[changed] = False, self.fill[changed]

    def apply(self, delta: State) -> None:
        """Replays one of the `deltas` of an earlier table."""
        rows, freed, words, saved, fill = (
            _unpacked(delta[name]) for name in ("rows", "freed", "words", "saved", "fill")
        )
        freed = freed[freed < self.top]
        self.free(freed := freed[self.live[freed]])
        self._reserve(int(rows.max(initial=0)) + 1)
        self.occupy(rows[~self.live[rows]])
        _words(self.rows)[rows] = words.T
        self.fill[rows] = self._saved[rows] = fill
        self.dirty[rows] = self.dirty[freed] = False
        columns = {name: _unpacked(column) for name, column in delta["columns"].items()}
        self.write(ranges(rows * self.size + saved, fill - saved), columns)

    def _blank_out(self, rows: Integers) -> None:
        _words(self.rows)[rows] = _words(self.blank)

    def _slot_bytes(self) -> int:
        return sum(column.itemsize * int(np.prod(column.shape[1:])) for column in self.columns.values())

    def _reserve(self, count: int) -> None:
        if count > len(self.rows):
            for name in ("rows", "live", "dirty", "fill", "_saved"):
                old = getattr(self, name)
                setattr(self, name, new := np.zeros(max(count, 2 * len(old)), old.dtype))
                new[: self.top].view(np.uint8)[:] = old[: self.top].view(np.uint8)

    def _grown(self, column: NDArray[Any]) -> NDArray[Any]:
        """Columns may be most of the process' memory, so they grow in place, and by little."""
        if len(column) < self.top * self.size:
            length = max(self.top * self.size, len(column) + len(column) // 32)
            column.resize((length, *column.shape[1:]), refcheck=False)
        return column


class IndexedTable(Table):
    """A table whose open rows are found by their `owner` and `label`, through a hash table that is not stored.

    A freed row is blank, so that a search for a flag that is set need not ask whether the row is in use.
    """

    def clear(self) -> None:
        super().clear()
        self._slots = np.empty(0, np.int32)
        self._used = 0
        """The slots in use. Those of freed rows stay so until the hash table is built anew."""

    def occupy(self, rows: Integers) -> None:
        super().occupy(rows)
        self._used += len(rows)

    def free(self, rows: Integers) -> None:
        super().free(rows)
        self._blank_out(rows)

    def index(self, room: int) -> kernels.Index:
        """The hash table as kernels take it, with room for so many more rows."""
        if rebuild := 2 * (self._used + room) >= len(self._slots):
            self._slots = np.full(1 << (3 * (self.count + room) + 16).bit_length(), NO_ROW, np.int32)
        index = self._slots, self["owner"], self["label"], self["open"]
        if rebuild:
            rows = np.flatnonzero(self["open"][: self.top])
            scratch = np.empty_like(rows), np.empty_like(rows)
            self._used = kernels.look_up(index, self["owner"][rows], self["label"][rows], rows, *scratch)
        return index

    def find_or_add(self, owners: Integers, labels: Integers) -> tuple[Integers, Integers]:
        """The row of each pair, and the indexes of the pairs for which a row was added."""
        rows = np.empty(len(owners), np.int64)
        kernels.look_up(self.index(0), owners, labels, _NONE, rows, _NONE)
        if not len(absent := np.flatnonzero(rows == NO_ROW)):
            return rows, absent
        spare, found, added = self.spare(len(absent)), np.empty_like(absent), np.empty_like(absent)
        used = kernels.look_up(self.index(len(absent)), owners[absent], labels[absent], spare, found, added)
        new, added, rows[absent] = spare[:used], absent[added[:used]], found
        self.occupy(new)
        self._blank_out(new)
        self["owner"][new], self["label"][new], self["open"][new] = owners[added], labels[added], True
        return rows, added


def _words(rows: NDArray[Any]) -> Integers:
    """A view of rows as a matrix of integers, which NumPy copies much faster than it does structures."""
    return rows.view(np.int64).reshape(len(rows), -1)


def _packed(array: NDArray[Any]) -> list[Any]:
    """Integers are stored as the differences between neighbours, which are mostly small or equal."""
    if array.dtype == object:
        return ["object", array.tolist()]
    flat = array.ravel()
    if array.dtype == np.int64:
        flat = np.concatenate((flat[:1], flat[1:] - flat[:-1]))
    return [array.dtype.str, array.shape, pa.Codec("zstd", 1).compress(flat.view(np.uint8), asbytes=True)]


def _unpacked(packed: list[Any]) -> NDArray[Any]:
    if packed[0] == "object":
        return np.fromiter(packed[1], object, len(packed[1]))
    dtype, shape = np.dtype(packed[0]), packed[1]
    flat = np.frombuffer(pa.Codec("zstd").decompress(packed[2], int(np.prod(shape)) * dtype.itemsize), dtype)
    return (np.cumsum(flat) if dtype == np.int64 else flat).reshape(shape)
