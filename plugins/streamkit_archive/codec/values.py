"""The codes for a block's values. A lossy code leaves in `values` what a reader gets, also when it writes."""

import numpy as np

from streamkit_archive.codec.deviations import LONG, code_deviations
from streamkit_archive.codec.integers import code_integers, code_symbols
from streamkit_archive.codec.knots import LEVELS
from streamkit_archive.codec.native import (
    Floats,
    Integers,
    bit_length,
    bits_of,
    float_of,
    inlined,
    int64,
    lean,
    linked,
)
from streamkit_archive.codec.range_coder import (
    NUMBER,
    Coder,
    code_below,
    code_bit,
    code_number,
    code_setting,
    code_signed,
    code_signed_setting,
    new_contexts,
    reading,
)

EXACT, TABLE, GRID, LINES = range(4)
"""The methods. The first two are lossless."""
SEQUENCE, SYMBOLS, DEVIATIONS = range(3)
"""The codes for indexes."""
METHODS, PHASES = 4, 16
POWERS = np.array([float(10**digits) for digits in range(23)])
"""The powers of ten that a double holds exactly."""
_GAPS = 10
_MAGNITUDE = (1 << 63) - 1


@inlined
def grid_step(low: float, high: float, error: float) -> float:
    """Twice the error, less a margin for every rounding on the way to a value and back."""
    return 2 * (error * (1 - 2.0**-30) - max(abs(low), abs(high)) * 2.0**-48)


@inlined
def ordered_bits(bits: int) -> int:
    """Turns a double's bits into an integer that sorts as the double does, and back."""
    return bits ^ (bits >> 63 & _MAGNITUDE)


@inlined
def scaled(value: float, scale: float) -> int:
    """The nearest multiple of one over `scale`, or 0 if that is too large."""
    product = np.rint(value * scale)
    return int64(product) if abs(product) < 2.0**61 else 0


@inlined
def unscaled_bits(whole: int, scale: float, single: int) -> int:
    value = whole / scale
    return bits_of(np.float64(np.float32(value)) if single else value)


@linked
def code_exact(coder: Coder, values: Floats, scale: float, single: int) -> None:
    """Codes values as whole multiples of one over `scale`, each corrected by some units in the last place.

    `single` says that all values are float32. With a `scale` of 0 the integers are the values' own bits.
    """
    count, digits = len(values), 0
    while digits < len(POWERS) and POWERS[digits] != scale:
        digits += 1
    digits = code_setting(coder, digits)
    scale = POWERS[digits] if 0 <= digits < len(POWERS) else float_of(code_setting(coder, bits_of(scale)))
    wholes = np.empty(count, np.int64)
    for i in range(0 if reading(coder) else count):
        wholes[i] = scaled(values[i], scale) if scale else ordered_bits(bits_of(values[i]))
    code_integers(coder, wholes)
    if not scale:
        for i in range(count if reading(coder) else 0):
            values[i] = float_of(ordered_bits(wholes[i]))
        return

    single, corrected, longest = code_below(coder, 2, single), 0, 0
    for i in range(count):
        longest |= abs(wholes[i])
        if not reading(coder) and bits_of(values[i]) != unscaled_bits(wholes[i], scale, single):
            corrected = 1
    corrected = code_below(coder, 2, corrected)
    contexts, shift = new_contexts(NUMBER * _GAPS * corrected), 29 * single
    for i in range(count):
        bits = unscaled_bits(wholes[i], scale, single)
        if corrected:
            # A smaller multiple has finer last places, and so a larger correction.
            gap = min(bit_length(longest) - bit_length(abs(wholes[i])), _GAPS - 1)
            bits += code_signed(coder, contexts, gap * NUMBER, bits_of(values[i]) - bits >> shift) << shift
        if reading(coder):
            values[i] = float_of(bits)


@lean
def code_table(coder: Coder, table: Floats, size: int, scale: float, single: int) -> int:
    """Codes the first `size` entries of a table that has room for every value, and returns that size."""
    size = code_below(coder, len(table), size - 1) + 1
    code_exact(coder, table[:size], scale, single)
    return size


@linked
def code_indexes(coder: Coder, indexes: Integers, code: int) -> None:
    """Codes ranks in a table, or cells of a grid."""
    code = code_below(coder, 2 + (len(indexes) >= LONG), code)
    if code == DEVIATIONS:
        code_deviations(coder, indexes)
    elif code == SYMBOLS:
        code_symbols(coder, indexes)
    else:
        code_integers(coder, indexes)


@lean
def code_grid(coder: Coder, values: Floats, low: float, step: float, phase: int, cells: Integers, code: int) -> None:
    """Codes the cell of each value, on a grid whose first cell begins `phase / PHASES` of a step below `low`."""
    offset = code_below(coder, PHASES, phase) / PHASES
    code_indexes(coder, cells, code)
    for i in range(len(values)):
        values[i] = low + (cells[i] + (0.5 - offset)) * step


@linked
def code_lines(coder: Coder, values: Floats, low: float, step: float, positions: Integers, levels: Integers) -> bool:
    """Codes joined lines by their knots, until one reaches the last value. Returns whether none overshoots."""
    contexts, signs = new_contexts(5 * NUMBER + 12), 5 * NUMBER
    unit, at, knot = step / LEVELS, 0, 0
    level = code_signed_setting(coder, levels[0])
    values[0] = low + level * unit
    short, direction = 0, 0
    while at < len(values) - 1:
        knot += 1
        run = code_number(coder, contexts, short * NUMBER, positions[knot] - at - 1) + 1
        if not 0 < run < len(values) - at:
            return False
        short = 2 if run == 1 else int64(run < 8)
        rise = levels[knot] - level
        size = code_number(coder, contexts, (3 + (run < 4)) * NUMBER, abs(rise))
        falls = size != 0 and code_bit(coder, contexts, signs + 3 * direction + short, rise < 0)
        rise, direction = -size if falls else size, (1 + falls if size else 0)
        slope = rise / run
        for i in range(1, run + 1):
            values[at + i] = low + (level + slope * i) * unit
        at, level = at + run, level + rise
    return True
