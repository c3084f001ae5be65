"""The `dedup` summary type."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, ItemLists, Records, Result, RowColumns, State, Summarizer, Summary
from streamkit_neighbors.settings import DedupSettings
from streamkit_neighbors.summarizers import tables
from streamkit_neighbors.summarizers.held import Held
from streamkit_neighbors.summarizers.rows import rows_of

if TYPE_CHECKING:
    from streamkit_neighbors.index import Index


class Dedup(Summarizer[DedupSettings]):
    """A row for each record that no earlier kept record lies near."""

    name = "dedup"
    settings_model = DedupSettings
    ordered = True
    pooled = True

    def __init__(self, settings: DedupSettings) -> None:
        super().__init__(settings)
        self._count = 0
        self._survivors = Held(None)
        """The kept points that can still suppress others. With `keep`, each has its `clock`: its time or position."""
        self._index: Index | None = None
        """The same points and some expired ones, with ascending ids. It is kept only where making it again is slow."""

    @classmethod
    def writes_summaries(cls, settings: DedupSettings) -> bool:
        return False

    def update(self, records: Records) -> RowColumns:
        from streamkit_neighbors.duplicates import sift
        from streamkit_neighbors.summarizers.window import expect_queries, index_of, is_worth_keeping

        settings, held, records = self.settings, self._survivors, Records(self._count, records.columns)
        index, self._index = self._index, None  # It is out of step with the survivors if the metric raises.
        if index is None:
            index = index_of(settings, held.columns(held.oldest).get("data"), np.arange(held.oldest, held.stop))
        expect_queries(index, settings, len(records))
        first, columns, oldest = index.store.next_id, {"data": records.data}, None
        if settings.keep:
            span, positions = settings.keep_span, np.arange(self._count, self._count + len(records))
            clock = columns["clock"] = records.columns["time"] if span else positions
            limits = clock - (span - 1 if span else settings.keep_records or 0)
            oldest = _ids_of_last(index, held.stop - held.position_from("clock", limits)) + clock.searchsorted(limits)
        kept = np.flatnonzero(sift(index, records.data, first, settings.within, oldest).kept)
        if len(kept):
            held.append({name: column[kept] for name, column in columns.items()})
        if settings.keep:
            held.trim(held.position_from("clock", limits[-1]))
        self._index, self._count = index if is_worth_keeping(index) else None, self._count + len(records)
        return rows_of(records, kept)

    def summary(self) -> Summary:
        return Summary(self._count, {"kept": self._survivors.stop, "dropped": self._count - self._survivors.stop})

    def dump(self) -> State:
        return self._survivors.dump() | {"count": self._count}

    def restore(self, state: State) -> None:
        self._survivors.restore(state)
        self._count = state["count"]

    @classmethod
    def flatten_many(cls, rows: RowColumns) -> ItemLists:
        return tables.flatten_many(rows)

    @classmethod
    def unflatten(cls, rows: list[Result]) -> Result:
        return tables.with_record(rows[0])

    @classmethod
    def flat_columns(cls, settings: DedupSettings) -> dict[str, Cell]:
        return tables.record_columns(settings)


def _ids_of_last(index: "Index", counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each count, the id from which on the index has that many points."""
    ids, store = np.full(len(counts), index.store.next_id), index.store
    ids[counts > 0] = store.ids[store.stop - counts[counts > 0]]
    return ids
