"""What this plugin offers."""

from collections.abc import Callable
from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_neighbors.summarizers.dedup import Dedup
from streamkit_neighbors.summarizers.neighbors import Neighbors

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [Neighbors, Dedup]


@hookimpl
def streamkit_warm_ups() -> list[dict[str, Any] | Callable[[], None]]:
    analyses = {
        "mst": {},
        "single_linkage": {"clusters": 3},
        "dbscan": {"radius": 0.1, "min_points": 3},
        "hdbscan": {"min_cluster_size": 20},
        "knn_graph": {"k": 2},
        "closest_pair": {"by": "key"},
    }
    rows: dict[str, Any] = {"type": "neighbors", "nearest": 1}
    kinds = [rows, rows | {"analyses": analyses}, {"type": "dedup", "within": 0.01}]
    spaces = [(["x", "y"], "euclidean"), (["x", "y"], "haversine"), ("vector", "cosine"), ("vector", "manhattan")]
    summaries = [{**kind, "keep": 2500, "point": point, "metric": metric} for kind in kinds for point, metric in spaces]
    return [*summaries, _large_indexes]


def _large_indexes() -> None:
    """Compiles what a short run never reaches: the upkeep of both kinds of tree, the projection, and float32."""
    import numpy as np

    from streamkit_neighbors import CoverTree

    rng = np.random.default_rng(0)
    on_a_line, in_a_plane = rng.random((20_000, 2)) * [0, 1], rng.random((20_000, 2)) @ rng.random((2, 4))
    of_low_rank = rng.random((20_000, 8)) @ rng.normal(size=(8, 64))
    singles = of_low_rank.astype(np.float32)
    cases: list[tuple[Any, str]] = [(each, "euclidean") for each in (on_a_line, in_a_plane, of_low_rank)]
    for points, metric in (*cases, (singles, "cosine"), (singles[:200], "manhattan")):
        tree = CoverTree(metric)
        for part in np.split(points, 4):
            tree.delete(tree.insert(part)[::50])
            tree.query(part)
