"""The results that a server answers from: stored ones, or those of a running pipeline."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from starlette.exceptions import HTTPException

from streamkit.api import OutputRecord, UnsupportedError
from streamkit.output import OutputPlan, ResultBatch
from streamkit.registry import Registry
from streamkit.web.handling import NOT_RESTORED, Turns, unavailable
from streamkit.web.monitor import Monitor

if TYPE_CHECKING:
    from streamkit.results.reader import ResultReader, Selection

T = TypeVar("T")
Work = Callable[["ResultReader"], T]
Wanted = Callable[[str, str | None, str | None], bool]
"""A test of a series' summary, key and field."""


class Store:
    """Results in files or sinks. They are opened anew for each question, since a run may still be adding to them."""

    def __init__(self, places: Sequence[Path], registry: Registry) -> None:
        self.registry = registry
        self.unreadable = ""
        """Why a pipeline's sink gives nothing back, once that is known."""
        self._places = places
        self._turns = Turns()

    def status(self) -> dict[str, Any]:
        """What the page asks for every few seconds. It loads its plots again when `version` changes."""
        return {"title": ", ".join(path.name for path in self._places), "version": "", "health": None}

    async def open_series(self) -> list[tuple[str | None, ...]]:
        """The fields of a `Series` for each series that has results in this process's memory."""
        return []

    async def written(self, selection: "Selection", work: Work[T]) -> T:
        """Calls `work` with a reader of what is committed."""
        async with self._turns.take():
            return await self._read(self._places, selection, work)

    async def known(self, selection: "Selection", work: Work[T]) -> T:
        """Calls `work` with a reader of what is committed, and of those open results that can be had now."""
        return await self.written(selection, work)

    async def complete(self, selection: "Selection", work: Work[T]) -> T:
        """Like `known`, but refuses while this process's open results cannot be had."""
        return await self.written(selection, work)

    async def _read(self, places: Sequence[Any], selection: "Selection", work: Work[T]) -> T:
        def read() -> T:
            from streamkit.results.reader import ResultReader

            with ResultReader(places, selection, self.registry) as reader:
                return work(reader)

        return await self._turns.on_thread(read)


class RunStore(Store):
    """The results of a running pipeline: all that its sink holds, and all that has not reached it yet."""

    def __init__(self, monitor: Monitor) -> None:
        super().__init__([], monitor.pipeline.registry)
        self._monitor, self._pipeline = monitor, monitor.pipeline
        self._run = secrets.token_hex(4)
        if self._pipeline.bounded:
            self.unreadable = "a bounded run publishes its results when it ends"

    def status(self) -> dict[str, Any]:
        monitor = self._monitor
        tasks = sorted(watch.number for watch in monitor.watches if watch.snapshot)
        health = monitor.health.state(ready=monitor.ready(), lag=sum(watch.lag for watch in monitor.watches))
        return {
            "title": self._pipeline.name,
            "version": f"{self._run} {monitor.health.commits} {health['lag']} {tasks}",
            "health": health,
            "tasks": tasks if self._pipeline.source.connector.scales_out else None,
            "unreadable": self.unreadable,
        }

    async def open_series(self) -> list[tuple[str | None, ...]]:
        found: set[tuple[str, str | None, str | None]] = set()

        def note(summary: str, key: str | None, field: str | None) -> bool:
            found.add((summary, key, field))
            return False  # Only the names are needed, so no open result is computed.

        async with self._turns.take():
            await self._unwritten(note)
        ends = {
            name: ("summary" if spec.kind.declared.writes_summaries(spec.settings) else "row", spec.kind.name)
            for name, spec in self._pipeline.summaries.items()
        }
        return [(key, field, name, self._pipeline.name, *ends[name]) for name, key, field in found if name in ends]

    async def written(self, selection: "Selection", work: Work[T]) -> T:
        async with self._turns.take():
            return await self._read_sink([], selection, work)

    async def known(self, selection: "Selection", work: Work[T]) -> T:
        async with self._turns.take():
            # The sink is opened second, so that a result that is committed in between is not missed.
            records = await self._unwritten(selection.has_series)
            unwritten = ResultBatch(OutputPlan.of(self._pipeline), "results", records)
            return await self._read_sink([unwritten], selection, work)

    async def complete(self, selection: "Selection", work: Work[T]) -> T:
        if not self._monitor.restored:
            raise unavailable(NOT_RESTORED)
        answer = await self.known(selection, work)
        if self.unreadable:
            raise HTTPException(400, self.unreadable)
        return answer

    async def _read_sink(self, others: list[Any], selection: "Selection", work: Work[T]) -> T:
        def opened(reader: "ResultReader") -> T:
            is_open.append(True)
            return work(reader)

        is_open: list[bool] = []
        if not self.unreadable:
            sink = self._pipeline.sink.connector  # The reader closes the sink that it is given, so it gets its own.
            own = self._pipeline.with_sinks(type(sink)(sink.settings), self._pipeline.rejected.connector)
            try:
                return await self._read([own, *others], selection, opened)
            except UnsupportedError as error:
                if is_open:
                    raise
                self.unreadable = str(error)
        return await self._read(others, selection, work)

    async def _unwritten(self, wanted: Wanted) -> list[OutputRecord]:
        tasks = [watch.unwritten for watch in self._monitor.watches if watch.snapshot and watch.unwritten]
        return [record for unwritten in tasks for record in await unwritten(wanted)]
