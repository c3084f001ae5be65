"""A source, a store and a clock in memory, around the real supervisor, commit loop and engine."""

import random
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import numpy as np
from anyio.lowlevel import checkpoint

from streamkit.api import SECOND, PollResult
from streamkit.batch import Batch, Numbers, Texts, rejection
from streamkit.runtime.pool import Pool
from streamkit.runtime.shared import Clock, Shared
from streamkit.runtime.sinks import Sinks
from streamkit.runtime.task import Supervisor
from streamkit.web.monitor import Monitor

T0 = 1_700_000_000 * SECOND


@dataclass
class Record:
    key: str
    time: int
    value: float | str | None
    """`None` is missing, and a text is a malformed record."""
    written: int = 2 * T0


def batch_of(task, records, start):
    good = [(start + i, r) for i, r in enumerate(records) if not isinstance(r.value, str)]
    offsets = np.array([offset for offset, _ in good], np.int64)
    names, codes = np.unique([r.key for _, r in good], return_inverse=True)
    return Batch(
        Texts(codes.astype(np.int32), names.tolist()),
        np.array([r.time for _, r in good], np.int64),
        {("number", ("v",)): Numbers(np.array([r.value for _, r in good], float))},
        np.full(len(good), task),
        offsets,
        lambda rows: [({"partition": task, "offset": int(offsets[row])}, "") for row in rows],
        [
            rejection("malformed", "it is not JSON", {"partition": task, "offset": start + i}, r.value)
            for i, r in enumerate(records)
            if isinstance(r.value, str)
        ],
        np.array([r.written for _, r in good], np.int64),
    )


class World(Clock):
    """Each read gives up to `most` records, and takes up to `read_seconds`."""

    def __init__(self, pipeline, partitions, *, most=50, read_seconds=1.0):
        self.pipeline, self.partitions = pipeline, partitions
        self.most, self.read_seconds = most, read_seconds
        self.random = random.Random(0)
        self.entries = defaultdict(dict)
        self.lines, self.rejected, self.commits = [], [], []
        self.reads = self.reads_with_records = 0
        self.time = 0.0
        self.ready = True
        self.before_commit = None

    async def run(self, *, drain=True):
        """One process."""
        self.drain = drain
        context = self.pipeline.context(drain=drain)
        self.shared = Shared(
            self.pipeline,
            context.mode,
            self,
            self,
            Sinks(self.pipeline, context),
            Pool(self.pipeline),
            Monitor(self.pipeline),
        )
        self.shared.clock = self
        self.supervisor = Supervisor(self.shared)
        await self.supervisor.run()
        if self.shared.failure:
            raise self.shared.failure

    def committed_offset(self, task):
        return next((commit.positions["offset"] for t, commit in reversed(self.commits) if t == task), 0)

    def now(self):
        return 2 * T0 + int(self.time * SECOND)

    def seconds(self):
        return self.time

    async def sleep(self, seconds):
        await anyio.sleep(0.001)

    async def assignments(self):
        yield frozenset(range(len(self.partitions)))

    async def confirm(self, task):
        pass

    @asynccontextmanager
    async def open(self, task, positions):
        await checkpoint()
        yield Reader(self, task, positions or {"offset": 0})

    @asynccontextmanager
    async def take(self, task):
        await checkpoint()
        yield Transaction(self, task)


class Reader:
    def __init__(self, world, task, start):
        self.world, self.task, self.start, self.offset = world, task, start, start["offset"]

    async def read(self, most):
        world, start = self.world, self.offset
        await checkpoint()
        world.reads += 1
        world.time += world.random.uniform(0, world.read_seconds)
        records = world.partitions[self.task][start : start + world.random.randint(0, world.most)]
        self.offset += len(records)
        world.reads_with_records += bool(records)
        lag = len(world.partitions[self.task]) - self.offset
        batch = batch_of(self.task, records, start) if records else None
        return PollResult(batch, {"offset": self.offset}, 50 * len(records), lag, not lag, world.drain and not lag)

    async def committed(self, positions):
        pass


class Transaction:
    def __init__(self, world, task):
        self.world, self.task = world, task

    async def load(self):
        await checkpoint()
        return dict(self.world.entries[self.task])

    async def commit(self, commit):
        world = self.world
        if world.before_commit:
            await world.before_commit()
        await checkpoint()
        for role, lines in commit.writes.items():
            (world.lines if role == "results" else world.rejected).extend(lines.dicts())
        merged = world.entries[self.task] | commit.entries
        world.entries[self.task] = {name: content for name, content in merged.items() if content is not None}
        world.commits.append((self.task, commit))
