"""The `neighbors` type with `against`: scores records against a file, and counts the novel ones."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamkit.api import Query, Records, Result, RowColumns, State, Summarizer, Summary, UsageError
from streamkit_neighbors.settings import NeighborSettings
from streamkit_neighbors.summarizers import rows

if TYPE_CHECKING:
    from streamkit_neighbors.reference_files import NamedReference

NOVELTIES = (0.5, 0.9, 0.95, 0.99, 0.999)


class Drift(Summarizer[NeighborSettings]):
    """Holds only counts. The reference is read from its file, once in each process."""

    def __init__(self, settings: NeighborSettings) -> None:
        super().__init__(settings)
        self._count = 0
        self._above = np.zeros(len(NOVELTIES), np.int64)
        """The number of records whose novelty is above each of `NOVELTIES`."""

    @cached_property
    def _reference(self) -> "NamedReference":
        from streamkit_neighbors.reference_files import shared_reference

        return shared_reference(self.settings)

    def update(self, records: Records) -> RowColumns:
        if (width := self._reference.reference.width) and records.data.shape[1] != width:
            against, given = self.settings.against, records.data.shape[1]
            raise UsageError(
                f"{against}: the reference's points have {width} coordinates, and the records' have {given}"
            )
        nearest, distances, novelty = self._reference.score(records.data)
        chosen = rows.chosen_by(self.settings, distances)
        written = rows.rows_of(
            Records(self._count, records.columns),
            chosen,
            nearest=self._reference.names[nearest[chosen]],
            distance=distances[chosen],
            novelty=novelty[chosen] if self._reference.is_calibrated else np.full(len(chosen), None),
        )
        self._count, self._above = self._count + len(records), self._above + (novelty[:, None] > NOVELTIES).sum(axis=0)
        return written

    def summary(self) -> Summary:
        reference = self._reference
        drift = [
            {"novelty": novelty, "above": above, "share": above / self._count, "expected": round(1 - novelty, 6)}
            for novelty, above in zip(NOVELTIES, self._above.tolist(), strict=True)
            if self._count and reference.is_calibrated
        ]
        scale = {} if reference.scale is None else {"scale": reference.scale.tolist()}
        return Summary(self._count, {"drift": drift, "reference": len(reference.names)} | scale)

    def snapshot(self) -> Query:
        def query(request: dict[str, Any]) -> Result:
            reference = self._reference
            nearest, distances, novelty = reference.score([rows.point_and_k(request, self.settings)[0]])
            found = {"nearest": reference.names[nearest].tolist()[0], "distance": distances.item()}
            return found | {"novelty": novelty.item() if reference.is_calibrated else None}

        return query

    def merge(self, later: Self) -> None:
        self._count, self._above = self._count + later._count, self._above + later._above

    def dump(self) -> State:
        return {"count": self._count, "above": self._above}

    def restore(self, state: State) -> None:
        self._count, self._above = state["count"], state["above"]
