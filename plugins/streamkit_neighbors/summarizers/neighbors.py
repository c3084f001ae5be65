"""The `neighbors` summary type."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from streamkit.api import (
    Buffering,
    Cell,
    ItemLists,
    Plot,
    Query,
    Records,
    Result,
    Row,
    RowColumns,
    State,
    Summarizer,
    Summary,
)
from streamkit_neighbors.settings import NeighborSettings
from streamkit_neighbors.summarizers import tables
from streamkit_neighbors.summarizers.drift import Drift
from streamkit_neighbors.summarizers.plots import plot_neighbors
from streamkit_neighbors.summarizers.recent import Recent


class Neighbors(Summarizer[NeighborSettings]):
    """Exact nearest neighbours, clusters and graphs among the latest records, or novelty against a reference."""

    name = "neighbors"
    settings_model = NeighborSettings
    ordered = True
    pooled = True

    def __init__(self, settings: NeighborSettings) -> None:
        super().__init__(settings)
        self._inner: Summarizer[NeighborSettings] = Drift(settings) if settings.against else Recent(settings)

    @classmethod
    def writes_summaries(cls, settings: NeighborSettings) -> bool:
        return not settings.every and bool(settings.against or settings.analyses or not settings.row_size)

    @classmethod
    def buffering(cls, settings: NeighborSettings) -> Buffering:
        items = max(1, settings.row_size)
        return Buffering(records=256 if items > 32 else None, row_items=items)  # A block of text has 4,096 by default.

    def update(self, records: Records) -> Iterable[Row] | None:
        return self._inner.update(records)

    def summary(self) -> Summary:
        return self._inner.summary()

    def open_rows(self) -> Iterable[Row]:
        return self._inner.open_rows()

    def snapshot(self) -> Query:
        return self._inner.snapshot()

    def merge(self, later: Self) -> None:
        self._inner.merge(later._inner)

    def dump(self) -> State:
        return self._inner.dump()

    def restore(self, state: State) -> None:
        self._inner.restore(state)

    @classmethod
    def flatten(cls, result: Result) -> list[Result]:
        return tables.flatten(result)

    @classmethod
    def flatten_many(cls, rows: RowColumns) -> ItemLists:
        return tables.flatten_many(rows)

    @classmethod
    def unflatten(cls, rows: list[Result]) -> Result:
        return tables.unflatten(rows)

    @classmethod
    def flat_columns(cls, settings: NeighborSettings) -> dict[str, Cell]:
        return tables.flat_columns(settings)

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_neighbors(settings, results)
