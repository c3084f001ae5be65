"""Bounds on the original records in parts of blocks. Each block is unpacked once, into memory that the next reuses."""

import numpy as np

from streamkit.api import kernel
from streamkit_archive.codec.native import Floats, Integers, lean
from streamkit_archive.codec.unpacking import Packed, unpack_block

_COUNT, _ABOVE, _MIN_TIME, _MAX_TIME = 0, 2, 4, 5
"""The rows of `integers`. A figure's upper bounds follow its lower bounds."""
_MIN, _MAX, _MEAN = 0, 2, 4
"""The rows of `floats`."""


@lean
def _first_at(times: Integers, time: int) -> int:
    low, high = 0, len(times)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if times[middle] < time else (low, middle)
    return low


@lean
def _widened(value: float, error: float) -> tuple[float, float]:
    if not error:
        return value, value
    return np.nextafter(value - error, -np.inf), np.nextafter(value + error, np.inf)


@lean
def _measure_part(
    times: Integers, values: Floats, figures: Floats, whole: bool, level: float, integers: Integers, floats: Floats
) -> None:
    """`integers` and `floats` come with the figures of the whole block, and get those of these records."""
    low, high, error = figures[0], figures[1], figures[2]
    surely_above, surely_not = _widened(level, error)[::-1]
    lowest = highest = sure = possible = 0
    least = most = values[0]
    share, drift = 1 / len(values), 0.0  # The drift adds up halves, whose differences cannot overflow.
    for i in range(len(values)):
        value = values[i]
        if value < least:
            least, lowest = value, i
        if value > most:
            most, highest = value, i
        drift += (value / 2 - values[0] / 2) * share
        sure += value > surely_above
        possible += value > surely_not
    integers[_COUNT] = integers[_COUNT + 1] = len(values)
    integers[_ABOVE], integers[_ABOVE + 1] = sure, possible
    if not (whole and floats[_MEAN] == floats[_MEAN]):
        rounding = (most / 2 - least / 2) * 2.0**-50 * len(values) + max(-least, most) * 2.0**-50 + 2.0**-1050
        lower, upper = _widened(values[0] + drift + drift, error + (rounding if least < most else 0.0))
        floats[_MEAN], floats[_MEAN + 1] = max(lower, low), min(upper, high)
    if not times[0] <= integers[_MIN_TIME] <= times[-1]:
        lower, upper = _widened(least, error)
        floats[_MIN], floats[_MIN + 1], integers[_MIN_TIME] = max(lower, low), min(upper, high), times[lowest]
    if not times[0] <= integers[_MAX_TIME] <= times[-1]:
        lower, upper = _widened(most, error)
        floats[_MAX], floats[_MAX + 1], integers[_MAX_TIME] = max(lower, low), min(upper, high), times[highest]


@kernel
def measure(
    packed: Packed,
    first: int,
    last: int,
    offsets: Integers,
    spans: Integers,
    edges: Integers,
    level: float,
    integers: Integers,
    floats: Floats,
) -> int:
    """Answers the spans of the blocks from `first` up to `last`. Returns the first block that is damaged, or -1.

    Block `b` has the spans `spans[offsets[b]:offsets[b + 1]]`. A span is a column of `edges`, `integers` and `floats`.
    """
    room = 0
    for block in range(first, last):
        room = max(room, packed.counts[block])
    all_times, all_values = np.empty(room, np.int64), np.empty(room)
    for block in range(first, last):
        count = packed.counts[block]
        times, values = all_times[:count], all_values[:count]
        if not unpack_block(packed, block, times, values):
            return block
        for span in spans[offsets[block] : offsets[block + 1]]:
            start, stop = _first_at(times, edges[0, span]), _first_at(times, edges[1, span])
            if start < stop:
                part = times[start:stop], values[start:stop], packed.figures[block]
                _measure_part(*part, stop - start == count, level, integers[:, span], floats[:, span])
            else:
                integers[_COUNT, span] = integers[_COUNT + 1, span] = 0
    return -1
