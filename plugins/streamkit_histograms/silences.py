"""Long silences within buckets, so that a dead sensor does not look like a steady one.

A bucket that spans some names the longest: `silence_start` and `silence_end` are the times of the records on its two
sides, and `before_silence` is the number of the bucket's records that came before it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, Result, format_times, parse_times

Integers = NDArray[np.int64]

SILENCE_COLUMNS: dict[str, Cell] = {"silence_start": "time", "silence_end": "time", "before_silence": "integer"}
_KEPT = 64

Gaps = Integers
"""What a stream remembers of its gaps. Row 0 has the number of records seen, and their first and last time. The other
rows are the longest gaps, each as the position of the record after it and the times on its two sides."""


def with_gaps_of(gaps: Gaps | None, first: int, times: Integers | None) -> Gaps | None:
    """`gaps` after the records from the position `first` on. It changes the array, or makes the first."""
    if times is None:
        return gaps
    from streamkit_histograms.silence_kernels import keep_longest

    if gaps is None:
        gaps = np.zeros((1 + _KEPT, 3), np.int64)
        gaps[0, 1:] = times[0]
    times = np.require(times, requirements=["C", "W"])
    keep_longest(gaps[1:], first, gaps[0, 2:], times[:1])
    keep_longest(gaps[1:], first + 1, times[:-1], times[1:])
    gaps[0, 0], gaps[0, 2] = gaps[0, 0] + len(times), times[-1]
    return gaps


def joined_gaps(gaps: Gaps | None, first: int, later: Gaps | None) -> Gaps | None:
    """The gaps of two streams, of which the later begins at the position `first`."""
    if later is None:
        return gaps
    from streamkit_histograms.silence_kernels import keep_longest

    joined = with_gaps_of(gaps, first, later[0, 1:2])
    assert joined is not None
    for gap in later[1:]:
        keep_longest(joined[1:], first + int(gap[0]), gap[1:2], gap[2:])
    joined[0, 0], joined[0, 2] = joined[0, 0] + later[0, 0] - 1, later[0, 2]
    return joined


def gaps_between(buckets: Sequence[Result], times: Integers | None) -> Gaps | None:
    """The gaps that are known of consecutive written buckets with these first and last times."""
    if times is None:
        return None
    found = np.column_stack([[bucket["first"] for bucket in buckets[1:]], times[:-1, 1], times[1:, 0]]).tolist()
    for bucket in buckets:
        if bucket.get("silence_start"):
            sides = parse_times([bucket["silence_start"], bucket["silence_end"]]).tolist()
            found.append([bucket["first"] + bucket["before_silence"], *sides])
    found.sort(key=lambda gap: (gap[1] - gap[2], gap[0]))
    return np.array([[buckets[-1]["last"] + 1, times[0, 0], times[-1, 1]], *found], np.int64)


def add_silences(buckets: list[Result], gaps: Gaps | None) -> None:
    """Gives each bucket the longest of the gaps within it that is a silence."""
    if gaps is None or len(gaps) < 2:
        return
    from streamkit_histograms.silence_kernels import is_silence, length

    (count, *ends), *longest_first = gaps.tolist()
    firsts, longest, span = [bucket["first"] for bucket in buckets], length(*longest_first[0][1:]), length(*ends)
    for position, start, end in longest_first:
        if not is_silence(length(start, end), longest, span, count):
            break
        bucket = buckets[bisect_right(firsts, position) - 1]
        if position > bucket["first"] and "silence_start" not in bucket:
            mark(bucket, position - bucket["first"], start, end)


def add_all_silences(buckets: list[Result], times: Integers | None) -> None:
    """Gives each bucket its longest silence, where the times of all records are at hand."""
    if times is not None:
        lasts = np.array([bucket["last"] for bucket in buckets])
        found = _found(times, np.array([0, len(times)]), np.array([0, len(lasts)]), lasts)
        for index in found[:, 0].nonzero()[0].tolist():
            mark(buckets[index], *found[index].tolist())


def silence_columns(times: Integers, offsets: Integers, buckets: Integers, lasts: Integers) -> dict[str, NDArray[Any]]:
    """`add_all_silences` for many series, as masked columns of a `Summaries`. There are none if no bucket is silent."""
    found = _found(times, offsets, buckets, lasts)
    if (absent := found[:, 0] == 0).all():
        return {}
    columns = found[:, 1].view("M8[ns]"), found[:, 2].view("M8[ns]"), found[:, 0]
    return {
        name: np.ma.array(column.copy(), mask=absent) for name, column in zip(SILENCE_COLUMNS, columns, strict=True)
    }


def mark(bucket: Result, before: int, start: int, end: int) -> None:
    """Names in `bucket` the silence from `start` to `end`, which follows `before` of its records."""
    bucket["silence_start"], bucket["silence_end"] = format_times([start, end])
    bucket["before_silence"] = before


def _found(times: Integers, offsets: Integers, buckets: Integers, lasts: Integers) -> Integers:
    from streamkit_histograms.silence_kernels import find_silences

    found = np.zeros((len(lasts), 3), np.int64)
    times, offsets, buckets, lasts = (np.require(a, np.int64, ["C", "W"]) for a in (times, offsets, buckets, lasts))
    find_silences(times, offsets, buckets, lasts, found)
    return found
