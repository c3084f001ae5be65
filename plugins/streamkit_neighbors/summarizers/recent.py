"""The `neighbors` type without `against`: searches and analyses among the latest records."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import (
    Query,
    Records,
    Result,
    Row,
    RowColumns,
    State,
    Summarizer,
    Summary,
    UnsupportedError,
    format_times,
)
from streamkit_neighbors.arguments import checked_points
from streamkit_neighbors.settings import NeighborSettings
from streamkit_neighbors.summarizers import rows
from streamkit_neighbors.summarizers.held import Held
from streamkit_neighbors.summarizers.tracks import Tracks

if TYPE_CHECKING:
    from streamkit_neighbors.index import Index


class Recent(Summarizer[NeighborSettings]):
    """Holds the records that `keep` asks for, and an index of their points."""

    def __init__(self, settings: NeighborSettings) -> None:
        super().__init__(settings)
        self._held = Held(settings.keep_records)
        self._index: Index | None = None
        """It can always be made again from the held records, and is kept only where that is slow.

        It may still have records from before `oldest`.
        """
        self._step: int | None = None
        """With `every`: the multiple of it at which the analyses are due next."""
        self._tracks: dict[str, Tracks] = {}
        """With `every`: the clusters that each analysis wrote last."""

    def update(self, records: Records) -> Iterable[Row] | None:
        if not (every := self.settings.every):
            return self._take(records)
        steps = records.columns["time"] // every + 1
        written: list[Row] = []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(steps)) + 1).tolist(), len(steps)]):
            written += self._rows_until(int(steps[start]))
            self._take(records.slice(start, stop))
        return written

    def open_rows(self) -> list[Row]:
        return [] if self._step is None else [self._analysed_at(self._step)[0]]

    def summary(self) -> Summary:
        return Summary(self._held.stop, self._analysed(self._held.oldest))

    def snapshot(self) -> Query:
        index, held, settings = self._searchable(), self._held, self.settings
        index.planner.wants_tree = True
        self._keep_index(index)
        frozen, oldest, columns = index.snapshot(), held.oldest, held.columns(held.oldest)
        is_set = settings.metric.kind == "vector" and columns
        scale = np.array(settings.scale) if isinstance(settings.scale, list) else None
        width = columns["data"].shape[1] if is_set else settings.dimensions or settings.metric.width

        def query(request: dict[str, Any]) -> Result:
            point, k = rows.point_and_k(request, settings)
            points = checked_points(settings.metric, [point], width if scale is None else len(scale))
            distances, positions = frozen.nearest(points if scale is None else points / scale, k, oldest)
            found = rows.neighbor_lists(distances, positions, columns, oldest)
            return RowColumns(np.arange(1), {"neighbors": found}).results[0]

        return query

    def merge(self, later: Self) -> None:
        if self.settings.every:
            raise UnsupportedError("summaries with every cannot be merged, since their tracks were written apart")
        held, theirs = self._held, later._held
        columns, stop = theirs.columns(theirs.oldest), held.stop + theirs.stop
        if theirs.oldest:
            held.skip_to(held.stop + theirs.oldest)
        if stop > held.stop:
            held.append(columns)
            self._expire()
        self._index = None

    def dump(self) -> State:
        if self._step is None:
            return self._held.dump()
        tracks = {name: tracks.dump(f"{name}@{self._step}") for name, tracks in self._tracks.items()}
        return self._held.dump() | {"step": self._step, "tracks": tracks}

    def restore(self, state: State) -> None:
        self._held.restore(state)
        self._step = state.get("step")
        self._tracks = {name: Tracks.restored(stored) for name, stored in state.get("tracks", {}).items()}

    def _take(self, records: Records) -> RowColumns | None:
        """Holds the records, forgets those that they push out, and returns their rows."""
        settings, held, written = self.settings, self._held, None
        first, k = held.stop, settings.row_size
        index = self._searchable() if k or settings.every or self._index is not None else None
        self._index = None  # It is out of step with the held records if the metric raises.
        if index is not None:
            from streamkit_neighbors.summarizers.window import expect_queries, slide

            if k or settings.every:
                expect_queries(index, settings, len(records))
            if k:
                found = slide(index, records.data, first, self._oldest_for(records), k)
            else:
                index.insert(records.data, np.arange(first, first + len(records)))
        held.append({name: column for name, column in records.columns.items() if settings.holds(name)})
        if k:
            written = self._neighbor_rows(Records(first, records.columns), *found)
        self._expire()
        if index is not None:
            (index.expire if k else index.delete_before)(held.oldest)
            self._keep_index(index)
        return written

    def _oldest_for(self, records: Records) -> NDArray[np.int64]:
        """For each of the next records, the first position that it may find."""
        held = self._held
        if span := self.settings.keep_span:
            limits = records.columns["time"] - span
            oldest: NDArray[np.int64] = held.position_from("time", limits + 1)
            return np.asarray(oldest + records.columns["time"].searchsorted(limits, "right"))
        return np.arange(held.stop, held.stop + len(records)) - (self.settings.keep_records or 2**62)

    def _expire(self) -> None:
        held, span = self._held, self.settings.keep_span
        held.trim(held.position_from("time", held.columns(held.stop - 1)["time"][0] - span + 1) if span else 0)

    def _neighbor_rows(self, records: Records, distances: NDArray[np.float64], found: NDArray[np.int64]) -> RowColumns:
        chosen, base = rows.chosen_by(self.settings, distances[:, 0]), self._held.first
        if len(chosen) < len(records):
            distances, found = distances[chosen], found[chosen]
            if self.settings.beyond is not None:
                rows.warn_of_beyond()
        neighbors = rows.neighbor_lists(distances, found, self._held.columns(base), base)
        return rows.rows_of(records, chosen, neighbors=neighbors)

    def _rows_until(self, step: int) -> list[Row]:
        """The analyses that are due before a record of this step. In a silence they end once nothing more changes."""
        written = []
        for due in range(step if self._step is None else self._step, step):
            row, self._tracks = self._analysed_at(due)
            written.append(row)
            if not (self.settings.keep_span and row.result["positions"]):
                break
        self._step = step
        return written

    def _analysed_at(self, step: int) -> tuple[Row, dict[str, Tracks]]:
        """The row of the analyses at a multiple of `every`, and the tracks that follow from it. It changes nothing."""
        held, span, time = self._held, self.settings.keep_span, step * (self.settings.every or 0)
        oldest = int(held.position_from("time", time - span)) if span else held.oldest
        result: Result = {"time": format_times([time])[0]} | self._analysed(oldest)
        tracks: dict[str, Tracks] = {
            name: self._tracks.get(name, Tracks()).followed(result[name], oldest, self.settings.metric)
            for name in ("dbscan", "hdbscan")
            if name in result
        }
        return Row(step, result), tracks

    def _analysed(self, oldest: int) -> Result:
        columns, positions = self._held.columns(oldest), list(range(oldest, self._held.stop))
        result = {"positions": positions, "record_ids": rows.record_ids(columns, np.arange(len(positions))).tolist()}
        if self.settings.analyses:
            from streamkit_neighbors.summarizers.analyses import analyse

            result |= analyse(self.settings.analyses, self._searchable(), oldest, columns)
        return result

    def _searchable(self) -> "Index":
        from streamkit_neighbors.summarizers.window import index_of

        held = self._held
        if self._index is not None:
            return self._index
        points, positions = held.columns(held.oldest).get("data"), np.arange(held.oldest, held.stop)
        return index_of(self.settings, points, positions, analysed=bool(self.settings.analyses))

    def _keep_index(self, index: "Index") -> None:
        from streamkit_neighbors.summarizers.window import is_worth_keeping

        self._index = index if is_worth_keeping(index) else None
