"""Small bridges between Arrow and NumPy."""

import sys
from math import prod
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkit.batch import Indexes

Array: TypeAlias = Any
"""A `pyarrow.Array`."""
Mask = NDArray[np.bool_]
Int64s = NDArray[np.int64]
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class _NoPandas:
    """An import hook under which pandas seems not to be installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _spare_pandas() -> None:
    """Arrow's first conversion imports pandas, if it is installed, only to ask whether it was given a Series.

    That takes longer than reading a million records. Arrow remembers that it found none, and still imports it
    for `to_pandas` and `from_pandas`.
    """
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


_spare_pandas()


def whole(cells: Any) -> Array:
    """One array, from an array or its chunks."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def to_numpy(cells: Array, null: Any = None) -> NDArray[Any]:
    """The cells as a NumPy array, with `null` in place of each null. The result may be a read-only view."""
    filled = cells.fill_null(null) if cells.null_count else cells
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def from_numpy(values: NDArray[Any]) -> Array:
    """A saved array of any byte order, with a list for each row of a matrix. Float16 becomes float32."""
    kind = np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("=")
    cells = pa.array(values.astype(kind, copy=False).ravel())
    return pa.FixedSizeListArray.from_arrays(cells, prod(values.shape[1:])) if values.ndim > 1 else cells


def mask(truths: Array) -> Mask:
    return to_numpy(truths, False)


def present(cells: Array) -> Mask:
    return mask(cells.is_valid()) if cells.null_count else np.ones(len(cells), bool)


def matching(texts: Array, pattern: str) -> Mask:
    """The texts that the pattern matches whole. It is RE2's, and so takes linear time."""
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def only(cells: Array, kept: Mask) -> Array:
    """The cells, with nulls where they are not kept."""
    return cells if kept.all() else pc.if_else(kept, cells, pa.scalar(None, cells.type))


def replaced(cells: Array, rows: Indexes, values: Any) -> Array:
    """The cells, with other values in some ascending rows."""
    chosen = np.zeros(len(cells), bool)
    chosen[rows] = True
    return pc.replace_with_mask(cells, pa.array(chosen), pa.array(values, cells.type))


def offsets_of(texts: Array) -> NDArray[np.int32]:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def content(texts: Array) -> Any:
    """The Arrow buffer of all texts, one after the other."""
    if not len(texts) or texts.buffers()[2] is None:
        return pa.py_buffer(b"")
    offsets = offsets_of(texts)
    return texts.buffers()[2].slice(offsets[0], offsets[-1] - offsets[0])


def initials(texts: Array) -> NDArray[np.uint8]:
    """Each text's first byte, or 0 if it has none."""
    starts, codes = offsets_of(texts), np.frombuffer(content(texts), np.uint8)
    if not len(codes):
        return np.zeros(len(texts), np.uint8)
    return np.asarray(codes.take(starts[:-1] - starts[0], mode="clip") * (starts[1:] != starts[:-1]))


def bytes_within(texts: Array, lowest: str, highest: str) -> bool:
    """Whether all bytes of the texts lie between two ASCII characters. It is far quicker than a look at each text."""
    codes = np.frombuffer(content(texts), np.uint8)
    return bool(codes.max(initial=0) <= ord(highest) and (lowest == "\0" or codes.min(initial=255) >= ord(lowest)))


def holds(texts: Array, character: str) -> bool:
    """Whether an ASCII character may occur in any of the texts."""
    return bool((np.frombuffer(content(texts), np.uint8) == ord(character)).any())


def cut_at(data: Any, offsets: NDArray[Any]) -> Array:
    """The pieces of `data` between the offsets, as a binary array over the same memory."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def cast_all(cells: Array, kind: Any) -> Array | None:
    """The cells as another type, or `None` unless all convert. A cell that fails is slow, so a few are tried first."""
    try:
        cells.slice(0, 32).cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def undecodable(texts: Array) -> Indexes:
    """The rows of a binary array that are not UTF-8."""
    if bytes_within(texts, "\0", "\x7f") or cast_all(texts, pa.string()) is not None:
        return np.empty(0, np.intp)
    rows = np.flatnonzero(mask(pc.match_substring_regex(texts, r"[\x80-\xff]")))
    return rows[[text.decode(errors="replace").encode() != text for text in texts.take(rows).to_pylist()]]
