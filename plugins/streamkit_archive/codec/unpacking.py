"""Unpacks many blocks in one call.

Nothing here trusts the bytes. Memory follows the count that the caller has checked, each record takes a bounded
number of steps, and every index that is read is checked before it is used.
"""

from typing import Annotated, NamedTuple

import numpy as np

from streamkit.api import kernel
from streamkit_archive.codec.frame import is_intact
from streamkit_archive.codec.native import Bytes, Floats, Integers, Matrix, inner, lean, linked
from streamkit_archive.codec.range_coder import code_below, new_coder, position
from streamkit_archive.codec.times import code_times
from streamkit_archive.codec.values import (
    EXACT,
    GRID,
    METHODS,
    TABLE,
    code_exact,
    code_grid,
    code_indexes,
    code_lines,
    code_table,
    grid_step,
)


class Packed(NamedTuple):
    """Blocks in flat arrays."""

    counts: Integers
    ends: Annotated[Integers, Matrix]
    """The first and the last time of each block."""
    figures: Annotated[Floats, Matrix]
    """The min, max and error of each block."""
    time_offsets: Integers
    times: Bytes
    value_offsets: Integers
    values: Bytes


@inner
def _unpack_times(data: Bytes, times: Integers) -> bool:
    if not is_intact(data, len(times), np.empty(0)):
        return False
    coder, first = new_coder(data[1:-4], 1), times[0]
    code_times(coder, times, 0)
    steps_back = 0
    for i in range(len(times) - 1):
        steps_back += times[i + 1] < times[i]
    return bool(times[0] == first and not steps_back and position(coder) >= len(coder.data))


@inner
def _unpack_values(data: Bytes, figures: Floats, values: Floats) -> bool:
    count, low, high, error = len(values), figures[0], figures[1], figures[2]
    if not (is_intact(data, count, figures) and -np.inf < low <= high < np.inf and 0 <= error < np.inf):
        return False
    coder, step = new_coder(data[1:-4], 1), grid_step(low, high, error)
    method, scratch, valid = code_below(coder, METHODS, 0), np.empty(count, np.int64), True
    if method == EXACT:
        code_exact(coder, values, 0.0, 0)
    elif method == TABLE:
        table = np.empty(count)
        size = code_table(coder, table, 0, 0.0, 0)
        code_indexes(coder, scratch, 0)
        for i in range(count):
            if not 0 <= scratch[i] < size:
                return False
            values[i] = table[scratch[i]]
    elif method == GRID:
        code_grid(coder, values, low, step, 0, scratch, 0)
    else:
        valid = code_lines(coder, values, low, step, scratch, scratch)
    if method >= GRID:
        _clip(values, low, high)
        values[code_below(coder, count, 0)] = low
        values[code_below(coder, count, 0)] = high
    outside = 0
    for value in values:
        outside += not (low <= value) & (value <= high)
    return bool(valid and not outside and position(coder) >= len(coder.data))


@lean
def _clip(values: Floats, low: float, high: float) -> None:
    for i in range(len(values)):
        values[i] = low if values[i] < low else high if values[i] > high else values[i]


@linked
def unpack_block(packed: Packed, block: int, times: Integers, values: Floats) -> bool:
    """Fills arrays of the block's length, and returns whether the block is intact."""
    times[0] = packed.ends[block, 0]
    own_times = packed.times[packed.time_offsets[block] : packed.time_offsets[block + 1]]
    own_values = packed.values[packed.value_offsets[block] : packed.value_offsets[block + 1]]
    if not _unpack_times(own_times, times) or times[-1] != packed.ends[block, 1]:
        return False
    return _unpack_values(own_values, packed.figures[block], values)


@kernel
def unpack(packed: Packed, first: int, last: int, times: Integers, values: Floats) -> int:
    """Puts the records of the blocks from `first` up to `last` end to end. Returns the first damaged one, or -1."""
    start = 0
    for block in range(first, last):
        stop = start + packed.counts[block]
        if not unpack_block(packed, block, times[start:stop], values[start:stop]):
            return block
        start = stop
    return -1
