"""Cells as vectors: arrays, arrays written as text, or single numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import MAX_DIMENSIONS
from streamkit.formats.arrow import Array, Mask, holds, mask, only, present, to_numpy
from streamkit.formats.cells import JSON, Causes, is_text, plain, unquoted
from streamkit.formats.numbers import NOT_A_NUMBER, Floats, NumberReader

_TOO_WIDE = f"has more than the limit of {MAX_DIMENSIONS:,} dimensions"
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def from_matrix(matrix: Floats) -> Array:
    """A list for each row, which is empty if a coordinate is missing."""
    complete = ~np.isnan(matrix).any(axis=1)
    return _lists((matrix if complete.all() else matrix[complete]).ravel(), complete * matrix.shape[1])


def read_vectors(
    cells: Array, delimiter: str | None, numbers: NumberReader, coordinates: NumberReader
) -> tuple[Array, Causes]:
    """Lists of finite floats, which are empty where a cell is missing or invalid.

    `numbers` reads the cells that hold one number, and `coordinates` what stands in arrays.
    """
    if isinstance(cells.type, _LISTS):
        return _from_lists(cells, coordinates)
    if not (is_text(cells) or cells.type == JSON):
        values, causes = numbers.read(cells, delimiter)
        return from_matrix(values[:, None]), causes
    texts = pc.utf8_trim_whitespace(cells if is_text(cells) else unquoted(cells)[0])
    bracketed = np.zeros(len(texts), bool)
    for opening, closing in ("[]", "()", "{}") if delimiter else ("[]",):
        bracketed |= mask(pc.and_(pc.starts_with(texts, opening), pc.ends_with(texts, closing)))
    lists, causes = _from_texts(only(texts, bracketed), coordinates)
    if not (present(texts) & ~bracketed).any():
        return lists, causes
    values, more = numbers.read(cells.take(pa.array(np.arange(len(cells)), mask=bracketed)), delimiter)
    if NOT_A_NUMBER in more:
        more["is neither a number nor an array of numbers in brackets, such as [1.5, 2]"] = more.pop(NOT_A_NUMBER)
    return pc.if_else(bracketed, lists, from_matrix(values[:, None])), causes | more


def _from_texts(texts: Array, coordinates: NumberReader) -> tuple[Array, Causes]:
    inner = pc.utf8_trim_whitespace(pc.binary_slice(texts.view(pa.binary()), 1, -1).view(pa.string()))
    inner = pc.if_else(pc.match_substring(inner, ","), inner, _commas_for_spaces(inner))
    too_wide = to_numpy(pc.count_substring(inner, ","), 0) >= MAX_DIMENSIONS
    empty = mask(pc.equal(inner, ""))
    parts = pc.split_pattern(only(inner, ~too_wide & ~empty), ",")
    items = pc.ascii_trim(parts.values, ' \t\r\n"') if holds(inner, '"') else pc.ascii_trim_whitespace(parts.values)
    lists, causes = _from_lists(pa.ListArray.from_arrays(parts.offsets, items, mask=parts.is_null()), coordinates)
    return lists, causes | {_TOO_WIDE: np.flatnonzero(too_wide), "is an empty array": np.flatnonzero(empty)}


def _commas_for_spaces(texts: Array) -> Array:
    """NumPy prints arrays without commas."""
    return pc.replace_substring_regex(only(texts, ~mask(pc.match_substring(texts, ","))), r"\s+", ",")


def _from_lists(lists: Array, coordinates: NumberReader) -> tuple[Array, Causes]:
    lengths = to_numpy(pc.list_value_length(lists), 0).astype(np.int64)
    values, bad_items = coordinates.read(plain(lists.flatten()), None)
    ends = np.cumsum(lengths)
    too_wide = lengths > MAX_DIMENSIONS
    causes = {"is an empty array": np.flatnonzero(present(lists) & (lengths == 0)), _TOO_WIDE: np.flatnonzero(too_wide)}
    if bad_items:
        rows = np.unique(np.searchsorted(ends, np.concatenate(list(bad_items.values())), side="right"))
        causes["has a coordinate that is not a finite number"] = rows[~too_wide[rows]]
    kept: Mask = ~too_wide
    kept[np.searchsorted(ends, np.flatnonzero(np.isnan(values)), side="right")] = False
    return _lists(values if kept.all() else values[np.repeat(kept, lengths)], lengths * kept), causes


def _lists(values: Floats, lengths: np.typing.NDArray[np.int64]) -> Array:
    return pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)].astype(np.int32), values)
