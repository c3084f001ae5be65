"""The quick code for a long sequence of noise around a level that moves slowly.

Each item is coded as its deviation from a moving average, in one step, by a table of frequencies. The adaptive code of
`integers` needs several steps and a predictor in floats, and gains next to nothing from them on such a sequence.
"""

import numpy as np
from numba import carray

from streamkit_archive.codec.native import (
    Integers,
    four_on_stack,
    inlined,
    inner,
    lean,
    unsigned_shift,
)
from streamkit_archive.codec.range_coder import (
    NUMBER,
    SLOTS,
    Coder,
    Contexts,
    code_below,
    code_number,
    code_signed_setting,
    code_symbol,
    hand_over,
    new_contexts,
    reading,
)

LONG = 1024
"""A shorter sequence cannot have this code. Its table would not pay."""
_ESCAPE = 511
"""The symbol for this number and all larger ones."""
_MEMORIES = 10
_FRACTION = 12
"""The bits of the average that lie after its point."""


@inlined
def _expected(average: int) -> int:
    return average + (1 << _FRACTION - 1) >> _FRACTION


@inlined
def _moved(average: int, item: int, memory: int) -> int:
    return average + ((item << _FRACTION) - average >> memory)


@lean
def _level(items: Integers, memory: int) -> int:
    """The mean of as many first items as the average remembers."""
    total = 0
    for i in range(1 << memory):
        total += items[i]
    return total >> memory


@lean
def _deviate(items: Integers, memory: int, numbers: Integers) -> int:
    """Fills `numbers` with the first items' deviations, where 0, 1, 2 stand for 0, -1, 1. Returns their total size."""
    average, total = _level(items, memory) << _FRACTION, 0
    for i in range(len(numbers)):
        deviation = items[i] - _expected(average)
        numbers[i] = deviation << 1 ^ deviation >> 63
        average, total = _moved(average, items[i], memory), total + abs(deviation)
    return total


@lean
def _share_out(numbers: Integers, shares: Integers) -> int:
    """Gives each symbol that occurs its share of the slots, and returns the last of them."""
    for symbol in range(len(shares)):
        shares[symbol] = 0
    for number in numbers:
        shares[min(number, _ESCAPE)] += 1
    last = commonest = used = given = 0
    for symbol in range(len(shares)):
        if shares[symbol]:
            last, used = symbol, used + 1
            commonest = symbol if shares[symbol] > shares[commonest] else commonest
    for symbol in range(len(shares)):
        shares[symbol] = shares[symbol] * (SLOTS - used) // len(numbers) + (shares[symbol] > 0)
        given += shares[symbol]
    shares[commonest] += SLOTS - given
    return last


@inlined
def _code_symbols(coder: Coder, shared: Coder, starts: Integers, owners: Contexts, numbers: Integers) -> None:
    """`coder` is a fast copy of `shared` that no other function sees. It hands its registers back at the end."""
    for i in range(len(numbers)):
        symbol = code_symbol(coder, starts, owners, min(numbers[i], _ESCAPE))
        if reading(coder):
            numbers[i] = symbol
    hand_over(coder, shared.registers, reading(coder))


@inlined
def _code_quickly(coder: Coder, registers: Integers, starts: Integers, owners: Contexts, numbers: Integers) -> None:
    if reading(coder):
        _code_symbols(hand_over(coder, registers, np.True_), coder, starts, owners, numbers)
    else:
        _code_symbols(hand_over(coder, registers, np.False_), coder, starts, owners, numbers)


@inner
def code_deviations(coder: Coder, items: Integers) -> None:
    """Writes at least `LONG` items from 0 up to 2^48, or fills them from the coder."""
    numbers = items if reading(coder) else np.empty(len(items), np.int64)
    shares, starts = np.empty(_ESCAPE + 1, np.int64), np.empty(_ESCAPE + 2, np.int64)
    memory = level = last = least = 0
    if not reading(coder):
        for each in range(_MEMORIES):
            total = _deviate(items, each, numbers[:LONG])
            if not each or total < least:
                memory, least = each, total
        _deviate(items, memory, numbers)
        level, last = _level(items, memory), _share_out(numbers, shares)
    memory, level = code_below(coder, _MEMORIES, memory), code_signed_setting(coder, level)
    last = code_below(coder, _ESCAPE + 1, last)

    contexts, owners, starts[0] = new_contexts(2 * NUMBER), np.empty(SLOTS, np.int32), 0
    for symbol in range(last + 1):
        share = SLOTS - starts[symbol]  # The last symbol has all that is left, so that every slot has an owner.
        if symbol < last:
            share = min(code_number(coder, contexts, 0, shares[symbol]) & SLOTS - 1, share - 1)
        starts[symbol + 1] = starts[symbol] + share
        for slot in range(starts[symbol], starts[symbol + 1]):
            owners[slot] = symbol
    _code_quickly(coder, carray(four_on_stack(), 4), starts, owners, numbers)

    for i in range(len(numbers) if last == _ESCAPE else 0):
        if numbers[i] >= _ESCAPE:
            numbers[i] = _ESCAPE + code_number(coder, contexts, NUMBER, numbers[i] - _ESCAPE)
    average = level << _FRACTION
    for i in range(len(items) if reading(coder) else 0):
        item = items[i] = _expected(average) + (unsigned_shift(numbers[i], 1) ^ -(numbers[i] & 1))
        average = _moved(average, item, memory)
