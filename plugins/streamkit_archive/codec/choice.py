"""Chooses how to code a block's values: it tries the methods that may win, and keeps the shortest."""

import numpy as np

from streamkit_archive.codec.deviations import LONG
from streamkit_archive.codec.fitting import rough_log2
from streamkit_archive.codec.integers import MOST_SYMBOL_BITS
from streamkit_archive.codec.knots import LEVELS, find_knots
from streamkit_archive.codec.native import (
    Bytes,
    Floats,
    Integers,
    bit_length,
    bits_of,
    float_of,
    inner,
    int64,
    lean,
    sort,
)
from streamkit_archive.codec.range_coder import Coder, code_below, finish, new_coder
from streamkit_archive.codec.values import (
    DEVIATIONS,
    EXACT,
    GRID,
    LINES,
    METHODS,
    PHASES,
    POWERS,
    SYMBOLS,
    TABLE,
    code_exact,
    code_grid,
    code_indexes,
    code_lines,
    code_table,
    grid_step,
    ordered_bits,
    scaled,
    unscaled_bits,
)

_PROBE = 512
"""So many values are packed without loss to see whether that may beat a lossy method."""
_FAILED = 1 << 40


@lean
def _keep_shorter(trial: Bytes, found: int, best: Bytes, length: int) -> int:
    if found >= length or found > len(trial):
        return length
    for i in range(found):
        best[i] = trial[i]
    return found


@inner
def _begin(target: Bytes, method: int) -> Coder:
    coder = new_coder(target, 0)
    code_below(coder, METHODS, method)
    return coder


@inner
def _symbols_may_win(indexes: Integers, length: int) -> bool:
    """Whether the indexes are small, and their frequencies alone make them nearly as short as `length` bytes."""
    largest = 0
    for index in indexes:
        largest |= index
    if largest >> MOST_SYMBOL_BITS:
        return False
    counts = np.empty(largest + 1, np.int64)
    for i in range(len(counts)):
        counts[i] = 0
    for index in indexes:
        counts[index] += 1
    bits = 0.0
    for count in counts:
        bits += count * rough_log2(len(indexes) / count) + 8 if count else 0.0
    return bits < 10 * length


@lean
def _slot(slots: Integers, distinct: Integers, key: int) -> int:
    """The place of a key in an open-addressing hash table, or the free place where it belongs."""
    slot = (key ^ key >> 32) * 0x5851F42D4C957F2D >> 40 & len(slots) - 1
    while slots[slot] >= 0 and distinct[slots[slot]] != key:
        slot = slot + 1 & len(slots) - 1
    return slot


@inner
def _tabulate(values: Floats, most: int, table: Floats, ranks: Integers) -> int:
    """Fills in the sorted distinct values and each value's rank. Returns their number, or 0 if it exceeds `most`."""
    count, size = len(values), 0
    slots, distinct = np.empty(2 << bit_length(most), np.int64), np.empty(count, np.int64)
    for slot in range(len(slots)):
        slots[slot] = -1
    for i in range(count):
        key = ordered_bits(bits_of(values[i]))
        slot = _slot(slots, distinct, key)
        if slots[slot] < 0:
            if size == most:
                return 0
            slots[slot], distinct[size], size = size, key, size + 1
        ranks[i] = slots[slot]
    keys, renumbered = np.empty(size, np.int64), np.empty(size, np.int64)
    for i in range(size):
        keys[i] = distinct[i]
    sort(keys)
    for rank in range(size):
        table[rank], renumbered[slots[_slot(slots, distinct, keys[rank])]] = float_of(ordered_bits(keys[rank])), rank
    for i in range(count):
        ranks[i] = renumbered[ranks[i]]
    return size


