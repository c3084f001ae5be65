"""`max-error`: the histogram whose largest error is least (Theorem 3 in `docs/theorems.md`)."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from streamkit.api import (
    Bounds,
    Cell,
    Certificate,
    Count,
    Epsilon,
    ManySeries,
    Plot,
    Records,
    Result,
    Spans,
    StoredRows,
    Summaries,
    Summary,
    ThresholdAlgorithm,
    ValueSettings,
)
from streamkit_histograms.bounds import extreme_bounds
from streamkit_histograms.buckets import add_times, bucket_columns, bucket_times, chained, histogram_span
from streamkit_histograms.plots import plot_max_error
from streamkit_histograms.silences import (
    add_all_silences,
    add_silences,
    gaps_between,
    joined_gaps,
    silence_columns,
    with_gaps_of,
)
from streamkit_histograms.values import deviations

_NONE = np.empty(0, np.int64)


class MaxErrorSettings(ValueSettings):
    """The settings of `max-error`."""

    buckets: Count = Field(le=1_000_000, description="The most buckets that the histogram may have.")
    epsilon: Epsilon = 0.1


class Pieces(NamedTuple):
    """A block: records, or the buckets of a later histogram."""

    lows: NDArray[np.float64]
    highs: NDArray[np.float64]
    tree: NDArray[np.float64]
    first: int
    lasts: NDArray[np.int64]
    """The last position of each piece, counted from `first`. Empty for records."""
    first_times: NDArray[np.int64]
    """The first time of each piece. Both arrays of times are empty if the records have none."""
    last_times: NDArray[np.int64]


class MaxError(ThresholdAlgorithm[MaxErrorSettings]):
    """A histogram in which the largest distance of a value from its bucket is within 1 + epsilon of the least.

    A bucket grows while its error is at most the guess. It keeps its exact extremes, so its error is exact too.
    """

    name = "max-error"
    settings_model = MaxErrorSettings
    ordered = True
    any_cut = True

    # A copy is a row of three arrays in `shared["table"]`, so that one compiled call feeds them all: each bucket's
    # minimum and maximum; its last position, first time and last time; and the number of buckets in use.

    def start(self) -> int:
        buckets = self.settings.buckets
        table = [np.zeros((1, buckets, 2)), np.zeros((1, buckets, 3), np.int64), np.zeros(1, np.int64)]
        self.shared = {"table": table, "timed": False}
        return 0

    def spread(self, copy: int, count: int) -> list[int]:
        self.shared["table"] = [part.repeat(count, axis=0) for part in self._table]
        return list(range(count))

    def shortest_block(self) -> int:
        # About two records for each bucket of each copy. Fewer take less memory than a ladder, and are solved exactly.
        return int(self.settings.buckets * max(2, 12 / self.settings.epsilon))

    def prepare(self, records: Records) -> Pieces:
        values, times = records.data, records.times
        self.shared["timed"] = times is not None
        self.shared["gaps"] = with_gaps_of(self.shared.get("gaps"), records.first, times)
        times = _NONE if times is None else times
        return Pieces(values, values, _kernels().build_tree(values, values), records.first, _NONE, times, times)

    def prepare_later(self, later: Self, copy: int, first: int) -> Pieces:
        self.shared["timed"] = later.shared["timed"]
        self.shared["gaps"] = joined_gaps(self.shared.get("gaps"), first, later.shared.get("gaps"))
        extremes, marks = later._buckets(copy)
        lows, highs = extremes.T.copy()
        return Pieces(lows, highs, _kernels().build_tree(lows, highs), first, *marks.T.copy())

    def feed(self, copy: int, guess: float, block: Pieces, start: int) -> int | None:
        failed = _kernels().feed(self._table, (copy, copy + 1), np.array([guess]), tuple(block), start)
        return failed[0][1] if failed else None

    def feed_all(self, copies: list[int], guesses: NDArray[np.float64], block: Pieces) -> Iterable[tuple[int, int]]:
        return list(_kernels().feed(self._table, (0, len(copies)), guesses, tuple(block), 0))

    def restart(self, copy: int, guess: float) -> int:
        _kernels().regroup(self._table, copy, guess)
        return copy

    def first_guess(self, copy: int, block: Pieces, start: int) -> float:
        lows, highs = np.vstack([self._buckets(copy)[0], np.c_[block.lows[start:], block.highs[start:]]]).T.copy()
        return float(_kernels().solve(lows, highs, self.settings.buckets)[3])

    def error(self, copy: int, guess: float, carried: float) -> float:
        return float(_kernels().error_of(self._table, copy))

    def lower_bound(self, guess: float, carried: float) -> float:
        return _bound_on_records(guess, carried)

    @classmethod
    def ratio(cls, step: float, span: float) -> float:
        return step / (1 - 2 / span)

    def result(self, copy: int) -> Result:
        extremes, marks = self._buckets(copy)
        lasts = marks[:, 0].tolist()
        ends = zip([0] + [last + 1 for last in lasts], lasts, strict=False)
        shapes = [(_kernels().middle(low, high), low, high) for low, high in extremes.tolist()]
        result = _histogram(ends, shapes, marks[:, 1:] if self.shared["timed"] else None)
        add_silences(result["buckets"], self.shared.get("gaps"))
        return result

    def solve(self, records: Records) -> Summary:
        values, times = records.data, records.times
        ends, shapes, error, proven = _kernels().solve(values, values, self.settings.buckets)
        result = _histogram(ends.tolist(), shapes.tolist(), None if times is None else times[ends])
        add_all_silences(result["buckets"], times)
        return Summary(len(values), result, Certificate(error, proven))

    @classmethod
    def summarize_many(cls, settings: MaxErrorSettings, series: ManySeries) -> Summaries:
        counts, times = np.diff(series.offsets), series.records.times
        room = int(np.minimum(counts, settings.buckets).sum())
        offsets, ends, shapes, figures = _kernels().solve_many(
            series.records.data, series.offsets, settings.buckets, room
        )
        columns = dict(zip(("first", "last", "value", "min", "max"), (*ends, *shapes), strict=True))
        if times is not None:
            starts = series.offsets[:-1].repeat(np.diff(offsets))
            columns |= {f"{end}_time": times[starts + columns[end]].view("M8[ns]") for end in ("first", "last")}
            columns |= silence_columns(times, series.offsets, offsets, columns["last"])
        return Summaries(counts, "buckets", offsets, columns, *figures)

    @classmethod
    def time_span(cls, result: Result) -> tuple[int, int] | None:
        return histogram_span(result)

    @classmethod
    def merge_results(cls, settings: MaxErrorSettings, parts: Sequence[Summary]) -> Summary:
        pieces = chained(parts, partial(cls.merge_results, settings.model_copy(update={"buckets": 1})))
        lows, highs = (np.array([piece[end] for piece in pieces], np.float64) for end in ("min", "max"))
        if not (lows <= highs).all():
            raise ValueError("a bucket's min and max are not in order")
        ends, shapes, error, proven = _kernels().solve(lows, highs, settings.buckets)
        carried = _kernels().solve(lows, highs, len(pieces))[2]
        bounds = [part.certificate.lower_bound or 0.0 for part in parts if part.certificate]
        times = bucket_times(pieces)
        result = _histogram(
            [(pieces[first]["first"], pieces[last]["last"]) for first, last in ends.tolist()],
            shapes.tolist(),
            None if times is None else times[ends, [0, 1]],
        )
        add_silences(result["buckets"], gaps_between(pieces, times))
        lower_bound = max(0.0, _bound_on_records(proven, carried), *bounds)
        return Summary(sum(part.count for part in parts), result, Certificate(error, lower_bound))

    @classmethod
    def errors(cls, settings: MaxErrorSettings, result: Result, records: Records) -> NDArray[np.float64]:
        return deviations(result, records)

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_max_error(settings, results)

    @classmethod
    def unflatten(cls, rows: list[Result]) -> Result:
        return {"buckets": rows}

    @classmethod
    def bounds(cls, rows: StoredRows, spans: Spans) -> Bounds:
        return extreme_bounds(rows, spans)

    @classmethod
    def flat_columns(cls, settings: MaxErrorSettings) -> dict[str, Cell]:
        return bucket_columns("value", "min", "max")

    @property
    def _table(self) -> tuple[Any, ...]:
        return tuple(self.shared["table"])

    def _buckets(self, copy: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        extremes, marks, sizes = self._table
        return extremes[copy, : sizes[copy]], marks[copy, : sizes[copy]]


@cache
def _kernels() -> Any:
    """Imports the kernels on first use. An import statement in each method would slow a run with many series."""
    from streamkit_histograms import max_error_kernels

    return max_error_kernels


def _bound_on_records(bound_on_pieces: float, carried: float) -> float:
    """Moving a cut of the best histogram to the end of a piece adds at most the piece's range to the error."""
    return (bound_on_pieces - 2 * carried) * (1 - 1e-15) if carried else bound_on_pieces


def _histogram(
    ends: Iterable[Sequence[int]], shapes: Iterable[Sequence[float]], times: NDArray[np.int64] | None
) -> Result:
    buckets = [
        {"first": first, "last": last, "value": value, "min": low, "max": high}
        for (first, last), (value, low, high) in zip(ends, shapes, strict=True)
    ]
    return {"buckets": add_times(buckets, times)}
