"""The coordinator of a Kafka source: how its partitions make up tasks, and which of those this process runs."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

import anyio

from streamkit.api import SECOND, Context, Coordinator, Positions
from streamkit.connectors.kafka import repartition
from streamkit.connectors.kafka.client import Client, Cluster
from streamkit.connectors.kafka.group import Member
from streamkit.connectors.kafka.prefetch import Poller, Prefetcher
from streamkit.connectors.kafka.reader import PartitionReader, SourceContext
from streamkit.connectors.kafka.schema_registry import RegistryClient
from streamkit.connectors.kafka.settings import KAFKA_KEY, KafkaSource
from streamkit.connectors.kafka.store import KafkaStore
from streamkit.connectors.kafka.subscription import Subscription
from streamkit.connectors.kafka.wire import Partition, requests
from streamkit.connectors.kafka.wire.errors import RefusedError, UnavailableError

_WATCH_SECONDS = 2


class KafkaCoordinator(Coordinator):
    """Watches the source's topics, shares its tasks through the consumer group, and opens their readers.

    If the key includes `kafka.key`, task p reads partition p of every topic. With `repartition` there are so many
    tasks, which read the internal topic. Otherwise task 0 reads everything.

    Where there are several tasks, the positions of task 0 hold `tasks`, the most that there have been: a task whose
    partition is gone still has its open summaries to close. `own_topics` are those that the pipeline writes.
    """

    def __init__(self, settings: KafkaSource, context: Context, own_topics: Collection[str]) -> None:
        self._settings, self._name, self._drain = settings, context.name, context.mode == "drain"
        self.cluster = Cluster(settings, patient=not self._drain)
        plan, holder = context.plan, context.state_holder
        self._shares_tasks = holder is not None
        self._copies_offsets = not (settings.repartition or (holder and holder.name == context.source.name))
        """Whether the group's offsets need a request of their own, since no transaction stores them."""
        self._by_partition = KAFKA_KEY in plan.transform.key and not settings.repartition
        self._subscription = Subscription(settings, own_topics, skip_gap=context.skip_gap)
        registry = RegistryClient(given, patient=not self._drain) if (given := settings.schema_registry) else None
        self._shared = SourceContext(
            settings, plan.transform, plan.named_format, self._subscription, registry, lambda: len(self._own or [0])
        )
        self._member: Member | None = None
        self._own: frozenset[int] | None = None
        self._most_tasks = settings.repartition or 1
        self._first_task: Positions | None = None
        """The committed positions of task 0, once they are known to divide the source as this run does."""
        self._peeking = anyio.Lock()
        self._changed = anyio.Event()
        self._committed_offsets: dict[Partition, int] = {}
        """What the tasks have committed since the watcher last copied or deleted it."""
        self._forwarders: dict[int, tuple[repartition.Forwarder, asyncio.Task[None]]] = {}
        self._background: set[asyncio.Task[None]] = set()

    @property
    def ready(self) -> bool:
        begun = self._own is not None and all(forwarder.reader for forwarder, _ in self._forwarders.values())
        return begun and self.cluster.answered and not (self.cluster.failing or self._awaits_schemas)

    @property
    def _awaits_schemas(self) -> bool:
        return bool(self._shared.registry and self._shared.registry.server.failing)

    def tasks(self) -> int:
        if self._by_partition:
            self._most_tasks = max([self._most_tasks, *self._subscription.counts.values()])
        return self._most_tasks

    def state_partitions(self) -> int:
        return 2 * self._settings.repartition if self._settings.repartition else self.tasks()

    def group_offsets(self, positions: Positions) -> dict[Partition, int]:
        """The source's offsets in a task's positions, for lag tools. Under `repartition` the forwarders have them."""
        return {} if "channels" in positions else self._subscription.offsets(positions)

    async def assignments(self) -> AsyncIterator[frozenset[int]]:
        given = None
        while True:
            for work in [work for work in self._background if work.done()]:
                self._background.remove(work)
                if not work.cancelled():
                    work.result()
            if self._own is not None and self._own != given:
                yield (given := self._own)
            else:
                await self._changed.wait()

    async def confirm(self, task: int) -> None:
        while self._member and not await self._member.holds(task):
            pass

    def _assign(self, own: frozenset[int]) -> None:
        for task in self._forwarders.keys() - own:
            self._forwarders.pop(task)[1].cancel()
        if own != self._own:
            self._own = own
            self._wake()

    def _wake(self, *_: object) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work in the background. Its failure comes out of `assignments`."""
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._wake)
        return task

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with Client(self.cluster) as watcher, Client(self.cluster) as joiner:
            self._spawn(self._watch(watcher, joiner))
            try:
                yield
            finally:
                for work in self._background:
                    work.cancel()
                with anyio.move_on_after(3, shield=True):
                    await asyncio.gather(*self._background, return_exceptions=True)
                    await self._follow_commits(watcher)
                if self._member:
                    await self._member.leave()

    async def _watch(self, client: Client, joiner: Client) -> None:
        """Notices new topics and partitions, an outage, and a topic that has gone or was made anew."""
        subscription = self._subscription
        while True:
            await subscription.refresh(client)
            if not self._shares_tasks:
                self._assign(frozenset(range(self.tasks())))
            elif not self._member:
                self._member = Member(
                    joiner,
                    self._name,
                    min(subscription.counts, default=self._name),
                    session_ms=self._settings.session_timeout * 1000 // SECOND,
                    drain=self._drain,
                    tasks=self.tasks,
                    assigned=self._assign,
                )
                self._spawn(self._member.run())
            if self._awaits_schemas or self._shared.backpressure.waiting:  # Nothing is fetched, and yet the lag grows.
                with anyio.move_on_after(_WATCH_SECONDS):
                    self._shared.highs.update(await client.offsets(subscription.partitions(), requests.LATEST))
            await self._follow_commits(client)
            await anyio.sleep(_WATCH_SECONDS)

    def _committed(self, task: int, positions: Positions) -> None:
        if task == 0:
            self._first_task = positions
        if tasks := self._settings.repartition:
            offsets = (offset for offset, _ in positions["channels"])
            self._committed_offsets |= zip(repartition.channels_of(self._name, task, tasks), offsets, strict=True)
        elif self._copies_offsets:
            self._committed_offsets |= self._subscription.offsets(positions)

    async def _follow_commits(self, client: Client) -> None:
        """Frees the internal topic up to the committed offsets, or copies them for lag tools.

        What fails, as during an election or a rebalance, is tried again at the next call.
        """
        offsets, self._committed_offsets = self._committed_offsets, {}
        with suppress(UnavailableError):
            if self._settings.repartition:
                await client.delete_records(offsets)
                return
            offsets = {p: at for p, at in offsets.items() if (p[1] if self._by_partition else 0) in (self._own or ())}
            if not offsets or await self._copy_offsets(client, offsets):
                return
        self._committed_offsets = offsets | self._committed_offsets

    async def _copy_offsets(self, client: Client, offsets: dict[Partition, int]) -> bool:
        """Tells whether they are done with. Only a member of the group can expect a later attempt to succeed."""
        generation, member = self._member.identity if self._member else (-1, "")
        request = requests.commit_offsets(self._name, generation, member, offsets)
        with suppress(RefusedError):
            return await client.ask_coordinator(self._name, request) or not self._member
        return True

    @asynccontextmanager
    async def open(self, task: int, positions: Positions | None) -> AsyncIterator[Prefetcher]:
        if task and positions is None:
            await self._await_first_task()
        with Client(self.cluster) as client:
            opening = self._open_channels if self._settings.repartition else self._open_partitions
            poller = await self._subscription.unless_deleted(partial(opening, client, task, positions))
            several = task == 0 and (self._by_partition or self._settings.repartition)
            stamp = (lambda known: known | {"tasks": self.tasks()}) if several else dict
            with closing(Prefetcher(poller, self._shared.plan, stamp, partial(self._committed, task))) as reader:
                if positions:  # The last owner may have ended before it followed its last commit.
                    self._committed(task, reader.start)
                yield reader

    async def _await_first_task(self) -> None:
        """Waits for task 0's first commit, which may be another replica's.

        Positions that divide the source in another way are those of another pipeline. Task 0 will refuse them and end
        the run, and until then no other task may begin.
        """
        async with self._peeking:
            while self._first_task is None:
                found = {} if 0 in (self._own or ()) else await self.peer_positions(0) or {}
                same_stages = len(found.get("channels", ())) == (self._settings.repartition or 0)
                if same_stages and ("tasks" in found or "starts" in found):
                    self._first_task = found
                else:
                    await anyio.sleep(0.05)

    async def _open_partitions(self, client: Client, task: int, positions: Positions | None) -> Poller:
        def owns(partition: Partition) -> bool:
            return partition[1] == task or not self._by_partition

        subscription = self._subscription
        if positions:
            topics = subscription.by_topic(positions)
        elif task:
            topics = subscription.begin_beside(self._first_task or {}, task)
        else:
            topics = await subscription.begin(client, owns, for_all=self._by_partition)
        topics = await subscription.resume(client, topics)
        await self._revive((positions or {}).get("tasks", 0))
        return PartitionReader(self._shared, client, topics, owns, drain=self._drain)

    async def _revive(self, tasks: int) -> None:
        """Returns once there are so many tasks and they are assigned, or a drain could end without some."""
        if tasks > self.tasks():
            self._most_tasks = tasks
            if self._member:
                await self._member.holds(0)
            else:
                self._assign(frozenset(range(tasks)))

    async def _open_channels(self, client: Client, task: int, positions: Positions | None) -> Poller:
        """A forwarder begins once its task's state has been accepted, and outlives the task's drain for the others."""
        channels = repartition.channels_of(self._name, task, self.tasks())
        start = await repartition.start_in_channels(client, channels, positions, partial(self.peer_positions, task))
        if task not in (self._own or ()):
            await anyio.sleep_forever()  # It was revoked meanwhile, and the runner is about to cancel it.
        if task not in self._forwarders:
            store = KafkaStore(self.cluster, self._name, {}, self.state_partitions, self.group_offsets)
            forwarder = repartition.Forwarder(self._shared, store, task, self.tasks(), partial(self.confirm, task))
            self._forwarders[task] = forwarder, self._spawn(forwarder.run())
        return repartition.ChannelReader(
            self._shared, client, self._forwarders[task][0], start, channels, drain=self._drain
        )
