"""What a run tells about itself. Metrics, probes and pages are all served from here."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync

from streamkit.api import OutputRecord, Query
from streamkit.batch import JsonObject
from streamkit.config.http import Http
from streamkit.config.pipeline import Pipeline
from streamkit.engine.output import Output
from streamkit.web.health import Health

if TYPE_CHECKING:
    from streamkit.web.metrics import Metrics

METRICS_EVERY = 10
"""The seconds between two writes to the `metrics` sink."""

HUNG_AFTER = 30 * 60
"""The seconds after which a call into the engine counts as hung. It is long, as a restart only repeats a slow step."""

Snapshot = Callable[[str, str | None], Awaitable[Query]]
"""`Engine.snapshot`, called between the engine's steps."""
Unwritten = Callable[[Callable[[str, str | None, str | None], bool]], Awaitable[list[OutputRecord]]]
"""Gives the results that are open or not yet committed, of the series whose summary, key and field a test accepts."""


class Watch:
    """The figures of one task and the way to its open results, for as long as this process owns the task."""

    def __init__(self, monitor: "Monitor", number: int) -> None:
        self.number = number
        self.lag = 0
        self.open_windows = 0
        self.state_bytes = 0
        self.snapshot: Snapshot | None = None
        """`None` while the task has no engine."""
        self.unwritten: Unwritten | None = None
        """Valid while there is a `snapshot`."""
        self._monitor = monitor
        self._begun: list[float] = []

    @property
    def hung(self) -> bool:
        return time.monotonic() - min(self._begun, default=float("inf")) > HUNG_AFTER

    @contextmanager
    def working(self) -> Iterator[None]:
        """Wraps each call into the engine, so that one that hangs fails the liveness probe."""
        self._begun.append(start := time.monotonic())
        try:
            yield
        finally:
            self._begun.remove(start)

    def stepped(self, seconds: float) -> None:
        if self._monitor.observed:
            self._monitor.metrics.batch_seconds.observe(seconds)

    async def committed(self, outputs: Sequence[Output], seconds: float) -> None:
        """Counts a commit, once it is certain."""
        if not self._monitor.observed:
            return
        self._monitor.metrics.commit_seconds.observe(seconds)
        self._monitor.metrics.last_commit.set_to_current_time()
        with anyio.CancelScope(shield=True):
            await run_sync(self.count, outputs)

    def count(self, outputs: Sequence[Output]) -> None:
        if self._monitor.http:
            self._monitor.health.add(outputs)
        for output in outputs:
            self._monitor.metrics.count(output)


class Monitor:
    """The figures and the health of one run."""

    def __init__(self, pipeline: Pipeline, *, live: bool = True) -> None:
        self.pipeline = pipeline
        self.ready: Callable[[], bool] = lambda: False
        """Whether the source is in reach, every task is restored, and the run is not stopping."""
        self.watches: list[Watch] = []
        self.health = Health()
        self.http = Http() if live and pipeline.http is None else pipeline.http
        self.observed = bool(live or self.http or pipeline.metrics)
        """Whether anything is counted. A plain bounded run saves itself the work, and the import of Prometheus."""
        if self.observed:
            self.metrics = self._new_metrics()

    @property
    def restored(self) -> bool:
        """Whether every task of this process has its engine, so that all its open results can be had."""
        return all(watch.snapshot for watch in self.watches) if self.watches else self.ready()

    def restart(self) -> None:
        """Forgets all that was counted, for a bounded run that reads its source again."""
        if self.observed:
            self.metrics = self._new_metrics()
            self.health = Health()

    def _new_metrics(self) -> "Metrics":
        from streamkit.web.metrics import Metrics

        metrics = Metrics(self.pipeline)
        metrics.ready.set_function(lambda: self.ready())
        metrics.tasks.set_function(lambda: len(self.watches))
        metrics.lag.set_function(lambda: sum(watch.lag for watch in self.watches))
        metrics.open_windows.set_function(lambda: sum(watch.open_windows for watch in self.watches))
        metrics.state_bytes.set_function(lambda: sum(watch.state_bytes for watch in self.watches))
        return metrics

    @contextmanager
    def task(self, number: int) -> Iterator[Watch]:
        self.watches.append(watch := Watch(self, number))
        try:
            yield watch
        finally:
            self.watches.remove(watch)

    def metrics_lines(self) -> list[JsonObject]:
        """The present figures, as the `metrics` sink takes them."""
        return [self.metrics.line(flat=bool(self.pipeline.metrics and self.pipeline.metrics.connector.flat))]
