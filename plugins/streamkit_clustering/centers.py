"""What the clustering types share: the `centers` of a result, and the way from a point to its nearest center."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamkit.api import Cell, Metric, PointSettings, Read, Records, Result, Summary, SummaryType, suggest
from streamkit.distances import ANGULAR, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, METRICS

_CELLS = 2**20
"""The most distances that a lookup holds at once."""
_RANDOM_DRAWS = 3
_DIAMETERS: dict[int | None, float] = {ANGULAR: math.pi, HAVERSINE: math.pi * EARTH_RADIUS}


class CenterSettings(PointSettings):
    """The settings that both types have."""

    takes_float32 = True

    def reads(self) -> dict[str, Read]:
        reads = super().reads()  # A metric that is written in Python is promised float64.
        return reads | {"data": replace(reads["data"], float32=self.metric.code is not None)}


P = TypeVar("P", bound=CenterSettings)


def diameter(metric: Metric) -> float:
    """A bound on any distance at all. It is finite only on a sphere."""
    return metric.above(_DIAMETERS.get(metric.code, math.inf), 4)


def embedded(metric: Metric, points: NDArray[Any]) -> NDArray[Any]:
    """The points as the metric measures them, and in float64 if it is a bundled one."""
    return metric.embed(points) if metric.code is None else np.asarray(metric.embed(points), np.float64)


class Centers(NamedTuple):
    """Real records, each of which stands for `counts` records within its radius."""

    points: NDArray[Any]
    """The points as they were read, and not embedded."""
    positions: NDArray[np.int64]
    ids: NDArray[np.object_] | None
    counts: NDArray[np.int64]
    radii: NDArray[np.float64]
    carried: NDArray[np.object_] | None = None
    """The JSON text of the fields that `carry` names."""

    @classmethod
    def of_parts(cls, parts: Sequence[Summary], metric: Metric) -> Self:
        """The centers of written summaries, with positions that run on from one part to the next."""
        centers = [center for part in parts for center in part.result["centers"]]
        starts = np.cumsum([0] + [part.count for part in parts[:-1]])
        offsets = np.repeat(starts, [len(part.result["centers"]) for part in parts])
        carries = any("record" in center for center in centers)
        found = cls(
            _as_points([center["point"] for center in centers], metric),
            np.array([center["position"] for center in centers], np.int64) + offsets,
            np.array([center["record_id"] for center in centers], object),
            np.array([center["count"] for center in centers], np.int64),
            np.array([center["radius"] for center in centers], np.float64),
            np.array([json.dumps(center.get("record")) for center in centers], object) if carries else None,
        )
        if found.counts.sum() != sum(part.count for part in parts) or found.counts.min() < 1:
            raise ValueError("the centers' counts do not add up")
        if not (found.radii >= 0).all():
            raise ValueError("a radius is out of range")
        _check_points(found.points, metric)
        return found

    def trivial_cost(self) -> float:
        """The bound on the sum of all distances that the counts and radii prove."""
        return math.fsum(self.counts * self.radii) * (1 + 1e-15)

    def result(self) -> Result:
        """The `result` of a summary, with the centers in the order of their positions."""
        order = np.argsort(self.positions)
        ids = np.full(len(order), None) if self.ids is None else self.ids
        columns = (column[order].tolist() for column in (self.points, self.positions, ids, self.counts, self.radii))
        centers = [
            {"point": point, "position": position, "record_id": record_id, "count": count, "radius": radius}
            for point, position, record_id, count, radius in zip(*columns, strict=True)
        ]
        if self.carried is not None:
            for center, text in zip(centers, self.carried[order], strict=True):
                center["record"] = text and json.loads(text)
        return {"centers": centers}


class CenterType(SummaryType[P]):
    """A base for types whose result is `centers`."""

    @classmethod
    def errors(cls, settings: P, result: Result, records: Records) -> NDArray[np.float64]:
        centers = _as_points([center["point"] for center in result["centers"]], settings.metric)
        return assign(settings.metric, centers, records.data)[1]

    @classmethod
    def best_error_bound(cls, settings: P, centers: NDArray[Any], records: Records) -> float:
        """A lower bound on the error of the best centers among all these records, or 0. `centers` are good ones."""
        raise NotImplementedError

    @classmethod
    def findings(cls, settings: P, summary: Summary, records: Records) -> list[str]:
        centers = _as_points([center["point"] for center in summary.result["centers"]], settings.metric)
        if not len(centers):
            return []
        combine, rng = np.sum if cls.error_is == "sum" else np.max, np.random.default_rng(0)
        picks = [records.data[rng.permutation(len(records))[: len(centers)]] for _ in range(_RANDOM_DRAWS)]
        error, *random = (float(combine(assign(settings.metric, some, records.data)[1])) for some in [centers, *picks])
        known = summary.certificate.lower_bound if summary.certificate else None
        bound = max(known or 0.0, cls.best_error_bound(settings, centers, records))

        def times(cost: float) -> str:
            return f", a ratio of {math.ceil(1000 * cost / bound - 1e-6) / 1000:g}" if bound else ""

        return [
            f"The lower bound, with all records at hand, is {bound:.6g}.",
            f"The true error is {error:.6g}{times(error)}.",
            f"As many random records would get {np.mean(random):.6g}{times(float(np.mean(random)))}.",
        ]

    @classmethod
    def unflatten(cls, rows: list[Result]) -> Result:
        return {
            "centers": [
                row | {"record": json.loads(text)} if isinstance(text := row.get("record"), str) else row
                for row in rows
            ]
        }

    @classmethod
    def flat_columns(cls, settings: P) -> dict[str, Cell]:
        point: Cell = "numbers" if settings.metric.kind == "vector" else "text"
        columns: dict[str, Cell] = {"point": point, "position": "integer", "record_id": "text"}
        columns |= {"count": "integer", "radius": "number"}
        return columns | ({"record": "text"} if settings.carry else {})


def nearest_center(
    summary: Summary | Result, points: ArrayLike, metric: str | Metric | Callable[[Any, Any], float] | None = None
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each point, the index of its nearest center in `centers`, and the distance. Ties go to the lower index.

    `summary` is a summary from the library, a line of a pipeline's output, or the `result` of either. A summary and a
    line name their metric and `scale`, which is applied to `points`. Give `metric` for a bare result, for a plugin's
    metric and for a function.

    >>> result = {"centers": [{"point": [0, 0]}, {"point": [10, 0]}]}
    >>> nearest_center(result, [[3, 4], [9, 0]], "euclidean")
    (array([0, 1]), array([5., 1.]))
    """
    written = summary
    if isinstance(summary, Summary):
        written = {"result": summary.result, "settings": getattr(summary, "settings", {})}
    if not isinstance(written, dict):
        raise ValueError(f"expected a summary, or a line of output parsed from JSON, not {type(written).__name__}")
    if "centers" not in (result := written.get("result", written)):
        raise ValueError(f"expected centers, not a result with {', '.join(result) or 'no fields'}")
    settings = written.get("settings", {})
    found = _find_metric(metric or settings.get("metric"))
    centers = _as_points([center["point"] for center in result["centers"]], found)
    if not len(centers):
        raise ValueError("this summary has no centers")
    _check_points(centers, found, "center")
    queries = _as_points(points, found)
    if len(queries):
        _check_points(queries, found)
        if (scale := settings.get("scale")) and len(scale) == queries.shape[1]:
            queries /= scale
    return assign(found, centers, queries)


