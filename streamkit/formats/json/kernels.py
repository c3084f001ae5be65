"""The loops over the bytes of JSON: checking its syntax, finding the wanted values, and copying them out.

Arrow's JSON reader needs one type for each field and a dense column for every field under a glob, and one bad record
fails its whole block. This scanner has none of those limits, and so every record takes the same path.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]

# The kinds of value. `LONG` is a number whose digits are too many to be converted here, and `ODD` one that a float
# or an int64 may not hold: a very large integer, NaN or an infinity. `ESCAPED` is a string with a backslash.
ABSENT, NULL, FALSE, TRUE, INT, FLOAT, LONG, ODD, STRING, ESCAPED, ARRAY, OBJECT = range(12)
# What is wanted of a node of the path trie: its value, its members, any member, its items, any item, or a record for
# each item. Where any member or item is wanted, one that the trie does not have yet interrupts the scan.
VALUE, MEMBERS, ANY_MEMBER, ITEMS, ANY_ITEM, EXPLODE = (1 << bit for bit in range(6))
# The outcomes of a message.
SOUND, BLANK, BROKEN, TOO_DEEP, UNKNOWN_NAME = range(5)
# The rows of `Tape.objects`. `COUNT` is the number of exploded items, or one of the two marks below.
MESSAGE, START, END, COUNT, ARRAY_START, ARRAY_END = range(6)
NO_ARRAY, NO_OBJECT = -1, -2

MAX_DEPTH = 64
SPARE_ENTRIES = 2 * MAX_DEPTH
"""Room on the tape for brackets that are never closed, and for the last entry, which stands for an absent value."""
_POWERS = 10.0 ** np.arange(23)
_QUOTE, _BACKSLASH = 34, 92
_int: Any = np.int64


class Trie(NamedTuple):
    """The wanted paths. Node 0 is the record, and an array's item is a child whose name is its index in digits."""

    slots: Int32s
    """A hash table of nodes by parent and name, with linear probing. 0 marks an empty slot."""
    parents: Int32s
    name_ends: Int32s
    names: Bytes
    wants: Bytes


class Tape(NamedTuple):
    """What a scan found. The first seven arrays have an entry for each wanted value."""

    owners: Int32s
    """The column of `objects` that the value lies in."""
    items: Int32s
    """The exploded item that it lies in, or -1."""
    nodes: Int32s
    kinds: Bytes
    starts: Int32s
    ends: Int32s
    numbers: NDArray[np.int64]
    """An `INT`, or the bits of a `FLOAT`."""
    objects: Int32s
    """A column for each message, or for each element of a message that is an array."""
    item_spans: Int32s
    outcomes: Bytes
    counts: NDArray[np.int64]
    """How many messages, values, objects and exploded items are done."""


def name_hash(parent: int, name: bytes) -> int:
    """The hash that `_child` computes."""
    mixed = parent
    for byte in name:
        mixed = (mixed * 33 + byte) & 0xFFFFFFFF
    return (mixed * 0x3779B9B1 >> 24) & 0xFFFFFFFF


@kernel(inline="always")
def _at(data: Bytes, at: int, end: int) -> Any:
    """A byte, or 0 past the end. The unsigned index spares the test for a negative one."""
    return _int(data[np.uint64(at)]) if at < end else 0


@kernel(inline="always")
def _past_spaces(data: Bytes, at: int, end: int) -> int:
    while at < end:
        byte = data[np.uint64(at)]
        if byte > 32 or not (byte == 32 or byte == 10 or byte == 13 or byte == 9):
            break
        at += 1
    return at


