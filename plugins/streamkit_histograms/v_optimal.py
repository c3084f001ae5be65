"""`v-optimal`: the histogram with the least sum of squared errors (SSE), within 1 + epsilon.

The stream is kept as atoms: runs whose SSE is at most a threshold, a small share of a lower bound on the best SSE.
Buckets that end where atoms end are then nearly as good as any, and their SSE is known exactly.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from streamkit.api import (
    BlockSummarizer,
    Bounds,
    Cell,
    Certificate,
    Count,
    Epsilon,
    Invalid,
    Plot,
    Records,
    Result,
    Spans,
    State,
    StoredRows,
    Summary,
    ValueSettings,
)
from streamkit_histograms.bounds import moment_bounds
from streamkit_histograms.buckets import add_times, bucket_columns, bucket_times, chained, histogram_span
from streamkit_histograms.plots import plot_v_optimal
from streamkit_histograms.silences import Gaps, add_all_silences, add_silences, gaps_between, joined_gaps, with_gaps_of
from streamkit_histograms.values import deviations

_LARGEST = 1e140
_LEAST_THRESHOLD = 1e-295
"""Squares below it are lost to underflow, and must not keep atoms apart."""
_FOR_ATOMS, _FOR_SEARCH = 0.9, 0.02
"""The shares of `epsilon` that atoms and the search for cuts may use up. The rest covers rounding."""

Times = NDArray[np.int64] | None
"""The first and the last time of each atom."""


class VOptimalSettings(ValueSettings):
    """The settings of `v-optimal`."""

    buckets: Annotated[Count, Field(le=10_000)] = Field(description="The most buckets in a summary.")
    epsilon: Epsilon = 0.1


class VOptimal(BlockSummarizer[VOptimalSettings]):
    """A histogram of bucket means with nearly the least sum of squared errors."""

    name = "v-optimal"
    settings_model = VOptimalSettings
    ordered = True
    error_is = "sum"

    _atoms: list[NDArray[np.float64]]
    _times: list[NDArray[np.int64]]
    """The atoms and their times are kept in pieces, so that a block need not copy them. The first block sets both."""
    _gaps: Gaps | None = None
    _bound = 0.0
    """A lower bound on the best SSE of the records so far."""
    _room = 0
    """With more atoms than this, the bound is raised."""

    @classmethod
    def validate(cls, settings: VOptimalSettings, records: Records) -> Invalid:
        return {"the value lies beyond 1e140, too far to be squared": np.abs(records.data) > _LARGEST}

    def take(self, block: Records) -> None:
        if not self.taken:
            self._atoms, self._times = [], []
        self._gaps = with_gaps_of(self._gaps, block.first, block.times)
        last = self._atoms[-1][-1:] if self._atoms else None
        atoms, times = _atomized(block, self._threshold(), last)
        if last is not None:
            self._atoms[-1] = self._atoms[-1][:-1]
            if times is not None:
                times[0, 0], times[0, 1] = self._times[-1][-1, 0], max(times[0, 1], self._times[-1][-1, 1])
                self._times[-1] = self._times[-1][:-1]
        self._append(atoms, times)

    def absorb(self, later: Self) -> None:
        if not self.taken:
            self._atoms, self._times = [], []
        self._bound += later._bound  # a histogram of the whole is one of each part
        self._gaps = joined_gaps(self._gaps, self.taken, later._gaps)
        self._append(*later._whole())

    def solve(self, records: Records) -> Summary:
        summary = _summary(self.settings, *_atomized(records, _LEAST_THRESHOLD))
        add_all_silences(summary.result["buckets"], records.times)
        return summary

    def report(self) -> Summary:
        if not self.taken:
            return Summary(0, {"buckets": []}, Certificate(0.0, 0.0))
        summary = _summary(self.settings, *self._whole(), known=self._bound)
        add_silences(summary.result["buckets"], self._gaps)
        return summary

    def dump_blocks(self) -> State:
        atoms, times = self._whole()
        return {"atoms": atoms, "times": times, "bound": self._bound, "room": self._room, "gaps": self._gaps}

    def restore_blocks(self, state: State) -> None:
        self._atoms, self._times = [state["atoms"]], [] if state["times"] is None else [state["times"]]
        self._bound, self._room, self._gaps = state["bound"], state["room"], state.get("gaps")

    @classmethod
    def errors(cls, settings: VOptimalSettings, result: Result, records: Records) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            return deviations(result, records) ** 2

    @classmethod
    def time_span(cls, result: Result) -> tuple[int, int] | None:
        return histogram_span(result)

    @classmethod
    def merge_results(cls, settings: VOptimalSettings, parts: Sequence[Summary]) -> Summary:
        from streamkit_histograms.atoms import best_cuts, cut_bound, grouped, rounded_down

        written = chained(parts, partial(cls.merge_results, settings.model_copy(update={"buckets": 1})))
        atoms = np.array([[b["last"] - b["first"] + 1, b["value"], 0, b["sse"]] for b in written], np.float64)
        counts, values, _, sse = atoms.T
        if not ((sse >= 0) & (np.abs(values) <= 2 * _LARGEST)).all():
            raise ValueError("a bucket's value or sse is out of range")
        # A written value is a rounded mean. Each merge rounds again, so it writes how far the true mean may then lie.
        drift = np.array([b.get("drift", 4 * math.ulp(b["value"])) for b in written], np.float64)
        drift = np.minimum(drift, np.sqrt(sse) / np.sqrt(counts))
        starts, between = best_cuts(atoms * [1, 1, 0, 0], settings.buckets, _FOR_SEARCH * settings.epsilon)
        buckets = grouped(atoms, starts)
        shifts = np.abs(values - np.repeat(buckets[:, 1] + buckets[:, 2], np.diff(starts, append=len(atoms))))
        buckets[:, 3] += np.add.reduceat(2 * counts * shifts * drift, starts)

        within = sum(part.certificate.lower_bound or 0 for part in parts if part.certificate)
        between = max(0.0, math.sqrt(between) - math.sqrt((counts * drift**2).sum())) ** 2
        bound = cut_bound(atoms, settings.buckets, rounded_down(within + between, counts.sum()))
        whole = _written(buckets, _spans(bucket_times(written), starts), max(bound, rounded_down(within, len(parts))))
        drifts = np.add.reduceat(counts * drift, starts) / buckets[:, 0]
        for bucket, mean_drift in zip(whole.result["buckets"], drifts.tolist(), strict=True):
            bucket["drift"] = mean_drift + math.ulp(bucket["value"])
        add_silences(whole.result["buckets"], gaps_between(written, bucket_times(written)))
        return whole

    @classmethod
    def unflatten(cls, rows: list[Result]) -> Result:
        return {"buckets": rows}

    @classmethod
    def bounds(cls, rows: StoredRows, spans: Spans) -> Bounds:
        return moment_bounds(rows, spans)

    @classmethod
    def flat_columns(cls, settings: VOptimalSettings) -> dict[str, Cell]:
        return bucket_columns("value", "sse")

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_v_optimal(settings, results)

    def _threshold(self) -> float:
        """The most SSE of an atom, at which the atoms that the best histogram cuts cost their share of `epsilon`."""
        epsilon = _FOR_ATOMS * self.settings.epsilon
        share = (epsilon / (1 + epsilon)) ** 2 / 4
        return max(_LEAST_THRESHOLD, share * self._bound / max(1, self.settings.buckets - 1))

    def _append(self, atoms: NDArray[np.float64], times: Times) -> None:
        from streamkit_histograms.atoms import coarsened, quick_bound

        self._atoms.append(atoms)
        self._times += [] if times is None else [times]
        if sum(map(len, self._atoms)) > self._room:
            atoms, times = self._whole()
            self._bound = max(self._bound, quick_bound(atoms, self.settings.buckets))
            atoms, starts = coarsened(atoms, self._threshold())
            times = _spans(times, starts)
            self._atoms, self._times = [atoms], [] if times is None else [times]
            self._room = len(atoms) + len(atoms) // 4
            self.restarts += 1
        elif len(self._atoms) > 32:
            self.restore_blocks(self.dump_blocks())

    def _whole(self) -> tuple[NDArray[np.float64], Times]:
        return np.concatenate(self._atoms), np.concatenate(self._times) if self._times else None


def _atomized(
    records: Records, threshold: float, last: NDArray[np.float64] | None = None
) -> tuple[NDArray[np.float64], Times]:
    """The records as atoms, of which the first goes on from `last`. Its times are only those of its new records."""
    from streamkit_histograms.atom_kernels import COUNT, grow

    atoms = grow(np.empty((0, 4)) if last is None else last, records.data, threshold)
    if records.times is None:
        return atoms, None
    counts = atoms[:, COUNT].astype(np.int64)
    ends = counts.cumsum() - (counts.sum() - len(records))
    times = records.times[np.column_stack([ends - counts, ends - 1]).clip(0)]
    if not ends[0]:
        times[0] = np.iinfo(np.int64).min
    return atoms, times


def _spans(times: Times, starts: NDArray[np.int64]) -> Times:
    return None if times is None else np.column_stack([times[starts, 0], times[np.append(starts[1:], 0) - 1, 1]])


def _summary(settings: VOptimalSettings, atoms: NDArray[np.float64], times: Times, known: float = 0.0) -> Summary:
    from streamkit_histograms.atoms import best_cuts, cut_bound, grouped, rounded_down

    starts, best = best_cuts(atoms, settings.buckets, _FOR_SEARCH * settings.epsilon)
    buckets = grouped(atoms, starts)
    bound = cut_bound(atoms, settings.buckets, rounded_down(best, buckets[:, 0].sum()))
    return _written(buckets, _spans(times, starts), max(bound, known))


def _written(buckets: NDArray[np.float64], times: Times, bound: float) -> Summary:
    from streamkit_histograms.atoms import rounding

    found, first = [], 0
    for count, base, offset, sse in buckets.tolist():
        value = base + offset
        rounded_by = offset - (value - base)
        found.append(
            {"first": first, "last": first + int(count) - 1, "value": value, "sse": sse + count * rounded_by**2}
        )
        first += int(count)
    error = math.fsum(bucket["sse"] for bucket in found) * (1 + rounding(first))
    return Summary(first, {"buckets": add_times(found, times)}, Certificate(error, float(bound)))
