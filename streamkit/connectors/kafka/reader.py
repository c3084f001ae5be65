"""Reads one task's partitions: it fetches, decodes and transforms each, and aligns their records by time."""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
import numpy as np

from streamkit.api import Format, Positions, StreamkitError, TaskLostError
from streamkit.config.transform import TransformPlan
from streamkit.connectors.kafka.backpressure import Backpressure
from streamkit.connectors.kafka.client import Client
from streamkit.connectors.kafka.decoding import TopicDecoder
from streamkit.connectors.kafka.fetcher import Fetched, Fetcher
from streamkit.connectors.kafka.prefetch import Polled
from streamkit.connectors.kafka.schema_registry import RegistryClient, Schema, SchemaId
from streamkit.connectors.kafka.settings import KafkaSource
from streamkit.connectors.kafka.subscription import DELETED, Owns, Subscription, TopicPositions
from streamkit.connectors.kafka.wire import Partition
from streamkit.connectors.kafka.wire.requests import EARLIEST, LATEST, OutOfRangeError
from streamkit.transform.alignment import Aligner
from streamkit.transform.rows import Rows, column_of
from streamkit.transform.stage import Transform

log = logging.getLogger(__name__)

FETCH_BYTES = 16 << 20
"""The size of one round of fetches, which all partitions that this process reads share."""
WAIT_MS = 200
_LEADER_SECONDS = 0.8
_PER_POLL = ("offsets", "memory", "decoder")
"""The parts of a topic's positions that the cursors replace."""


@dataclass(frozen=True)
class SourceContext:
    """What all readers of one source share."""

    settings: KafkaSource
    plan: TransformPlan
    format: Format | None
    subscription: Subscription
    registry: RegistryClient | None
    own_tasks: Callable[[], int]
    """How many tasks this process runs."""
    highs: dict[Partition, int] = field(default_factory=dict)
    """Each partition's high watermark, as last seen."""
    backpressure: Backpressure = field(default_factory=Backpressure)


@dataclass(slots=True)
class _Cursor:
    """How far one partition has been read. Its offsets are Kafka's own, without the base."""

    split: int
    base: int
    taken: int
    """The records before this offset have been handed on."""
    fetched: int
    """After a restart this may lie before `taken`, to bring the transform up to date."""
    transform: Transform
    states: deque[tuple[int, dict[str, Any]]] = field(default_factory=deque)
    """Where each fetch began whose records still wait, with the transform's state there."""
    at_gap: bool = False

    def memory(self) -> list[Any] | None:
        """The offset and state from which a new transform would go on alike, or `None` if any would."""
        while len(self.states) > 1 and self.states[1][0] <= self.taken:
            self.states.popleft()
        now = _essential(self.transform.state())
        if self.taken >= self.fetched:
            self.states.clear()
        offset, state = self.states[0] if self.states else (self.fetched, now)
        return [offset, state] if state or now else None


def _essential(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in state.items() if part}


