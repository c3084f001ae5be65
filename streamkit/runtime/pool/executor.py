"""The executor that sends `pooled` types to workers, and keeps the others in this process."""

import os
import weakref
from collections.abc import Container, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Self, cast

from streamkit.api import Query, Records, Result, Row, RowColumns, Settings
from streamkit.config.pipeline import Pipeline
from streamkit.engine.executor import Ending, LocalExecutor, Packed, Place, PromisedRows, Proxy
from streamkit.registry import Kind
from streamkit.runtime.pool.connection import WorkerConnection
from streamkit.runtime.pool.wire import write_recipe

MAX_WORKERS = 8
"""Each worker costs an interpreter's memory. With more cores than this, each gets several."""


class Pool:
    """The workers of one run. One starts when every other has a summarizer, or when a dead one is needed again.

    One thread at a time may start summarizers. `cores` are by default all that the process may use. Workers
    inherit a socket, which Windows does not allow, so there every type runs in this process.
    """

    def __init__(self, pipeline: Pipeline, cores: int | None = None) -> None:
        self._needed = any(_is_pooled(spec.kind) for spec in pipeline.summaries.values())
        self._cores = cores or _usable_cores()
        self._local = LocalExecutor()
        self._workers: list[WorkerConnection] = []
        self._replaced = 0
        self._recipes: dict[int, tuple[Settings, bytes]] = {}

    def __enter__(self) -> Self:
        if self._needed:  # The first worker boots while the first records are read.
            self._workers.append(WorkerConnection(self._cores))
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.stop()

    @property
    def deaths(self) -> int:
        """How many workers have died, whether or not a proxy has met it yet."""
        return self._replaced + sum(bool(worker.lost) for worker in self._workers)

    def start(self, kind: Kind, settings: Settings, place: Place) -> Proxy:
        if not _is_pooled(kind):
            return self._local.start(kind, settings, place)
        proxy = _RemoteProxy(self, self._least_loaded())
        proxy.worker.tell("start", proxy.target, self._recipe(kind, settings))
        return proxy

    def restore(self, kind: Kind, settings: Settings, version: int, state: bytes, chunks: Mapping[str, bytes]) -> Proxy:
        if not _is_pooled(kind):
            return self._local.restore(kind, settings, version, state, chunks)
        proxy = _RemoteProxy(self, self._least_loaded())
        proxy.worker.ask("restore", proxy.target, self._recipe(kind, settings), version, state, dict(chunks)).result()
        return proxy

    def share_cores(self, worker: WorkerConnection, *, awaited: bool) -> None:
        """Updates run side by side in every worker that has summarizers. Awaited work shares only with busy ones."""
        others = [other for other in self._workers if other is not worker]
        rivals = sum(other.busy if awaited else bool(other.summarizers) for other in others)
        worker.threads = max(1, self._cores // (1 + rivals))

    def _least_loaded(self) -> WorkerConnection:
        alive = [worker for worker in self._workers if not worker.lost]
        # Other threads read `deaths`, so both change in one statement.
        self._workers, self._replaced = alive, self._replaced + len(self._workers) - len(alive)
        if len(alive) < min(self._cores, MAX_WORKERS) and all(worker.summarizers for worker in alive):
            alive.append(WorkerConnection(self._cores))
        return min(alive, key=lambda worker: len(worker.summarizers))

    def _recipe(self, kind: Kind, settings: Settings) -> bytes:
        """The pickled type and settings. The cache keeps the settings alive, so that their `id` is not reused."""
        if id(settings) not in self._recipes:
            self._recipes[id(settings)] = settings, write_recipe(kind, settings)
        return self._recipes[id(settings)][1]


class _RemoteProxy:
    """A summarizer that lives in a worker."""

    def __init__(self, pool: Pool, worker: WorkerConnection) -> None:
        self._pool, self.worker, self.target = pool, worker, worker.new_target()
        worker.summarizers.add(self.target)
        self._free = weakref.finalize(self, worker.drop, self.target)  # A discarded engine closes nothing.

    def update(self, records: Records) -> PromisedRows:
        self._pool.share_cores(self.worker, awaited=False)
        return PromisedRows(partial(_rows, self.worker.ask("update", self.target, records)))

    def ending(self) -> Ending:
        self._pool.share_cores(self.worker, awaited=True)
        return cast("Ending", self.worker.ask("ending", self.target).result())

    def pack(self, stored: Container[str]) -> Packed:
        return cast("Packed", self.worker.ask("pack", self.target, stored).result())

    def snapshot(self) -> Query:
        worker, snapshot = self.worker, self.worker.new_target()
        worker.ask("snapshot", self.target, snapshot).result()

        def query(request: dict[str, Any]) -> Result:
            return cast("Result", worker.ask("query", snapshot, request).result())

        weakref.finalize(query, worker.drop, snapshot)
        return query

    def close(self) -> None:
        self._free()


def _rows(promised: Future[Any]) -> list[Row] | RowColumns:
    rows = promised.result()
    return rows if isinstance(rows, RowColumns) else list(map(Row._make, rows))


def _is_pooled(kind: Kind) -> bool:
    return kind.declared.pooled and hasattr(os, "fork")


def _usable_cores() -> int:
    if (chosen := os.environ.get("NUMBA_NUM_THREADS", "")).isdecimal() and int(chosen):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
