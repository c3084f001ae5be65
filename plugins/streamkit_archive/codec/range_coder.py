"""An adaptive binary range coder, and the codes for numbers that are built on it.

Every `code_` function takes a value and returns it. A coder that writes encodes the value. A coder that reads ignores
it, and returns what it decodes. Any bytes decode to something in a bounded number of steps: reading past the end
gives zeros.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkit_archive.codec.native import (
    Bytes,
    Integers,
    bit_length,
    inlined,
    inner,
    int64,
    lean,
    linked,
    unsigned_shift,
)

_LOW, _RANGE, _POSITION, _READING = range(4)
_LEAST_RANGE = 1 << 24
_UNLIKELY, _SURE = 64, (1 << 22) - 1
_RATES = np.array([65536 // (seen + 2) for seen in range(256)], np.int32)

Contexts = NDArray[np.int32]
"""Adaptive probabilities. Each holds the chance of a 1 in 22 bits, above 8 bits that count what it has seen."""
EVEN = 1 << 29
"""A context that has seen nothing."""
NUMBER = 160
"""How many contexts `code_number` uses."""
_SLOT_BITS = 13
SLOTS = 1 << _SLOT_BITS
"""A table of frequencies shares out so many equally likely slots."""


class Coder(NamedTuple):
    """A stream of bytes that is being written or read."""

    registers: Integers
    data: Bytes
    header: Contexts
    """The contexts of the numbers that occur once."""


@inner
def new_contexts(count: int) -> Contexts:
    contexts = np.empty(count, np.int32)
    for i in range(count):
        contexts[i] = EVEN
    return contexts


@inlined
def reading(coder: Coder) -> bool:
    return bool(coder.registers[_READING] != 0)


@inlined
def hand_over(coder: Coder, registers: Integers, reads: bool | np.bool_) -> Coder:
    """The same coder with other registers, into which its own are copied.

    Only lean functions may call this, since it returns arrays without counting references to them.
    """
    own = coder.registers
    registers[_LOW], registers[_RANGE], registers[_POSITION] = own[_LOW], own[_RANGE], own[_POSITION]
    registers[_READING] = reads
    return Coder(registers, coder.data, coder.header)


@inlined
def position(coder: Coder) -> int:
    """How many bytes the coder has written or read."""
    return int64(coder.registers[_POSITION])


@lean
def _carry(data: Bytes, end: int) -> None:
    for at in range(end - 1, -1, -1):
        data[at] += 1
        if data[at]:
            break


@inlined
def _shift(coder: Coder) -> None:
    """Moves one byte out of the registers, or into them."""
    registers, data = coder.registers, coder.data
    low, at = registers[_LOW], registers[_POSITION]
    if reading(coder):
        low = low << 8 | (data[at] if at < len(data) else 0)
    else:
        if at < len(data):
            data[at] = low >> 24 & 255
            if low >> 32:
                _carry(data, at)
        low = (low & 0xFFFFFF) << 8
    registers[_LOW], registers[_POSITION] = low, at + 1
    registers[_RANGE] <<= 8


@linked
def new_coder(data: Bytes, reads: int) -> Coder:
    """A coder that reads `data`, or writes into it. What does not fit is counted and lost."""
    registers = np.empty(4, np.int64)
    registers[_LOW], registers[_RANGE], registers[_POSITION], registers[_READING] = 0, 1 if reads else 1 << 32, 0, reads
    coder = Coder(registers, data, new_contexts(NUMBER))
    while registers[_RANGE] < 1 << 32:
        _shift(coder)
    return coder


@lean
def finish(coder: Coder) -> int:
    """Ends a stream that is written, and returns its length. Zeros at its end are left to the reader."""
    registers = coder.registers
    low, mask = registers[_LOW], (1 << 32) - 1
    while (low + mask) & ~mask >= low + registers[_RANGE]:
        mask >>= 1
    registers[_LOW] = (low + mask) & ~mask
    for _ in range(4):
        _shift(coder)
    length = position(coder)
    while 0 < length <= len(coder.data) and not coder.data[length - 1]:
        length -= 1
    return length


@inlined
def code_bit(coder: Coder, contexts: Contexts, index: int, bit: bool) -> bool:
    """Codes a bit with the probability in `contexts[index]`, which then moves towards the bit."""
    registers, at = coder.registers, np.uint64(index)
    context, width = contexts[at], registers[_RANGE]
    chance, seen = context >> 8, context & 255
    bound = width * (chance >> 6 | 1) >> 16
    if reading(coder):
        bit = registers[_LOW] < bound
    zero = int64(bit) - 1  # This mask replaces branches, which the processor could not predict.
    registers[_RANGE] = bound + (width - 2 * bound & zero)
    registers[_LOW] += (-bound if reading(coder) else bound) & zero
    chance += (_SURE - (_SURE - _UNLIKELY & zero) - chance) * _RATES[seen] >> 16
    contexts[at] = chance << 8 | min(seen + 1, 255)
    while registers[_RANGE] < _LEAST_RANGE:
        _shift(coder)
    return bit


@inlined
def code_bits(coder: Coder, count: int, value: int) -> int:
    """Codes the lowest `count` bits of `value`, each as likely 0 as 1."""
    registers, found = coder.registers, 0
    while count > 0:
        size = min(count, 16)
        count -= size
        width = registers[_RANGE] = registers[_RANGE] >> size
        if reading(coder):
            part = min(int64(np.uint64(registers[_LOW]) // np.uint64(width)), (1 << size) - 1)
            registers[_LOW] = min(registers[_LOW] - part * width, width - 1)
        else:
            part = value >> count & (1 << size) - 1
            registers[_LOW] += part * width
        found = found << size | part
        while registers[_RANGE] < _LEAST_RANGE:
            _shift(coder)
    return found


@inlined
def code_symbol(coder: Coder, starts: Integers, owners: Contexts, symbol: int) -> int:
    """Codes a symbol that has the slots from `starts[symbol]` up to the next start. `owners` has each slot's symbol."""
    registers = coder.registers
    low, width = registers[_LOW], registers[_RANGE] >> _SLOT_BITS
    if reading(coder):
        symbol = int64(owners[min(np.uint64(low) // np.uint64(width), np.uint64(SLOTS - 1))])
    start, stop = starts[np.uint64(symbol)] * width, starts[np.uint64(symbol + 1)] * width
    registers[_LOW], registers[_RANGE] = min(low, stop - 1) - start if reading(coder) else low + start, stop - start
    while registers[_RANGE] < _LEAST_RANGE:
        _shift(coder)
    return symbol


@linked
def code_number(coder: Coder, contexts: Contexts, base: int, value: int) -> int:
    """Codes 64 unsigned bits in Elias's delta code, with the `NUMBER` contexts from `base` on."""
    length, digits = bit_length(value) + 1, 0
    while digits < 6 and code_bit(coder, contexts, base + digits, length >> digits + 1 != 0):
        digits += 1
    node = 1
    for digit in range(digits - 1, -1, -1):
        node = 2 * node + code_bit(coder, contexts, base + 8 + (1 << digits) + node, length >> digit & 1 != 0)
    length = min(node - 1, 64)
    if length < 2:
        return length
    top = 2 + code_bit(coder, contexts, base + 136 + min(length, 23), value >> length - 2 & 1 != 0)
    return top << length - 2 | code_bits(coder, length - 2, value)


@inlined
def code_signed(coder: Coder, contexts: Contexts, base: int, value: int) -> int:
    """Codes 0, -1, 1, -2, ... as the numbers 0, 1, 2, 3, ..."""
    number = code_number(coder, contexts, base, value << 1 ^ value >> 63)
    return unsigned_shift(number, 1) ^ -(number & 1)


@lean
def code_setting(coder: Coder, value: int) -> int:
    """Codes an unsigned number that occurs once."""
    return code_number(coder, coder.header, 0, value)


@lean
def code_signed_setting(coder: Coder, value: int) -> int:
    return code_signed(coder, coder.header, 0, value)


@linked
def code_below(coder: Coder, limit: int, value: int) -> int:
    """Codes a number from 0 up to `limit`, in as many bits as the largest takes. A larger one reads as the largest."""
    return min(code_bits(coder, bit_length(limit - 1), value), limit - 1)
