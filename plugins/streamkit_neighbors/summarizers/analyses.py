"""The entries that the analyses add to a summary."""

import math
from typing import Any

import numpy as np

from streamkit.api import Columns, Result
from streamkit_neighbors.analyst import Analyst
from streamkit_neighbors.arguments import codes
from streamkit_neighbors.index import Index
from streamkit_neighbors.settings import Analyses
from streamkit_neighbors.summarizers.rows import carried, record_ids


def analyse(wanted: Analyses, index: Index, oldest: int, columns: Columns) -> Result:
    """Analyses the records from the position `oldest` on, which `columns` holds."""
    analyst = Analyst(index, oldest)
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
        labels, core = analyst.dbscan(wanted.dbscan.radius, wanted.dbscan.min_points)
        result["dbscan"] = {
            "labels": labels.tolist(),
            "core": core.tolist(),
            "clusters": _clusters(analyst, labels, columns),
        }
    if dense := wanted.hdbscan:
        labels, _ = analyst.hdbscan(dense.min_cluster_size, dense.min_points or dense.min_cluster_size)
        result["hdbscan"] = {"labels": labels.tolist(), "clusters": _clusters(analyst, labels, columns)}
    if wanted.knn_graph:
        distances, neighbors = analyst.knn_graph(min(wanted.knn_graph.k, max(0, analyst.count - 1)))
        result["knn_graph"] = {"neighbors": neighbors.tolist(), "distances": distances.tolist()}
    if wanted.closest_pair:
        pair = analyst.closest_pair(codes(columns.get("by", ())))
        result["closest_pair"] = pair._asdict() if pair else dict.fromkeys(("a", "b", "distance"))
    return result


def _zipped(*columns: Any) -> list[list[Any]]:
    return list(map(list, zip(*(column.tolist() for column in columns), strict=True)))


def _clusters(analyst: Analyst, labels: Any, columns: Columns) -> list[Result]:
    """Describes each cluster, largest first, by a record near its middle."""
    counts = np.bincount(labels[labels >= 0])
    if not len(counts):
        return []
    order = np.argsort(-counts, kind="stable")
    centers, radii = (found[order] for found in analyst.centers(labels))
    described = _zipped(order, counts[order], columns["data"][centers], radii, record_ids(columns, centers))
    clusters = [dict(zip(("label", "count", "center", "radius", "record_id"), each, strict=True)) for each in described]
    if "record" not in columns:
        return clusters
    return [cluster | {"record": record} for cluster, record in zip(clusters, carried(columns, centers), strict=True)]
