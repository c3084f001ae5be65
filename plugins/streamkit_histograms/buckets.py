"""Buckets as they are written, and as they are read back for merging."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, Result, Summary, format_times, parse_times


def bucket_columns(*numbers: str) -> dict[str, Cell]:
    """The `flat_columns` of buckets that have these numeric fields."""
    fields: dict[str, Cell] = dict.fromkeys(numbers, "number")
    return {"first": "integer", "last": "integer", **fields, "first_time": "time", "last_time": "time"}


def add_times(buckets: list[Result], times: NDArray[np.int64] | None) -> list[Result]:
    """Gives the buckets `first_time` and `last_time`, from an array with one such pair for each."""
    if times is not None:
        texts = iter(format_times(times.ravel()))
        for bucket in buckets:
            bucket["first_time"] = next(texts)
            bucket["last_time"] = next(texts)
    return buckets


def bucket_times(buckets: Sequence[Result]) -> NDArray[np.int64] | None:
    """The inverse of `add_times`."""
    if not buckets or not all(bucket.get("first_time") for bucket in buckets):
        return None
    return parse_times([bucket[end] for bucket in buckets for end in ("first_time", "last_time")]).reshape(-1, 2)


def histogram_span(result: Result) -> tuple[int, int] | None:
    """The `time_span` of a histogram."""
    times = bucket_times(result["buckets"])
    return None if times is None else (times.item(0), times.item(-1))


def rising_times(buckets: Sequence[Result]) -> NDArray[np.int64] | None:
    """`bucket_times`, or `None` if they step back, as those of a live key's parts may: no run of them has a span."""
    times = bucket_times(buckets)
    return None if times is None or (times[1:, 0] < times[:-1, 1]).any() else times


def chained(parts: Sequence[Summary]) -> list[Result]:
    """The buckets of consecutive histograms, with positions that run on across them."""
    buckets, offset = [], 0
    for part in parts:
        own = part.result["buckets"]
        starts = [0] + [b["last"] + 1 for b in own]
        if starts != [b["first"] for b in own] + [part.count] or any(b["last"] < b["first"] for b in own):
            raise ValueError("the buckets do not cover each position once")
        buckets += [b | {"first": b["first"] + offset, "last": b["last"] + offset} for b in own]
        offset += part.count
    return buckets
