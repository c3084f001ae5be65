"""The commit loop: polling, stepping and committing overlap, each at most one item ahead of the next."""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from anyio.to_thread import run_sync
from pydantic import ByteSize

from streamkit.api import (
    SECOND,
    Commit,
    OutputRecord,
    PollResult,
    Positions,
    Query,
    SplitReader,
    StateTransaction,
    StreamkitError,
)
from streamkit.engine.executor import ExecutorLostError
from streamkit.engine.output import Output
from streamkit.runtime.checkpoint import ENTRY, Checkpoint
from streamkit.runtime.commit_policy import CommitPolicy
from streamkit.runtime.error_rule import Spent
from streamkit.runtime.shared import Shared
from streamkit.web.monitor import Watch

if TYPE_CHECKING:
    from streamkit.engine.engine import Engine

log = logging.getLogger(__name__)

T = TypeVar("T")

_QUIET_SECONDS = 1.0
"""The most silence that one poll proves. A longer gap means that this process stalled, and not the source."""
_READ_AHEAD = 2
"""A bounded run reads so many batches ahead, which it can do while the engine loads its kernels."""


class _Work(NamedTuple):
    """All that happened between two commits."""

    outputs: list[Output]
    entries: dict[str, bytes | None]
    positions: Positions
    spent: Spent


