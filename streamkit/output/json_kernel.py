"""Kernels that put JSON together from pieces, and that write times exactly as `format_times` would."""

import numpy as np
from numpy.typing import NDArray

from streamkit.api.compiled import kernel

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]
Integers = NDArray[np.int64]

OVERRUN = 16
"""Text is copied this many bytes at a time, so each buffer needs as many to spare at its end."""
LONGEST_TIME = 33
"""The bytes of a quoted time with nanoseconds, and of the line break after it."""

_LINE_BREAK, _QUOTE, _MINUS, _COLON, _POINT, _ZERO, _T, _Z = b'\n"-:.0TZ'


@kernel
def write_lists(
    text: Words, source: Words, labels: Integers, values: Integers, absent: NDArray[np.bool_], sizes: Integers
) -> Integers:
    """Writes a list of `sizes[i]` items for each `i`, and returns the offsets between the lists.

    `text` and `source` have a word at every byte. The value of column `c` in item `j` begins at `values[c, j]` in
    `source`, and ends one byte before the next. It is left out if `absent[c, j]`, and otherwise follows label `c`.
    `labels` are the offsets between the labels. The last four end an item, part two items, and open and close a list.
    """
    ends, columns = np.zeros(len(sizes) + 1, np.int64), len(values)
    at = first = 0
    for index in range(len(sizes)):
        at = _copy(text, at, source, labels[columns + 2], labels[columns + 3])
        for item in range(first, first + sizes[index]):
            for column in range(columns):
                if not absent[column, item]:
                    at = _copy(text, at, source, labels[column], labels[column + 1])
                    at = _copy(text, at, source, values[column, item], values[column, item + 1] - 1)
            is_followed = item + 1 < first + sizes[index]
            at = _copy(text, at, source, labels[columns], labels[columns + 1 + is_followed])
        at = ends[index + 1] = _copy(text, at, source, labels[columns + 3], labels[columns + 4])
        first += sizes[index]
    return ends


@kernel(_nrt=False, forceinline=True)
def _copy(text: Words, at: int, source: Words, start: int, stop: int) -> int:
    while True:
        # An unsigned index spares numba its check for a negative one.
        text[np.uint64(at)], text[np.uint64(at + 8)] = source[np.uint64(start)], source[np.uint64(start + 8)]
        if stop - start <= OVERRUN:
            return at + stop - start
        at, start = at + OVERRUN, start + OVERRUN


@kernel
def write_times(text: Bytes, times: Integers) -> int:
    """Writes each time on a line, and returns the length of all."""
    at = 0
    for time in times:
        at = _byte(text, _time(text, at, time), _LINE_BREAK)
    return at


@kernel
def _byte(text: Bytes, at: int, byte: int) -> int:
    text[np.uint64(at)] = byte
    return at + 1


@kernel
def _digits(text: Bytes, at: int, value: int, width: int) -> int:
    left = np.uint64(value)
    for index in range(at + width - 1, at - 1, -1):
        text[np.uint64(index)] = np.uint64(_ZERO) + left % np.uint64(10)
        left //= np.uint64(10)
    return at + width


@kernel
def _time(text: Bytes, at: int, nanoseconds: int) -> int:
    seconds, fraction = nanoseconds // 10**9, nanoseconds % 10**9
    days, second = seconds // 86_400, seconds % 86_400
    # Years are counted from 1 March 1600, so that a leap day ends its year, and 400 of them are 146,097 days.
    quarters = 4 * (days + 135_080) + 3
    century, quarters = quarters // 146_097, quarters % 146_097 | 3
    year, day_of_year = 1600 + 100 * century + quarters // 1461, quarters % 1461 // 4
    month = (5 * day_of_year + 2) // 153
    day = day_of_year - (153 * month + 2) // 5 + 1
    at = _digits(text, _byte(text, at, _QUOTE), year + (month >= 10), 4)
    at = _digits(text, _byte(text, at, _MINUS), (month + 2) % 12 + 1, 2)
    at = _digits(text, _byte(text, at, _MINUS), day, 2)
    at = _digits(text, _byte(text, at, _T), second // 3600, 2)
    at = _digits(text, _byte(text, at, _COLON), second // 60 % 60, 2)
    at = _digits(text, _byte(text, at, _COLON), second % 60, 2)
    if fraction:
        width = 9
        while fraction % 1000 == 0:
            fraction, width = fraction // 1000, width - 3
        at = _digits(text, _byte(text, at, _POINT), fraction, width)
    return _byte(text, _byte(text, at, _Z), _QUOTE)
