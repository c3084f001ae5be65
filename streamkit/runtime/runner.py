"""Puts a run together from a pipeline's source, store and sinks."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, nullcontext
from functools import partial
from importlib.util import find_spec

import anyio
from anyio.from_thread import check_cancelled
from anyio.to_thread import run_sync

from streamkit.api import Context, Coordinator, Store, StreamkitError, UsageError
from streamkit.config.pipeline import Pipeline
from streamkit.connectors.bounded import BoundedCoordinator
from streamkit.connectors.guarantee import describe
from streamkit.connectors.local import LocalStore
from streamkit.engine.executor import Executor
from streamkit.runtime.checkpoint import peek_positions
from streamkit.runtime.pool import Pool
from streamkit.runtime.shared import Progress, Shared
from streamkit.runtime.sinks import Sinks
from streamkit.runtime.task import Supervisor
from streamkit.runtime.totals import Totals
from streamkit.web.monitor import METRICS_EVERY, Monitor

log = logging.getLogger(__name__)


class Runner:
    """One run of a pipeline. A bounded run ends by itself, as a `drain` does. Any other serves until `stop`.

    `executor` is called for each attempt at a task, and gives what runs the summarizers in place of the process pool.
    `dask` is the address of a Dask scheduler, or `local`, whose workers then do the work of a bounded run.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        drain: bool = False,
        skip_gap: bool = False,
        progress: Progress | None = None,
        executor: Callable[[], Executor] | None = None,
        dask: str | None = None,
    ) -> None:
        self._cluster = None if dask is None else partial(_cluster_run(pipeline), address=dask)
        self.pipeline = pipeline
        """Once the run has begun, it has numbers in place of `scale: auto`."""
        self._context = pipeline.context(drain=drain, skip_gap=skip_gap)
        self._progress, self._executor = progress, executor
        self._monitor = Monitor(pipeline, live=not pipeline.bounded)
        self._starting: anyio.CancelScope | None = None
        self._shared: Shared | None = None
        self._stopped = False

    def stop(self) -> None:
        """Lets every task of an unbounded run commit what it has, and end."""
        self._stopped = True
        if self._shared:
            self._shared.stop()
        elif self._starting:
            self._starting.cancel()

    async def run(self) -> Totals:
        """Gives the counts of what was committed. Failures may come in exception groups."""
        async with anyio.create_task_group() as background:
            if self._monitor.http:
                from streamkit.web.server import serve

                await background.start(serve, self._monitor, self._monitor.http)
            with anyio.CancelScope() as self._starting:
                if not self._stopped:
                    await self._connect_and_run()
            background.cancel_scope.cancel()
        if self._stopped and self._context.mode != "follow":
            raise StreamkitError("stopped before the source was drained; run it again to go on")
        return self._shared.totals if self._shared else Totals()

    async def _connect_and_run(self) -> None:
        pipeline, context = self.pipeline, self._context
        async with AsyncExitStack() as stack:
            for connector in (context.source, *context.sinks.values()):
                stack.callback(connector.close)
            pool = Pool(pipeline) if self._executor or self._cluster else stack.enter_context(Pool(pipeline))
            local = None
            if not (pipeline.bounded or context.state_holder):  # The lock is taken before any output is touched.
                local = stack.enter_context(LocalStore(context.state_folder, pipeline.registry.sinks))
            source = await stack.enter_async_context(
                context.source.connect(context) or nullcontext(_read_by_splits(context))
            )
            if pipeline.needs_scales:
                pipeline = self.pipeline = await run_sync(_with_scales, pipeline, source)
            sinks = Sinks(pipeline, context)
            store: Store = await stack.enter_async_context(sinks.opened(local))
            source.peer_positions = partial(peek_positions, store)
            shared = self._shared = Shared(pipeline, context.mode, source, store, sinks, pool, self._monitor)
            shared.progress, shared.executor = self._progress, self._executor or shared.executor
            if not pipeline.bounded:
                log.info("%s is running, %s", context.name, describe(context))
            await self._supervise(shared)

    async def _supervise(self, shared: Shared) -> None:
        supervisor = Supervisor(shared)
        self._monitor.ready = lambda: supervisor.ready
        try:
            async with anyio.create_task_group() as tasks:
                if self.pipeline.metrics and not self.pipeline.bounded:
                    tasks.start_soon(self._write_metrics_often, shared.sinks)
                await (self._cluster(shared) if self._cluster else supervisor.run())
                tasks.cancel_scope.cancel()
        finally:
            shared.log_totals(final=True)
        if self.pipeline.metrics and not (self.pipeline.bounded and shared.failure):
            await self._write_metrics(shared.sinks)
        if shared.failure:
            raise shared.failure

    async def _write_metrics_often(self, sinks: Sinks) -> None:
        while True:
            await anyio.sleep(METRICS_EVERY)
            await self._write_metrics(sinks)

    async def _write_metrics(self, sinks: Sinks) -> None:
        await sinks.write_metrics(await run_sync(self._monitor.metrics_lines))


def _cluster_run(pipeline: Pipeline) -> Callable[..., Awaitable[None]]:
    if not pipeline.bounded:
        raise UsageError("--dask is for a bounded run over files; an unbounded one scales out by replicas")
    if not all(map(find_spec, ("dask", "distributed", "pandas", "cryptography"))):
        raise UsageError("--dask needs Dask; install it with `pip install 'streamkit-summaries[dask]'`")
    from streamkit.runtime.cluster.run import run_on_cluster

    return run_on_cluster


def _read_by_splits(context: Context) -> Coordinator:
    from streamkit.connectors.splits import coordinator

    return coordinator(context)


def _with_scales(pipeline: Pipeline, source: Coordinator) -> Pipeline:
    """Reads the source once before the run, to find the spread of each coordinate."""
    from streamkit.transform.scaling import with_scales

    if not isinstance(source, BoundedCoordinator):
        raise UsageError("scale: auto needs a source that can be read twice; give a number for each coordinate")
    with closing(source.records.batches(False, check_cancelled)) as batches:
        return with_scales(pipeline, batches)
