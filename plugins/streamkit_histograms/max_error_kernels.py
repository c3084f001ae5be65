"""The greedy rule for the largest error, sped up by a tree of minima and maxima over each block.

A block is a run of *pieces*, each with a least and a greatest value: single records, or buckets that are fed whole.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

LEAF = 32
LOW, HIGH = 0, 1
LAST, FIRST_TIME, LAST_TIME = 0, 1, 2


@kernel
def middle(low: float, high: float) -> float:
    """The float nearest to halfway, which is the best value that a bucket can have."""
    total = low + high
    return total / 2 if math.isfinite(total) else low / 2 + high / 2


@kernel
def spread(low: float, high: float) -> float:
    """The error of a bucket, to the nearest float. It never falls as the bucket widens."""
    value = middle(low, high)
    return max(high - value, value - low)


@kernel
def rounded_spread(low: float, high: float, direction: float) -> float:
    """The error of a bucket, rounded up (1) or down (-1), and so exact wherever it can be."""
    value, error = middle(low, high), 0.0
    for a, b in ((high, -value), (value, -low)):
        total = a + b
        lost = b - (total - a) if abs(a) >= abs(b) else a - (total - b)
        error = max(error, np.nextafter(total, direction * np.inf) if lost * direction > 0 else total)
    return error


@kernel(fastmath={"nnan", "nsz"})  # These flags are safe, since this kernel only compares finite numbers.
def build_tree(lows: Floats, highs: Floats) -> Floats:
    """Row 1 has the extremes of all pieces, and rows 2i and 2i + 1 those of the halves of row i."""
    whole, leaves = len(lows) // LEAF, 1
    while leaves * LEAF < len(lows):
        leaves *= 2
    tree = np.empty((2 * leaves, 2))
    for leaf in range(whole):
        start = np.uint64(leaf * LEAF)
        low, high = lows[start], highs[start]
        for i in range(LEAF):
            low, high = min(low, lows[start + np.uint64(i)]), max(high, highs[start + np.uint64(i)])
        tree[leaves + leaf, LOW], tree[leaves + leaf, HIGH] = low, high
    low, high = lows[-1], highs[-1]  # leaves past the end repeat the last one, which changes no bucket
    for i in range(whole * LEAF, len(lows)):
        low, high = min(low, lows[i]), max(high, highs[i])
    for leaf in range(whole, leaves):
        tree[leaves + leaf, LOW], tree[leaves + leaf, HIGH] = low, high
    for node in range(leaves - 1, 0, -1):
        tree[node, LOW] = min(tree[2 * node, LOW], tree[2 * node + 1, LOW])
        tree[node, HIGH] = max(tree[2 * node, HIGH], tree[2 * node + 1, HIGH])
    return tree


@kernel(inline="always")
def extend(
    lows: Floats, highs: Floats, tree: Floats, at: int, low: float, high: float, guess: float
) -> tuple[int, float, float]:
    """Widens a bucket over the pieces from `at` on. Gives the first that does not fit, and the bucket's extremes."""
    count, leaves = len(lows), len(tree) // 2
    while at < count:
        if at % LEAF == 0:
            node = leaves + at // LEAF if at else 1
            while True:
                wider = min(low, tree[node, LOW]), max(high, tree[node, HIGH])
                if spread(*wider) <= guess:
                    low, high = wider
                    node += 1
                    if node & (node - 1) == 0:
                        return count, low, high
                    if node % 2 == 0:
                        node //= 2
                elif node < leaves:
                    node *= 2
                else:
                    break
            at = (node - leaves) * LEAF
        for i in range(at, min(count, at - at % LEAF + LEAF)):
            wider = min(low, lows[i]), max(high, highs[i])
            if spread(*wider) > guess:
                return i, low, high
            low, high = wider
        at += LEAF - at % LEAF
    return count, low, high


@kernel
def solve(lows: Floats, highs: Floats, buckets: int) -> tuple[Integers, Floats, float, float]:
    """The best histogram that cuts no piece.

    Gives each bucket's first and last piece; its value, minimum and maximum; and the error, rounded up and down.
    """
    tree, count = build_tree(lows, highs), len(lows)
    ends = np.empty((min(buckets, count), 2), np.int64)
    shapes = np.empty((len(ends), 3))
    # Bisection in which each trial moves its bound on to an error that some bucket really has.
    too_low, enough, proven = 0.0, spread(tree[1, LOW], tree[1, HIGH]), 0.0
    guess = 0.0
    while True:
        at, used, widest, narrowest, overflow = 0, 0, 0.0, np.inf, np.inf
        while at < count and used < len(ends):
            stop, low, high = at, lows[at], highs[at]
            if spread(low, high) <= guess:
                stop, low, high = extend(lows, highs, tree, at + 1, low, high, guess)
            ends[used, 0], ends[used, 1] = at, stop - 1
            shapes[used, 0], shapes[used, 1], shapes[used, 2] = middle(low, high), low, high
            widest = max(widest, spread(low, high))
            if stop < count:
                low, high = min(low, lows[stop]), max(high, highs[stop])
                if spread(low, high) <= narrowest:
                    narrowest, overflow = spread(low, high), min(overflow, rounded_spread(low, high, -1.0))
            at, used = stop, used + 1
        if at < count:
            too_low, proven = narrowest, overflow
        elif widest <= too_low:
            break
        else:
            enough = widest
        guess = too_low + (enough - too_low) / 2
        if guess >= enough:
            guess = too_low
    error = 0.0
    for bucket in range(used):
        error = max(error, rounded_spread(shapes[bucket, 1], shapes[bucket, 2], 1.0))
    return ends[:used], shapes[:used] + 0.0, error, proven


