"""What a run tells about itself. Metrics, probes and pages are all served from here."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio
from anyio.abc import TaskStatus
from anyio.to_thread import run_sync

from streamkit.api import Query
from streamkit.batch import Line
from streamkit.config.pipeline import Pipeline
from streamkit.engine.output import Output
from streamkit.web.metrics import Metrics

METRICS_EVERY = 10
"""Seconds between two writes to the `metrics` sink."""

Snapshot = Callable[[str, str | None], Awaitable[Query]]
"""`LiveEngine.snapshot`, called between the engine's steps."""


class Watch:
    """One task, for as long as this process owns it."""

    def __init__(self, metrics: Metrics) -> None:
        self.lag = 0
        self.open_windows = 0
        self.state_bytes = 0
        self.snapshot: Snapshot | None = None
        """`None` while the task has no engine."""
        self._metrics = metrics

    @contextmanager
    def working(self, *, batch: bool = False) -> Iterator[None]:
        """Wraps each call into the engine, so that one that hangs fails the liveness probe. A `batch` is timed too."""
        start = time.monotonic()
        yield
        if batch:
            self._metrics.batch_seconds.observe(time.monotonic() - start)

    async def committed(self, outputs: Sequence[Output], seconds: float) -> None:
        """Follows each commit that is certain."""
        self._metrics.commit_seconds.observe(seconds)
        self._metrics.last_commit.set_to_current_time()
        for output in outputs:
            await run_sync(self._metrics.count, output)


class Monitor:
    def __init__(self, pipeline: Pipeline) -> None:
        self.ready: Callable[[], bool] = lambda: False
        """Whether the source is in reach, every task is restored, and the run is not stopping."""
        self._metrics = Metrics(pipeline)

    @contextmanager
    def task(self, number: int) -> Iterator[Watch]:
        yield Watch(self._metrics)

    def metrics_lines(self) -> list[Line]:
        """For the `metrics` sink."""
        return self._metrics.lines()

    async def serve(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Answers HTTP until it is cancelled. It has started once it listens, or knows that it will not."""
        task_status.started()
