"""The entries that the analyses add to a summary."""

import math
from typing import Any

import numpy as np

from streamkit.api import Columns, Result
from streamkit_neighbors.applications import Analyst
from streamkit_neighbors.index import Index
from streamkit_neighbors.points import codes
from streamkit_neighbors.settings import Analyses, Dbscan


def analyse(wanted: Analyses, index: Index, columns: Columns) -> Result:
    analyst = Analyst(index)
    result: Result = {}
    if wanted.mst:
        edges, distances = analyst.spanning_tree
        result["mst"] = {"edges": _zipped(*edges.T, distances), "weight": math.fsum(distances.tolist())}
    if cut := wanted.single_linkage:
        labels, merges = analyst.single_linkage(cut.clusters, cut.distance)
        a, b, _, size = merges.T
        linkage = _zipped(a.astype(int), b.astype(int), merges[:, 2], size.astype(int))
        result["single_linkage"] = {"labels": labels.tolist(), "linkage": linkage}
    if wanted.dbscan:
        result["dbscan"] = _dbscan(analyst, wanted.dbscan, columns)
    if wanted.knn_graph:
        distances, neighbors = analyst.knn_graph(min(wanted.knn_graph.k, max(0, analyst.count - 1)))
        result["knn_graph"] = {"neighbors": neighbors.tolist(), "distances": distances.tolist()}
    if wanted.closest_pair:
        pair = analyst.closest_pair(codes(columns.get("by", ())))
        result["closest_pair"] = pair._asdict() if pair else dict.fromkeys(("a", "b", "distance"))
    return result


def _zipped(*columns: Any) -> list[list[Any]]:
    return list(map(list, zip(*(column.tolist() for column in columns), strict=True)))


def _dbscan(analyst: Analyst, settings: Dbscan, columns: Columns) -> Result:
    labels, core = analyst.dbscan(settings.radius, settings.min_points)
    counts = np.bincount(labels[labels >= 0])
    centers, radii = analyst.centers(labels)
    order = np.argsort(-counts, kind="stable")
    points = columns["data"][centers[order]] if len(order) else order
    clusters = [
        {"label": label, "count": count, "center": center, "radius": radius}
        for label, count, center, radius in _zipped(order, counts[order], points, radii[order])
    ]
    return {"labels": labels.tolist(), "core": core.tolist(), "clusters": clusters}