def _check_points(points: NDArray[Any], metric: Metric, name: str = "point") -> None:
    if metric.kind == "vector":
        if points.ndim != 2 or not points.shape[1] or metric.width not in (None, points.shape[1]):
            raise ValueError(
                f"{name}s must have the shape (records, {metric.width or 'coordinates'}), not {points.shape}"
            )
        if not np.isfinite(points).all():
            raise ValueError(f"a {name} holds NaN or an infinity")
    for cause, mask in metric.invalid(points).items():
        if mask.any():
            raise ValueError(f"{name} {mask.argmax()} is invalid: {cause}")


def _find_metric(metric: str | Metric | Callable[[Any, Any], float] | None) -> Metric:
    if metric is None:
        raise ValueError("a result does not name its metric; give the one that it was made with, as in 'euclidean'")
    if metric == "cosine":
        raise ValueError("no centers are made with cosine, which is no true metric; use angular, which ranks alike")
    if isinstance(metric, str):
        if metric not in METRICS:
            raise ValueError(
                f"{metric!r} is no bundled metric; give its Metric or function, or {suggest(metric, METRICS)}"
            )
        return METRICS[metric]
    return metric if isinstance(metric, Metric) else Metric("python function", metric)


def _as_points(points: Any, metric: Metric) -> NDArray[Any]:
    if isinstance(points, str | bytes):
        raise ValueError("expected a batch of points, not one text; put it in a list")
    return np.array(points, np.float64, order="C") if metric.kind == "vector" else np.fromiter(points, object)


def assign(
    metric: Metric, centers: NDArray[Any], points: NDArray[Any]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each point, the index of its nearest center and the distance. Neither array is embedded yet."""
    indexes, distances = np.full(len(points), -1), np.full(len(points), np.inf)
    if len(centers) and len(points):
        if points.shape[1:] != centers.shape[1:]:  # the kernels would read past the end
            raise ValueError(f"the centers have the shape {centers.shape}, which does not fit points of {points.shape}")
        screened = metric.code in (EUCLIDEAN, ANGULAR, HAVERSINE)
        centers, step = embedded(metric, centers), max(1, _CELLS // (points[0].size if screened else len(centers)))
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            if screened and metric.code is not None:
                from streamkit.distances.products import nearest

                indexes[part], distances[part] = nearest(metric.code, embedded(metric, points[part]), centers)
            else:
                table = metric.pairwise(embedded(metric, points[part]), centers)
                indexes[part], distances[part] = table.argmin(axis=1), table.min(axis=1)
    return indexes, distances
