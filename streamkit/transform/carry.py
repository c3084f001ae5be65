"""Fields as they came, written as one JSON object for each record, a column at a time."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.formats.arrow import LISTS, Array, mask, only, replaced, to_numpy
from streamkit.formats.cells import JSON, is_text, plain
from streamkit.formats.json.objects import encode


def json_objects(columns: Mapping[str, Array], count: int) -> Array:
    """The text of an object for each row."""
    if not columns:
        return pa.repeat("{}", count)
    pieces: list[Array] = []
    for name, cells in columns.items():
        pieces += [("," if pieces else "{") + encode(name).decode() + ":", json_values(cells)]
    return pc.binary_join_element_wise(*pieces, "}", "")


def json_values(cells: Array) -> Array:
    """Each cell's JSON text. What JSON cannot hold, such as NaN, becomes null."""
    cells = plain(cells)
    kind = cells.type
    if kind == JSON:
        texts = _standard(pc.ascii_trim_whitespace(cells.storage))
    elif is_text(cells):
        texts = _quoted(cells)
    elif pa.types.is_floating(kind):
        texts = only(cells, mask(pc.is_finite(cells))).cast(pa.string())
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = cells.cast(pa.string())
    elif pa.types.is_timestamp(kind):
        texts = _quoted(pc.replace_substring(cells.cast(pa.string()), " ", "T"))
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        texts = _quoted(cells.cast(pa.string()))
    elif pa.types.is_struct(kind):
        members = dict(zip(kind.names, cells.flatten(), strict=True))
        texts = only(json_objects(members, len(cells)), mask(cells.is_valid()))
    elif isinstance(kind, LISTS) and not pa.types.is_map(kind):
        offsets = np.r_[0, np.cumsum(to_numpy(pc.list_value_length(cells), 0))].astype(np.int32)
        items = pc.binary_join(pa.ListArray.from_arrays(offsets, json_values(cells.flatten())), ",")
        texts = only(pc.binary_join_element_wise("[", items, "]", ""), mask(cells.is_valid()))
    else:
        values = cells.to_pylist()
        if pa.types.is_map(kind):
            values = [pairs if pairs is None else {str(key): value for key, value in pairs} for pairs in values]
        texts = pa.array(list(map(encode, values)), pa.string())
    return texts.fill_null("null")


def _quoted(texts: Array) -> Array:
    quoted = pc.binary_join_element_wise('"', texts, '"', "")
    rows = np.flatnonzero(mask(pc.match_substring_regex(texts, r'["\\\x00-\x1f]')))
    return replaced(quoted, rows, list(map(encode, texts.take(rows).to_pylist()))) if len(rows) else quoted


def _standard(texts: Array) -> Array:
    """JSON without the NaN and infinities that Python writes and others cannot read."""
    rows = np.flatnonzero(mask(pc.match_substring_regex(texts, r"NaN|Infinity|\d[eE]\+?\d{3}")))
    mended = [encode(json.loads(text)) for text in texts.take(rows).to_pylist()]
    return replaced(texts, rows, mended) if len(rows) else texts
