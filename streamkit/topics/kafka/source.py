"""A Kafka topic as a live source: its tasks, and which of them are this process's own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from aiokafka.protocol.commit import OffsetCommitRequest

from streamkit.api import SECOND, StreamkitError
from streamkit.config.pipeline import Pipeline
from streamkit.config.source import KAFKA_KEY
from streamkit.topics.guarantee import state_in_kafka
from streamkit.topics.kafka.admin import source_partitions
from streamkit.topics.kafka.client import EARLIEST, LATEST, Client, Reach
from streamkit.topics.kafka.connection import OutOfReachError
from streamkit.topics.kafka.feed import KafkaFeed, Terms
from streamkit.topics.kafka.group import Member
from streamkit.topics.live import Positions
from streamkit.topics.schema_registry import SchemaClient

log = logging.getLogger(__name__)

_WATCH_SECONDS = 2


class KafkaTasks:
    """With `key: kafka.key` each partition is a task. Otherwise task 0 reads them all.

    A task's positions are `{"offsets": {partition: offset}}`. With a task for each partition, those of task 0 also
    keep `starts`, where the others begin: only task 0 applies `start`, so that a partition which is added later can
    be told from one that was there. On the day of a clock change they hold the `decoder`'s memory too.
    """

    def __init__(self, pipeline: Pipeline, *, drain: bool, skip_gap: bool) -> None:
        assert pipeline.source.kafka
        self.pipeline, self.config = pipeline, pipeline.source.kafka
        self.reach = Reach(self.config, patient=not drain)
        schemas = SchemaClient(self.config.schema_registry) if self.config.schema_registry else None
        self._terms = Terms(pipeline, drain, skip_gap, self._open_partitions, schemas, self._committed)
        self._by_partition = pipeline.key == KAFKA_KEY
        self._partitions = 0
        self._member: Member | None = None
        self._own: frozenset[int] | None = None
        self._changed = anyio.Event()
        self._starts: list[int] = []
        self._has_starts = anyio.Event()
        self._uncopied: dict[str, int] = {}
        self._background: list[asyncio.Task[None]] = []

    @property
    def ready(self) -> bool:
        return self.reach.ready and self._own is not None

    def tasks(self) -> int:
        return self._partitions if self._by_partition else 1

    def _partitions_of(self, task: int) -> Sequence[int]:
        return [task] if self._by_partition else range(self._partitions)

    def _open_partitions(self) -> int:
        return max(1, len(self._own or ()) if self._by_partition else self._partitions)

    async def grants(self) -> AsyncIterator[frozenset[int]]:
        given = None
        while True:
            for work in self._background:
                if work.done():
                    work.result()
            if self._own is not None and self._own != given:
                yield (given := self._own)
            else:
                await self._changed.wait()

    async def confirm(self, task: int) -> None:
        while self._member and not await self._member.holds(task):
            pass

    def _grant(self, own: frozenset[int]) -> None:
        if own != self._own:
            self._own = own
            self._wake()

    def _wake(self, *_: object) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Its failure comes out of `grants`."""
        self._background.append(asyncio.create_task(work))
        self._background[-1].add_done_callback(self._wake)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with Client(self.reach) as watcher, Client(self.reach) as joiner:
            self._spawn(self._watch(watcher, joiner))
            try:
                yield
            finally:
                for work in self._background:
                    work.cancel()
                with anyio.move_on_after(3, shield=True):
                    await asyncio.gather(*self._background, return_exceptions=True)
                    await self._copy_offsets(watcher)
                if self._member:
                    await self._member.leave()

    async def _watch(self, client: Client, joiner: Client) -> None:
        """Notices new partitions, an outage, and a topic that has gone."""
        while True:
            self._partitions = max(self._partitions, await source_partitions(client, self.config.topic))
            if not state_in_kafka(self.pipeline):
                self._grant(frozenset(range(self.tasks())))
            elif not self._member:
                self._member = Member(
                    joiner,
                    self.pipeline.name,
                    self.config.topic,
                    session_ms=self.config.session_timeout * 1000 // SECOND,
                    drain=self._terms.drain,
                    tasks=self.tasks,
                    granted=self._grant,
                )
                self._spawn(self._member.run())
            await self._copy_offsets(client)
            await anyio.sleep(_WATCH_SECONDS)

    async def _copy_offsets(self, client: Client) -> None:
        """For lag tools, where no transaction does it. Nothing depends on the copy."""
        if offsets := [(int(partition), offset, "") for partition, offset in self._uncopied.items()]:
            self._uncopied = {}
            group = self.pipeline.name
            with suppress(OutOfReachError, StreamkitError):
                request = OffsetCommitRequest(group, -1, "", -1, [(self.config.topic, offsets)])
                await client.ask(await client.coordinator(group), request)

    @property
    def origin_known(self) -> bool:
        return self._has_starts.is_set()

    def began_at(self, positions: Positions) -> None:
        """Takes committed positions of task 0.

        Without `starts` they are those of a pipeline with another `key`. Task 0 will refuse that, and end the run.
        """
        if "starts" in positions:
            self._starts = positions["starts"]
            self._has_starts.set()

    def _committed(self, positions: Positions) -> None:
        self.began_at(positions)
        if not state_in_kafka(self.pipeline):
            self._uncopied |= positions["offsets"]

    async def _first_positions(self, client: Client, task: int) -> Positions:
        topic = self.config.topic
        if task:
            await self._has_starts.wait()
            if task < len(self._starts):
                return {"offsets": {str(task): self._starts[task]}}
            return {"offsets": {str(task): (await client.offsets(topic, [task], EARLIEST))[task]}}
        latest = self.config.start == "latest"
        partitions = range(await source_partitions(client, topic))
        starts = await client.offsets(topic, partitions, LATEST if latest else EARLIEST, stable=True)
        if self._by_partition:
            return {"offsets": {"0": starts[0]}, "starts": [starts[p] for p in partitions] if latest else []}
        return {"offsets": {str(p): starts[p] for p in partitions}}

    async def _of_present_partitions(self, client: Client, positions: Positions) -> Positions:
        """A topic that was made anew may have fewer, and a reader would wait for the others for ever."""
        topic, last = self.config.topic, max(map(int, positions["offsets"]))
        if last < self._partitions or last < (count := await source_partitions(client, topic)):
            return positions
        gap = f"a gap in partition {last} of {topic}: it no longer exists, so the topic was made anew"
        if not self._terms.skip_gap:
            raise StreamkitError(f"there is {gap}; run with --skip-gap to go on without it")
        log.warning("skipping %s", gap)
        return positions | {"offsets": {p: at for p, at in positions["offsets"].items() if int(p) < count}}

    @asynccontextmanager
    async def open(self, task: int, positions: Positions | None) -> AsyncIterator[KafkaFeed]:
        with Client(self.reach) as client:
            if positions:
                self.began_at(positions)
                positions = await self._of_present_partitions(client, positions)
            start = positions or await self._first_positions(client, task)
            feed = KafkaFeed(self._terms, client, self.config.topic, start, lambda: self._partitions_of(task))
            try:
                yield feed
            finally:
                feed.close()


@asynccontextmanager
async def open_source(pipeline: Pipeline, *, drain: bool, skip_gap: bool) -> AsyncIterator[KafkaTasks]:
    source = KafkaTasks(pipeline, drain=drain, skip_gap=skip_gap)
    async with source.running():
        yield source
