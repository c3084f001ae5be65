"""Estimates a block's noise, for `tolerance: auto`."""

import numpy as np

from streamkit.api import kernel
from streamkit_archive.codec.native import Floats, Integers, bits_of, float_of, inner, median

_FEW_LEVELS = 16
_MEDIAN_OF_NORMAL = 0.6745
"""The median size of a standard normal variable."""


@inner
def noise_of(values: Floats) -> float:
    """The standard deviation of the part of the values that their neighbours do not explain, or 0 if there is none.

    It comes from the median size of the second and fourth differences, so steps and spikes do not count. Values that
    take a few levels only are states, and those whose differences keep shrinking follow a smooth curve.
    """
    levels, size = np.empty(_FEW_LEVELS + 1), 0
    for value in values:
        levels[size], known = value, 0
        while levels[known] != value:
            known += 1
        size += known == size
        if size > _FEW_LEVELS:
            break
    else:
        return 0.0
    stride = len(values) // 2048 | 1
    count = (len(values) - 5) // stride + 1
    second, fourth = np.empty(count, np.int64), np.empty(count, np.int64)
    largest = 0.0
    for i in range(count):
        a, b, c = values[i * stride] / 16, values[i * stride + 1] / 16, values[i * stride + 2] / 16
        d, e = values[i * stride + 3] / 16, values[i * stride + 4] / 16
        second[i], fourth[i] = bits_of(abs(b + d - 2 * c)), bits_of(abs(a + e - 4 * (b + d) + 6 * c))
        largest = max(largest, abs(c))
    rough, rougher = float_of(median(second)) / np.sqrt(6.0), float_of(median(fourth)) / np.sqrt(70.0)
    if 4 * rougher < rough or rough < largest * 2.0**-50:
        return 0.0
    return float(16 * min(rough, rougher) / _MEDIAN_OF_NORMAL)


@kernel
def noises(values: Floats, offsets: Integers) -> Floats:
    """The noise of the values between each two offsets."""
    found = np.empty(len(offsets) - 1)
    for block in range(len(found)):
        found[block] = noise_of(values[offsets[block] : offsets[block + 1]])
    return found
