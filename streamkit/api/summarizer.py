"""The lifecycle that every summary type shares: start, validate, update, summary, dump, restore."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamkit.api.bounds import Bounds, Spans, StoredRows
from streamkit.api.errors import UnsupportedError
from streamkit.api.plots import Plot
from streamkit.api.records import Buffering, Invalid, ManySeries, Records
from streamkit.api.results import Advice, Cell, ItemLists, Result, Row, RowColumns, State, Summaries, Summary
from streamkit.api.settings import PointSettings, Settings

S = TypeVar("S", bound=Settings)

Query = Callable[[dict[str, Any]], Result]
"""Answers a request, and raises `ValueError` on a bad one."""


class SummaryType(Generic[S]):
    """What a type declares, and what it knows without any state. Extend `Summarizer` or `ThresholdAlgorithm`."""

    name: ClassVar[str]
    """The `type` that pipelines give."""
    settings_model: ClassVar[type[Settings]]
    state_version: ClassVar[int] = 1
    """Raise it when the layout of the state changes, and write `migrate`."""
    ordered: ClassVar[bool] = False
    """Whether records must come sorted by time."""
    pooled: ClassVar[bool] = False
    """Whether a pipeline runs the type in the process pool."""
    repeatable: ClassVar[bool] = True
    """False only where the type draws on randomness that it cannot seed, so that two runs may differ."""
    error_is: ClassVar[Literal["max", "sum"]] = "max"
    """How the `errors` of single records make the error of a summary."""

    def __init__(self, settings: S) -> None:
        """Starts with no records. Thousands may be open at once, so allocate only when records come."""
        self.settings = settings

    @classmethod
    def validate(cls, settings: S, records: Records) -> Invalid:
        """Names the records that the type cannot take, judging each by itself. Numbers are known to be finite."""
        return settings.metric.invalid(records.data) if isinstance(settings, PointSettings) else {}

    @classmethod
    def writes_summaries(cls, settings: S) -> bool:
        """False where a pipeline writes only rows."""
        return True

    @classmethod
    def buffering(cls, settings: S) -> Buffering:
        """How long a pipeline may keep a series' records before it hands them over."""
        return Buffering()

    @classmethod
    def summarize_many(cls, settings: S, series: ManySeries) -> Summaries | Sequence[Summary] | Sequence[Result]:
        """Finishes many short series in one call, with exactly what a summarizer would give for each.

        A pipeline calls it for windows that have not filled one block, and takes a summary for each series. Under
        `Buffering(independent=True)` each series is a block, and the type gives the result of its row.
        """
        raise UnsupportedError(f"the type {cls.name} summarizes one series at a time")

    @classmethod
    def migrate(cls, state: State, version: int) -> State:
        """Turns the state of an older `state_version` into the present one."""
        raise UnsupportedError(f"it has no migration from version {version} of its state")

    @classmethod
    def errors(cls, settings: S, result: Result, records: Records) -> NDArray[np.float64]:
        """For `verify`: each record's true error under a written result. `records` may be any run of its records.

        A row is checked too, if its result has `first`, `last` and `error`.
        """
        raise UnsupportedError(f"the type {cls.name} cannot compute its true error")

    @classmethod
    def findings(cls, settings: S, summary: Summary, records: Records) -> list[str]:
        """For `verify`: sentences on what more can be said of a summary with all its records, at most 20,000."""
        return []

    @classmethod
    def merge_results(cls, settings: S, parts: Sequence[Summary]) -> Summary:
        """For the `merge` command: one summary of the records of all `parts`, in order. None of them is empty."""
        raise UnsupportedError(f"written summaries of the type {cls.name} cannot be merged")

    @classmethod
    def time_span(cls, result: Result) -> tuple[int, int] | None:
        """For `merge`, where order matters: the nanoseconds of the first and last record, if the result has times."""
        return None

    @classmethod
    def flatten(cls, result: Result) -> list[Result]:
        """The rows of a table: by default one for each item of the result's list of dicts, with its other fields."""
        for name, items in result.items():
            if isinstance(items, list) and all(isinstance(item, dict) for item in items):
                rest = {field: value for field, value in result.items() if field != name}
                return [rest | item for item in items] or [rest]
        return [result]

    @classmethod
    def flatten_many(cls, rows: RowColumns) -> ItemLists | None:
        """What `flatten` gives for each of these rows, in columns. With `None`, they are flattened one by one."""
        return None

    @classmethod
    def unflatten(cls, rows: list[Result]) -> Result:
        """The inverse of `flatten`, by which commands read summaries back from a table."""
        raise UnsupportedError(f"summaries of the type {cls.name} cannot be read back from a table")

    @classmethod
    def flat_columns(cls, settings: S) -> dict[str, Cell]:
        """The fields that `flatten` may give, so that a table has its header and types before its first row."""
        return {}

    @classmethod
    def bounds(cls, rows: StoredRows, spans: Spans) -> Bounds:
        """For `query`: what is certain about the original records in spans of time.

        Each flat row must stand for records that no other row of its result does, and give the times of the earliest
        and the latest as `first_time` and `last_time`.
        """
        raise UnsupportedError(f"the type {cls.name} cannot answer query")

    @classmethod
    def unpack(cls, rows: StoredRows) -> Records:
        """For `read`: the records of all rows, end to end, with their times.

        Each flat row needs `first_time` and `last_time`, and holds the positions from its `first` to its `last`.
        """
        raise UnsupportedError(f"the type {cls.name} does not keep its records")

    @classmethod
    def tuner(cls) -> type["Summarizer[Any]"]:
        """For `tune`: a type with the same settings that runs in this one's place, and tries out several settings."""
        raise UnsupportedError(f"the type {cls.name} cannot be tuned")

    @classmethod
    def advice(cls, settings: S, trials: Sequence[Result]) -> Advice:
        """For `tune`: what follows from some results of the `tuner`."""
        raise UnsupportedError(f"the type {cls.name} cannot be tuned")

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot | None:
        """A picture of one summary's result, or of the results of one key's rows. `settings` are as written."""
        return None


class Summarizer(SummaryType[S], ABC):
    """Summarizes one key's records in one window.

    The same records must give the same summary however they are cut into batches; `BlockSummarizer` sees to that.
    """

    restarts = 0
    """How often a guess was given up since this object was made, for the metrics."""

    @abstractmethod
    def update(self, records: Records) -> Iterable[Row] | None:
        """Takes the next records, at least one and all valid, and returns any rows that they complete.

        A type with a row for most records should return them as `RowColumns`.
        """

    @abstractmethod
    def summary(self) -> Summary:
        """The summary of the records so far, which may be none. Changes nothing."""

    def open_rows(self) -> Iterable[Row]:
        """The rows that would be complete if the stream ended here. Changes nothing."""
        return ()

    @abstractmethod
    def dump(self) -> State:
        """All that is needed to go on. It may share arrays with the summarizer: it is used before the next update."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Takes over a dumped state. Called once, right after the start."""

    def merge(self, later: Self) -> None:
        """Stands from now on for its own records and then those of `later`, which has the same settings."""
        raise UnsupportedError("summaries of this type cannot be merged")

    def snapshot(self) -> Query:
        """Quickly gives a function that answers queries as of now, on another thread, while updates go on."""
        raise UnsupportedError("this type answers no queries")
