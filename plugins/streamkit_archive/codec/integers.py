"""The code for a sequence of 64-bit integers. Times, grid cells, decimals and ranks all go through it.

A linear predictor gives each item's expected value. The coder then says on which side of that the item lies, and how
far, in contexts that follow the size of recent residuals. Integer arithmetic wraps around, so every sequence fits.
"""

import numpy as np
from numba import carray

from streamkit_archive.codec.fitting import fit
from streamkit_archive.codec.native import (
    Floats,
    Integers,
    bit_length,
    bits_of,
    four_on_stack,
    inlined,
    inner,
    int64,
    lean,
    linked,
    unsigned_shift,
)
from streamkit_archive.codec.predictor import (
    AVERAGES,
    CENTRE,
    LAGS,
    MODEL,
    MOST_TERMS,
    REPEATS,
    SCALE,
    TERMS,
    WEIGHT_ONE,
    WEIGHTS,
    Model,
    averaged,
    difference,
)
from streamkit_archive.codec.range_coder import (
    EVEN,
    NUMBER,
    Coder,
    Contexts,
    code_below,
    code_bit,
    code_bits,
    code_number,
    code_setting,
    code_signed_setting,
    hand_over,
    new_contexts,
    reading,
)

_STEPS = 12
"""A distance is counted out in so many steps, and the rest of it is a number."""
_SLOT = 1 + 2 * _STEPS
"""The contexts of one situation: the side, and the steps on each side."""
_FRACTIONS = 6
_FINE = 8
"""So many classes of scale, by half octaves from 1/8 to 2, also depend on the fraction of the expected value."""
_SITUATIONS = _FINE * _FRACTIONS + 2
_ESCAPE = _SITUATIONS * _SLOT
_REPEAT = _ESCAPE + NUMBER
_LARGEST = 2.0**62
MOST_SYMBOL_BITS, _LEADING_BITS = 12, 4


def _tail(distance: float, scale: float) -> float:
    """The chance of a residual above `distance`, under a curve close to the logistic one with this mean size."""
    growth = 1 + abs(distance) / scale / 6
    growth *= growth
    growth *= growth
    chance = 1 / (1 + growth * growth)
    return chance if distance >= 0 else 1 - chance


