"""Output records as JSON Lines. Results that lie in columns are written from there, if there are many."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from streamkit.api import ItemLists, OutputRecord, RowColumns, Summaries
from streamkit.api.results import as_structs
from streamkit.output.columnar import in_columns
from streamkit.output.json import to_json_lines

_RECORDS_AT_ONCE = 1024
"""So few records are encoded together that their text stays in the processor's cache."""
_FEWEST_ITEMS = 512
"""Fewer items than this are encoded as objects, so that a small run does not wait for the kernel to load."""
_GAP = msgspec.Raw(b"\n")
"""Stands for a value that is written later. No other JSON has a line break."""


def encoded(records: Sequence[OutputRecord]) -> Iterator[bytes | memoryview]:
    """The lines of the records, many in each part."""
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        some = list(records[start : start + _RECORDS_AT_ONCE])
        runs = []
        for found, owners, indexes in in_columns(some):
            if isinstance(found, Summaries):
                results = _summaries(found, indexes)
            elif owners[-1] - owners[0] < len(owners) and _items_in(found) * len(owners) >= _FEWEST_ITEMS * len(found):
                runs.append((owners[0], owners[-1] + 1, _rows(found, some[owners[0] : owners[-1] + 1], indexes)))
                continue
            else:
                first = min(indexes)
                structs = as_structs(found.columns, first, max(indexes) + 1)
                results = [structs[index - first] for index in indexes]
            for owner, result in zip(owners, results, strict=True):
                some[owner] = replace(some[owner], content=result)
        done = 0
        for first, stop, lines in runs:
            yield from (to_json_lines(some[done:first]), lines)
            done = stop
        yield to_json_lines(some[done:])


def json_output() -> None:
    """Compiles the kernels, for `streamkit warm`."""
    times, one = np.zeros(_FEWEST_ITEMS, "M8[ns]"), np.ones(1, np.int64)
    _summaries(Summaries(one, "items", np.array([0, len(times)]), {"time": times}), [0])


def _summaries(summaries: Summaries, indexes: list[int]) -> list[Any]:
    """What msgspec can encode as each of the results."""
    chosen = np.array(indexes)
    if (summaries.offsets[chosen + 1] - summaries.offsets[chosen]).sum() < _FEWEST_ITEMS:
        return list(map(summaries.result, indexes))
    from streamkit.output.json_columns import summary_results

    data, offsets = summary_results(summaries.items, ItemLists(summaries.offsets, summaries.columns), chosen)
    view = data.data
    return [msgspec.Raw(view[start : stop - 1]) for start, stop in pairwise(offsets.tolist())]


def _items_in(rows: RowColumns) -> int:
    """The number of objects in the results: the rows themselves, and those in their lists."""
    return len(rows) + sum(int(lists.offsets[-1]) for lists in rows.columns.values() if isinstance(lists, ItemLists))


def _rows(rows: RowColumns, records: list[OutputRecord], indexes: list[int]) -> memoryview:
    """The lines of records that point into the same rows, and so differ only in their ids and results."""
    from streamkit.output.json_columns import row_lines

    around = to_json_lines([replace(records[0], id=_GAP, content=_GAP)]).split(b"\n")
    return row_lines(around, [record.id for record in records], rows.columns, np.array(indexes)).data.data
