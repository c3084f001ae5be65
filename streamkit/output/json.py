"""Output as JSON."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from streamkit.api import OutputRecord, StreamkitError, Summaries
from streamkit.api.results import RowAt, as_structs
from streamkit.output.columnar import Items, in_columns

_RECORDS_AT_ONCE = 512
"""So few records are encoded together that their text stays in the processor's cache."""
_FEWEST_ITEMS = 512
"""Fewer items than this are encoded through dicts, so that a small run does not wait for the kernel to load."""


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise StreamkitError(f"a plugin's result holds a {type(value).__name__}, which JSON cannot hold")


_encoder = msgspec.json.Encoder(enc_hook=_plain)
to_json_lines = _encoder.encode_lines


def to_json(value: Any) -> bytes:
    if isinstance(value, OutputRecord):  # The `result` of one row in columns would make the dicts of all.
        value = next(encodable([value]))[0] if type(value.content) is RowAt else value.as_dict()
    return _encoder.encode(value)


def to_messages(values: Sequence[Any]) -> list[bytes]:
    return list(map(_encoder.encode, values))


def encodable(records: Sequence[OutputRecord]) -> Iterator[list[Any]]:
    """The records, a few at a time, with each result that lies in columns replaced by what msgspec can encode."""
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        some = list(records[start : start + _RECORDS_AT_ONCE])
        for found, owners, indexes in in_columns(some):
            results: list[Any]
            if not isinstance(found, Summaries):
                first = min(indexes)
                structs = as_structs(found.columns, first, max(indexes) + 1)
                results = [structs[index - first] for index in indexes]
            elif len((items := Items.of(found, owners, indexes)).indexes) < _FEWEST_ITEMS:
                results = list(map(found.result, indexes))
            else:
                results = _encoded(found.items, items)
            for owner, result in zip(owners, results, strict=True):
                some[owner] = msgspec.structs.replace(some[owner], content=result)
        yield some


def json_output() -> None:
    """Compiles the kernel, for `streamkit warm`."""
    one = np.ones(1, np.int64)
    _encoded("items", Items({"first": one}, [0], one, one - 1))


def _encoded(list_name: str, items: Items) -> list[msgspec.Raw]:
    """The JSON of each result, which is an object with one list of its items."""
    from streamkit.output.json_kernel import FLOAT, INTEGER, LONGEST_VALUE, TIME, write_results

    taken = {name: column[items.indexes] for name, column in items.columns.items()}
    masks = {name: np.ma.getmaskarray(column) for name, column in taken.items()}
    columns = {name: np.asarray(column) for name, column in taken.items() if not masks[name].all()}
    kinds = np.array([{"i": INTEGER, "f": FLOAT, "M": TIME}[column.dtype.kind] for column in columns.values()])
    floats = [column for column in columns.values() if column.dtype.kind == "f"]
    integers = [column.view(np.int64) for column in columns.values() if column.dtype.kind != "f"]
    labels = [(b"," if index else b"{") + to_json(name) + b":" for index, name in enumerate(columns)]
    labels.append(b"{" + to_json(list_name) + b":[")
    label_bounds = np.cumsum([0, *map(len, labels)])
    room = (len(items.indexes) + len(items.sizes)) * (label_bounds[-1] + LONGEST_VALUE * len(labels))
    text = np.empty(room, np.uint8)
    bounds = write_results(
        text,
        items.sizes,
        kinds,
        np.column_stack([masks[name] for name in columns]),
        np.frombuffer(b"".join(labels), np.uint8),
        label_bounds,
        np.column_stack(integers).ravel() if integers else np.empty(0, np.int64),
        np.frombuffer(to_json(np.column_stack(floats).ravel().tolist() if floats else []), np.uint8),
    )
    view = text.data
    return [msgspec.Raw(view[start:stop]) for start, stop in pairwise(bounds.tolist())]
