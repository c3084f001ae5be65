"""Results as flat rows. The column `entry` says what a row of a summary is."""

from collections.abc import Iterator

from streamkit.api import Cell, Result
from streamkit_neighbors.settings import Analyses, NeighborSettings

_RECORD: dict[str, Cell] = {"position": "integer", "record_id": "text"}
_PAIR: dict[str, Cell] = {"neighbor_position": "integer", "neighbor_record_id": "text", "distance": "number"}


def flat_columns(settings: NeighborSettings) -> dict[str, Cell]:
    wanted = settings.analyses or Analyses.model_construct()
    columns: dict[str, Cell] = {"entry": "text"} if settings.analyses or not settings.row_size else {}
    columns |= _RECORD
    if settings.row_size or wanted.knn_graph:
        columns["rank"] = "integer"
    if settings.row_size or wanted.knn_graph or wanted.mst or wanted.closest_pair:
        columns |= _PAIR
    if wanted.single_linkage:
        columns["single_linkage_label"] = "integer"
    if wanted.dbscan:
        center: Cell = "numbers" if settings.metric.kind == "vector" else "text"
        columns |= {"label": "integer", "core": "boolean", "count": "integer", "center": center, "radius": "number"}
    return columns


def flatten(result: Result) -> list[Result]:
    if "positions" in result:
        return list(_summary_rows(result))
    record = {"position": result["position"], "record_id": result["record_id"]}
    return [
        record | {"rank": rank} | _neighbor(found["position"], found["record_id"], found["distance"])
        for rank, found in enumerate(result["neighbors"], 1)
    ] or [record]


def _neighbor(position: int, record_id: str | None, distance: float) -> Result:
    return {"neighbor_position": position, "neighbor_record_id": record_id, "distance": distance}


def _summary_rows(result: Result) -> Iterator[Result]:
    positions, ids = result["positions"], result["record_ids"]
    dbscan, linkage, graph = result.get("dbscan"), result.get("single_linkage"), result.get("knn_graph")

    def record(entry: str, i: int) -> Result:
        return {"entry": entry, "position": positions[i], "record_id": ids[i]}

    def pair(entry: str, i: int, j: int, distance: float) -> Result:
        return record(entry, i) | _neighbor(positions[j], ids[j], distance)

    for cluster in dbscan["clusters"] if dbscan else ():
        yield {"entry": "cluster"} | cluster
    core = set(dbscan["core"]) if dbscan else set()
    for i in range(len(positions)):
        row = record("record", i) | ({"single_linkage_label": linkage["labels"][i]} if linkage else {})
        yield row | ({"label": dbscan["labels"][i], "core": i in core} if dbscan else {})
    for edge in result["mst"]["edges"] if "mst" in result else ():
        yield pair("mst", *edge)
    for i, (neighbors, distances) in enumerate(
        zip(graph["neighbors"], graph["distances"], strict=True) if graph else ()
    ):
        for rank, found in enumerate(zip(neighbors, distances, strict=True), 1):
            yield pair("knn_graph", i, *found) | {"rank": rank}
    if (closest := result.get("closest_pair")) and closest["a"] is not None:
        yield pair("closest_pair", closest["a"], closest["b"], closest["distance"])
