"""Cells as vectors: arrays, arrays written as text, packed float32, or single numbers."""

import binascii
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import MAX_DIMENSIONS
from streamkit.formats.arrow import (
    LISTS,
    Array,
    Mask,
    content,
    holds,
    mask,
    matching,
    offsets_of,
    only,
    present,
    to_numpy,
)
from streamkit.formats.cells import JSON, Causes, is_text, plain, unquoted
from streamkit.formats.numbers import NOT_A_NUMBER, PLAIN, NumberReader

_TOO_WIDE = f"has more than the limit of {MAX_DIMENSIONS:,} dimensions"
_NO_VECTOR = "is neither a number, nor an array of numbers in brackets such as [1.5, 2], nor float32 in base64"
_SPARSE = "holds one of Spark's sparse vectors as text; save it as Parquet, or as a dense array"
_NOT_PACKED = "holds bytes that are not finite float32 numbers in little-endian order"


def from_matrix(matrix: Any) -> Array:
    """A list for each row, which is empty if a coordinate is missing."""
    complete = ~np.isnan(matrix).any(axis=1)
    return _lists((matrix if complete.all() else matrix[complete]).ravel(), complete * matrix.shape[1])


def read_vectors(
    cells: Array, delimiter: str | None, numbers: NumberReader, coordinates: NumberReader, decimal: str | None = None
) -> tuple[Array, Causes]:
    """Lists of finite floats, which are empty where a cell is missing or invalid. Float32 stays float32.

    `numbers` reads the cells that hold one number, and `coordinates` what stands in arrays.
    """
    if isinstance(cells.type, LISTS):
        return _from_lists(cells, coordinates)
    if cells.type == pa.binary():
        return _from_bytes(cells, coordinates)
    if not (is_text(cells) or cells.type == JSON):
        values, causes = numbers.read(cells, delimiter)
        return from_matrix(values[:, None]), causes
    texts = pc.utf8_trim_whitespace(cells if is_text(cells) else unquoted(cells)[0])
    bracketed = np.zeros(len(texts), bool)
    for opening, closing in ("[]", "()", "{}") if delimiter else ("[]",):
        bracketed |= mask(pc.and_(pc.starts_with(texts, opening), pc.ends_with(texts, closing)))
    left = present(texts) & ~bracketed
    if not left.any():
        return _from_texts(texts, coordinates, decimal)
    packed = _is_base64(only(texts, left))
    found = [(bracketed, *_from_texts(only(texts, bracketed), coordinates, decimal))] if bracketed.any() else []
    if packed.any():
        decoded = [text and binascii.a2b_base64(text) for text in only(texts, packed).to_pylist()]
        found.append((packed, *_from_bytes(pa.array(decoded, pa.binary()), coordinates)))
    if (left := left & ~packed).any():
        values, more = numbers.read(cells.take(pa.array(np.arange(len(cells)), mask=~left)), delimiter)
        if mere_text := [more.pop(cause) for cause in list(more) if cause.startswith(NOT_A_NUMBER)]:
            more[_NO_VECTOR] = np.sort(np.concatenate(mere_text))
        found.append((left, from_matrix(values[:, None]), more))
    _, lists, causes = found[0]
    for rows, others, more in found[1:]:
        lists = pc.if_else(rows, others.cast(pa.list_(pa.float64())), lists.cast(pa.list_(pa.float64())))
        causes |= {cause: np.union1d(at, causes.get(cause, at)) for cause, at in more.items()}
    return lists, causes


