"""Helpers for columns of records.

A column of vectors is a matrix while all have one length. Keys may differ in that length, and a column that mixes such
keys is *ragged*: an array of objects, each the bytes of one float64 vector.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def offsets_of(sizes: NDArray[Any]) -> Integers:
    """Where each of some consecutive runs begins, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


def portions(weights: NDArray[Any], most: int) -> Iterator[slice]:
    """Cuts a list into runs that weigh at most `most`, or else hold one item."""
    offsets, start = offsets_of(weights), 0
    while start < len(weights):
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + most, "right")) - 1)
        yield slice(start, stop)
        start = stop


def alike(*labels: NDArray[Any]) -> list[Integers]:
    """The indexes of each set of items that agree in all these labels."""
    if not len(labels[0]):
        return []
    if all(label.min() == label.max() for label in labels):
        return [np.arange(len(labels[0]))]
    order = np.lexsort(labels)
    return np.split(order, np.flatnonzero(np.any([np.diff(label[order]) for label in labels], axis=0)) + 1)


def for_kernel(column: NDArray[Any], dtype: type = np.int64) -> NDArray[Any]:
    """A writable, contiguous array, since numba would compile a kernel again for any other kind."""
    return np.require(column, dtype, ["C", "W"])


def ragged(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == object:
        return column
    return np.fromiter((row.tobytes() for row in column.astype(np.float64)), object, len(column))


def matrix_of(column: NDArray[Any]) -> NDArray[Any]:
    """A column of vectors that all have one length, as a matrix."""
    if column.dtype != object:
        return column
    return np.frombuffer(bytearray().join(column), np.float64).reshape(len(column), -1)


def harmonized(first: NDArray[Any], second: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Two columns of one role in a form that fits both. A matrix without width holds only missing vectors."""
    if first.shape[1:] != second.shape[1:]:
        if not first.size:
            first = np.zeros((len(first), *second.shape[1:]), second.dtype)
        elif not second.size:
            second = np.zeros((len(second), *first.shape[1:]), first.dtype)
        else:
            return ragged(first), ragged(second)
    dtype = np.result_type(first, second)
    return first.astype(dtype, copy=False), second.astype(dtype, copy=False)
