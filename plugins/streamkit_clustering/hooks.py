"""What this plugin offers."""

from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_clustering.k_center import KCenter
from streamkit_clustering.k_median import KMedian

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [KCenter, KMedian]


def float32_points() -> None:
    """Compiles what only float32 input and `nearest_center` use."""
    import numpy as np

    from streamkit.toolkit import summarizer
    from streamkit_clustering import nearest_center

    for metric in ("angular", "haversine"):
        stream, points = summarizer("k-center", k=2, metric=metric), np.eye(2, dtype=np.float32)
        stream.update(points)
        nearest_center(stream.summary(), points)


@hookimpl
def streamkit_warm_ups() -> list[Any]:
    metrics = ("euclidean", "manhattan", "chebyshev", "angular")
    spaces = [(["x", "y"], "haversine"), *((point, metric) for metric in metrics for point in (["x", "y"], "vector"))]
    kinds: list[dict[str, Any]] = [
        {"type": "k-center"},
        {"type": "k-center", "cost": "x", "budget": 3},
        {"type": "k-median"},
    ]
    summaries = [kind | {"k": 4, "point": point, "metric": metric} for kind in kinds for point, metric in spaces]
    many = [{"type": "k-center", "k": 300, "point": p, "cost": "x", "budget": 3} for p in (["x", "y"], "vector")]
    return [*summaries, *many, {"type": "k-median", "k": 100, "point": ["x", "y"], "certify": "tight"}, float32_points]