@lean
def _best_scale(values: Floats, single: int) -> float:
    """The best of the powers of ten, a power of two that keeps all bits, and one over the smallest move."""
    largest, move = 0.0, np.inf
    for i in range(len(values)):
        largest = max(largest, abs(values[i]))
        if i and values[i] != values[i - 1]:
            move = min(move, abs(values[i] - values[i - 1]))
    best, least = 1.0, np.inf
    for choice in range(len(POWERS) + 2):
        if choice < len(POWERS):
            scale = POWERS[choice]
        elif choice == len(POWERS):
            scale = float_of(min(2046 + (23 if single else 52) - (bits_of(largest) >> 52), 2046) << 52)
        else:
            scale = np.rint(largest / move) / largest
        if not 0 < scale < np.inf or rough_log2(scale) >= least:
            continue
        bits = seen = 0.0
        for at in range(0, len(values), len(values) // 48 | 1):
            correction = bits_of(values[at]) - unscaled_bits(scaled(values[at], scale), scale, single) >> 29 * single
            bits, seen = bits + (1.1 * bit_length(abs(correction)) + 1 if correction else 0.0), seen + 1
        cost = rough_log2(scale) + bits / seen + (choice >= len(POWERS)) * 80 / len(values)
        if cost < least:
            best, least = scale, cost
    return best


@inner
def _pack_exact(values: Floats, best: Bytes, trial: Bytes) -> int:
    count, single = len(values), 1
    for value in values:
        single &= np.float32(value) == value
    scale, length = _best_scale(values, single), _FAILED
    table, ranks = np.empty(count), np.empty(count, np.int64)
    size = _tabulate(values, count // 2, table, ranks)
    for as_symbols in range(2 if size > 1 else 0):
        if not as_symbols or _symbols_may_win(ranks, length):
            coder = _begin(trial, TABLE)
            code_table(coder, table, size, scale, single)
            code_indexes(coder, ranks, as_symbols)
            length = _keep_shorter(trial, finish(coder), best, length)
    for attempt in range(2):
        # The second attempt codes the bits themselves, for values of every magnitude, which no scale suits.
        if not attempt or length > 7 * count:
            coder = _begin(trial, EXACT)
            code_exact(coder, values, 0.0 if attempt else scale, single)
            length = _keep_shorter(trial, finish(coder), best, length)
    return int64(length)


@lean
def _within(values: Floats, fitted: Floats, error: float) -> bool:
    """Whether every value is within the error. A rounded difference that is below it proves the true one is no more."""
    misses = 0
    for i in range(len(values)):
        misses += not abs(values[i] - fitted[i]) < error
    return misses == 0


@inner
def _best_phase(heights: Floats) -> int:
    """The phase of the grid whose borders the fewest small moves cross."""
    changes = np.empty(PHASES, np.int64)
    for i in range(PHASES):
        changes[i] = 0
    for at in range(1, len(heights), len(heights) // 2048 | 1):
        one, other = int64(heights[at - 1] * (PHASES / LEVELS)), int64(heights[at] * (PHASES / LEVELS))
        changes[min(one, other) + 1 & PHASES - 1] += 1
        changes[max(one, other) + 1 & PHASES - 1] -= 1
    best = crossings = fewest = 0
    for border in range(1, PHASES):
        crossings += changes[border]
        if crossings < fewest:
            best, fewest = border, crossings
    return -best & PHASES - 1


@inner
def _pack_lossy(values: Floats, lowest: int, highest: int, error: float, best: Bytes, trial: Bytes) -> int:
    count, low, high = len(values), values[lowest], values[highest]
    step, length = grid_step(low, high, error), _FAILED
    heights, fitted = np.empty(count), np.empty(count)
    for i in range(count):
        heights[i] = (values[i] - low) * (LEVELS / step)
    phase, cells = _best_phase(heights), np.empty(count, np.int64)
    for i in range(count):
        cells[i] = int64(heights[i] * (1 / LEVELS) + phase / PHASES)
    for attempt in range(4):
        coder = _begin(trial, GRID if attempt <= DEVIATIONS else LINES)
        if attempt <= DEVIATIONS:
            if attempt == SYMBOLS and not _symbols_may_win(cells, length):
                continue
            if attempt == DEVIATIONS and (count < LONG or 8 * length < count):
                continue
            code_grid(coder, fitted, low, step, phase, cells, attempt)
        else:
            positions = np.empty(count, np.int64)
            if 8 * length > 2.5 * count + 64 or not find_knots(heights, 10.0 * length, positions, cells):
                break
            code_lines(coder, fitted, low, step, positions, cells)
        code_below(coder, count, lowest)
        code_below(coder, count, highest)
        if _within(values, fitted, error):
            # The quick code may be 2% longer than the others, but by no more than a sixteenth of a bit for each value.
            found, most = finish(coder), length + (attempt == DEVIATIONS) * min(length // 50, count // 128)
            if _keep_shorter(trial, found, best, most) < most:
                length = found
    return int64(length)


@inner
def pack_values(values: Floats, lowest: int, highest: int, error: float, best: Bytes) -> int:
    """Writes the values, whose extremes are at the given places, into `best`. Returns the length, negative if lossy."""
    count, low, high = len(values), values[lowest], values[highest]
    step, trial, exact = grid_step(low, high, error), np.empty(len(best), np.uint8), np.empty(len(best), np.uint8)
    length = _FAILED
    if 2.0**-1000 < error < step < 2.0**1000 and 0 < high - low < step * 2.0**46:
        length = _pack_lossy(values, lowest, highest, error, best, trial)
        # Exact values can be shorter if they take few more levels than the grid has, or if a sample of them nearly is.
        levels = min(int64((high - low) / step * 4), count // 2)
        if count > _PROBE and not _tabulate(values, levels, np.empty(count), np.empty(count, np.int64)):
            sample = values[(count - _PROBE) // 2 :][:_PROBE]
            if _pack_exact(sample, exact, trial) > 1.25 * length * _PROBE / count + 32:
                return -length
    found = _pack_exact(values, exact, trial)
    return _keep_shorter(exact, found, best, length + 1) if found <= length else -length
