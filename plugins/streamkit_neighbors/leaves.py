"""A scan that skips most rows, for wide points that vary mostly along a few axes, as embeddings do.

A point's shadow is its float32 coordinates along those axes. The axes are orthonormal, so two shadows are never
farther apart than their points, however badly the axes fit. Rows are sorted into leaves of near shadows. A query
tests the box around every leaf, then the shadows in the leaves that may matter, and measures the few rows left.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from streamkit_neighbors.asks import Ask, finish, offer
from streamkit_neighbors.boxes import LEAF, box_squares, within
from streamkit_neighbors.native import Array, aligned, called, claim, compiled_as, entry, inlined
from streamkit_neighbors.scan import Rows, bound_of, frame_of, is_euclidean, may_find, nanoseconds_per_pair, span_of
from streamkit_neighbors.space import Space, exact, fetch_point, gap
from streamkit_neighbors.threads import spread
from streamkit_neighbors.tree.lanes import first_of

_FEWEST_ROWS = 4096
_FEWEST_AXES, _MOST_AXES = 16, 64
_FITTED = 512
"""The size of the sample that the axes are fitted to."""
_EDGE = 1e15
"""Shadows are clipped to this, which brings none farther apart, so that float32 can hold their squares."""


class _Frame(NamedTuple):
    center: Array
    scale: float
    axes: Array


class _Sorted(NamedTuple):
    """Each leaf's `rows` and their `shadows`, and the corners of its box, in the form that `box_squares` reads."""

    rows: Array
    shadows: Array
    lows: Array
    highs: Array
    leaves: int
    stop: int
    """The rows from here on are in no leaf."""


class _Scratch(NamedTuple):
    """One thread's."""

    centered: Array
    shadow: Array
    to_boxes: Array
    to_shadows: Array


def may_sort(space: Space, points: Array, count: int) -> bool:
    return is_euclidean(space) and count >= _FEWEST_ROWS and points.shape[1] > _FEWEST_AXES


def nanoseconds_to_sort(count: int, width: int) -> float:
    return count * (500 + 0.15 * width * _axes_for(width))


def nanoseconds_unsorted(space: Space, count: int, ask: Ask, queries: int) -> float:
    """For a query in a plain scan, which meets about k·ln(count / k) rows that are among the k best so far."""
    k, width = min(count, max(1, len(ask.rows) / len(ask.points))), ask.points.shape[1]
    measuring = k * (1 + math.log(count / k)) * _nanoseconds_per_gap(width)
    return count * nanoseconds_per_pair(space, width, queries) + measuring


def _nanoseconds_per_gap(width: int) -> float:
    return 40 + width