class PartitionReader:
    """Polls the partitions that a task `owns`, from the positions in `start`. A `drain` ends where they end now."""

    def __init__(
        self, shared: SourceContext, client: Client, start: TopicPositions, owns: Owns, *, drain: bool
    ) -> None:
        self._shared, self._subscription, self._client = shared, shared.subscription, client
        self._stored, self._owns, self._drain = start, owns, drain
        self._fetcher = Fetcher(client, schema_headers=shared.registry is not None)
        self._aligner = Aligner(live=True)
        self._decoders: dict[str, TopicDecoder] = {}
        self._cursors: dict[Partition, _Cursor] = {}
        self._ends: dict[Partition, int] | None = None
        self._behind = True
        for topic, known in start.items():
            for number, offset in known["offsets"].items() if topic in shared.subscription.counts else ():
                self._add((topic, int(number)), offset)

    def _add(self, partition: Partition, offset: int, base: int | None = None) -> None:
        shared, (topic, number) = self._shared, partition
        known = self._stored.get(topic, {}) if base is None else {}
        # Release 0.1.0 kept one state for all partitions, as `decoder`.
        fetched, state = known.get("memory", {}).get(str(number), (offset, known.get("decoder")))
        base = known.get("bases", {}).get(str(number), 0) if base is None else base
        transform = Transform(shared.plan, topic, live=True, state=state)
        self._cursors[partition] = _Cursor(self._subscription.split(partition), base, offset, fetched, transform)
        if topic not in self._decoders:
            self._decoders[topic] = TopicDecoder(shared.settings, shared.plan.request(topic), shared.format)

    def positions(self) -> Positions:
        topics = {topic: dict(known) for topic, known in self._stored.items()}
        for topic in self._decoders:
            kept = {name: part for name, part in topics.get(topic, {}).items() if name not in _PER_POLL}
            topics[topic] = {"offsets": {}, **kept}
        for (topic, number), cursor in self._cursors.items():
            known = topics[topic]
            known["offsets"][str(number)] = cursor.taken
            if cursor.base:
                known["bases"] = known.get("bases", {}) | {str(number): cursor.base}
            if memory := cursor.memory():
                known.setdefault("memory", {})[str(number)] = memory
        return self._subscription.as_positions(topics)

    def lag(self) -> int:
        highs = self._shared.highs
        return sum(max(0, highs.get(partition, 0) - cursor.taken) for partition, cursor in self._cursors.items())

    async def poll(self, most: int) -> Polled:
        if not self._decoders.keys() <= self._subscription.counts.keys():
            raise TaskLostError(DELETED)
        return await self._subscription.unless_deleted(lambda: self._poll(most))

    async def _poll(self, most: int) -> Polled:
        client, cursors = self._client, self._cursors
        if added := [each for each in self._subscription.partitions(self._owns) if each not in cursors]:
            earlier = {topic: self._stored.get(topic, {}) for topic, _ in added if topic not in self._decoders}
            differs = self._subscription.differs
            if any(known.get("offsets") or differs(topic, known.get("topic_id")) for topic, known in earlier.items()):
                raise TaskLostError("a topic that matched the pattern is back, and its offsets must be checked")
            for partition, offset in (await client.offsets(added, EARLIEST)).items():
                self._add(partition, offset)
        if self._drain and self._ends is None:
            self._ends = await client.offsets(cursors, LATEST)
        fetches = await self._fetch(most)
        moved = [each for each, fetched in fetches.items() if fetched.position != cursors[each].fetched]
        await self._subscription.require_same(client, {topic for topic, _ in [*added, *moved]})
        schemas: Mapping[SchemaId, Schema] = {}
        if registry := self._shared.registry:
            named = (self._decoders[topic].schema_ids(fetched.messages) for (topic, _), fetched in fetches.items())
            schemas = await registry.schemas(await anyio.to_thread.run_sync(lambda: set().union(*named)))
        rows = await anyio.to_thread.run_sync(self._align, fetches, schemas)
        ended = self._ends is not None and all(cursors[each].taken >= end for each, end in self._ends.items())
        positions, size, lag = self.positions(), sum(fetched.size for fetched in fetches.values()), self.lag()
        return Polled(rows, self._subscription.place(positions), positions, size, lag, not lag, ended)

    async def _fetch(self, most: int) -> dict[Partition, Fetched]:
        aligner = self._aligner
        while True:
            due = {each: c for each, c in self._cursors.items() if not (c.at_gap and aligner.waiting(c.split))}
            wanted = {partition: cursor.fetched for partition, cursor in due.items() if aligner.wants(cursor.split)}
            budget = min(FETCH_BYTES // self._shared.own_tasks(), most) // max(1, len(self._cursors))
            try:
                fetches = await self._fetcher.fetch(wanted, wait_ms=0 if self._behind else WAIT_MS, budget=budget)
            except OutOfRangeError as error:
                await self._cross_gap(error.partition)
            else:
                for partition, fetched in fetches.items():
                    self._shared.highs[partition], self._cursors[partition].at_gap = fetched.high, False
                return fetches

    async def _cross_gap(self, partition: Partition) -> None:
        cursor, place = self._cursors[partition], "partition {1} of {0}".format(*partition)
        cursor.at_gap = bool(self._aligner.waiting(cursor.split))
        if cursor.at_gap:  # The records before the gap go first.
            return
        await self._subscription.require_same(self._client, [partition[0]])
        first = (await self._client.offsets([partition], EARLIEST))[partition]
        end, position = (await self._client.offsets([partition], LATEST))[partition], cursor.taken
        if position < first:
            gap, base = f"offsets {position} to {first - 1} were deleted before they were read", cursor.base
        elif position > end:
            gap = f"it ends at offset {end}, but was read up to {position}, so it was cut or made anew"
            base = cursor.base + position
        else:  # A leader has changed, or only records that were taken are gone.
            cursor.fetched = max(cursor.fetched, first)
            await anyio.sleep(_LEADER_SECONDS)
            return
        if not self._subscription.skip_gap:
            raise StreamkitError(f"there is a gap in {place}: {gap}; run with --skip-gap to go on from offset {first}")
        log.warning("skipping a gap in %s: %s", place, gap)
        self._add(partition, first, base)

    def _align(self, fetches: Mapping[Partition, Fetched], schemas: Mapping[SchemaId, Schema]) -> Rows | None:
        aligner, cursors, rows = self._aligner, self._cursors, None
        finished = {partition for partition, fetched in fetches.items() if fetched.position >= fetched.stable}
        unfinished = [cursor.split for each, cursor in cursors.items() if not (each in finished or cursor.at_gap)]
        self._behind = bool(unfinished)
        for partition, fetched in fetches.items():
            if fetched.messages:
                rows = self._transform(partition, fetched, schemas)
                if len(cursors) > 1:
                    aligner.add(cursors[partition].split, rows, time.time_ns())
            cursors[partition].fetched = fetched.position
        if len(cursors) > 1:
            rows = aligner.take(unfinished)
        for cursor in cursors.values():
            waiting = aligner.next_offset(cursor.split)
            cursor.taken = max(cursor.taken, cursor.fetched if waiting is None else waiting - cursor.base)
        return rows

    def _transform(self, partition: Partition, fetched: Fetched, schemas: Mapping[SchemaId, Schema]) -> Rows:
        cursor = self._cursors[partition]
        cursor.states.append((cursor.fetched, _essential(cursor.transform.state())))
        table, written = self._decoders[partition[0]].table(fetched.messages, cursor.base, schemas)
        rows = cursor.transform.apply(table, cursor.split, written)
        if cursor.fetched < cursor.taken:
            return rows.slice(int(np.searchsorted(column_of(rows, "offset"), cursor.taken + cursor.base)))
        return rows
