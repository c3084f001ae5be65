"""`segments`: the fewest constant or straight pieces that keep every value within a tolerance."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from streamkit.api import (
    Bounds,
    Cell,
    Duration,
    Number,
    Plot,
    Records,
    Result,
    Row,
    Spans,
    State,
    StoredRows,
    Summarizer,
    Summary,
    ValueSettings,
)
from streamkit_histograms.bounds import extreme_bounds
from streamkit_histograms.buckets import add_times, bucket_columns
from streamkit_histograms.plots import plot_segments
from streamkit_histograms.silences import mark
from streamkit_histograms.values import deviations

_STEP = 2**16
"""The most records in one call of the kernel, which needs room for a segment for each."""
_NO_TIMES = np.empty(0, np.int64)
_NO_HULLS = np.empty((2, 0, 3))


class SegmentsSettings(ValueSettings):
    """The settings of `segments`."""

    tolerance: Number = Field(
        description="How far a value may lie from its segment, in the value's units.", json_schema_extra={"minimum": 0}
    )
    shape: Literal["constant", "linear"] = Field("constant", description="Whether a segment is flat or may slope.")
    max_gap: Duration | None = Field(None, description="A silence longer than this ends a segment.")

    @field_validator("tolerance")
    @classmethod
    def _not_negative(cls, tolerance: float) -> float:
        if tolerance < 0:
            raise ValueError(
                f"{tolerance:g} is below 0; the tolerance is how far a value may lie from its segment on either side, "
                f"so write {-tolerance:g}, or 0 to lose nothing"
            )
        return tolerance

    def needs_time(self) -> str | None:
        return None if self.max_gap is None else "max_gap"


class Segments(Summarizer[SegmentsSettings]):
    """The fewest flat or sloping segments that keep every value within a tolerance, written as they end."""

    name = "segments"
    settings_model = SegmentsSettings
    ordered = True
    state_version = 2

    hull_room = 1024
    """A hull that reaches so many vertices is thinned. Tests lower it."""

    def __init__(self, settings: SegmentsSettings) -> None:
        super().__init__(settings)
        # The open segment, in the layout of `segment_kernels`. Before the first record it ends at position -1.
        self._integers = [0, -1] + [0] * 7
        self._floats = [0.0] * 6
        self._hulls = _NO_HULLS
        self._sizes = [0, 0]
        self._timed = False

    @classmethod
    def writes_summaries(cls, settings: SegmentsSettings) -> bool:
        return False

    def update(self, records: Records) -> list[Row]:
        self._timed = records.times is not None
        return [row for at in range(0, len(records), _STEP) for row in self._advance(records.slice(at, at + _STEP))]

    def open_rows(self) -> list[Row]:
        if self._integers[1] < 0:
            return []
        from streamkit_histograms.segment_kernels import settle

        floats = np.array([self._floats])
        settle(floats[0], self._hulls, np.array(self._sizes))
        return self._rows(np.array([self._integers]), floats)

    def summary(self) -> Summary:
        """A summary holds only the open segment, since the others were returned as they ended."""
        return Summary(self._integers[1] + 1, {"buckets": [row.result for row in self.open_rows()]})

    def dump(self) -> State:
        upper, lower = (hull[:size] for hull, size in zip(self._hulls, self._sizes, strict=True))
        return {"integers": self._integers, "floats": self._floats, "timed": self._timed, "hulls": [upper, lower]}

    def restore(self, state: State) -> None:
        self._integers, self._floats, self._timed = list(state["integers"]), list(state["floats"]), state["timed"]
        self._sizes = [len(hull) for hull in state["hulls"]]
        self._hulls = np.zeros((2, max(self._sizes), 3))
        for side, hull in enumerate(state["hulls"]):
            self._hulls[side, : len(hull)] = hull

    @classmethod
    def migrate(cls, state: State, version: int) -> State:
        """Version 1 knew no gaps, so they are followed from the open segment's last record on."""
        _, last, _, last_time = state["integers"]
        return state | {"integers": [*state["integers"], 0, 0, 0, last, last_time]}

    @classmethod
    def errors(cls, settings: SegmentsSettings, result: Result, records: Records) -> NDArray[np.float64]:
        return deviations(result, records)

    @classmethod
    def bounds(cls, rows: StoredRows, spans: Spans) -> Bounds:
        return extreme_bounds(rows, spans)

    @classmethod
    def flat_columns(cls, settings: SegmentsSettings) -> dict[str, Cell]:
        return bucket_columns("value", *(["slope"] if settings.shape == "linear" else []), "min", "max", "error")

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_segments(settings, results)

    def _advance(self, records: Records) -> list[Row]:
        from streamkit_histograms.segment_kernels import advance

        settings, linear = self.settings, self.settings.shape == "linear"
        integers, floats = np.empty((len(records) + 1, 9), np.int64), np.empty((len(records) + 1, 6))
        integers[0], floats[0] = self._integers, self._floats
        hulls, sizes = np.empty((4, self.hull_room if linear else 0, 3)), np.array([*self._sizes, 0, 0])
        hulls[:2, : self._hulls.shape[1]] = self._hulls
        times = _NO_TIMES if records.times is None else records.times
        max_gap = -1 if settings.max_gap is None else settings.max_gap  # the kernel reads it as unsigned
        ended = advance(integers, floats, hulls, sizes, records.data, times, settings.tolerance, max_gap)
        self._integers, self._floats = integers[ended].tolist(), floats[ended].tolist()
        if linear:
            self._sizes = sizes[:2].tolist()
            self._hulls = hulls[:2, : max(self._sizes)].copy()
        return self._rows(integers[:ended], floats[:ended]) if ended else []

    def _rows(self, integers: NDArray[np.int64], floats: NDArray[np.float64]) -> list[Row]:
        both = zip(integers[:, :2].tolist(), floats[:, :5].tolist(), strict=True)
        found: list[Result] = [
            {"first": first, "last": last, "value": value, "slope": slope, "min": low, "max": high, "error": error}
            for (first, last), (value, slope, error, low, high) in both
        ]
        if self.settings.shape == "constant":
            for segment in found:
                del segment["slope"]
        if self._timed:
            from streamkit_histograms.segment_kernels import GAP, silent

            add_times(found, integers[:, 2:4])
            for index in silent(integers).tolist():
                mark(found[index], *integers[index, GAP : GAP + 3].tolist())
        return [Row(segment["first"], segment) for segment in found]
