"""Results as flat rows. The column `entry` says what a row of a summary is."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, ItemLists, Result, RowColumns
from streamkit_neighbors.settings import Analyses, IndexSettings, NeighborSettings

_PAIR: dict[str, Cell] = {"neighbor_position": "integer", "neighbor_record_id": "text", "distance": "number"}


def record_columns(settings: IndexSettings) -> dict[str, Cell]:
    """The columns that name a record. Its carried fields are one JSON object."""
    columns: dict[str, Cell] = {"position": "integer", "record_id": "text"}
    return {**columns, "record": "text"} if settings.carry else columns


def flat_columns(settings: NeighborSettings) -> dict[str, Cell]:
    if settings.against:
        score: dict[str, Cell] = {"nearest": "text" if settings.id else "integer", "distance": "number"}
        drift: dict[str, Cell] = {"above": "integer", "share": "number", "expected": "number", "reference": "integer"}
        if settings.scale:
            drift["scale"] = "numbers"
        return {"entry": "text", **record_columns(settings), **score, "novelty": "number", **drift}
    wanted = settings.analyses or Analyses.model_construct()
    columns: dict[str, Cell] = {"entry": "text"} if settings.analyses or not settings.row_size else {}
    if settings.every:
        columns["time"] = "time"
    columns |= record_columns(settings)
    if settings.row_size or wanted.knn_graph:
        columns["rank"] = "integer"
    if settings.row_size or wanted.knn_graph or wanted.mst or wanted.closest_pair:
        columns |= _PAIR
    if wanted.single_linkage:
        columns["single_linkage_label"] = "integer"
    if wanted.hdbscan:
        columns |= {"hdbscan_label": "integer", "analysis": "text"}
    if wanted.dbscan or wanted.hdbscan:
        center: Cell = "numbers" if settings.metric.kind == "vector" else "text"
        columns |= {"label": "integer", "core": "boolean"} if wanted.dbscan else {"label": "integer"}
        columns |= {"count": "integer", "center": center, "radius": "number"}
        if settings.every:
            columns["track"] = "integer"
    return columns


def flatten(result: Result) -> list[Result]:
    if "positions" in result:
        rows = _summary_rows(result)
        return (
            [row | {"time": result["time"]} for row in list(rows) or [{"entry": "empty"}]]
            if "time" in result
            else list(rows)
        )
    if "drift" in result:
        rest = {"entry": "drift"} | {name: value for name, value in result.items() if name != "drift"}
        return [rest | level for level in result["drift"]] or [rest]
    if "nearest" in result:
        return [{"entry": "record"} | result]
    record = {name: value for name, value in result.items() if name != "neighbors"}
    return [
        record | {"rank": rank} | _neighbor(found["position"], found["record_id"], found["distance"])
        for rank, found in enumerate(result["neighbors"], 1)
    ] or [record]


def flatten_many(rows: RowColumns) -> ItemLists:
    """`flatten` for the rows of single records."""
    own = {name: column for name, column in rows.columns.items() if isinstance(column, np.ndarray)}
    if not isinstance(neighbors := rows.columns.get("neighbors"), ItemLists):
        entry = {"entry": np.full(len(rows), "record", object)} if "nearest" in own else {}
        return ItemLists(np.arange(len(rows) + 1), entry | own)
    starts, sizes = neighbors.offsets[:-1], np.diff(neighbors.offsets)
    ranks = np.arange(1, neighbors.offsets[-1] + 1) - starts.repeat(sizes)
    pairs = {"rank": ranks} | dict(zip(_PAIR, neighbors.columns.values(), strict=True))
    if not sizes.all():  # A record without neighbours still has one flat row.
        pairs = {name: _with_nulls(column, starts[sizes == 0]) for name, column in pairs.items()}
        sizes = sizes.clip(min=1)
    return ItemLists(np.r_[0, sizes.cumsum()], {name: column.repeat(sizes) for name, column in own.items()} | pairs)


def _with_nulls(column: NDArray[Any], before: NDArray[np.int64]) -> NDArray[Any]:
    return np.ma.array(np.insert(column, before, 0), mask=np.insert(np.zeros(len(column), bool), before, True))


def unflatten(rows: list[Result]) -> Result:
    """The inverse of `flatten`, but for the `linkage` of single linkage, which no table holds."""
    rows = [with_record(row) for row in rows]
    first = rows[0] if rows else {"entry": "record"}
    if first.get("entry") == "drift":
        levels = [_picked(row, "novelty", "above", "share", "expected") for row in rows if row.get("share") is not None]
        return {"drift": levels} | {name: first[name] for name in ("reference", "scale") if first.get(name)}
    if first.get("nearest") is not None:
        return _picked(first, "position", "record_id", "nearest", "distance", "novelty", "record")
    if first.get("entry") is not None:
        return _summary_of(rows)
    neighbors = [
        {"position": row["neighbor_position"], "record_id": row.get("neighbor_record_id"), "distance": row["distance"]}
        for row in rows
        if row.get("rank")
    ]
    return _picked(first, "position", "record_id", "record") | {"neighbors": neighbors}


def with_record(row: Result) -> Result:
    """A flat row whose carried fields are an object again."""
    return row | {"record": json.loads(row["record"])} if isinstance(row.get("record"), str) else row


def _picked(row: Result, *names: str) -> Result:
    """A table has nulls where a result has no `record` or `track`."""
    return {name: row.get(name) for name in names if name not in ("record", "track") or row.get(name) is not None}


def _summary_of(rows: list[Result]) -> Result:
    entries: dict[str, list[Result]] = defaultdict(list)
    for row in rows:
        entries[row.get("entry") or ""].append(row)
    records = entries["record"]
    index = {row["position"]: i for i, row in enumerate(records)}
    result: Result = {"time": rows[0]["time"]} if rows and rows[0].get("time") else {}
    result |= {"positions": list(index), "record_ids": [row.get("record_id") for row in records]}

    def ends(row: Result) -> list[Any]:
        return [index[row["position"]], index[row["neighbor_position"]], row["distance"]]

    for name, column in (("single_linkage", "single_linkage_label"), ("dbscan", "label"), ("hdbscan", "hdbscan_label")):
        if records and records[0].get(column) is not None:
            own = [row for row in entries["cluster"] if (row.get("analysis") or "dbscan") == name]
            clusters = [
                _picked(row, "label", "count", "center", "radius", "record_id", "record", "track") for row in own
            ]
            result[name] = {"labels": [row[column] for row in records]}
            result[name] |= {"linkage": []} if name == "single_linkage" else {"clusters": clusters}
    if "dbscan" in result:
        result["dbscan"]["core"] = [i for i, row in enumerate(records) if row["core"]]
    if edges := [ends(row) for row in entries["mst"]]:
        result["mst"] = {"edges": edges, "weight": math.fsum(edge[2] for edge in edges)}
    if entries["knn_graph"]:
        graph: Result = {"neighbors": [[] for _ in records], "distances": [[] for _ in records]}
        for i, j, distance in map(ends, entries["knn_graph"]):
            graph["neighbors"][i].append(j)
            graph["distances"][i].append(distance)
        result["knn_graph"] = graph
    for row in entries["closest_pair"]:
        result["closest_pair"] = dict(zip(("a", "b", "distance"), ends(row), strict=True))
    return result


def _neighbor(position: int, record_id: str | None, distance: float) -> Result:
    return {"neighbor_position": position, "neighbor_record_id": record_id, "distance": distance}


def _summary_rows(result: Result) -> Iterator[Result]:
    positions, ids = result["positions"], result["record_ids"]
    dbscan, linkage, graph = result.get("dbscan"), result.get("single_linkage"), result.get("knn_graph")

    def record(entry: str, i: int) -> Result:
        return {"entry": entry, "position": positions[i], "record_id": ids[i]}

    def pair(entry: str, i: int, j: int, distance: float) -> Result:
        return record(entry, i) | _neighbor(positions[j], ids[j], distance)

    hdbscan = result.get("hdbscan")
    for name in ("dbscan", "hdbscan"):
        for cluster in result[name]["clusters"] if name in result else ():
            yield {"entry": "cluster"} | ({"analysis": name} if hdbscan else {}) | cluster
    core = set(dbscan["core"]) if dbscan else set()
    for i in range(len(positions)):
        row = record("record", i) | ({"single_linkage_label": linkage["labels"][i]} if linkage else {})
        if hdbscan:
            row["hdbscan_label"] = hdbscan["labels"][i]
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