def _initial_contexts() -> Contexts:
    """The contexts before the first item. They count as having seen a few items that follow `_tail`."""
    chances = []
    for situation in range(_SITUATIONS):
        fine = situation < _FINE * _FRACTIONS
        size, fraction = divmod(situation, _FRACTIONS) if fine else (situation - _FINE * _FRACTIONS + 6, 0)
        scale = (1.25 + size % 2 / 2) * 2.0 ** (size // 2 - 3)
        border = 0.5 - (fraction + 0.5) / _FRACTIONS if fine else 0.0
        chances.append(_tail(border, scale))
        for edge in (-border, border):
            chances += [_tail(edge + step + 1, scale) / _tail(edge + step, scale) for step in range(_STEPS)]
    primed = [int(chance * (1 << 22)) << 8 | 12 for chance in chances]
    return np.array(primed + [EVEN] * (NUMBER + 8), np.int32)


_INITIAL = _initial_contexts()


@lean
def common_unit(items: Integers) -> int:
    """The greatest common divisor of the items' distances from the first, or 0 if all are equal."""
    unit = 0
    for item in items:
        rest = abs(item - items[0])
        if rest < 0:
            return 1
        while rest and unit != 1:
            unit, rest = rest, unit % rest
        if unit == 1:
            break
    return unit


@lean
def _code_model(coder: Coder, model: Model, count: int) -> None:
    model[REPEATS] = code_below(coder, 2, model[REPEATS])
    model[SCALE] = code_setting(coder, model[SCALE]) & 63
    for i in range(WEIGHTS, WEIGHTS + AVERAGES):
        model[i] = code_signed_setting(coder, model[i])
    model[CENTRE] = code_signed_setting(coder, model[CENTRE]) if model[WEIGHTS + AVERAGES - 1] else 0
    model[TERMS] = min(code_setting(coder, model[TERMS]) & 15, MOST_TERMS)
    for i in range(LAGS, LAGS + 3 * model[TERMS], 3):
        lag = model[i] = min(code_setting(coder, model[i] - 1) & 0xFFFF, count) + 1
        model[i + 1] = lag + 1 if code_below(coder, 2, int64(model[i + 1] != 1)) else 1
        model[i + 2] = code_signed_setting(coder, model[i + 2])


@inlined
def _code_steps(
    coder: Coder, shared: Coder, contexts: Contexts, model: Model, steps: Integers, history: Floats
) -> None:
    """Codes `steps`, of which the first is 0. `history` gets the same as doubles.

    `coder` is a fast copy of `shared` that no other function sees. It hands its registers back at the end.
    """
    steps[0] = history[0] = previous = repeated = 0
    last = fast = medium = slow = 0.0
    recent = usual = float(1 << model[SCALE] - 1) if model[SCALE] else 0.25
    centre, flagged, end = float(model[CENTRE]), model[REPEATS], LAGS + 3 * model[TERMS]
    w0, w1, w2, w3 = (
        float(model[WEIGHTS]),
        float(model[WEIGHTS + 1]),
        float(model[WEIGHTS + 2]),
        float(model[WEIGHTS + 3]),
    )
    coded = 2
    for at in range(1, len(steps)):
        same = False
        if flagged:
            same = code_bit(coder, contexts, _REPEAT + repeated, steps[at] == previous)
            repeated = (2 * repeated + same) & 7
        if not same:
            total = (w0 * (fast - last) + w1 * (medium - last)) + (w2 * (slow - last) + w3 * (centre - last))
            for i in range(LAGS, end, 3):
                total += model[i + 2] * difference(history, at, model[i], model[i + 1])
            expected = min(max(total * (1 / WEIGHT_ONE) + 1 / 4096, -_LARGEST), _LARGEST)
            floor = np.floor(expected)
            scale = (recent + 3 * usual) * (1 / 4)
            below = previous + int64(floor)
            offset = _code_offset(coder, shared, contexts, scale, expected - floor, steps[at] - below)
            previous = below + offset
            last = float(previous)
            miss = min(abs(offset - (expected - floor)), 8 * scale + 1)
            recent += (miss - recent) * (1 / 4)
            usual += (miss - usual) * (1 / coded if coded < 64 else 1 / 64)
            coded += 1
        steps[at], history[at] = previous, last
        fast, medium, slow = averaged(fast, medium, slow, last)
    hand_over(coder, shared.registers, reading(coder))


@inlined
def _code_offset(coder: Coder, shared: Coder, contexts: Contexts, scale: float, fraction: float, offset: int) -> int:
    """Codes an item as its offset from the integer that lies `fraction` below its expected value."""
    size = max((bits_of(scale) >> 51) - 2 * (1023 - 3), 0)
    if size < _FINE:
        shift, situation = 0, size * _FRACTIONS + min(int64(fraction * _FRACTIONS), _FRACTIONS - 1)
    else:
        shift, situation = min(size // 2 - 3, 62), _FINE * _FRACTIONS + (size & 1)
    above = code_bit(coder, contexts, situation * _SLOT, offset > 0)
    distance = offset - 1 if above else -offset
    whole, found, base = unsigned_shift(distance, shift), 0, situation * _SLOT + 1 + _STEPS * above
    while found < _STEPS and code_bit(coder, contexts, base + found, whole != found):
        found += 1
    if found == _STEPS:
        found += code_number(hand_over(coder, shared.registers, reading(coder)), contexts, _ESCAPE, whole - _STEPS)
        hand_over(shared, coder.registers, reading(coder))
    distance = found << shift | code_bits(coder, shift, distance)
    return (distance ^ int64(above) - 1) + 1


@inlined
def _code_quickly(
    coder: Coder, registers: Integers, contexts: Contexts, model: Model, steps: Integers, history: Floats
) -> None:
    """Compiles the loop once for each direction, with the coder's registers in those of the processor."""
    if reading(coder):
        _code_steps(hand_over(coder, registers, np.True_), coder, contexts, model, steps, history)
    else:
        _code_steps(hand_over(coder, registers, np.False_), coder, contexts, model, steps, history)


@linked
def code_integers(coder: Coder, items: Integers) -> None:
    """Writes `items`, or fills them from the coder."""
    count = len(items)
    first = code_signed_setting(coder, items[0])
    unit = code_setting(coder, 0 if reading(coder) else common_unit(items)) if count > 1 else 0
    steps, model = np.empty(count, np.int64), np.empty(MODEL, np.int64)
    if unit:
        history = np.empty(count)
        if not reading(coder):
            for i in range(count):
                steps[i] = items[i] - first if unit == 1 else (items[i] - first) // unit
                history[i] = steps[i]
            fit(steps, history, model)
        _code_model(coder, model, count)
        contexts = np.empty(len(_INITIAL), np.int32)
        for i in range(len(contexts)):
            contexts[i] = _INITIAL[i]
        _code_quickly(coder, carray(four_on_stack(), 4), contexts, model, steps, history)
    if reading(coder):
        for i in range(count):
            items[i] = first + steps[i] * unit


@inner
def code_symbols(coder: Coder, items: Integers) -> None:
    """Codes small numbers from 0 on by how often each occurs, for distributions that have many peaks.

    Each goes bit by bit, in the context of its higher bits. Its highest bits also see those of the item before.
    """
    largest = 0
    for item in items:
        largest |= item
    width = code_below(coder, MOST_SYMBOL_BITS + 1, bit_length(largest))
    fine = max(width - _LEADING_BITS, 0)
    contexts, leading = new_contexts((1 << width) + (1 << 2 * (width - fine))), 0
    for at in range(len(items)):
        node, base = 1, (1 << width) + (leading << width - fine)
        for digit in range(width - 1, -1, -1):
            index = node + (base if digit >= fine else 0)
            node = 2 * node + code_bit(coder, contexts, index, items[at] >> digit & 1 != 0)
        items[at] = node - (1 << width)
        leading = items[at] >> fine