def _is_base64(texts: Array) -> Mask:
    """The texts that are whole float32 numbers in base64, as embedding services give them, and are no number."""
    lengths = to_numpy(pc.binary_length(texts), 0)
    padding = mask(pc.ends_with(texts, "=")).astype(int) + mask(pc.ends_with(texts, "=="))
    fitting = (lengths > 0) & (lengths % 4 == 0) & ((lengths // 4 * 3 - padding) % 4 == 0)
    texts = only(texts, fitting)
    return matching(texts, r"[A-Za-z0-9+/]+={0,2}") & ~matching(texts, PLAIN)


def _from_bytes(cells: Array, coordinates: NumberReader) -> tuple[Array, Causes]:
    ragged = to_numpy(pc.binary_length(cells), 0) % 4 != 0
    packed = only(cells, ~ragged).fill_null(b"")
    values = np.require(np.frombuffer(content(packed), "<f4"), np.float32, "A")
    offsets = (offsets_of(packed) - offsets_of(packed)[0]) // 4
    # Text or float64 that is taken for float32 shows as NaN now and then, so NaN is a fault and not a gap.
    ragged[np.searchsorted(offsets, np.flatnonzero(~np.isfinite(values)), side="right") - 1] = True
    lists = pa.ListArray.from_arrays(offsets, values, mask=pa.array(ragged | ~present(cells)))
    vectors, causes = _from_lists(lists, coordinates)
    return vectors, causes | {_NOT_PACKED: np.flatnonzero(ragged)}


def _from_texts(texts: Array, coordinates: NumberReader, decimal: str | None) -> tuple[Array, Causes]:
    sparse = matching(texts, r"\(\d+, ?\[[^]]*\], ?\[[^]]*\]\)") if holds(texts, "(") else np.zeros(len(texts), bool)
    inner = pc.binary_slice(only(texts, ~sparse).view(pa.binary()), 1, -1).view(pa.string())
    inner = pc.utf8_trim_whitespace(inner)
    if decimal == "," and holds(inner, ";"):  # Where commas are decimal marks, semicolons part the items.
        pointed = pc.replace_substring(pc.replace_substring(inner, ",", "."), ";", ",")
        inner = pc.if_else(pc.match_substring(inner, ";"), pointed, inner)
    inner = pc.if_else(pc.match_substring(inner, ","), inner, _commas_for_spaces(inner))
    too_wide = to_numpy(pc.count_substring(inner, ","), 0) >= MAX_DIMENSIONS
    empty = mask(pc.equal(inner, ""))
    parts = pc.split_pattern(only(inner, ~too_wide & ~empty), ",")
    items = pc.ascii_trim(parts.values, ' \t\r\n"') if holds(inner, '"') else pc.ascii_trim_whitespace(parts.values)
    lists, causes = _from_lists(pa.ListArray.from_arrays(parts.offsets, items, mask=parts.is_null()), coordinates)
    faults = {_TOO_WIDE: too_wide, "is an empty array": empty, _SPARSE: sparse}
    return lists, causes | {cause: np.flatnonzero(rows) for cause, rows in faults.items()}


def _commas_for_spaces(texts: Array) -> Array:
    """NumPy prints arrays without commas."""
    return pc.replace_substring_regex(only(texts, ~mask(pc.match_substring(texts, ","))), r"\s+", ",")


def _from_lists(lists: Array, coordinates: NumberReader) -> tuple[Array, Causes]:
    lengths = to_numpy(pc.list_value_length(lists), 0).astype(np.int64)
    values, bad_items = _items(plain(lists.flatten()), coordinates)
    ends = np.cumsum(lengths)
    too_wide = lengths > MAX_DIMENSIONS
    causes = {"is an empty array": np.flatnonzero(present(lists) & (lengths == 0)), _TOO_WIDE: np.flatnonzero(too_wide)}
    for cause, items in bad_items.items():
        rows = np.unique(np.searchsorted(ends, items, side="right"))
        causes[f"has a coordinate that {cause}"] = rows[~too_wide[rows]]
    kept: Mask = ~too_wide
    kept[np.searchsorted(ends, np.flatnonzero(np.isnan(values)), side="right")] = False
    return _lists(values if kept.all() else values[np.repeat(kept, lengths)], lengths * kept), causes


def _items(items: Array, coordinates: NumberReader) -> tuple[Any, Causes]:
    if items.type != pa.float32():
        return coordinates.read(items, None)
    values = to_numpy(items, np.nan)
    if np.isfinite(values).all() and not coordinates.marked(values, items.type).any():
        return values, {}
    values, causes = coordinates.read(items, None)
    return values.astype(np.float32), causes


def _lists(values: Any, lengths: np.typing.NDArray[np.int64]) -> Array:
    return pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)].astype(np.int32), values)