class CommitLoop:
    """Runs one restored task. A bounded run has no state and no ticks, and hands each output over at once."""

    _engine: "Engine"
    _checkpoint: Checkpoint

    def __init__(self, shared: Shared, task: int, watch: Watch) -> None:
        self._shared, self._task, self._watch = shared, task, watch
        self._bounded = shared.pipeline.bounded
        self._rule, self._policy = shared.error_rule, CommitPolicy(shared.pipeline)
        self._positions: Positions = {}
        """The positions past the last batch that the engine was given."""
        self._outputs: list[Output] = []
        self._committing: list[list[Output]] = []
        """The outputs that were handed over, and that the sink may not hold yet."""
        self._uncommitted = 0
        self._quiet = 0
        """The nanoseconds of silence that the engine has not yet been told of."""
        self._step_seconds = 0.0
        self._deaths = shared.pool.deaths
        self._drained = False
        self._cut_short = False
        """Whether a stop came during a long step. The work that is left is in the committed state."""
        self._send_work, self._works = anyio.create_memory_object_stream[_Work](0)

    async def restore(self, stored: Mapping[str, bytes]) -> None:
        """Makes the engine. Importing it loads the compiler's runtime, which takes long enough to be worth a thread."""

        def make() -> "Engine":
            from streamkit.engine.engine import Engine
            from streamkit.engine.plan import EnginePlan

            return Engine(EnginePlan.of(self._shared.pipeline, bounded=self._bounded), self._shared.executor(), stored)

        self._engine = await run_sync(make, limiter=self._shared.engines)

    async def run(self, reader: SplitReader, transaction: StateTransaction, checkpoint: Checkpoint) -> bool:
        """Returns after the last commit, and tells whether the task was drained."""
        self._positions, self._checkpoint = reader.start, checkpoint
        if not self._bounded:
            self._watch.snapshot, self._watch.unwritten = self._snapshot, self._unwritten
            self._show_state()
        send_poll, polls = anyio.create_memory_object_stream[tuple[PollResult, int]](
            _READ_AHEAD if self._bounded else 0
        )
        with send_poll, polls, self._send_work, self._works:
            async with anyio.create_task_group() as stages:
                stages.start_soon(self._poll, reader, send_poll)
                stages.start_soon(self._step, polls)
                async for work in self._works:
                    await self._commit(work, transaction)
                    await reader.committed(work.positions)
                    del work
        return self._drained

    async def _poll(self, reader: SplitReader, send: MemoryObjectSendStream[tuple[PollResult, int]]) -> None:
        """Sends each poll's result with the nanoseconds of silence before it."""
        clock, caught_up_at = self._shared.clock, None
        while not self._shared.stopping.is_set():
            poll = await reader.read(self._policy.read_bytes)
            now = clock.seconds()
            quiet = min(now - caught_up_at, _QUIET_SECONDS) if poll.caught_up and caught_up_at is not None else 0
            caught_up_at = now if poll.caught_up else None
            if poll.batch is not None:  # A step that hangs must show as lag.
                self._watch.lag = max(self._watch.lag, poll.lag + self._uncommitted + len(poll.batch))
            if poll.progress and self._shared.progress:
                self._shared.progress(*poll.progress)
            await send.send((poll, int(quiet * SECOND)))
            if poll.ended:
                break
            if poll.caught_up:
                await clock.sleep(self._policy.pause(self._step_seconds, len(self._shared.state_bytes)))
        send.close()  # A failure skips this, since the next stage must not take it for the end.

    async def _step(self, polls: MemoryObjectReceiveStream[tuple[PollResult, int]]) -> None:
        shared, ended = self._shared, False
        if self._bounded:  # It has no state, so its source is already being read.
            await self.restore({})
        async for poll, quiet in polls:
            if self._cut_short:
                continue
            ended = poll.ended
            await self._take(poll, quiet)
            if not (ended or self._bounded or self._rule.holds) and self._policy.due(shared.clock.seconds()):
                await self._tick()
                await self._hand_over()
        if ended:
            await self._await_others(ended=True)
            self._rule.check()
            if self._bounded:
                shared.coverage.require_matches()
        # If a stop comes before the rule has decided, the next run reads the uncommitted records again.
        if not (shared.stopping.is_set() and self._rule.holds):
            await (self._consume(self._engine.drain()) if ended else self._tick())
            self._drained = ended and not self._cut_short
            if not (ended and self._took_nothing()):
                await self._hand_over()
        self._send_work.close()

    async def _take(self, poll: PollResult, quiet: int) -> None:
        shared = self._shared
        if shared.pool.deaths != self._deaths:  # Queries would otherwise fail until the next record finds it out.
            raise ExecutorLostError("a worker of the process pool has died")
        self._quiet += quiet
        self._step_seconds = 0.0
        if poll.batch is not None and self._quiet:  # The silence lay before these records, and not after them.
            await self._tick()
        if self._cut_short:  # The engine will not see this batch, so the positions must stay before it.
            return
        self._positions = poll.positions
        if poll.batch is not None:
            shared.see(poll.batch)
            self._policy.add_input(poll.size)
            await self._consume(self._engine.step(poll.batch, shared.clock.now()), batch=True)
            self._watch.stepped(self._step_seconds)
        self._watch.lag = poll.lag + self._uncommitted
        self._rule.polled(self._task, poll)
        self._rule.check()

    async def _consume(self, outputs: Iterator[Output], *, batch: bool = False) -> None:
        """Keeps the engine's outputs, and commits whenever too much has gathered."""
        while not self._cut_short:
            output, seconds = await self._timed(lambda: next(outputs, None))
            self._step_seconds += seconds if batch else 0
            if output is None:
                return
            self._rule.count(self._task, output)
            if output.records or output.results or output.rejected or output.restarts:
                self._outputs.append(output)
                self._uncommitted += output.records
                if not self._bounded:
                    self._policy.add_output(output)
            if self._bounded or self._policy.full:
                await self._await_others(ended=False)
                self._rule.check(committing=True)
                await self._hand_over()
                self._cut_short = self._shared.stopping.is_set()

    async def _await_others(self, *, ended: bool) -> None:
        while self._rule.awaits_others(ended=ended) and not self._shared.stopping.is_set():
            await self._shared.clock.sleep(0.05)

    def _took_nothing(self) -> bool:
        """Whether this is a first drain with no output at all, which is left uncommitted in case a filter is wrong."""
        silent = not any(output.results or output.rejected for output in self._outputs)
        if idle := bool(self._rule.took_nothing and not self._checkpoint.records and self._uncommitted and silent):
            log.warning("no summary took any of %s records, so none is committed", f"{self._uncommitted:,}")
        return idle

    async def _tick(self) -> None:
        if not self._bounded:
            quiet, self._quiet = self._quiet, 0
            await self._consume(self._engine.tick(self._shared.clock.now(), quiet))

    async def _hand_over(self) -> None:
        """Passes what has gathered to the committing stage."""
        shared, before, spent = self._shared, self._checkpoint, self._rule.spent(self._task)
        outputs, self._outputs = self._outputs, []
        if self._bounded:
            await self._send_work.send(_Work(outputs, {}, self._positions, spent))
            return
        if outputs:
            self._committing.append(outputs)
        entries, seconds = await self._timed(self._engine.changes)
        records = sum(output.records for output in outputs)
        self._checkpoint = Checkpoint(self._positions, before.records + records, self._rule.fruitless(self._task))
        if entries or outputs or self._checkpoint != before:
            entries[ENTRY] = self._checkpoint.sealed(shared.pipeline)
            self._show_state()
            if records:
                await self._check_size()
            await self._send_work.send(_Work(outputs, entries, self._positions, spent))
        stored = sum(len(entry) for entry in entries.values() if entry)
        self._policy.begin(shared.clock.seconds(), stored, seconds, len(shared.state_bytes))

    async def _commit(self, work: _Work, transaction: StateTransaction) -> None:
        shared, start = self._shared, self._shared.clock.seconds()
        results = [line for output in work.outputs for line in output.results]
        rejected = [line for output in work.outputs for line in output.rejected]
        atomic = await shared.sinks.write_ahead({"results": results, "rejected": rejected})
        await transaction.commit(Commit(atomic, work.entries, work.positions))
        self._committing = [outputs for outputs in self._committing if outputs is not work.outputs]
        self._rule.committed(self._task, work.spent)
        for output in work.outputs:
            self._uncommitted -= output.records
            self._watch.lag -= output.records
            shared.totals.add(output)
        shared.log_totals()
        await self._watch.committed(work.outputs, shared.clock.seconds() - start)

    def _show_state(self) -> None:
        self._watch.open_windows = self._engine.open_windows
        self._watch.state_bytes = self._shared.state_bytes[self._task] = self._engine.state_bytes()

    async def _check_size(self) -> None:
        shared = self._shared
        size, limit = ByteSize(sum(shared.state_bytes.values())), ByteSize(shared.pipeline.max_state)
        if size > limit:
            largest, _ = await self._timed(self._engine.largest)
            shared.stop(
                StreamkitError(
                    f"the state has reached {size.human_readable()}, over the max_state of {limit.human_readable()}, "
                    f"and the largest summary is {largest!r}; all is committed, so "
                    "raise max_state, or shorten idle, or make that summary smaller, and run again"
                )
            )

    async def _snapshot(self, summary: str, key: str | None) -> Query:
        query, _ = await self._timed(lambda: self._engine.snapshot(summary, key))
        return query

    async def _unwritten(self, wanted: Callable[[str, str | None, str | None], bool]) -> list[OutputRecord]:
        still_open, _ = await self._timed(lambda: list(self._engine.open_results(wanted)))
        outputs = chain(*self._committing, self._outputs, still_open)
        return [one for output in outputs for one in output.results if wanted(one.summary, one.key, one.field)]

    async def _timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """Calls into the engine on a thread. Also gives the seconds that it took, without the wait for its turn."""

        def timed() -> tuple[T, float]:
            start = self._shared.clock.seconds()
            return work(), self._shared.clock.seconds() - start

        async with self._shared.engines:
            with self._watch.working():
                return await run_sync(timed)
