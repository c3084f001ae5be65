"""Checks the points that come from a caller, and not through a pipeline."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import MAX_DIMENSIONS, Metric


def checked_points(metric: Metric, given: Any, width: int | None) -> NDArray[Any]:
    """A batch as the metric takes it. Raises `ValueError`, naming the first point that it cannot take."""
    if isinstance(given, str | bytes) or not np.iterable(given):
        raise ValueError(f"expected a batch of points, not one {type(given).__name__}; put it in a list")
    if metric.kind == "text":
        # The rows of an array are views, which the caller could change later.
        points = np.fromiter(given.copy() if isinstance(given, np.ndarray) else given, object)
    else:
        points = _vectors(given, width)
    for cause, mask in (metric.invalid(points) if len(points) else {}).items():
        if mask.any():
            raise ValueError(f"point {mask.argmax()} is invalid: {cause}")
    return points


def _vectors(given: Any, width: int | None) -> NDArray[np.float64]:
    try:
        points = np.asarray(given if hasattr(given, "__len__") else list(given))
        if points.dtype == object:
            points = np.array(points.tolist())
    except ValueError as error:
        raise ValueError("the points must all have the same number of coordinates") from error
    if points.ndim and not len(points):
        return np.empty((0, width or 1))
    if points.dtype.kind not in "biuf" or np.ma.is_masked(given):
        raise ValueError("coordinates must be real numbers")
    if points.ndim != 2:
        raise ValueError(f"points must have the shape (points, coordinates), not {points.shape}")
    if not (width or 1) <= points.shape[1] <= (width or MAX_DIMENSIONS):
        raise ValueError(f"a point must have {width or f'1 to {MAX_DIMENSIONS}'} coordinates, not {points.shape[1]}")
    points = np.require(points, np.float64, ["C", "W", "A", "E"])
    if not (finite := np.isfinite(points)).all():
        raise ValueError(f"point {np.argwhere(~finite)[0, 0]} holds NaN or an infinity")
    return points


def codes(values: Any) -> NDArray[np.int64]:
    """A number for each value, the same for equal ones."""
    seen: dict[Any, int] = {}
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    numbers = np.array([seen.setdefault(value, len(seen)) for value in listed], np.int64)
    if any(isinstance(value, float | np.floating) and np.isnan(value) for value in seen):
        raise ValueError("by holds NaN, which is equal to nothing; give those points a value")
    return numbers
