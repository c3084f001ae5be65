"""Answers without a tree, for small sets and for data on which no tree prunes.

For Euclidean gaps a float32 matrix product rules out nearly every point, with a margin for its own rounding, and
only the rest are measured. Rows are read newest first: on a stream that drifts, those are the near ones.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from streamkit.distances import CHEBYSHEV, MANHATTAN
from streamkit_neighbors.asks import ABSENT, Ask, finish, is_sated, offer
from streamkit_neighbors.native import GROUP, LANES, Array, aligned, called, claim, entry, inlined, int64, products
from streamkit_neighbors.space import SHRINK, Space, exact, gap, runnable, widest_gap
from streamkit_neighbors.threads import spread

_BLOCK = 8 * GROUP
"""The queries that go through the points together."""
_TOO_FAR = 1e30
"""A squared length at which float32 products could overflow. Such a point is never ruled out."""


class Rows(NamedTuple):
    """The rows from `first` up to `stop` that had not been deleted by the time of `version`."""

    points: Array
    deleted_at: Array
    version: int
    first: int
    stop: int


class Tiles:
    """A float32 copy of an array of points that only grows, made as it is needed, in the form that `products` reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._filled = 0

    def fill(self, rows: Rows) -> None:
        with self._lock:
            if not self._filled:
                sample = rows.points[rows.first : rows.stop : 1 + (rows.stop - rows.first) // 128]
                self.center, self.scale = frame_of(sample)
                self.array = _tiles(len(rows.points), rows.points.shape[1], LANES)
            if self._filled < rows.stop:
                _pack(
                    rows.points, np.arange(self._filled, rows.stop), self._filled, self.center, self.scale, self.array
                )
                self._filled = rows.stop


def frame_of(sample: Array) -> tuple[Array, float]:
    """A center and a scale that bring most points near 1, where float32 serves best."""
    center = np.median(sample, axis=0)
    return center, 1 / max(float(np.median(np.abs(sample - center).max(axis=1))) or 1.0, 1e-140)


def is_euclidean(space: Space) -> bool:
    """Whether its gaps are."""
    return not callable(space) and space not in (MANHATTAN, CHEBYSHEV)


def nanoseconds_per_pair(space: Space, width: int, queries: int) -> float:
    """An estimate, of which only the ratio to the tree's matters."""
    return (0.15 + 0.022 * width) if _multiplies(space, queries) else (3 + 0.15 * width)


def _multiplies(space: Space, queries: int) -> bool:
    return is_euclidean(space) and queries >= 3


def scan(space: Space, rows: Rows, tiles: Tiles | None, ask: Ask, order: Array) -> int:
    """Answers the queries in `order`, and returns the number of pairs that it compared."""
    pairs = len(order) * (rows.stop - rows.first)
    time = pairs * nanoseconds_per_pair(space, rows.points[0].size if pairs and rows.points.ndim > 1 else 1, len(order))
    if tiles is None or rows.stop - rows.first < 256 or not _multiplies(space, len(order)):
        return spread(space, time, lambda cursor: runnable(_measure_all, space)(space, rows, ask, order, cursor))
    tiles.fill(rows)

    def work(cursor: Array) -> int:
        groups, scores = _tiles(_BLOCK, rows.points.shape[1], GROUP), np.empty((GROUP, LANES), np.float32)
        block = _Block(groups, np.empty(_BLOCK), scores, tiles.center, tiles.scale)
        return _sift_all(space, rows, tiles.array, ask, order, block, cursor)

    return spread(space, time, work)


def _tiles(points: int, width: int, lanes: int) -> Array:
    return aligned((-(-points // lanes), width + 1, lanes), np.float32)


@inlined
def span_of(rows: Rows, ask: Ask, q: int) -> tuple[int, int]:
    if len(ask.spans):
        return max(rows.first, ask.spans[q, 0]), min(rows.stop, ask.spans[q, 1])
    return rows.first, rows.stop


@inlined
def bound_of(space: Space, ask: Ask, q: int) -> float:
    """The largest gap that can still matter to a query."""
    return -1.0 if is_sated(ask, q) else widest_gap(space, ask.distances[ask.starts[q]]) / SHRINK


@inlined
def may_find(rows: Rows, ask: Ask, q: int, row: int) -> bool:
    if len(ask.labels) and (ask.labels[row] == ask.own[q] or ask.labels[row] == ABSENT):
        return False
    return bool(rows.deleted_at[row] > rows.version)


@entry
def _measure_all(space: Space, rows: Rows, ask: Ask, order: Array, cursor: Array) -> int:
    measured = 0
    at = claim(cursor, 1)
    while at < len(order):
        q = order[at]
        first, stop = span_of(rows, ask, q)
        bound = bound_of(space, ask, q)
        for row in range(stop - 1, first - 1, -1):
            if may_find(rows, ask, q, row):
                measured += 1
                apart = gap(space, ask.points, q, rows.points, row)
                if apart <= bound:
                    offer(ask, q, exact(space, ask.points, q, rows.points, row, apart), row)
                    bound = bound_of(space, ask, q)
                    if bound < 0:
                        break
        finish(ask, q)
        at = claim(cursor, 1)
    return measured


class _Block(NamedTuple):
    """One thread's queries."""

    groups: Array
    biases: Array
    """Before the bound is added."""
    scores: Array
    center: Array
    scale: float


@entry
def _pack(points: Array, which: Array, start: int, center: Array, scale: float, tiles: Array) -> None:
    """Writes points, centered and scaled, to the tiles' columns from `start` on.

    The bias is minus half the squared length, so that a score is minus half a squared gap. It is made smaller by
    more than the rounding of a float32 sum of that many products.
    """
    width, lanes = points.shape[1], tiles.shape[2]
    for at in range(len(which)):
        tile, lane = divmod(start + at, lanes)
        length = 0.0
        for c in range(width):
            value = (points[which[at], c] - center[c]) * scale
            tiles[tile, c, lane] = value
            length += value * value
        tiles[tile, width, lane] = 1e-30 - length * (0.5 - (width + 8) * 2.0**-23)
        if not length < _TOO_FAR:
            for c in range(width):
                tiles[tile, c, lane] = 0
            tiles[tile, width, lane] = math.inf


@inlined
def _set_bound(space: Space, ask: Ask, q: int, block: _Block, member: int) -> None:
    """Makes a query's scores negative only for points that cannot matter."""
    bound = bound_of(space, ask, q)
    bias = -math.inf if bound < 0 else block.biases[member] + (bound * block.scale) ** 2 * (0.5 + 1e-6)
    block.groups[member // GROUP, block.groups.shape[1] - 1, member % GROUP] = bias


@called
def _measure_passed(space: Space, rows: Rows, tile: int, ask: Ask, q: int, block: _Block, member: int) -> None:
    first, stop = span_of(rows, ask, q)
    for row in range(min(stop, (tile + 1) * LANES) - 1, max(first, tile * LANES) - 1, -1):
        if not block.scores[member % GROUP, row - tile * LANES] < 0 and may_find(rows, ask, q, row):
            apart = gap(space, ask.points, q, rows.points, row)
            if apart <= bound_of(space, ask, q):
                offer(ask, q, exact(space, ask.points, q, rows.points, row, apart), row)
    _set_bound(space, ask, q, block, member)


@inlined
def _any_passed(scores: Array, member: int) -> Any:
    passed = False
    for lane in range(LANES):
        passed |= not scores[member, lane] < 0
    return passed


@entry
def _sift_all(space: Space, rows: Rows, tiles: Array, ask: Ask, order: Array, block: _Block, cursor: Array) -> int:
    compared, last_row = 0, block.groups.shape[1] - 1
    at = claim(cursor, _BLOCK)
    while at < len(order):
        queries = order[at : at + _BLOCK]
        _pack(ask.points, queries, int64(0), block.center, block.scale, block.groups)
        first, stop = rows.stop, rows.first
        for member in range(len(queries)):
            low, high = span_of(rows, ask, queries[member])
            first, stop = min(first, low), max(stop, high)
            compared += max(0, high - low)
            block.biases[member] = block.groups[member // GROUP, last_row, member % GROUP]
            _set_bound(space, ask, queries[member], block, member)
        for member in range(len(queries), _BLOCK):
            block.groups[member // GROUP, last_row, member % GROUP] = -math.inf
        for tile in range((stop - 1) // LANES, first // LANES - 1, -1):
            for group in range((len(queries) + GROUP - 1) // GROUP):
                if products(tiles, tile, block.groups, group, block.scores):
                    for member in range(group * GROUP, min(len(queries), (group + 1) * GROUP)):
                        if _any_passed(block.scores, member % GROUP):
                            _measure_passed(space, rows, tile, ask, queries[member], block, member)
        for q in queries:
            finish(ask, q)
        at = claim(cursor, _BLOCK)
    return compared
