"""Turns a caller's lists, arrays and pandas or Polars columns into the columns of `Records`."""

import math
import sys
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkit.api import MAX_DIMENSIONS, Read
from streamkit.api.times import EARLIEST, LATEST, to_nanoseconds

_ID = Read("id", "text", (), optional=True)
_NOT_TIMES = "times must be a column of datetime64, or of seconds since the epoch, from 1700 to 2200"


def column_of(given: Any, read: Read) -> NDArray[Any]:
    """The caller's batch as the column that `read` describes. Raises `ValueError` if a record does not fit."""
    _require_batch(given)
    if read.kind == "record":
        return _records(given)
    if read.kind == "text":
        return _objects(given, read)
    try:
        column = np.asarray(given if hasattr(given, "__len__") else list(given))
        if column.dtype == object:  # a pandas or Polars column of lists
            column = np.array(column.tolist())
        if column.dtype.kind in "cMm" or np.ma.is_masked(given):
            raise TypeError("complex numbers, times and masked values are not taken")
        narrow = read.float32 and column.dtype == np.float32 and not read.scale
        column = np.require(column, np.float32 if narrow else np.float64, ["C", "W", "A"])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"each {read.setting} must be made of real numbers, all of one shape: {error}") from error
    if not len(column):
        return column
    if column.ndim != (2 if read.kind == "vector" else 1):
        shape = "(records, coordinates)" if read.kind == "vector" else "(records,)"
        raise ValueError(f"{read.setting}s must have the shape {shape}, not {column.shape}")
    if read.kind == "vector" and not (read.width or 1) <= column.shape[1] <= (read.width or MAX_DIMENSIONS):
        raise ValueError(
            f"a point must have {read.width or f'1 to {MAX_DIMENSIONS}'} coordinates, not {column.shape[1]}"
        )
    if read.scale:
        column = _scaled(column, read.scale)
    _require_finite(column)
    return column


def _scaled(points: NDArray[Any], scale: tuple[float, ...] | str) -> NDArray[Any]:
    if isinstance(scale, str):
        raise ValueError("scale='auto' needs all the records at once; give a number for each coordinate")
    if points.shape[1] != len(scale):
        raise ValueError(f"a point must have the {len(scale)} coordinates of scale, not {points.shape[1]}")
    with np.errstate(over="ignore"):
        return np.asarray(points / np.array(scale))


def _records(given: Any) -> NDArray[np.object_]:
    """The JSON text of each record's carried fields, from dictionaries or a pandas, Polars or Arrow table."""
    for method, arguments in (("to_pylist", ()), ("to_dicts", ()), ("to_dict", ("records",))):
        if hasattr(given, method):
            given = getattr(given, method)(*arguments)
            break
    texts = (each if isinstance(each, str) else msgspec.json.encode(each, enc_hook=_plain).decode() for each in given)
    return np.fromiter(texts, object)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def ids_of(given: Any) -> NDArray[np.object_]:
    return np.array([None if item is None else str(item) for item in column_of(given, _ID)], object)


def times_of(given: Any) -> NDArray[np.int64]:
    try:
        times = to_nanoseconds(given)
    except ValueError as error:
        raise ValueError(_NOT_TIMES) from error
    if times.ndim != 1 or ((times < EARLIEST) | (times >= LATEST)).any():
        raise ValueError(_NOT_TIMES)
    return times


def _require_batch(given: Any) -> None:
    if isinstance(given, str | bytes) or not np.iterable(given):
        raise ValueError(f"expected a batch of records, not one {type(given).__name__}; put it in a list")


def _require_finite(column: NDArray[Any]) -> None:
    if not (finite := np.isfinite(column)).all():
        raise ValueError(f"record {np.argwhere(~finite)[0, 0]} of this batch holds NaN or an infinity")


def _objects(given: Any, read: Read) -> NDArray[np.object_]:
    if len(getattr(given, "shape", ())) > 1:
        given = np.array(given)  # Iterating a data frame gives its columns, and a kept row must be a copy.
    if isinstance(given, np.ndarray) and given.dtype.kind == "f" and not read.optional:
        _require_finite(given)
    column = np.fromiter(given.tolist() if isinstance(given, np.ndarray) and given.ndim == 1 else given, object)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    for index, item in enumerate(column):
        if item is None or item is absent or (isinstance(item, float) and math.isnan(item)):
            if not read.optional:
                raise ValueError(f"record {index} of this batch has no {read.setting}")
            column[index] = None
    return column
