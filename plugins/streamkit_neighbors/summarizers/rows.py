"""Rows for single records, and requests for neighbours."""

import logging
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkit.api import Columns, ItemLists, Records, Result, RowColumns
from streamkit_neighbors.settings import MAX_NEIGHBORS, NeighborSettings

log = logging.getLogger(__name__)

_DEFAULT_K = 10

Indexes = NDArray[np.int64]


def record_ids(columns: Columns, indexes: Indexes) -> NDArray[np.object_]:
    return columns["id"][indexes] if "id" in columns else np.empty(len(indexes), object)


def carried(columns: Columns, indexes: Indexes) -> list[Result]:
    """The fields that the settings carry, for each of these records."""
    records: list[Result] = msgspec.json.decode(f"[{','.join(columns['record'][indexes])}]")
    return records


def rows_of(records: Records, chosen: Indexes, **fields: NDArray[Any] | ItemLists) -> RowColumns:
    """A row for each chosen record, which names it and has its entry of each of `fields`."""
    positions = records.first + chosen
    columns = {"position": positions, "record_id": record_ids(records.columns, chosen), **fields}
    if "record" in records.columns:
        columns["record"] = np.fromiter(carried(records.columns, chosen), object, len(chosen))
    return RowColumns(positions, columns)


def neighbor_lists(distances: NDArray[np.float64], positions: Indexes, held: Columns, first: int) -> ItemLists:
    """Takes the padded answers of some queries. `held` has the records from the position `first` on."""
    count, k = positions.shape
    if positions[:, -1].min(initial=0) >= 0:
        offsets, distances, positions = np.arange(count + 1) * k, distances.ravel(), positions.ravel()
    else:
        is_real = positions >= 0
        offsets, distances, positions = np.r_[0, is_real.sum(axis=1).cumsum()], distances[is_real], positions[is_real]
    ids = record_ids(held, positions - first)
    return ItemLists(offsets, {"position": positions, "record_id": ids, "distance": distances})


def chosen_by(settings: NeighborSettings, distances: NDArray[np.float64]) -> Indexes:
    """The records that get a row, by the distance to their nearest."""
    if settings.within is not None:
        return np.flatnonzero(distances <= settings.within)
    return np.arange(len(distances)) if settings.beyond is None else np.flatnonzero(distances > settings.beyond)


@cache
def warn_of_beyond() -> None:
    """Warns once in a process."""
    log.warning(
        "beyond finds novelties and does not deduplicate: a record that it leaves out still suppresses later ones, "
        "so some may have no written record near them. To deduplicate, use the type dedup or `streamkit dedup`."
    )


def point_and_k(request: dict[str, Any], settings: NeighborSettings) -> tuple[Any, int]:
    """Checks a query over HTTP. Its point is in the records' own units."""
    if unknown := request.keys() - {"point", "k"}:
        raise ValueError(f"unknown field {min(unknown)!r}; a query has key, point and k")
    point, k, kind = request.get("point"), request.get("k", _DEFAULT_K), settings.metric.kind
    if type(k) is not int or not 1 <= k <= MAX_NEIGHBORS:
        raise ValueError(f"k must be a whole number from 1 to {MAX_NEIGHBORS}")
    if kind == "text" and not isinstance(point, str):
        raise ValueError("point must be text")
    if kind == "vector" and not (isinstance(point, list) and all(type(number) in (int, float) for number in point)):
        raise ValueError("point must be a list of numbers")
    return point, k
