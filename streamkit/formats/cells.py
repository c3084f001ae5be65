"""Columns of any Arrow type, read as text."""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.batch import Indexes
from streamkit.formats.arrow import (
    Array,
    Mask,
    bytes_within,
    mask,
    offsets_of,
    only,
    present,
    replaced,
    to_numpy,
    undecodable,
)

Causes = dict[str, Indexes]
"""Rows by what is wrong with their cell, in words that follow `the field 'x'`."""

NESTED = "holds a list or an object, where one value belongs; name a field inside it, with dots"

JSON = pa.json_()
"""The type of a column that holds each cell's JSON text, since its cells differ in kind."""


def is_text(cells: Array) -> bool:
    return bool(cells.type == pa.string())


def plain(cells: Array) -> Array:
    """The same cells in the simplest of the types that Arrow has for them."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return plain(cells.dictionary_decode())
    if isinstance(kind, pa.UuidType):
        return pa.array([value and str(value) for value in cells.to_pylist()], pa.string())
    if isinstance(kind, pa.JsonType):
        return as_json(cells.storage.cast(pa.string()))
    if isinstance(kind, pa.BaseExtensionType):
        return plain(cells.storage)
    if pa.types.is_decimal(kind):
        # Arrow rounds texts to floats correctly, but not decimals. As JSON numbers, `decimal` does not apply to them.
        return as_json(cells.cast(pa.string()))
    if kind in (pa.large_string(), pa.string_view(), pa.null()):
        return cells.cast(pa.string())
    if kind in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return cells.cast(pa.binary())
    return cells.cast(pa.float32()) if kind == pa.float16() else cells


def as_json(texts: Array) -> Array:
    return pa.ExtensionArray.from_storage(JSON, texts)


def unquoted(cells: Array) -> tuple[Array, Mask]:
    """JSON cells as text, where a string is its content and `null` is null; and which were strings."""
    texts = pc.ascii_trim_whitespace(cells.storage)
    texts = only(texts, mask(pc.not_equal(texts, "null")))
    quoted = mask(pc.starts_with(texts, '"'))
    if not quoted.any():
        return texts, quoted
    escaped = np.flatnonzero(quoted & mask(pc.match_substring(texts, "\\")))
    contents = pc.if_else(quoted, pc.ascii_trim(texts, '"'), texts)
    if len(escaped):
        contents = replaced(contents, escaped, list(map(msgspec.json.decode, texts.take(escaped).to_pylist())))
    return contents, quoted


def nested(texts: Array, quoted: Mask) -> Mask:
    """The lists and objects among what `unquoted` gives."""
    return ~quoted & mask(pc.or_(pc.starts_with(texts, "["), pc.starts_with(texts, "{")))


def as_text(cells: Array) -> tuple[Array, Causes]:
    """The cells as text, with null where one is missing or has no text, and the causes for the latter."""
    if is_text(cells):
        return cells, {}
    if cells.type == JSON:
        texts, quoted = unquoted(cells)
        bad = nested(texts, quoted)
        return only(texts, ~bad), {NESTED: np.flatnonzero(bad)}
    if pa.types.is_nested(cells.type):
        return pa.nulls(len(cells), pa.string()), {NESTED: np.flatnonzero(present(cells))}
    if cells.type == pa.binary():
        rows = undecodable(cells)
        texts = replaced(cells, rows, [None] * len(rows)) if len(rows) else cells
        return texts.cast(pa.string()), {"is not text in UTF-8": rows}
    return _floats_as_text(cells) if pa.types.is_floating(cells.type) else cells.cast(pa.string()), {}


def _floats_as_text(cells: Array) -> Array:
    """pandas saves whole numbers as floats if one is missing. They keep their digits, and NaN is missing."""
    values = to_numpy(cells, np.nan)
    whole = (np.abs(values) < 2**53) & (values == np.trunc(values))
    digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(whole, digits, only(cells, ~whole & ~np.isnan(values)).cast(pa.string()))


def trimmed(texts: Array) -> Array:
    """The texts without padding, and null where nothing is left."""
    return not_empty(texts if bytes_within(texts, "!", "~") else pc.utf8_trim_whitespace(texts))


def not_empty(texts: Array) -> Array:
    """The texts, with null in place of each empty one."""
    if not len(texts):
        return texts
    offsets = offsets_of(texts)
    return only(texts, offsets[1:] != offsets[:-1])
