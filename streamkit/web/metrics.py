"""The Prometheus figures of one process. They carry the pipeline's name, and never a key."""

import threading
import time
from collections import Counter as Counts
from collections.abc import Iterable
from typing import get_args

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from streamkit.api import format_times
from streamkit.batch import JsonObject, Reason
from streamkit.config.pipeline import Pipeline
from streamkit.engine.output import Output

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_RATIOS = (1, 1.01, 1.025, 1.05, 1.1, 1.25, 1.5, 1.75, 2, 2.1, 2.5, 3, 5, 10, 100)


class _Ratios(Collector):
    """The histogram of certificates' ratios. Unlike the client's own, it takes many observations in one call."""

    def __init__(self, pipeline: str, summaries: Iterable[str]) -> None:
        self._pipeline = pipeline
        self._figures = {summary: (np.zeros(len(_RATIOS) + 1, np.int64), 0.0) for summary in summaries}
        self._lock = threading.Lock()

    def observe(self, summary: str, ratios: list[float | None]) -> None:
        if summary in self._figures:
            known = np.array([ratio for ratio in ratios if ratio is not None])
            added = np.bincount(np.searchsorted(_RATIOS, known), minlength=len(_RATIOS) + 1)
            with self._lock:
                counts, total = self._figures[summary]
                self._figures[summary] = counts + added, total + float(known.sum())

    def collect(self) -> Iterable[HistogramMetricFamily]:
        meaning, bounds = "Error over lower bound, as written.", [*(str(float(bound)) for bound in _RATIOS), "+Inf"]
        family = HistogramMetricFamily("streamkit_certificate_ratio", meaning, labels=["pipeline", "summary"])
        for summary, (counts, total) in self._figures.items():
            family.add_metric(
                [self._pipeline, summary], list(zip(bounds, counts.cumsum().tolist(), strict=True)), total
            )
        return [family]


class Metrics:
    """The counters, gauges and histograms of one run."""

    def __init__(self, pipeline: Pipeline) -> None:
        # Prometheus would store each counter's time of creation as a series of its own.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._name = pipeline.name
        summaries = list(pipeline.summaries)
        self._records = self._counter("records", "Records read, each counted once, when it is committed.")
        self._restarts = self._counter("ladder_restarts", "Guesses of the error that were given up for larger ones.")
        self._rejected = self._counters("rejected", "Rejected records.", "reason", get_args(Reason))
        self._missing = self._counters("missing", "Records that lacked a value.", "summary", summaries)
        self._late = self._counters("late", "Late records that went into further parts.", "summary", summaries)
        self._passed = self._counter("passed_cells", "Cells under a glob that held text, and were passed over.")
        self._filtered = self._counters("filtered", "Records that did not pass `where`.", "summary", summaries)
        self._summaries = self._counters("summaries", "Summaries written, open ones too.", "summary", summaries)
        self._rows = self._counters("rows", "Rows written, open ones too.", "summary", summaries)
        self.lag = self._gauge("lag_records", "Records that are still to be read.")
        self.open_windows = self._gauge("open_windows", "Open windows, one for each series, window and part.")
        self.state_bytes = self._gauge("state_bytes", "The size of the state before compression.")
        self.tasks = self._gauge("tasks", "Tasks that this process owns.")
        self.ready = self._gauge("ready", "1 while /readyz answers 200, and otherwise 0.")
        self.last_commit = self._gauge("last_commit_timestamp_seconds", "When this process last committed, or 0.")
        self._gauge("max_state_bytes", "The size of state at which the run stops.").set(pipeline.max_state)
        self.batch_seconds = self._histogram("batch_seconds", "Time to summarize a batch.")
        self.commit_seconds = self._histogram("commit_seconds", "Time to commit.")
        self._ratios = _Ratios(self._name, summaries)
        self.registry.register(self._ratios)

    def count(self, output: Output) -> None:
        summaries = [line for line in output.results if line.kind == "summary"]
        written = Counts(line.summary for line in summaries)
        self._records.inc(output.records)
        self._restarts.inc(output.restarts)
        _add(self._rejected, Counts(line["reason"] for line in output.rejected))
        _add(self._missing, output.missing)
        _add(self._late, output.late)
        self._passed.inc(output.passed)
        _add(self._filtered, output.filtered)
        _add(self._summaries, written)
        _add(self._rows, Counts([line.summary for line in output.results]) - written)
        for name in written:
            certificates = (line.certificate for line in summaries if line.summary == name)
            self._ratios.observe(name, [each["ratio"] for each in certificates if isinstance(each, dict)])

    def line(self, *, flat: bool) -> JsonObject:
        """The present figures under their Prometheus names. Labels nest, or with `flat` follow the name after dots."""
        now = format_times([time.time_ns() // 10**6 * 10**6])[0]
        line: JsonObject = {"version": 1, "kind": "metrics", "pipeline": self._name, "time": now}
        for sample in (sample for family in self.registry.collect() for sample in family.samples):
            path = [sample.name, *(value for label, value in sample.labels.items() if label != "pipeline")]
            place = line
            *outer, name = [".".join(path)] if flat else path
            for step in outer:
                place = place.setdefault(step, {})
            place[name] = int(sample.value) if float(sample.value).is_integer() else sample.value
        return line

    def _counter(self, name: str, meaning: str) -> Counter:
        return Counter(name, meaning, ["pipeline"], "streamkit", registry=self.registry).labels(self._name)

    def _counters(self, name: str, meaning: str, label: str, values: Iterable[str]) -> dict[str, Counter]:
        """Every series starts at 0, since `rate` misses the first step of one that appears later."""
        family = Counter(name, meaning, ["pipeline", label], "streamkit", registry=self.registry)
        return {value: family.labels(self._name, value) for value in values}

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, ["pipeline"], "streamkit", registry=self.registry).labels(self._name)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        family = Histogram(name, meaning, ["pipeline"], "streamkit", registry=self.registry, buckets=_SECONDS)
        return family.labels(self._name)


def _add(counters: dict[str, Counter], counts: Counts[str]) -> None:
    # A summary that was removed from the pipeline writes its last lines, but has no series.
    for label in counts.keys() & counters.keys():
        counters[label].inc(counts[label])
