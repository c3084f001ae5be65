"""One summarizer, fed by its caller: `summarizer` and `restore`."""

from collections.abc import Callable
from typing import Any

from streamkit.api import (
    Columns,
    Metric,
    Records,
    Result,
    RowColumns,
    Settings,
    Summarizer,
    UsageError,
)
from streamkit.api.blocks import copy_state
from streamkit.api.settings import PYTHON_METRIC
from streamkit.codec import DamagedStateError, seal, unseal
from streamkit.config.problems import checked_settings
from streamkit.contracts import validated_state
from streamkit.library.columns import column_of, ids_of, times_of
from streamkit.library.settings import settings_without_fields
from streamkit.library.summary import StreamSummary, plot_of, table_of
from streamkit.registry import Kind, Registry, installed

_DUMPED = {"type", "version", "settings", "count", "form", "span", "state"}


class Stream:
    """The summary of one stream of records. Made by `summarizer` or `restore`. It can be pickled and copied."""

    def __init__(self, kind: Kind, settings: Settings, summarizer: Summarizer[Any]) -> None:
        self.settings = settings
        self.count = 0
        self._kind = kind
        self._summarizer = summarizer
        self._reads = {role: read for role, read in settings.reads().items() if role != "id"}
        self._form: dict[str, list[int]] = {}
        """The shape of one record in each column, which all later records must have."""
        self._span: list[int] = []
        """The times of the first and the last record, if records have times."""

    def update(self, data: Any, *, times: Any = None, ids: Any = None, **others: Any) -> list[Result]:
        """Takes the next records, and returns the rows that they complete, for a type that writes rows.

        `data` holds values or points: an array, a list, or a pandas or Polars column. `times` are `datetime64` or
        seconds since the epoch, `ids` come back as `record_id`, and `others` are any further columns that the
        type reads, such as `cost`. Raises `ValueError` on a bad record, and then has taken none.
        """
        given = {"data": data, **others}
        if given.keys() != self._reads.keys():
            wanted, got = ", ".join(self._reads), ", ".join(given)
            raise ValueError(f"with these settings, update takes {wanted}, and optionally times and ids; got {got}")
        columns = {role: column_of(given[role], read) for role, read in self._reads.items()}
        if times is not None:
            columns["time"] = times_of(times)
        if ids is not None:
            columns["id"] = ids_of(ids)
        records = Records(self.count, columns)
        if any(len(column) != len(records) for column in columns.values()):
            raise ValueError(f"the columns differ in length: { {role: len(c) for role, c in columns.items()} }")
        if not len(records):
            return []
        form, span = _form(columns), [] if times is None else columns["time"][[0, -1]].tolist()
        self._check_follows(form, span)
        self._check_records(records)
        rows = self._summarizer.update(records)
        self._advance(len(records), form, span)
        return rows.results if isinstance(rows, RowColumns) else [row.result for row in rows or ()]

    def summary(self) -> StreamSummary:
        """The summary of all records so far. Asking changes nothing."""
        found = self._summarizer.summary()
        return StreamSummary(found.count, found.result, found.certificate, settings=self._written(), kind=self._kind)

    def table(self, rows: list[Result] | None = None) -> Any:
        """An Arrow table of the summary or, if given, of rows that `update` and `open_rows` returned."""
        return self.summary().table() if rows is None else table_of(self._kind, rows)

    def plot(self, rows: list[Result] | None = None) -> Any:
        """A Plotly figure of the summary or, if given, of rows that `update` and `open_rows` returned."""
        return self.summary().plot() if rows is None else plot_of(self._kind, self._written(), rows, None)

    def open_rows(self) -> list[Result]:
        """The rows that would be complete if the stream ended here, such as the last segment."""
        return [row.result for row in self._summarizer.open_rows()]

    def merge(self, later: "Stream") -> None:
        """Stands from now on for its own records, then those of `later`, which is left as it is."""
        if not isinstance(later, Stream) or later is self:
            raise UsageError("merge takes another summarizer, made by streamkit.summarizer or streamkit.restore")
        mine, theirs = self._described(), later._described()
        if differing := [name for name in mine | theirs if mine.get(name) != theirs.get(name)]:
            pairs = ", ".join(f"{name} {mine.get(name)!r} and {theirs.get(name)!r}" for name in differing)
            raise UsageError(f"cannot merge summaries with other settings: {pairs}")
        if later.count:
            self._check_follows(later._form, later._span)
            self._summarizer.merge(later._summarizer)
            self._advance(later.count, later._form, later._span)

    def dump(self) -> bytes:
        """Versioned, checksummed bytes from which `restore` goes on exactly as this would."""
        return seal(
            {
                "type": self._kind.name,
                "version": self._kind.declared.state_version,
                "settings": self._written(),
                "count": self.count,
                "form": self._form,
                "span": self._span,
                "state": validated_state(self._summarizer.dump()),
            }
        )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._written().items())
        return f"<{self._kind.name} summarizer ({settings}) of {self.count:,} records>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the type's dumped state and its version, so that a later release can migrate it."""
        dumped = copy_state(self._summarizer.dump()), self._kind.declared.state_version
        return vars(self) | {"_summarizer": dumped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._summarizer = self._kind.restore(self.settings, *state["_summarizer"])

    def _written(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude_none=True)

    def _described(self) -> dict[str, Any]:
        described = {"type": self._kind.name} | self.settings.model_dump()
        if described.get("metric") == PYTHON_METRIC:
            described["metric"] = dict(self.settings)["metric"].function
        return described

    def _check_follows(self, form: dict[str, list[int]], span: list[int]) -> None:
        if self.count and form.keys() != self._form.keys():
            raise ValueError(f"earlier records came with {', '.join(self._form)}, and these with {', '.join(form)}")
        if self.count and form != self._form:
            raise ValueError(f"earlier points have {self._form['data']} coordinates, and these have {form['data']}")
        if self._kind.declared.ordered and span and self._span and span[0] < self._span[1]:
            raise ValueError(f"{self._kind.name} needs records in order, and these begin before the earlier ones end")

    def _check_records(self, records: Records) -> None:
        times = records.times
        if times is None and (setting := self.settings.needs_time()):
            raise ValueError(f"{setting} needs times: call update(data, times=...)")
        if times is not None and self._kind.declared.ordered and (times[1:] < times[:-1]).any():
            raise ValueError(f"{self._kind.name} needs records in order; sort them by time")
        for cause, mask in self._kind.invalid(self.settings, records).items():
            if mask.any():
                raise ValueError(f"record {mask.argmax()} of this batch is invalid: {cause}")

    def _advance(self, count: int, form: dict[str, list[int]], span: list[int]) -> None:
        self.count += count
        self._form = form
        self._span = span and [(self._span or span)[0], span[1]]


def summarizer(type: str, /, *, registry: Registry | None = None, **settings: Any) -> Stream:
    """Starts a summary of the given type. Settings are checked as in a pipeline, and name no fields.

    >>> s = summarizer("max-error", buckets=2)
    >>> _ = s.update([1, 2, 10, 12])
    >>> [bucket["value"] for bucket in s.summary().result["buckets"]]
    [1.5, 11.0]
    """
    registry = registry or installed()
    kind = registry.types.find(type)
    checked = settings_without_fields(registry, kind, settings)
    return Stream(kind, checked, kind.start(checked))


def restore(
    data: bytes, *, metric: Metric | Callable[[Any, Any], float] | None = None, registry: Registry | None = None
) -> Stream:
    """Goes on from `Stream.dump`. A `metric` that was given as a function is not stored: give it again."""
    stored = unseal(data)
    if not isinstance(stored, dict) or stored.keys() != _DUMPED:
        raise DamagedStateError("these bytes are not the dump of a summarizer")
    settings = stored["settings"]
    if metric is not None:
        if getattr(metric, "name", PYTHON_METRIC) != settings.get("metric"):
            raise UsageError(f"this summary was made with the metric {settings.get('metric')!r}, not the one given")
        settings["metric"] = metric
    elif settings.get("metric") == PYTHON_METRIC:
        raise UsageError("this summary's metric is a Python function; call restore(data, metric=the_same_function)")
    registry = registry or installed()
    kind = registry.types.find(stored["type"])
    checked = checked_settings(registry, kind, settings)
    stream = Stream(kind, checked, kind.restore(checked, stored["state"], stored["version"]))
    stream._advance(stored["count"], stored["form"], stored["span"])
    return stream


def _form(columns: Columns) -> dict[str, list[int]]:
    return {role: list(column.shape[1:]) for role, column in columns.items()}
