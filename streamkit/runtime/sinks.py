"""The one way to write: each commit takes the output of the atomic sinks, and the others are written just before it.

A bounded run is the case in which the store keeps no state, and stages all output until the task has ended.
"""

import pickle
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import IO, Any, cast

import anyio
from anyio.to_thread import run_sync

from streamkit.api import (
    Commit,
    Context,
    JournaledWriter,
    OutputRecord,
    Results,
    Role,
    Sink,
    Staged,
    StateTransaction,
    Store,
    StreamkitError,
    UsageError,
    Writer,
    parse_times,
)
from streamkit.config.pipeline import Pipeline
from streamkit.connectors.guarantee import repetition
from streamkit.connectors.local import LocalStore, bounded_run_mark, in_use
from streamkit.output import OutputPlan, ResultBatch
from streamkit.registry import plugin_errors


class Sinks:
    """The sinks of one run."""

    def __init__(self, pipeline: Pipeline, context: Context) -> None:
        self.context, self._pipeline = context, pipeline
        self._plan = OutputPlan.of(pipeline)
        self._writers: dict[Role, Writer] = {}
        """The sinks that no commit covers, and that therefore get their output at least once."""
        self._store = Store()
        self._lock = anyio.Lock()

    @property
    def ready(self) -> bool:
        return self._store.ready and all(writer.ready for writer in self._writers.values())

    def batch(self, role: Role, records: Sequence[Any] = ()) -> Results:
        return ResultBatch(self._plan, role, records)

    @asynccontextmanager
    async def opened(self, local: LocalStore | None) -> AsyncIterator[Store]:
        """Connects the sinks, and gives the store. `local` is the store of an unbounded run whose sink has none."""
        context, store = self.context, cast("Store", local)
        if context.mode == "bounded":
            yield _StagingStore(self)
            return
        async with AsyncExitStack() as stack:
            if local is None:
                empty = {role: self.batch(role) for role in context.sinks}
                store = self._store = await stack.enter_async_context(context.sinks["results"].store(context, empty))
            for role, sink in context.sinks.items():
                if role == "metrics" or not sink.atomic(context):
                    self._writers[role] = await stack.enter_async_context(sink.connect(context, self.batch(role)))
                elif local:
                    writer = await stack.enter_async_context(sink.connect(context, self.batch(role)))
                    local.writers[role] = sink.name, cast("JournaledWriter", writer)
            yield store

    def refuse_to_repeat_a_bounded_run(self, first: bool) -> None:
        """Refuses to add what a bounded run has already written.

        Reading the sink takes long, so only the `first` unbounded run does it, and the first after a bounded run.
        """
        from streamkit.results.reader import ResultReader

        context, sink = self.context, self.context.sinks["results"]
        mark = bounded_run_mark(context.state_folder)
        if not (context.source.bounded and sink.atomic(context) and (first or (mark and mark.exists()))):
            return
        repeated = False
        with suppress(UsageError), ResultReader([self._pipeline], registry=self._pipeline.registry) as reader:
            repeated = any(map(self._would_be_repeated, reader.records()))  # A new sink has nothing to be read.
        if repeated:
            raise repetition(sink, context)
        if mark:
            mark.unlink(missing_ok=True)

    def _would_be_repeated(self, record: OutputRecord) -> bool:
        from streamkit.results.order import time_span

        start = self._pipeline.transform.start
        if record.part or record.pipeline != self.context.name or start is None:
            return not record.part and record.pipeline == self.context.name
        if span := time_span(self._plan.kind_of(record), record):
            return span[1] >= start
        return bool(record.window and "start" in record.window and parse_times([record.window["start"]])[0] >= start)

    async def write_ahead(self, output: Mapping[Role, Sequence[Any]]) -> dict[Role, Results]:
        """Writes what no commit covers, and gives the rest."""
        batches = {role: self.batch(role, records) for role, records in output.items() if len(records)}
        for role in [role for role in batches if role in self._writers]:
            async with self._lock:
                with plugin_errors(f"the sink {self.context.sinks[role].name}"):
                    await self._writers[role].write(batches.pop(role))
        return batches

    async def write_metrics(self, records: Sequence[Any]) -> None:
        if self.context.mode != "bounded":
            await self.write_ahead({"metrics": records})
            return
        async with self.staged(["metrics"]) as staged:
            await staged["metrics"].write(self.batch("metrics", records))

    @asynccontextmanager
    async def staged(self, roles: Sequence[Role]) -> AsyncIterator[dict[Role, Staged]]:
        """Stages the output of some sinks, and publishes it if the block ends without an exception."""
        async with AsyncExitStack() as stack:
            staged: dict[Role, Staged] = {}
            for role in roles:
                sink = self.context.sinks[role]
                if staging := sink.stage(self.context, self.batch(role)):
                    staged[role] = await stack.enter_async_context(staging)
                else:
                    staged[role] = _Spool(self, sink, stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            yield staged
            for output in staged.values():
                await output.complete()
            if "results" in roles and self.context.sinks["results"].atomic(self.context):
                _mark_bounded_run(self.context)
            for output in staged.values():
                await output.publish()


def _mark_bounded_run(context: Context) -> None:
    if mark := bounded_run_mark(context.state_folder):
        try:
            mark.touch()
        except OSError as error:
            raise StreamkitError(f"cannot write {mark}: {error.strerror}") from error


class _StagingStore(Store):
    """The store of a bounded run. A task that begins again has no state, and its staged output is discarded."""

    def __init__(self, sinks: Sinks) -> None:
        self._sinks = sinks

    @asynccontextmanager
    async def take(self, task: int) -> AsyncIterator[StateTransaction]:
        self._refuse_beside_a_service()
        async with self._sinks.staged(["rejected", "results"]) as staged:
            yield _StagingTransaction(staged)
            self._refuse_beside_a_service()

    def _refuse_beside_a_service(self) -> None:
        context = self._sinks.context
        replaced = [sink for sink in context.sinks.values() if sink.atomic(context)]
        if replaced and in_use(context.state_folder):
            raise UsageError(
                f"{context.name} is running with --follow or --drain, and a plain run would replace {replaced[0]}; "
                "stop it first, or write somewhere else"
            )


class _StagingTransaction:
    """Passes the output of each commit on to the staged sinks."""

    def __init__(self, staged: Mapping[Role, Staged]) -> None:
        self._staged = staged

    async def load(self) -> dict[str, bytes]:
        return {}

    async def commit(self, commit: Commit) -> None:
        for role, results in commit.writes.items():
            await self._staged[role].write(results)


class _Spool:
    """Stages the output of a sink that cannot do so itself, in a temporary file that only this process can open."""

    def __init__(self, sinks: Sinks, sink: Sink[Any], file: IO[bytes]) -> None:
        self._sinks, self._sink, self._file = sinks, sink, file
        self._batches = 0

    async def write(self, results: Results) -> None:
        try:
            await run_sync(pickle.dump, results.records, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise StreamkitError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}"
            ) from error
        self._batches += 1

    async def complete(self) -> None:
        self._file.seek(0)

    async def publish(self) -> None:
        role = self._sink.role
        if self._batches or role != "rejected":
            async with self._sink.connect(self._sinks.context, self._sinks.batch(role)) as writer:
                for _ in range(self._batches):
                    results = self._sinks.batch(role, await run_sync(pickle.load, self._file))
                    with plugin_errors(f"the sink {self._sink.name}"):
                        await writer.write(results)
