"""The latest records' points in an index whose ids are their positions."""

import copy

import numpy as np

from streamkit_neighbors import asks
from streamkit_neighbors.index import SMALL, Index
from streamkit_neighbors.native import Array
from streamkit_neighbors.settings import NeighborSettings
from streamkit_neighbors.space import space_of

_LONGEST_STEP = 4096
_FEW_NUMBERS = 2048


class Window:
    def __init__(self, settings: NeighborSettings, oldest: int, points: Array | None) -> None:
        self._metric, self._keep = settings.metric, settings.keep or 2**62
        self.index = Index(space_of(settings.metric), oldest, wants_tree=False)
        if points is not None and len(points):
            self.index.insert(self._metric.embed(points))

    @property
    def is_worth_keeping(self) -> bool:
        """A few points are indexed again in microseconds, and thousands of keys should not each hold an index."""
        index = self.index
        return bool(index.tree) or index.count >= SMALL or index.rows.points[: index.count].size >= _FEW_NUMBERS

    def snapshot(self) -> "Window":
        frozen = copy.copy(self)
        frozen.index = self.index.snapshot()
        return frozen

    def nearest(self, point: Array, k: int) -> tuple[Array, Array]:
        ask = asks.nearest(self._metric.embed(point), k)
        self.index.answer(ask)
        return ask.distances, self.index.ids_of(ask.rows)

    def slide(self, points: Array, k: int) -> tuple[Array, Array]:
        """Takes the next points, and gives for each the distances and positions of its `k` nearest before it.

        A step inserts some, asks for each among the rows that it may see, and deletes what has aged out. Steps are
        short beside the window, so that most of the points that a search meets are ones that it may find.
        """
        index, points = self.index, self._metric.embed(points)
        distances, positions = np.empty((len(points), k)), np.empty((len(points), k), np.int64)
        if k:
            # A tree for a window that stays small would cost more than scanning it.
            index.wants_tree = self._keep >= (32 if callable(index.space) else 8 * SMALL)
        done = 0
        while done < len(points):
            short = max(SMALL // 8 if callable(index.space) else SMALL, index.count // 4)
            step = (min(short, _LONGEST_STEP) if index.wants_tree else _LONGEST_STEP) if k else len(points)
            part = slice(done, done + step)
            index.insert(points[part])
            if k:
                stops = np.arange(index.rows.stop - len(points[part]), index.rows.stop)
                ask = asks.nearest(points[part], k)._replace(spans=np.column_stack([stops - self._keep, stops]))
                index.answer(ask, first_row=stops[0])
                distances[part], positions[part] = ask.distances.reshape(-1, k), index.ids_of(ask.rows).reshape(-1, k)
            if index.count > self._keep:
                index.delete(np.arange(index.rows.first, index.rows.stop - self._keep))
            done += step
        return distances, positions
