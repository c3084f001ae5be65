"""A bucket grows while one number can stand for all its values within the guess.

A bucket from `low` to `high` is best served by their harmonic mean, at a relative error of (high - low) / (high + low).
A bucket that is fed whole adds at most its own error to that of an optimal bucket, which is what the ladder assumes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from streamkit.api import (
    Cell,
    Count,
    Epsilon,
    Invalid,
    Piece,
    Pieces,
    Plot,
    Records,
    Result,
    ThresholdAlgorithm,
    ValueSettings,
)

Buckets = list[list[float]]
"""A copy: each bucket's last position, lowest value and highest value."""


class Runs(NamedTuple):
    """A block: single records, or the buckets of another histogram."""

    lasts: NDArray[Any]
    lows: NDArray[np.float64]
    highs: NDArray[np.float64]


class RelativeErrorSettings(ValueSettings):
    """The settings of `relative-error`."""

    buckets: Count = Field(description="The most buckets that the histogram may have.")
    epsilon: Epsilon = 0.1


class RelativeError(ThresholdAlgorithm[RelativeErrorSettings]):
    """A histogram of positive values in which the largest relative error is within 1 + epsilon of the least."""

    name = "relative-error"
    settings_model = RelativeErrorSettings
    ordered = True
    pooled = False

    def start(self) -> Buckets:
        return []

    def prepare(self, records: Records) -> Runs:
        return Runs(records.first + np.arange(len(records)), records.data, records.data)

    def prepare_later(self, later: Self, copy: Buckets, first: int) -> Runs:
        return _runs(copy, first)

    def feed(self, copy: Buckets, guess: float, block: Runs, start: int) -> int | None:
        while start < len(block.lasts):
            if copy:
                start = _extend(copy[-1], guess, block, start)
            if start < len(block.lasts):
                low, high = block.lows.item(start), block.highs.item(start)
                if len(copy) == self.settings.buckets or _spread(low, high) > guess:
                    return start
                copy.append([int(block.lasts[start]), low, high])
                start += 1
        return None

    def restart(self, copy: Buckets, guess: float) -> Buckets:
        fresh = self.start()
        self.feed(fresh, guess, _runs(copy, 0), 0)
        return fresh

    def result(self, copy: Buckets) -> Result:
        firsts = [0, *(last + 1 for last, _, _ in copy)]
        return {
            "buckets": [
                {"first": first, "last": last, "value": _middle(low, high), "min": low, "max": high}
                for first, (last, low, high) in zip(firsts, copy, strict=False)
            ]
        }

    def error(self, copy: Buckets, guess: float, carried: float) -> float:
        """Buckets keep their extremes, so the error is known, and tighter than the ladder's own bound."""
        errors = (abs(_middle(low, high) - end) / end for _, low, high in copy for end in (low, high))
        return max(errors, default=0.0) * (1 + 1e-15)

    @classmethod
    def validate(cls, settings: RelativeErrorSettings, records: Records) -> Invalid:
        return {"the value must be positive, from 1e-150 to 1e150": (records.data < 1e-150) | (records.data > 1e150)}

    @classmethod
    def errors(cls, settings: RelativeErrorSettings, result: Result, records: Records) -> NDArray[np.float64]:
        lasts, values = np.array([(bucket["last"], bucket["value"]) for bucket in result["buckets"]]).T
        fitted = values[np.searchsorted(lasts, records.first + np.arange(len(records)))]
        return np.asarray(np.abs(fitted - records.data) / records.data)

    @classmethod
    def flat_columns(cls, settings: RelativeErrorSettings) -> dict[str, Cell]:
        return {"first": "integer", "last": "integer", "value": "number", "min": "number", "max": "number"}

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        pieces = [Piece(b["first"], b["last"], b["value"], b["min"], b["max"]) for b in results[0]["buckets"]]
        claim = "The line misses no value by more than {error} times that value."
        return Plot([Pieces(pieces, settings.get("value", "value"))], claim)


def _extend(bucket: list[float], guess: float, block: Runs, start: int) -> int:
    """Adds runs to the bucket for as long as they fit. Returns the index of the first that does not."""
    lows = np.minimum.accumulate(block.lows[start:]).clip(max=bucket[1])
    highs = np.maximum.accumulate(block.highs[start:]).clip(min=bucket[2])
    too_wide = _spread(lows, highs) > guess
    fitting = int(too_wide.argmax()) if too_wide.any() else len(too_wide)
    if fitting:
        bucket[:] = int(block.lasts[start + fitting - 1]), lows.item(fitting - 1), highs.item(fitting - 1)
    return start + fitting


def _runs(copy: Buckets, first: int) -> Runs:
    lasts, lows, highs = np.array(copy).reshape(-1, 3).T
    return Runs(first + lasts, lows, highs)


def _spread(low: Any, high: Any) -> Any:
    return (high - low) / (high + low)


def _middle(low: float, high: float) -> float:
    return low + low * float(_spread(low, high))
