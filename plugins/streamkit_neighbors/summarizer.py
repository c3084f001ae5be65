"""The `neighbors` summary type."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, Columns, Plot, Query, Records, Result, Row, State, Summarizer, Summary
from streamkit_neighbors import tables
from streamkit_neighbors.held import Held
from streamkit_neighbors.plots import plot_neighbors
from streamkit_neighbors.points import checked_points
from streamkit_neighbors.settings import MAX_NEIGHBORS, NeighborSettings

if TYPE_CHECKING:
    from streamkit_neighbors.window import Window

_DEFAULT_K = 10


class Neighbors(Summarizer[NeighborSettings]):
    """Exact nearest neighbours, clusters and graphs among the latest records."""

    name = "neighbors"
    settings_model = NeighborSettings
    ordered = True
    pooled = True

    def __init__(self, settings: NeighborSettings) -> None:
        super().__init__(settings)
        self._held = Held(settings.keep)
        self._window: Window | None = None
        """The held points, ready for searching. It can always be made again, and is kept only where that is slow."""

    @classmethod
    def writes_summaries(cls, settings: NeighborSettings) -> bool:
        return bool(settings.analyses) or not settings.row_size

    def update(self, records: Records) -> list[Row] | None:
        rows = None
        if self.settings.row_size or self._window:
            window, self._window = self._searchable(), None  # it is out of step if the metric raises
            found = window.slide(records.data, self.settings.row_size)
            self._window = window if window.is_worth_keeping else None
        first = self._held.stop
        self._held.append({name: column for name, column in records.columns.items() if name != "time"})
        if self.settings.row_size:
            rows = self._rows(first, *found)
        self._held.trim()
        return rows

    def summary(self) -> Summary:
        held = self._held
        columns, positions = held.columns(held.oldest), list(range(held.oldest, held.stop))
        result = {"positions": positions, "record_ids": _record_ids(columns, np.arange(len(positions)))}
        if self.settings.analyses:
            from streamkit_neighbors.analyses import analyse

            result |= analyse(self.settings.analyses, self._searchable().index, columns)
        return Summary(held.stop, result)

    def snapshot(self) -> Query:
        window = self._searchable()
        if window.is_worth_keeping:
            self._window, window.index.wants_tree = window, True
        frozen, metric = window.snapshot(), self.settings.metric
        oldest = self._held.oldest
        columns = self._held.columns(oldest)
        is_set = metric.kind == "vector" and columns
        width = columns["data"].shape[1] if is_set else self.settings.dimensions or metric.width

        def query(request: dict[str, Any]) -> Result:
            point, k = _point_and_k(request, metric.kind)
            distances, positions = frozen.nearest(checked_points(metric, [point], width), k)
            found = positions >= 0
            ids = _record_ids(columns, positions[found] - oldest)
            return {"neighbors": _neighbors(positions[found], ids, distances[found])}

        return query

    def merge(self, later: Self) -> None:
        held, theirs = self._held, later._held
        columns, stop = theirs.columns(theirs.oldest), held.stop + theirs.stop
        if theirs.oldest:
            held.skip_to(held.stop + theirs.oldest)
        if stop > held.stop:
            held.append(columns)
            held.trim()
        self._window = None

    def dump(self) -> State:
        return self._held.dump()

    def restore(self, state: State) -> None:
        self._held.restore(state)

    @classmethod
    def flatten(cls, result: Result) -> list[Result]:
        return tables.flatten(result)

    @classmethod
    def flat_columns(cls, settings: NeighborSettings) -> dict[str, Cell]:
        return tables.flat_columns(settings)

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_neighbors(settings, results)

    def _searchable(self) -> "Window":
        from streamkit_neighbors.window import Window

        held = self._held
        return self._window or Window(self.settings, held.oldest, held.columns(held.oldest).get("data"))

    def _rows(self, first: int, distances: NDArray[np.float64], positions: NDArray[np.int64]) -> list[Row]:
        chosen = np.arange(len(positions))
        if self.settings.within is not None:
            chosen = chosen[distances[:, 0] <= self.settings.within]
        elif self.settings.beyond is not None:
            chosen = chosen[distances[:, 0] > self.settings.beyond]
        distances, positions, base = distances[chosen], positions[chosen], self._held.first
        columns, found = self._held.columns(base), positions >= 0
        neighbors = _neighbors(positions[found], _record_ids(columns, positions[found] - base), distances[found])
        stops = found.sum(axis=1).cumsum().tolist()
        return [
            Row(position, {"position": position, "record_id": record_id, "neighbors": neighbors[start:stop]})
            for position, record_id, start, stop in zip(
                (first + chosen).tolist(), _record_ids(columns, first - base + chosen), [0, *stops], stops, strict=False
            )
        ]


def _record_ids(columns: Columns, indexes: NDArray[np.int64]) -> list[str | None]:
    ids: list[str | None] = columns["id"][indexes].tolist() if "id" in columns else [None] * len(indexes)
    return ids


def _neighbors(positions: NDArray[np.int64], ids: list[str | None], distances: NDArray[np.float64]) -> list[Result]:
    return [
        {"position": position, "record_id": record_id, "distance": distance}
        for position, record_id, distance in zip(positions.tolist(), ids, distances.tolist(), strict=True)
    ]


def _point_and_k(request: dict[str, Any], kind: str) -> tuple[Any, int]:
    if unknown := request.keys() - {"point", "k"}:
        raise ValueError(f"unknown field {min(unknown)!r}; a query has key, point and k")
    point, k = request.get("point"), request.get("k", _DEFAULT_K)
    if type(k) is not int or not 1 <= k <= MAX_NEIGHBORS:
        raise ValueError(f"k must be a whole number from 1 to {MAX_NEIGHBORS}")
    if kind == "text" and not isinstance(point, str):
        raise ValueError("point must be text")
    if kind == "vector" and not (isinstance(point, list) and all(type(number) in (int, float) for number in point)):
        raise ValueError("point must be a list of numbers")
    return point, k
