"""A batch of queries, and the answers that a search of the tree or a scan collects for it."""

import math
from typing import NamedTuple

import numpy as np

from streamkit_neighbors.native import Array, called, inlined

NOBODY = 2**62
"""Fills the places of an answer that no row has taken yet. It loses every tie."""
ABSENT = -1
"""The label of a row that no query is to find."""
_SHORT = 32
"""An answer with more places than this is kept as a heap, and a shorter one in order."""
_ONE = np.uint64(1)
_NONE = np.empty(0, np.int64)


class Ask(NamedTuple):
    """Query `q` is answered in `distances` and `rows`, from `starts[q]` to `starts[q + 1]`.

    While a search goes on, the first of these places holds the worst of the best so far.
    """

    points: Array
    starts: Array
    distances: Array
    rows: Array
    spans: Array
    """For each query, the first row that it may find, and the row after the last. Empty if it may find any."""
    labels: Array
    """For each row, or empty. Equal points must have equal labels."""
    own: Array
    """With labels: for each query, the label that it may not find."""
    best: Array
    """With labels, or empty: for each label, the least distance that its queries have found."""
    floors: Array
    """With `best`: for each query, a distance within which it is known to find nothing."""
    slack: float
    """With `best`: queries look this many times as far as they must, so that their floors spare later searches."""
    enough: int
    """If not 0, the queries only count, in `rows`, and stop at this number."""


def nearest(points: Array, k: int | Array, radius: float = math.inf) -> Ask:
    """Asks for the `k` nearest within `radius` of each point. `k` is one number, or one for each."""
    starts = np.arange(0, len(points) * k + 1, k) if isinstance(k, int) else np.concatenate([[0], k.cumsum()])
    distances, rows, nothing = np.full(starts[-1], float(radius)), np.full(starts[-1], NOBODY), np.empty(0)
    return Ask(points, starts, distances, rows, _NONE.reshape(0, 2), _NONE, _NONE, nothing, nothing, 1.0, 0)


def counting(points: Array, radius: float, enough: int) -> Ask:
    """Asks how many lie within `radius` of each point. A count of `enough` stands for any larger one too."""
    return nearest(points, 1, radius)._replace(rows=np.zeros(len(points), np.int64), enough=enough)


@inlined
def offer(ask: Ask, q: int, distance: float, row: int) -> bool:
    """Shows a row to a query, and says whether it was taken."""
    distances, rows, start = ask.distances, ask.rows, np.uint64(ask.starts[q])  # unsigned indexes need no test
    if ask.enough:
        rows[start] += distance <= distances[start]
        return bool(distance <= distances[start] and rows[start] < ask.enough)
    if not _before(distance, row, distances[start], rows[start]):
        return False
    size = ask.starts[q + 1] - ask.starts[q]
    if size > _SHORT:
        _sink(distances, rows, ask.starts[q], size, distance, row)
        return True
    at, last = start, start + np.uint64(size - 1)
    while at < last and _before(distance, row, distances[at + _ONE], rows[at + _ONE]):
        distances[at], rows[at] = distances[at + _ONE], rows[at + _ONE]
        at += _ONE
    distances[at], rows[at] = distance, row
    return True


@inlined
def is_sated(ask: Ask, q: int) -> bool:
    return bool(ask.enough and ask.rows[q] >= ask.enough)


@inlined
def finish(ask: Ask, q: int) -> None:
    """Puts an answer in order, nearest first, with infinity and -1 in the places that nobody took."""
    distances, rows, start, stop = ask.distances, ask.rows, ask.starts[q], ask.starts[q + 1]
    if ask.enough:
        rows[q] = min(rows[q], ask.enough)
        return
    if stop - start > _SHORT:
        for last in range(stop - 1, start, -1):
            distance, row = distances[last], rows[last]
            distances[last], rows[last] = distances[start], rows[start]
            _sink(distances, rows, start, last - start, distance, row)
    else:
        for step in range((stop - start) // 2):
            a, b = start + step, stop - 1 - step
            distances[a], distances[b], rows[a], rows[b] = distances[b], distances[a], rows[b], rows[a]
    while stop > start and rows[stop - 1] == NOBODY:
        stop -= 1
        distances[stop], rows[stop] = math.inf, -1


@inlined
def _before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return distance < other_distance or (distance == other_distance and row < other_row)


@called
def _sink(distances: Array, rows: Array, start: int, size: int, distance: float, row: int) -> None:
    """Replaces the top of a heap."""
    at = start
    child = 2 * at - start + 1
    while child < start + size:
        if child + 1 < start + size and _before(distances[child], rows[child], distances[child + 1], rows[child + 1]):
            child += 1
        if not _before(distance, row, distances[child], rows[child]):
            break
        distances[at], rows[at] = distances[child], rows[child]
        at = child
        child = 2 * at - start + 1
    distances[at], rows[at] = distance, row
