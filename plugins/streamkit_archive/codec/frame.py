"""The frame around packed bytes: a version in front, and a checksum behind."""

import numpy as np

from streamkit_archive.codec.native import Bytes, Floats, bits_of, inlined, int64, lean

VERSION = 1
FRAME = 5
"""The bytes that the frame adds."""


def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (0xEDB88320 if entry & 1 else 0) for entry in table]
    return table


_CRC = np.array(_crc_table(), np.int64)


@inlined
def _crc_word(crc: int, word: int) -> int:
    for shift in range(0, 64, 8):
        crc = _CRC[(crc ^ word >> shift) & 255] ^ crc >> 8
    return crc


@lean
def checksum(data: Bytes, count: int, figures: Floats) -> int:
    """The CRC-32 of zlib over the bytes, and over the figures that are needed to decode them."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC[(crc ^ byte) & 255] ^ crc >> 8
    crc = _crc_word(crc, count)
    for figure in figures:
        crc = _crc_word(crc, bits_of(figure + 0.0))  # A database may drop the sign of a zero.
    return int64(crc ^ 0xFFFFFFFF)


@lean
def seal(target: Bytes, length: int, count: int, figures: Floats) -> int:
    """Frames the `length` bytes that begin at `target[1]`, and returns the whole length."""
    if length + FRAME > len(target):
        raise OverflowError("a block did not fit into four times its raw size")
    target[0] = VERSION
    crc = checksum(target[: length + 1], count, figures)
    for i in range(4):
        target[length + 1 + i] = crc >> 8 * i & 255
    return length + FRAME


@lean
def is_intact(data: Bytes, count: int, figures: Floats) -> bool:
    if len(data) < FRAME or data[0] != VERSION:
        return False
    stored = 0
    for i in range(4):
        stored |= data[len(data) - 4 + i] << 8 * i
    return stored == checksum(data[:-4], count, figures)
