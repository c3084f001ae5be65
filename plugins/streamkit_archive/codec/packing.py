"""Packs many blocks in one call."""

import numpy as np

from streamkit.api import kernel
from streamkit_archive.codec.choice import pack_values
from streamkit_archive.codec.frame import FRAME, seal
from streamkit_archive.codec.native import Bytes, Floats, Integers, inner, int64, lean, median
from streamkit_archive.codec.noise import noise_of
from streamkit_archive.codec.range_coder import finish, new_coder
from streamkit_archive.codec.times import code_times

MIN, MAX, ERROR, SUM = range(4)
"""The columns of `figures`."""
LOWEST, HIGHEST, TIMES_END, VALUES_END = range(4)
"""The columns of `marks`: where the extremes are among all records, and where a block's bytes end."""


@kernel
def pack(
    times: Integers, values: Floats, offsets: Integers, rule: Floats, figures: Floats, marks: Integers
) -> tuple[Bytes, Bytes]:
    """Packs the records between each two offsets as a block, and returns the bytes of all times and of all values.

    The tolerance is `rule[0]`, or else `rule[1]` times the block's range, or else `rule[2]` times its noise.
    """
    packed_times, packed_values = np.empty(256, np.uint8), np.empty(256, np.uint8)
    times_end = values_end = 0
    for block in range(len(offsets) - 1):
        start, stop, row = offsets[block], offsets[block + 1], figures[block]
        own, room = values[start:stop], 32 * (stop - start) + 256
        lowest, highest = _measure(own, row)
        noise = noise_of(own) if rule[2] else 0.0
        spread = rule[1] * row[MAX] - rule[1] * row[MIN]
        row[ERROR] = rule[0] if rule[0] else _three_digits(max(spread, rule[2] * noise))

        packed_values = _with_room(packed_values, values_end, room + FRAME)
        length = pack_values(own, lowest, highest, row[ERROR], packed_values[values_end + 1 :][:room])
        row[ERROR] = row[ERROR] if length < 0 else 0.0
        values_end += seal(packed_values[values_end:][: room + FRAME], abs(length), stop - start, row[:SUM])

        packed_times = _with_room(packed_times, times_end, room + FRAME)
        coder = new_coder(packed_times[times_end + 1 :][:room], 0)
        code_times(coder, times[start:stop], _period(times[start:stop]))
        length = finish(coder)
        times_end += seal(packed_times[times_end:][: room + FRAME], length, stop - start, row[:0])
        marks[block, LOWEST], marks[block, HIGHEST] = start + lowest, start + highest
        marks[block, TIMES_END], marks[block, VALUES_END] = times_end, values_end
    return packed_times[:times_end], packed_values[:values_end]


@inner
def _with_room(buffer: Bytes, used: int, room: int) -> Bytes:
    if used + room <= len(buffer):
        return buffer
    larger = np.empty(2 * used + room, np.uint8)
    for i in range(used):
        larger[i] = buffer[i]
    return larger


@lean
def _measure(values: Floats, figures: Floats) -> tuple[int, int]:
    """Fills in the extremes and the compensated sum, and returns where the extremes first occur."""
    lowest = highest = 0
    low = high = values[0]
    total = lost = 0.0
    for i in range(len(values)):
        value = values[i]
        if value < low:
            low, lowest = value, i
        if value > high:
            high, highest = value, i
        larger = total + value
        taken = larger - total
        total, lost = larger, lost + ((total - (larger - taken)) + (value - taken))
    figures[MIN], figures[MAX], figures[SUM] = low, high, total + lost
    return lowest, highest


@lean
def _three_digits(tolerance: float) -> float:
    """Rounds down to three decimal digits, which read well and take little room in a table."""
    if not 1e-19 < tolerance < 1e22:
        return min(tolerance, 2.0**999)
    up = down = 1.0
    while tolerance * up < 100:
        up *= 10
    while tolerance / down >= 1000:
        down *= 10
    return float(min(np.floor(tolerance * up / down) * down / up, tolerance))


@inner
def _period(times: Integers) -> int:
    """The usual time from one record to the next: the median, or the mean where jitter explains the difference."""
    count = len(times) - 1
    if count < 1:
        return 0
    stride = count // 127 | 1
    gaps = np.empty((count - 1) // stride + 1, np.int64)
    for i in range(len(gaps)):
        gaps[i] = times[i * stride + 1] - times[i * stride]
    usual = median(gaps)
    for i in range(len(gaps)):
        gaps[i] = abs(gaps[i] - usual)
    mean = (times[count] - times[0] + count // 2) // count
    return int64(mean if abs(mean - usual) < median(gaps) else usual)