def _axes_for(width: int) -> int:
    return min(_MOST_AXES, max(_FEWEST_AXES, width // 4))


def sorted_leaves(space: Space, rows: Rows, live: Array) -> "Leaves | None":
    """`None` if the axes miss most of the spread of a sample, so that shadows would rule out little."""
    sample = rows.points[live[:: 1 + len(live) // _FITTED]]
    center, scale = frame_of(sample)
    sample = (sample - center) * scale
    sample /= np.maximum(1, np.abs(sample).max(axis=1, keepdims=True) / 4)  # outliers get no axes of their own
    fitted, unseen = sample[::2], sample[1::2]
    axes = np.random.default_rng(0).normal(size=(len(center), _axes_for(len(center))))
    for _ in range(4):
        axes = np.linalg.qr(fitted.T @ (fitted @ axes))[0]
    if np.square(unseen @ axes).sum() <= 0.6 * np.square(unseen).sum():
        return None
    return Leaves(space, rows, live, _Frame(center, scale, np.ascontiguousarray(axes.T)))


class Leaves:
    """The rows that were live at one time, and later ones in leaves of their own. Later snapshots may share it."""

    def __init__(self, space: Space, rows: Rows, live: Array, frame: _Frame) -> None:
        self._space, self._frame, self._lock = space, frame, threading.Lock()
        self._began, self._count = rows.stop, len(live)
        room, axes = len(live) * 5 // 4 // LEAF + 2, len(frame.axes)
        shadows, lows, highs = (aligned((n, axes, LEAF), np.float32) for n in (room, *[room // LEAF + 1] * 2))
        lows[:] = highs[:] = math.inf
        self._sorted = _Sorted(np.empty((room, LEAF), np.int64), shadows, lows, highs, 0, rows.stop)
        self._add(rows.points, np.r_[live, np.full(-len(live) % LEAF, -1)], rows.stop)

    def is_stale(self, rows: Rows, count: int) -> bool:
        """Late leaves are wide, and deleted rows stay in theirs, so in time it pays to sort afresh."""
        added = rows.stop - self._began
        deleted = self._count + added - count
        return added + deleted > self._count // 4

    def answer(self, rows: Rows, ask: Ask, order: Array) -> tuple[int, float]:
        """Returns the pairs compared, and an estimate of the nanoseconds for each query. Not for stale leaves."""
        with self._lock:
            start = self._sorted.stop
            if (stop := rows.stop - (rows.stop - start) % LEAF) > start:
                self._add(rows.points, np.arange(start, stop), stop)
            held = self._sorted
        space, frame, opened = self._space, self._frame, np.zeros(1, np.int64)
        axes, width = frame.axes.shape

        def work(cursor: Array) -> int:
            squares = np.empty((len(held.lows), LEAF), np.float32), np.empty((1, LEAF), np.float32)
            scratch = _Scratch(np.empty(width), np.empty(axes, np.float32), *squares)
            return _answer_all(space, rows, frame, held, ask, order, scratch, opened, cursor)

        gaps = spread(space, len(order) * 150 * width, work)
        shadows = int(opened[0]) * LEAF + len(order) * held.leaves
        return shadows + gaps, (shadows * (1 + 0.08 * axes) + gaps * _nanoseconds_per_gap(width)) / len(order)

    def _add(self, points: Array, which: Array, stop: int) -> None:
        """Takes rows that fill whole leaves. -1 stands for none."""
        frame, held = self._frame, self._sorted
        shadows, real = np.empty((len(which), len(frame.axes)), np.float32), np.where(which < 0, which[0], which)
        spread(
            self._space,
            0.15 * len(which) * frame.axes.size,
            lambda cursor: _cast_all(points, real, frame, np.empty(points.shape[1]), shadows, cursor),
        )
        order = _near_together(shadows).reshape(-1, LEAF)
        new = np.arange(held.leaves, held.leaves + len(order))
        by_leaf = shadows.take(order.T, axis=0)
        held.rows[new], held.shadows[new] = which[order], by_leaf.transpose(1, 2, 0)
        held.lows[new // LEAF, :, new % LEAF] = by_leaf.min(axis=0)
        held.highs[new // LEAF, :, new % LEAF] = by_leaf.max(axis=0)
        self._sorted = held._replace(leaves=held.leaves + len(order), stop=stop)


def _near_together(shadows: Array) -> Array:
    """An order that halves the shadows along their widest axis, again and again, down to leaves."""
    order = np.arange(len(shadows))
    parts = [order]
    while parts:
        part = parts.pop()
        if half := len(part) // LEAF // 2 * LEAF:
            sample = shadows.take(part[:: len(part) // 32], axis=0)
            axis = (sample.max(axis=0) - sample.min(axis=0)).argmax()
            part[:] = part[shadows[:, axis][part].argpartition(half)]
            parts += part[:half], part[half:]
    return order


@called
def _cast(points: Array, i: int, frame: _Frame, centered: Array, shadow: Array) -> float:
    """Writes a point's shadow, which is off by less than 2**-23 of the length returned: the point's, in the frame."""
    length = 0.0
    for c in range(len(centered)):
        centered[c] = (points[i, c] - frame.center[c]) * frame.scale
        length += centered[c] ** 2
    for axis in range(len(shadow)):
        shadow[axis] = min(_EDGE, max(-_EDGE, _along(frame.axes, axis, centered)))
    return math.sqrt(length)


def _along(axes: Array, axis: int, centered: Array) -> float:
    total = 0.0
    for c in range(len(centered)):
        total += axes[axis, c] * centered[c]
    return total


compiled_as(_along, fastmath={"reassoc", "contract"})(_along)


@entry
def _cast_all(points: Array, which: Array, frame: _Frame, centered: Array, shadows: Array, cursor: Array) -> int:
    start = claim(cursor, LEAF)
    while start < len(which):
        for at in range(start, start + LEAF):
            _cast(points, which[at], frame, centered, shadows[at])
        start = claim(cursor, LEAF)
    return 0


@inlined
def _limit(bound: float, scale: float, length: float) -> float:
    """No point within `bound` of a query of this length has a shadow at a larger squared gap, as float32 sums it.

    Such a point is no longer than `length` plus the bound, so the two shadows are off by less than 2**-23 of twice
    the length plus the bound. The sum is off by less than 1e-5 of itself, and the last term covers underflow.
    """
    return -1.0 if bound < 0 else (bound * scale * (1 + 1e-4) + length * 2.0**-21 + 1e-15) ** 2


@inlined
def _measure(space: Space, rows: Rows, ask: Ask, q: int, row: int, bound: float) -> float:
    """Returns the query's new bound."""
    if may_find(rows, ask, q, row):
        apart = gap(space, ask.points, q, rows.points, row)
        if apart <= bound:
            offer(ask, q, exact(space, ask.points, q, rows.points, row, apart), row)
            return bound_of(space, ask, q)
    return bound


@inlined
def _passing(held: _Sorted, leaf: int, limit: float, points: Array, scratch: _Scratch) -> int:
    """A bit for each of a leaf's shadows within `limit`. Their points start to load."""
    box_squares(held.shadows[leaf], held.shadows[leaf], scratch.shadow, scratch.to_shadows[0])
    lanes: int = within(scratch.to_shadows, 0, limit)
    ahead = lanes
    while ahead:
        fetch_point(points, held.rows[leaf, first_of(ahead)])
        ahead &= ahead - 1
    return lanes


@entry
def _answer_all(
    space: Space,
    rows: Rows,
    frame: _Frame,
    held: _Sorted,
    ask: Ask,
    order: Array,
    scratch: _Scratch,
    opened: Array,
    cursor: Array,
) -> int:
    centered, shadow, to_boxes, to_shadows = scratch
    gaps, leaves, tiles = 0, 0, (held.leaves + LEAF - 1) // LEAF
    at = claim(cursor, 1)
    while at < len(order):
        q = order[at]
        first, stop = span_of(rows, ask, q)
        length, bound = _cast(ask.points, q, frame, centered, shadow), bound_of(space, ask, q)
        limit = _limit(bound, frame.scale, length)
        done, ring = -1.0, math.inf
        for tile in range(tiles):
            ring = min(ring, box_squares(held.lows[tile], held.highs[tile], shadow, to_boxes[tile]))
        while done < limit:  # in widening rings, since the nearest leaves lower the bound most
            for tile in range(tiles):
                boxes = within(to_boxes, tile, ring) & ~within(to_boxes, tile, done)
                while boxes:
                    box = first_of(boxes)
                    boxes &= boxes - 1
                    leaf = tile * LEAF + box
                    if leaf >= held.leaves or to_boxes[tile, box] > limit:
                        continue
                    leaves += 1
                    lanes = _passing(held, leaf, limit, rows.points, scratch)
                    while lanes:
                        lane = first_of(lanes)
                        lanes &= lanes - 1
                        if to_shadows[0, lane] <= limit and first <= held.rows[leaf, lane] < stop:
                            gaps += 1
                            bound = _measure(space, rows, ask, q, held.rows[leaf, lane], bound)
                            limit = _limit(bound, frame.scale, length)
            done, ring = ring, limit / 8 if ring < limit / 16 else limit
        for row in range(max(first, held.stop), stop):
            gaps += 1
            bound = _measure(space, rows, ask, q, row, bound)
        finish(ask, q)
        at = claim(cursor, 1)
    claim(opened, leaves)
    return gaps
