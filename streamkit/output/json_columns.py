"""Writes JSON from columns, exactly as msgspec would write their dicts, with no Python object for each number."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from streamkit.api import ItemLists
from streamkit.output.columnar import ranges
from streamkit.output.json import to_json, to_json_lines
from streamkit.output.json_kernel import LONGEST_TIME, OVERRUN, write_lists, write_times

Indexes = NDArray[np.int64]


class Texts(NamedTuple):
    """Some JSON values. Each begins at its offset in `data`, and one byte parts it from the next."""

    data: NDArray[np.uint8]
    offsets: Indexes

    @classmethod
    def parted_by(cls, separator: str, text: Any) -> "Texts":
        data = np.frombuffer(text, np.uint8)
        return cls(data, np.concatenate([[0], np.flatnonzero(data == ord(separator)) + 1]))


def summary_results(name: str, lists: ItemLists, chosen: Indexes) -> Texts:
    """For each chosen list, an object that has it under `name`. A masked value is left out."""
    sizes, items = _items(lists, chosen)
    columns = {field: column[items] for field, column in lists.columns.items()}
    masks = {field: np.ma.getmaskarray(column) for field, column in columns.items()}
    present = {field: _texts(np.asarray(columns[field])) for field, mask in masks.items() if not mask.all()}
    opening, absent = _labels([name])[0] + b"[", np.array([masks[field] for field in present])
    return _lists(_labels(present), list(present.values()), sizes, absent, opening=opening, closing=b"]}")


def row_lines(
    around: Sequence[bytes], ids: list[str], columns: Mapping[str, NDArray[Any] | ItemLists], chosen: Indexes
) -> Texts:
    """A line for each chosen row. `around` is the text before its id, between its id and its result, and after that."""
    labels, values = _labels(columns), [_objects(ids), *(_entries(column, chosen) for column in columns.values())]
    labels = [around[0], around[1] + labels[0], *labels[1:]]
    return _lists(labels, values, np.ones(len(ids), np.int64), item_end=b"}" + around[2], opening=b"", closing=b"")


def _entries(column: NDArray[Any] | ItemLists, chosen: Indexes | slice) -> Texts:
    if isinstance(column, np.ndarray):
        return _texts(column[chosen])
    sizes, items = _items(column, chosen)
    values = [_entries(each, items) for each in column.columns.values()]
    return _lists(_labels(column.columns), values, sizes)


def _items(lists: ItemLists, chosen: Indexes | slice) -> tuple[Indexes, Indexes | slice]:
    """The size of each chosen list, and where their items lie in the columns."""
    starts, stops = lists.offsets[:-1][chosen], lists.offsets[1:][chosen]
    is_run = len(starts) and np.array_equal(starts[1:], stops[:-1])
    return stops - starts, slice(starts[0], stops[-1]) if is_run else ranges(starts, stops - starts)


def _labels(names: Iterable[str]) -> list[bytes]:
    """What comes before each field's value in an object."""
    return [(b"," if index else b"{") + to_json(name) + b":" for index, name in enumerate(names)]


def _texts(column: NDArray[Any]) -> Texts:
    if column.dtype.kind == "M":
        text = np.empty(len(column) * LONGEST_TIME, np.uint8)
        return Texts.parted_by("\n", text[: write_times(text, np.ascontiguousarray(column).view(np.int64))])
    if column.dtype == object or type(column) is not np.ndarray or not len(column):
        return _objects(column.tolist())
    # orjson reads the array itself, where msgspec would need a list. It differs only in the sign of an exponent.
    listed = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY).replace(b"+", b"")
    return Texts.parted_by(",", listed[1:-1] + b",")


def _objects(values: list[Any]) -> Texts:
    return Texts.parted_by("\n", to_json_lines(values))


def _lists(
    labels: list[bytes],
    columns: list[Texts],
    sizes: Indexes,
    absent: NDArray[np.bool_] | None = None,
    *,
    item_end: bytes = b"}",
    opening: bytes = b"[",
    closing: bytes = b"]",
) -> Texts:
    """A line for each list of `sizes[i]` items. An item has each column's label and value, unless that is `absent`."""
    labels = [*labels, item_end, b",", opening, closing + b"\n"]
    label_offsets, count = np.cumsum([0, *map(len, labels)]), int(sizes.sum())
    pieces = [np.frombuffer(b"".join(labels), np.uint8), *(column.data for column in columns)]
    starts, values = np.cumsum(list(map(len, pieces))), np.empty((len(columns), count + 1), np.int64)
    for index, column in enumerate(columns):
        np.add(column.offsets, starts[index], out=values[index])
    source = np.concatenate([*pieces, np.zeros(OVERRUN, np.uint8)])
    text = np.empty(len(source) + (count + len(sizes)) * label_offsets[-1], np.uint8)
    absent = np.zeros((len(columns), count), bool) if absent is None else absent
    offsets = write_lists(_words(text), _words(source), label_offsets, values, absent, sizes)
    return Texts(text[: offsets[-1]], offsets)


def _words(data: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """A view with the eight bytes from each byte on."""
    return np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))
