"""Finds fields among a table's columns, by name, path or glob, and makes records of an array's items."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import Table
from streamkit.api.formats import MAX_FIELDS, too_many_fields
from streamkit.api.names import dotted, enters_array, field_matches, may_match_inside
from streamkit.batch import Indexes
from streamkit.formats import fields
from streamkit.formats.arrow import LISTS, Array, present, to_numpy, whole
from streamkit.formats.cells import as_json


class Leaf(NamedTuple):
    """The cells of one field that a glob matched."""

    name: str
    cells: Array
    rows: Indexes | None = None
    """The cells' rows, if the field is a key of a map or an item of an array, which not every row has."""


def count_of(table: Table) -> int:
    """The number of records. A table may have no column, if all its fields are under globs."""
    parts: tuple[Any, ...] = (table.lines, table.texts, *table.columns.values())
    return next((len(part) for part in parts if part is not None), 0)


def to_arrow(cells: Any) -> Array:
    """A column that a format gave as a list, a NumPy array or an Arrow array."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return whole(cells)
    try:
        if isinstance(cells, np.ndarray) and cells.ndim > 1:
            return pa.FixedSizeListArray.from_arrays(to_arrow(cells.reshape(-1, *cells.shape[2:])), cells.shape[1])
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):  # The cells are of several kinds.
        return as_json(pa.array([json.dumps(cell, default=str) for cell in cells], pa.string()))


def lookup(columns: Mapping[str, Any], field: str) -> Array | None:
    """The column of that name, or else what the field's path leads to."""
    if field in columns:
        return to_arrow(columns[field])
    names = list(columns)
    for name, below in [(field, ""), *fields.splits(field)]:
        if len(found := fields.matches(name, names)) == 1:
            cells = to_arrow(columns[names[found[0]]])
            if (inner := _inside(cells, below) if below else cells) is not None:
                return inner
    return lookup(columns, dotted(field)) if dotted(field) != field else None


def leaves(columns: Mapping[str, Any], globs: Sequence[str]) -> Iterator[Leaf]:
    """The fields that match any of the globs, in the table's order."""
    for name, cells in columns.items():
        yield from _leaves(Leaf(name, to_arrow(cells)), globs)


def exploded(table: Table, field: str) -> Table | None:
    """A record for each item of the arrays in `field`, or `None` if there is no such field.

    An empty array gives no record. Where there is no array, the record stays as it is.
    """
    columns = _opened_up_to(table.columns, field)
    if len(found := fields.matches(field, list(columns))) != 1:
        return None
    name = list(columns)[found[0]]
    lists = to_arrow(columns[name])
    if not isinstance(lists.type, LISTS) or pa.types.is_map(lists.type):
        return table
    lengths = to_numpy(pc.list_value_length(lists), 1)
    parents = np.repeat(np.arange(len(lists)), lengths)
    is_item = present(lists)[parents]
    items = lists.flatten().take(pa.array(np.cumsum(is_item) - 1, mask=~is_item))
    indexes = np.where(is_item, np.arange(len(parents)) - (np.cumsum(lengths) - lengths)[parents], -1)
    columns = {each: items if each == name else to_arrow(cells).take(parents) for each, cells in columns.items()}
    return replace(table, columns=columns, lines=np.asarray(table.lines)[parents], texts=None, indexes=indexes)


def _inside(cells: Array, path: str) -> Array | None:
    if pa.types.is_struct(cells.type):
        return lookup(_members(cells), path)
    if pa.types.is_map(cells.type):
        return pc.map_lookup(cells, path, "last") if cells.type.key_type in (pa.string(), pa.large_string()) else None
    index, _, below = path.partition(".")
    if not (isinstance(cells.type, LISTS) and index.isascii() and index.isdecimal() and len(index) < 10):
        return None
    lengths = to_numpy(pc.list_value_length(cells), 0)
    items = cells.flatten().take(pa.array(np.cumsum(lengths) - lengths + int(index), mask=lengths <= int(index)))
    return _inside(items, below) if below else items


def _members(cells: Array, prefix: str = "") -> dict[str, Array]:
    return {prefix + name: member for name, member in zip(cells.type.names, cells.flatten(), strict=True)}


def _opened_up_to(columns: Mapping[str, Any], field: str) -> dict[str, Any]:
    """The columns, with each struct on the way to a field replaced by its members."""
    opened: dict[str, Any] = {}
    for name, cells in columns.items():
        on_the_way = field.startswith(name + ".") and pa.types.is_struct(to_arrow(cells).type)
        opened |= _opened_up_to(_members(to_arrow(cells), name + "."), field) if on_the_way else {name: cells}
    return opened


def _leaves(leaf: Leaf, globs: Sequence[str]) -> Iterator[Leaf]:
    name, cells, rows = leaf
    kind = cells.type
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        if not any(may_match_inside(glob, name) for glob in globs):
            return
    elif not (isinstance(kind, LISTS) and any(enters_array(glob, name) for glob in globs)):
        if any(field_matches(glob, name) for glob in globs):
            yield leaf
        return
    if pa.types.is_struct(kind):
        inner = [Leaf(member, values, rows) for member, values in _members(cells, name + ".").items()]
    else:
        inner = _entries(leaf)
    for each in inner:
        yield from _leaves(each, globs)


def _entries(leaf: Leaf) -> list[Leaf]:
    """A leaf for each key of a map, or each place in an array."""
    name, cells, rows = leaf
    is_map = pa.types.is_map(cells.type)
    if is_map:
        cells = cells.cast(pa.list_(pa.struct([cells.type.key_field, cells.type.item_field])))
    lengths = to_numpy(pc.list_value_length(cells), 0)
    parents, items = np.repeat(np.arange(len(cells)), lengths), cells.flatten()
    if is_map:
        keys, items = items.flatten()
        encoded = keys.dictionary_encode()
        codes, labels = to_numpy(encoded.indices), encoded.dictionary.to_pylist()
    else:
        codes, labels = np.arange(len(parents)) - (np.cumsum(lengths) - lengths)[parents], range(lengths.max(initial=0))
    if len(labels) > MAX_FIELDS:
        raise too_many_fields(f"{name}.{labels[-1]}")
    parents = parents if rows is None else rows[parents]
    return [Leaf(f"{name}.{labels[code]}", items.take(at), parents[at]) for code, at in grouped(codes)]


def grouped(codes: Any) -> Iterator[tuple[int, Indexes]]:
    """Each code that occurs, with its places in ascending order."""
    if len(codes):
        order = np.argsort(codes, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            yield int(codes[places[0]]), places
