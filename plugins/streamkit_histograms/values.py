"""The way back from buckets to values. A segment is a bucket that may have a slope."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamkit.api import SECOND, Records, Result, Summary, to_nanoseconds
from streamkit_histograms.buckets import bucket_times

Buckets = Summary | Result | Sequence[Result]
"""A summary, a line of a pipeline's output, or the `result` of either; or a list of buckets or segments in order."""


def deviations(result: Buckets, records: Records) -> NDArray[np.float64]:
    """How far each record lies from its bucket's value; infinitely far if no bucket holds its position."""
    buckets = _listed(result)
    fitted = _at_positions(buckets, records.first + np.arange(len(records)), records.times)
    with np.errstate(over="ignore"):
        return np.where(np.isnan(fitted), np.inf, np.abs(records.data - fitted))


def values_at(
    summary: Buckets, positions: ArrayLike | None = None, *, times: ArrayLike | None = None
) -> NDArray[np.float64]:
    """The values that a histogram, or a list of segments, gives to positions or to times.

    `times` are dates or seconds since the epoch. A time between two buckets gets the last value of the earlier
    one, and a time that several share gets the latest. Anything before the first record or after the last gets NaN.
    Given both, positions choose the bucket and times the place on its line.

    >>> segments = [{"first": 0, "last": 1, "value": 5.0}, {"first": 2, "last": 4, "value": 1.0, "slope": 2.0}]
    >>> values_at(segments, [1, 3, 5])
    array([ 5.,  3., nan])
    """
    buckets = _listed(summary)
    nanos = None if times is None else to_nanoseconds(times)
    if positions is not None:
        if (positions := np.asarray(positions)).dtype.kind not in "iuf":
            raise ValueError("positions must be numbers; give dates as times=")
        return _at_positions(buckets, positions, nanos)
    if nanos is None:
        raise ValueError("give positions or times")
    if not buckets:
        return np.full(nanos.shape, np.nan)
    spans = bucket_times(buckets)
    if spans is None:
        raise ValueError("this summary was made without times; give positions")
    if (spans[1:, 0] < spans[:-1, 0]).any():
        raise ValueError("these buckets are not in the order of their times; give those of one summary name and key")
    at = (np.searchsorted(spans[:, 0], nanos, side="right") - 1).clip(0)
    seconds = _seconds(spans[at, 0], nanos.clip(spans[at, 0], spans[at, 1]))
    return np.where((nanos >= spans[0, 0]) & (nanos <= spans[-1, 1]), _along(buckets, at, seconds), np.nan)


def _listed(given: Buckets) -> Sequence[Result]:
    found = given.result if isinstance(given, Summary) else given
    if isinstance(found, dict):
        result = found.get("result", found)
        if "buckets" in result or result.keys() >= {"first", "last", "value"}:
            return list(result.get("buckets", [result]))
        raise ValueError(f"expected a histogram or segments, not a result with {', '.join(result) or 'no fields'}")
    if isinstance(found, str | bytes) or not np.iterable(found):
        raise ValueError(f"expected a summary, or a line of output parsed from JSON, not {type(found).__name__}")
    return [bucket for item in found for bucket in _listed(item)]


def _field(buckets: Sequence[Result], name: str) -> NDArray[Any]:
    return np.array([bucket.get(name, 0) for bucket in buckets])


def _along(buckets: Sequence[Result], at: NDArray[Any], run: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(_field(buckets, "value")[at] + _field(buckets, "slope")[at] * run, np.float64)


def _at_positions(
    buckets: Sequence[Result], positions: NDArray[Any], times: NDArray[np.int64] | None
) -> NDArray[np.float64]:
    if not buckets:
        return np.full(positions.shape, np.nan)
    firsts = _field(buckets, "first")
    if (firsts[1:] < firsts[:-1]).any():
        raise ValueError("positions begin again in each window, key and part; give the buckets of one, or ask by times")
    at = (np.searchsorted(firsts, positions, side="right") - 1).clip(0)
    held = (positions >= firsts[at]) & (positions <= _field(buckets, "last")[at])
    run = positions - firsts[at]
    if _field(buckets, "slope").any() and (spans := bucket_times(buckets)) is not None:
        if times is None:
            raise ValueError("these segments rise per second; give times")
        run = _seconds(spans[at, 0], times)
    return np.where(held, _along(buckets, at, np.where(held, run, 0)), np.nan)


def _seconds(start: NDArray[np.int64], end: NDArray[np.int64]) -> NDArray[np.float64]:
    """Three centuries of nanoseconds overflow int64, so the difference is taken without a sign."""
    apart = np.subtract(np.maximum(start, end), np.minimum(start, end)).view(np.uint64) / SECOND
    return np.where(end < start, -apart, apart)
