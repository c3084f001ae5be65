"""Chooses the predictor of a sequence: least squares on a sample, with features added while they pay for their bits."""

import numpy as np
from numpy.typing import NDArray

from streamkit_archive.codec.native import (
    Floats,
    Integers,
    bit_length,
    bits_of,
    inlined,
    inner,
    int64,
    lean,
    median,
)
from streamkit_archive.codec.predictor import (
    AVERAGES,
    CENTRE,
    LAGS,
    MODEL,
    MOST_TERMS,
    REPEATS,
    SCALE,
    TERMS,
    WEIGHT_ONE,
    WEIGHTS,
    Model,
    averaged,
    difference,
)

_SAMPLE = 2048
_SMALL_SAMPLE = 127
_NEAR_LAGS = 4
_PERIODS = 3
_LONGEST_PERIOD = 1500
"""This covers a day of readings that come once a minute."""
_SHORTEST = 12
"""No feature pays in a sequence shorter than this."""
_FEATURES = AVERAGES + _NEAR_LAGS + 3 * _PERIODS


@inlined
def rough_log2(value: float) -> float:
    """The logarithm to within 0.09, and the same on every machine, which that of the C library is not."""
    return bits_of(value) * 2.0**-52 - 1023


@inner
def _add_periods(items: Floats, move: float, lags: Integers, features: int) -> int:
    """Adds features for the lags at which the moves repeat most clearly, and returns the new number of features."""
    longest = min(len(items) // 4, _LONGEST_PERIOD)
    if longest < 64:
        return features
    span = min(len(items) - longest - 1, 1024)
    moves, sums = np.empty(span + longest, np.float32), np.empty(longest + 1, np.float32)
    for i in range(len(moves)):
        moves[i] = min(max((items[i + 1] - items[i]) / move, -3.0), 3.0)
    for lag in range(len(sums)):
        sums[lag] = 0
    for i in range(span):
        _add_multiple(sums, moves[i : i + longest + 1], moves[i])
    for lag in range(len(sums)):
        sums[lag] *= 1 - 2 * lag / len(items)  # A lag does not help the items before it.
    for _ in range(_PERIODS):
        best = _NEAR_LAGS + 1
        for lag in range(best, longest + 1):
            if sums[lag] > sums[best]:
                best = lag
        if sums[best] * np.sqrt(span) <= 4 * sums[0]:  # Chance alone gives correlations of 1 / sqrt(span).
            break
        for lag in range(best - 1, min(best + 1, longest) + 1):
            sums[lag] = 0
        at = 2 * features
        lags[at], lags[at + 1], lags[at + 2], lags[at + 3] = best, best + 1, best + 1, best + 2
        lags[at + 4], lags[at + 5] = best, 1
        features += 3
    return features


@inlined
def _add_multiple(target: NDArray[np.float32], source: NDArray[np.float32], factor: float) -> None:
    for i in range(len(target)):
        target[i] += source[i] * factor


@lean
def _sum_products(items: Floats, model: Model, move: float, lags: Integers, row: Floats, products: Floats) -> int:
    """Sums the products of all features and the step, which comes last, over a sample. Returns the sample's size."""
    features, rows, wait = len(row) - 1, 0, 0
    for i in range(features + 1):
        for j in range(features + 1):
            products[i, j] = 0.0
    fast = medium = slow = 0.0
    ready = 0  # This becomes the first item for which every feature exists.
    for i in range(2 * AVERAGES, 2 * features):
        ready = max(ready, lags[i])
    for at in range(1, len(items)):
        last = items[at - 1]
        fast, medium, slow = averaged(fast, medium, slow, last)
        wait -= _SAMPLE
        if wait >= 0 or at < ready or (model[REPEATS] and items[at] == last):
            continue
        wait = max(wait, -_SAMPLE) + len(items)
        row[0], row[1], row[2], row[3] = fast - last, medium - last, slow - last, model[CENTRE] - last
        for i in range(AVERAGES, features):
            row[i] = difference(items, at, lags[2 * i], lags[2 * i + 1])
        row[features] = items[at] - last
        # Rows near a spike or a jump count for less, or they alone would decide the weights.
        largest = max(abs(row[features]), abs(row[0]) / 3, 4 * move)
        for i in range(AVERAGES, min(features, AVERAGES + _NEAR_LAGS)):
            largest = max(largest, abs(row[i]))
        weight = 1 / (largest * largest)
        for i in range(features + 1):
            factor = row[i] * weight
            for j in range(features + 1):
                products[i, j] += row[j] * factor
        rows += 1
    return rows


@lean
def _select(products: Floats, lags: Integers, rows: int, count: int, model: Model, chosen: Integers) -> None:
    """Forward selection by the sweep operator. It leaves each chosen feature's weight in the last column."""
    last, terms = len(chosen), 0
    for i in range(last):
        chosen[i] = 0
    tiny = 1e-9 * products[last, last]
    while products[last, last] > tiny:
        best, profit = -1, 0.0
        for i in range(last if terms < MOST_TERMS else AVERAGES):
            if chosen[i] or not products[i, i] > tiny:
                continue
            share = products[i, last] * products[i, last] / products[i, i] / products[last, last]
            # Removing this share of the squared error saves about 0.72 times as many bits for each item.
            saved = 0.72 * count * (share - 2 / rows) / max(1 - share / 2, 0.5)
            price = max(16 if i < AVERAGES - 1 else 24 if i < AVERAGES + _NEAR_LAGS else 36, count / 400)
            if saved - price > profit:
                best, profit = i, saved - price
        if best < 0:
            break
        chosen[best] = 1
        terms += best >= AVERAGES
        pivot = products[best, best]
        for j in range(last + 1):
            products[best, j] /= pivot
        for i in range(last + 1):
            factor = products[i, best]
            for j in range(last + 1 if i != best else 0):
                products[i, j] -= factor * products[best, j]
    for i in range(last):
        weight = int64(np.rint(min(max(products[i, last], -64.0), 64.0) * WEIGHT_ONE)) if chosen[i] else 0
        if i < AVERAGES:
            model[WEIGHTS + i] = weight
        elif weight:
            at = LAGS + 3 * model[TERMS]
            model[at], model[at + 1], model[at + 2] = lags[2 * i], lags[2 * i + 1], weight
            model[TERMS] += 1


@inner
def fit(steps: Integers, items: Floats, model: Model) -> None:
    """Fills `model` for a sequence that is not constant. `items` holds the same as doubles."""
    count = len(steps)
    for i in range(MODEL):
        model[i] = 0
    sample, moves = np.empty(_SMALL_SAMPLE, np.int64), 0
    stride = (count - 2) // _SMALL_SAMPLE + 1 | 1
    seen = (count - 2) // stride + 1
    for at in range(1, count, stride):
        sample[moves] = abs(steps[at] - steps[at - 1])
        moves += sample[moves] != 0
    move = max(median(sample[:moves]), 1)
    # A flag for repeats pays where they are several times as frequent as the size of the other moves explains.
    model[REPEATS] = 8 * moves < seen or (8 * (seen - moves) > seen and float(seen - moves) * move > 2.0 * seen)
    model[SCALE] = bit_length(move)
    if count < _SHORTEST or 8 * moves < seen:
        return
    total = 0.0
    for item in items:
        total += item
    model[CENTRE] = int64(np.rint(min(max(total / count, -(2.0**62)), 2.0**62)))

    lags, features = np.empty(2 * _FEATURES, np.int64), AVERAGES
    for lag in range(1, min(_NEAR_LAGS, count // 32) + 1):
        lags[2 * features], lags[2 * features + 1] = lag, lag + 1
        features += 1
    features = _add_periods(items, float(move), lags, features)
    products = np.empty((features + 1, features + 1))
    rows = _sum_products(items, model, float(move), lags, np.empty(features + 1), products)
    _select(products, lags, rows, count, model, np.empty(features, np.int64))