@kernel(_nrt=False)
def _escape(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The code point of the escape at `at` and the place after it, or -1 if the escape is not valid."""
    letter = _at(data, at + 1, end)
    if letter != 117:
        for spelt, code in ((34, 34), (92, 92), (47, 47), (98, 8), (102, 12), (110, 10), (114, 13), (116, 9)):
            if letter == spelt:
                return code, at + 2
        return -1, end
    high = 0
    while _at(data, at, end) == _BACKSLASH and _at(data, at + 1, end) == 117:
        unit = 0
        for place in range(at + 2, at + 6):
            digit = _at(data, place, end)
            if not (48 <= digit <= 57 or 97 <= digit | 32 <= 102):
                return -1, end
            unit = unit * 16 + (digit - 48 if digit <= 57 else (digit | 32) - 87)
        at += 6
        if (0xDC00 <= unit < 0xE000) != (high > 0):  # half of a surrogate pair
            break
        if high:
            return 0x10000 + ((high - 0xD800) << 10) + unit - 0xDC00, at
        if not 0xD800 <= unit < 0xDC00:
            return unit, at
        high = unit
    return -1, end


@kernel(inline="always")
def _string(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The kind of the string whose quote is at `at`, or `ABSENT` if it is broken, and the place after it."""
    kind = STRING
    at += 1
    while at < end:
        byte = data[np.uint64(at)]
        if byte == _QUOTE:
            return kind, at + 1
        if byte < 32:
            break
        if byte == _BACKSLASH:
            kind = ESCAPED
            at = _escape(data, at, end)[1]
        else:
            at += 1
    return ABSENT, end


@kernel(inline="always")
def _digits(data: Bytes, at: int, end: int, value: Any) -> tuple[Any, int]:
    """`value` with the next digits appended, which wraps around beyond 19 of them, and the place after those."""
    while at < end:
        digit = np.uint64(data[np.uint64(at)]) - np.uint64(48)
        if digit > np.uint64(9):
            break
        value = value * np.uint64(10) + digit
        at += 1
    return value, at


@kernel(inline="always")
def _number(data: Bytes, at: int, end: int) -> tuple[int, int, Any]:
    """The kind of the number at `at`, or `ABSENT` if there is none, the place after it, and its value's bits."""
    negative = _at(data, at, end) == 45
    first = at + negative
    mantissa, at = _digits(data, first, end, np.uint64(0))
    digits, exponent, whole = at - first, 0, True
    sound = digits == 1 or (digits > 1 and data[np.uint64(first)] != 48)
    if _at(data, at, end) == 46:
        first = at + 1
        mantissa, at = _digits(data, first, end, mantissa)
        digits, exponent, whole, sound = digits + at - first, first - at, False, sound and at > first
    if _at(data, at, end) | 32 == 101:
        sign = _at(data, at + 1, end)
        first = at + 1 + (sign == 43 or sign == 45)
        power, at = _digits(data, first, end, np.uint64(0))
        size = _int(power) if at - first < 9 else _int(10**9)
        exponent += -size if sign == 45 else size
        whole, sound = False, sound and at > first
    bits = _int(mantissa)
    if not sound:
        kind = ABSENT
    elif whole and not (negative and digits == 1 and bits == 0):  # -0 is no integer, since it keeps its sign
        kind, bits = (INT if digits <= 19 and bits >= 0 else ODD), (-bits if negative else bits)
    elif digits > 18 or bits > 2**53 or abs(exponent) > 22:
        kind = LONG
    else:  # both operands are exact, so the one operation rounds correctly
        value = bits * _POWERS[exponent] if exponent >= 0 else bits / _POWERS[-exponent]
        kind, bits = FLOAT, np.float64(-value if negative else value).view(np.int64)
    return kind, at, bits


@kernel(_nrt=False)
def _word(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The kind of the word at `at` and the place after it. Python writes NaN and Infinity, so they are let in."""
    first = at + (_at(data, at, end) == 45)
    after, packed = first, 0
    while after - first < 8 and 97 <= _at(data, after, end) | 32 <= 122:
        packed = packed << 8 | _at(data, after, end)
        after += 1
    if packed == 0x496E66696E697479:  # Infinity
        return ODD, after
    for spelt, kind in ((0x6E756C6C, NULL), (0x74727565, TRUE), (0x66616C7365, FALSE), (0x4E614E, ODD)):
        if packed == spelt and first == at:
            return kind, after
    return ABSENT, end


@kernel(_nrt=False)
def _unescape(data: Bytes, at: int, end: int, out: Bytes, size: int) -> int:
    """Appends the content of a string to the first `size` bytes of `out`, and gives the new size."""
    while at < end:
        if data[at] != _BACKSLASH:
            out[size] = data[at]
            at, size = at + 1, size + 1
            continue
        code, at = _escape(data, at, end)
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        out[size] = ((0xFF80 >> more) & 0xFF if more else 0) | code >> 6 * more
        for place in range(1, more + 1):
            out[size + place] = 0x80 | (code >> 6 * (more - place)) & 0x3F
        size += more + 1
    return size


@kernel(inline="always")
def _child(trie: Trie, parent: int, text: Bytes, start: int, end: int) -> Any:
    """The child that has the name between `start` and `end`, or -1."""
    mixed = parent
    for at in range(start, end):
        mixed = mixed * 33 + _int(text[np.uint64(at)])
    slot, last = (mixed & 0xFFFFFFFF) * 0x3779B9B1 >> 24, len(trie.slots) - 1
    while True:
        node = _int(trie.slots[np.uint64(slot & last)])
        if node == 0:
            return -1
        first = _int(trie.name_ends[np.uint64(node - 1)])
        if trie.parents[np.uint64(node)] == parent and trie.name_ends[np.uint64(node)] - first == end - start:
            same = 0
            while same < end - start and trie.names[np.uint64(first + same)] == text[np.uint64(start + same)]:
                same += 1
            if same == end - start:
                return node
        slot += 1


@kernel(_nrt=False)
def _item_child(trie: Trie, parent: int, index: int, scratch: Bytes) -> int:
    start = 10
    while start == 10 or index:
        start -= 1
        scratch[start] = 48 + index % 10
        index //= 10
    node: int = _child(trie, parent, scratch, start, 10)
    return node


@kernel(_nrt=False)
def scan(data: Bytes, offsets: Int32s, trie: Trie, tape: Tape, stack: NDArray[np.int64], scratch: Bytes) -> None:
    """Goes on with the messages between the offsets, and stops at their end or at one with an `UNKNOWN_NAME`.

    It also stops at a message for whose values the tape may have no room.
    A message that is not `SOUND` leaves nothing on the tape. A row of `stack` has an open container's closing bracket,
    its node, its entry on the tape and its number of items so far.
    """
    objects, counts = tape.objects, tape.counts
    for message in range(counts[0], len(offsets) - 1):
        at, end = _int(offsets[message]), _int(offsets[message + 1])
        entries, owner, spans = counts[1], counts[2], counts[3]
        if entries + (end - at) // 2 + SPARE_ENTRIES > len(tape.kinds):  # A value takes at least two bytes.
            return
        if _at(data, at, end) == 0xEF and _at(data, at + 1, end) == 0xBB and _at(data, at + 2, end) == 0xBF:
            at += 3  # joined files keep their byte-order marks
        at = _past_spaces(data, at, end)
        filled = at
        while filled < end and (9 <= data[filled] <= 13 or data[filled] == 26 or data[filled] == 32):
            filled += 1
        outcome = BLANK if filled == end else SOUND
        record_depth = _int(_at(data, at, end) == 91)
        depth, node, item, item_depth = 0, -1, -1, -1
        while outcome == SOUND:
            # A value begins.
            byte = _at(data, at, end)
            if depth == record_depth:
                node = 0 if byte == 123 else -1
                objects[MESSAGE, owner], objects[START, owner] = message, at
                objects[COUNT, owner] = NO_ARRAY if byte == 123 else NO_OBJECT
            elif depth == item_depth:
                item = objects[COUNT, owner]
                objects[COUNT, owner] += 1
                tape.item_spans[0, spans] = at
            wants = trie.wants[np.uint64(node)] if node >= 0 else 0
            start, bits, opened = at, 0, byte | 32 == 123
            exploding = byte == 91 and wants & EXPLODE != 0 and item_depth < 0
            if opened:
                kind, at = (OBJECT if byte == 123 else ARRAY), at + 1
            elif byte == _QUOTE:
                kind, at = _string(data, at, end)
            else:
                kind, at, bits = _number(data, at, end)
                if kind == ABSENT:
                    kind, at = _word(data, start, end)
            if kind == ABSENT or (opened and depth - record_depth >= MAX_DEPTH):
                outcome = TOO_DEEP if opened else BROKEN
                break
            entry = -1
            if wants & VALUE and not exploding:
                entry, slot = entries, np.uint64(entries)
                tape.owners[slot], tape.items[slot], tape.nodes[slot], tape.kinds[slot] = owner, item, node, kind
                tape.starts[slot], tape.ends[slot], tape.numbers[slot] = start, at, bits
                entries += 1
            if opened:
                depth += 1
                entered = exploding or wants & (MEMBERS if byte == 123 else ITEMS) != 0
                stack[depth, 0], stack[depth, 1] = byte + 2, node if entered else -1
                stack[depth, 2], stack[depth, 3] = entry, 0
                if exploding:
                    item_depth = depth
                    objects[COUNT, owner], objects[ARRAY_START, owner] = max(0, objects[COUNT, owner]), start

            # A value has ended, or a container has opened. Containers close until another value follows.
            while True:
                if not opened and depth == item_depth:
                    tape.item_spans[1, spans] = at
                    spans += 1
                elif not opened and depth == record_depth:
                    objects[END, owner] = at
                    owner += 1
                at = _past_spaces(data, at, end)
                if depth == 0 or _at(data, at, end) != stack[depth, 0]:
                    break
                at += 1
                if stack[depth, 2] >= 0:
                    tape.ends[stack[depth, 2]] = at
                if depth == item_depth:
                    objects[ARRAY_END, owner], item, item_depth = at, -1, -1
                depth, opened = depth - 1, False
            if depth == 0 or not (opened or _at(data, at, end) == 44):
                outcome = SOUND if depth == 0 and at == end else BROKEN
                break
            at = at if opened else _past_spaces(data, at + 1, end)

            # The next value's name or index gives its node.
            parent = node = stack[depth, 1]
            if stack[depth, 0] == 125:
                start = at + 1
                kind, after = _string(data, at, end) if _at(data, at, end) == _QUOTE else (ABSENT, end)
                at = _past_spaces(data, after, end)
                if kind == ABSENT or _at(data, at, end) != 58:
                    outcome = BROKEN
                    break
                at = _past_spaces(data, at + 1, end)
                if parent >= 0:
                    if kind == STRING:
                        node = _child(trie, parent, data, start, after - 1)
                    else:
                        node = _child(trie, parent, scratch, 0, _unescape(data, start, after - 1, scratch, 0))
                    if node < 0 and trie.wants[parent] & ANY_MEMBER:
                        outcome = UNKNOWN_NAME
            elif parent >= 0 and depth != item_depth:
                node = _item_child(trie, parent, stack[depth, 3], scratch)
                stack[depth, 3] += 1
                if node < 0 and trie.wants[parent] & ANY_ITEM:
                    outcome = UNKNOWN_NAME
        tape.outcomes[message] = outcome
        if outcome == UNKNOWN_NAME:
            return
        counts[0] = message + 1
        if outcome == SOUND:
            counts[1], counts[2], counts[3] = entries, owner, spans


@kernel(_nrt=False)
def tabulate(nodes: Int32s, entries: Any, rows: Int32s, slots: Int32s, matrix: Any, occurs: Any) -> None:
    """Writes each entry whose node has a slot at that slot and its row. No `entries` stands for all, in their order."""
    for place in range(len(rows)):
        entry = entries[place] if len(entries) else place
        slot = slots[np.uint64(nodes[np.uint64(entry)])]
        if slot >= 0:
            if not occurs[slot]:
                occurs[slot] = True
                for row in range(matrix.shape[1]):
                    matrix[slot, row] = -1
            matrix[slot, np.uint64(rows[place])] = entry


@kernel(_nrt=False)
def copy_spans(data: Bytes, starts: Int32s, ends: Int32s, escaped: Bytes, out: Bytes, offsets: Int32s) -> None:
    """Writes the spans one after the other, and where each ends. Those that are `escaped` are a string's content."""
    size = 0
    for span in range(len(starts)):
        start, end = _int(starts[span]), _int(ends[span])
        if escaped[span]:
            size = _unescape(data, start, end, out, size)
        else:
            for step in range(end - start):
                out[np.uint64(size + step)] = data[np.uint64(start + step)]
            size += end - start
        offsets[span + 1] = size


@kernel(_nrt=False)
def find_numbers(data: Bytes, starts: Int32s, ends: Int32s, spans: Int32s, offsets: Int32s) -> bool:
    """Writes the span of each item of some sound arrays, and where each array ends. False unless all are numbers."""
    count = 0
    for array in range(len(starts)):
        at, end = _int(starts[array]) + 1, _int(ends[array]) - 1
        at = _past_spaces(data, at, end)
        while at < end:
            spans[0, count] = at
            kind, at, _ = _number(data, at, end)
            if kind == ABSENT:
                return False
            spans[1, count] = at
            count += 1
            at = _past_spaces(data, _past_spaces(data, at, end) + 1, end)
        offsets[array + 1] = count
    return True
