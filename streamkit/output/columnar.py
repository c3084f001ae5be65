"""Finds those output records whose results are still in the columns of a `Summaries` or a `RowColumns`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkit.api import ItemLists, OutputRecord, RowColumns, Summaries
from streamkit.api.results import RowAt, SummaryAt


class Items(NamedTuple):
    """The items, such as buckets or flat rows, of the records that point into one set of columns."""

    columns: dict[str, NDArray[Any]]
    owners: list[int]
    """The index of each such record among all the records."""
    sizes: NDArray[np.int64]
    """The number of items of each such record."""
    indexes: NDArray[np.int64]
    """The index of each item in the columns, record after record."""

    @classmethod
    def of(cls, lists: Summaries | ItemLists, owners: list[int], chosen: list[int]) -> "Items":
        """The items of the `chosen` lists, which belong to the records in `owners`."""
        starts, sizes = lists.offsets[chosen], lists.offsets[1:][chosen] - lists.offsets[chosen]
        return cls(lists.columns, owners, sizes, ranges(starts, sizes))


def in_columns(records: Sequence[OutputRecord]) -> Iterator[tuple[Summaries | RowColumns, list[int], list[int]]]:
    """Each set of columns, with the indexes of the records that point into it, and the indexes that they point at."""
    groups: defaultdict[Summaries | RowColumns, list[int]] = defaultdict(list)
    for owner, record in enumerate(records):
        if type(content := record.content) is SummaryAt:
            groups[content.summaries].append(owner)
        elif type(content) is RowAt:
            groups[content.rows].append(owner)
    for columns, owners in groups.items():
        yield columns, owners, [records[owner].content.index for owner in owners]


def ranges(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.int64]:
    """The `sizes[i]` integers from each `starts[i]` on, one range after another."""
    shifts: NDArray[np.int64] = (starts - (sizes.cumsum(dtype=np.int64) - sizes)).repeat(sizes)
    return np.add(shifts, np.arange(len(shifts)), out=shifts)
