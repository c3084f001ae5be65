"""Made-up streams of numbers, points and text, in shapes that tend to bring out mistakes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from streamkit.api import SECOND, Read

Shape = Callable[[Generator, int], NDArray[Any]]

SHAPES: dict[str, Shape] = {
    "noise": lambda rng, count: rng.normal(5, 2, count),
    "a walk": lambda rng, count: 50 + rng.normal(size=count).cumsum(),
    "repeated levels": lambda rng, count: rng.integers(1, 12, count).repeat(rng.integers(1, 40, count))[:count],
    "a growing scale": lambda rng, count: rng.uniform(0.5, 1, count) * np.geomspace(1e-2, 1e2, count),
    "rare spikes": lambda rng, count: rng.uniform(1, 2, count) + 80 * (rng.random(count) < 0.02) * rng.random(count),
    "one value": lambda rng, count: np.full(count, 7.5),
}

_ODD_NUMBERS = (0.0, 1.0, -1.0, 5e-324, -1e-300, 1e-150, 91.0, 400.0, 1e139, -1e139, 1e300, -1.7e308, 1.7e308)
_ODD_TEXTS = ("a", " ", "0", "é", "日本語", "\N{GRINNING FACE}", "two\nlines", "x" * 300)
_PHRASES = ("login by user", "disk is full on", "timeout after", "GET /items/", "worker stopped with code", "ok")


def column(read: Read, shape: Shape, rng: Generator, count: int) -> NDArray[Any]:
    if read.kind == "record":
        return np.array([f'{{"n": {number}}}' for number in rng.integers(1000, size=count).tolist()], object)
    if read.kind == "text":
        numbers = np.abs(shape(rng, count)).astype(int).tolist()
        return np.array([f"{_PHRASES[number % len(_PHRASES)]} {number}" for number in numbers], object)
    if read.kind == "vector":
        return np.column_stack([shape(rng, count) for _ in range(read.width or 3)]).astype(np.float64)
    return shape(rng, count).astype(np.float64)


def odd_column(read: Read, rng: Generator, count: int) -> NDArray[Any]:
    """What a pipeline lets through although few types expect it: zeros, signs, and the ends of the floats."""
    if read.kind == "record":
        return rng.choice(np.array(["{}", '{"é": [null, {"": 1e300}]}'], object), count)
    if read.kind == "text":
        return rng.choice(np.array(_ODD_TEXTS, object), count)
    numbers = rng.choice(_ODD_NUMBERS, count)
    return (
        numbers[:, None] * rng.choice([1.0, 1.0, -1.0], (count, read.width or 3)) if read.kind == "vector" else numbers
    )


def times(rng: Generator, count: int) -> NDArray[np.int64]:
    """Times that ascend by uneven steps, some of which are 0."""
    return np.asarray((1_700_000_000 + rng.integers(0, 4, count).cumsum()) * SECOND, np.int64)