@kernel
def solve_many(values: Floats, starts: Integers, buckets: int, room: int) -> tuple[Integers, Integers, Floats, Floats]:
    """Solves each run of values between two `starts`. The histograms have at most `room` buckets in all.

    Gives the offset of each histogram's buckets, and then what `solve` gives, with a column for each bucket or run.
    """
    offsets, figures = np.zeros(len(starts), np.int64), np.empty((2, len(starts) - 1))
    all_ends, all_shapes = np.empty((2, room), np.int64), np.empty((3, room))
    for run in range(len(starts) - 1):
        own = values[starts[run] : starts[run + 1]]
        ends, shapes, figures[0, run], figures[1, run] = solve(own, own, buckets)
        for bucket in range(len(ends)):
            for part in range(2):
                all_ends[part, offsets[run] + bucket] = ends[bucket, part]
            for part in range(3):
                all_shapes[part, offsets[run] + bucket] = shapes[bucket, part]
        offsets[run + 1] = offsets[run] + len(ends)
    return offsets, all_ends[:, : offsets[-1]], all_shapes[:, : offsets[-1]], figures


@kernel
def feed(
    table: tuple[Floats, Integers, Integers],
    rows: tuple[int, int],
    guesses: Floats,
    block: tuple[Floats, Floats, Floats, int, Integers, Integers, Integers],
    start: int,
) -> list[tuple[int, int]]:
    """Feeds a block to a range of copies. Gives those that failed, each with the piece at which it did."""
    extremes, marks, sizes = table
    lows, highs, tree, first, lasts, first_times, last_times = block
    failed = []
    for row in range(*rows):
        guess, at, bucket = guesses[row - rows[0]], start, sizes[row] - 1
        while True:
            if bucket >= 0:
                low, high = extremes[row, bucket, LOW], extremes[row, bucket, HIGH]
                stop, low, high = extend(lows, highs, tree, at, low, high, guess)
                if stop > at:
                    extremes[row, bucket, LOW], extremes[row, bucket, HIGH] = low + 0.0, high + 0.0
                    marks[row, bucket, LAST] = first + (lasts[stop - 1] if len(lasts) else stop - 1)
                    marks[row, bucket, LAST_TIME] = last_times[stop - 1] if len(last_times) else 0
                at = stop
            if at == len(lows):
                break
            if bucket + 1 == extremes.shape[1] or spread(lows[at], highs[at]) > guess:
                failed.append((row, at))
                break
            bucket += 1
            extremes[row, bucket, LOW], extremes[row, bucket, HIGH] = lows[at], highs[at]
            marks[row, bucket, FIRST_TIME] = first_times[at] if len(first_times) else 0
        sizes[row] = bucket + 1
    return failed


@kernel
def regroup(table: tuple[Floats, Integers, Integers], row: int, guess: float) -> None:
    """Feeds a copy its own buckets, whole."""
    extremes, marks, sizes = table[0][row], table[1][row], table[2]
    bucket = 0
    for old in range(1, sizes[row]):
        low, high = min(extremes[bucket, LOW], extremes[old, LOW]), max(extremes[bucket, HIGH], extremes[old, HIGH])
        if spread(low, high) > guess:
            bucket, low, high = bucket + 1, extremes[old, LOW], extremes[old, HIGH]
            marks[bucket, FIRST_TIME] = marks[old, FIRST_TIME]
        extremes[bucket, LOW], extremes[bucket, HIGH] = low, high
        marks[bucket, LAST], marks[bucket, LAST_TIME] = marks[old, LAST], marks[old, LAST_TIME]
    sizes[row] = min(sizes[row], bucket + 1)


@kernel
def error_of(table: tuple[Floats, Integers, Integers], row: int) -> float:
    extremes, _, sizes = table
    error = 0.0
    for bucket in range(sizes[row]):
        error = max(error, rounded_spread(extremes[row, bucket, LOW], extremes[row, bucket, HIGH], 1.0))
    return error
