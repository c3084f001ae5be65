"""A sliding window over an index whose ids are the records' positions."""

import numpy as np

from streamkit.distances.native import Array
from streamkit_neighbors.index import Index
from streamkit_neighbors.planner import SMALL
from streamkit_neighbors.queries import nearest
from streamkit_neighbors.settings import IndexSettings
from streamkit_neighbors.store import embed

_LONGEST_STEP = 4096
_FEW_NUMBERS = 2048


def index_of(settings: IndexSettings, points: Array | None, positions: Array, *, analysed: bool = False) -> Index:
    """An index of held points, which builds no tree until it is told to expect queries."""
    index = Index(settings.metric, settings.algorithm or "auto", wants_tree=False, slides=not analysed)
    if points is not None and len(points):
        index.insert(points, positions)
    return index


def expect_queries(index: Index, settings: IndexSettings, coming: int) -> None:
    """Lets the index keep a tree, unless it will stay so small that scanning it costs less."""
    fewest = 1 if settings.algorithm == "tree" else 32 if callable(index.space) else 8 * SMALL
    index.planner.wants_tree = (settings.keep_records or len(index) + coming) >= fewest


def is_worth_keeping(index: Index) -> bool:
    """A few points are indexed again in microseconds, and thousands of keys should not each hold an index."""
    return bool(index.planner.tree) or len(index) >= SMALL or len(index) * index.store.width >= _FEW_NUMBERS


def slide(index: Index, points: Array, first: int, oldest: Array, k: int) -> tuple[Array, Array]:
    """Adds the points at the positions from `first` on, and finds the `k` nearest before each.

    `oldest` has the first position that each may find. Returns distances and positions. A step expires what has aged
    out, inserts some points, and queries each among the rows that it may find. Steps are short beside the window, and
    end where a silence expires much of it, so that most of the points that a search meets are ones that it may find.
    """
    distances, positions = np.empty((len(points), k)), np.empty((len(points), k), np.int64)
    start = 0
    while start < len(points):
        index.expire(oldest[start])
        stop = min(len(points), start + _LONGEST_STEP)
        if index.planner.wants_tree:
            short = max(SMALL // 8 if callable(index.space) else SMALL, len(index) // 4)
            stop = min(stop, start + short, int(oldest.searchsorted(max(oldest[start], 0) + 2 * short)))
        index.insert(points[start:stop], np.arange(first + start, first + stop))
        store = index.store
        rows = np.arange(store.stop - (stop - start), store.stop)
        batch = nearest(embed(index.metric, points[start:stop]), k)
        index.search(batch._replace(spans=np.column_stack([store.row_from(oldest[start:stop]), rows]), stored_at=rows))
        distances[start:stop] = batch.distances.reshape(-1, k)
        positions[start:stop] = store.ids_of(batch.rows).reshape(-1, k)
        start = stop
    return distances, positions
