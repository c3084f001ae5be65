"""Spreads the keys of a field over N tasks, through the internal topic `NAME.repartition`.

The replica that runs task f also runs forwarder f. A forwarder reads its share of the source's partitions, and commits
their transformed records together with its own positions, which it keeps as task N + f of the state topic.

Each forwarder has a partition, or channel, to each task. So a task can align its N channels by time, as it would the
source's partitions, and results do not depend on which forwarder is faster. Every commit of a forwarder sends a parcel
down each of its channels: an Arrow stream, cut into messages, whose metadata says how far the source has been read.
A forwarder waits while a task is far behind; see `backpressure`.
"""

import json
import logging
import string
import time
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import anyio
import msgspec
import numpy as np
import pyarrow as pa

from streamkit.api import Commit, Positions, StreamkitError, Table, TaskLostError, UsageError
from streamkit.codec import seal, unseal
from streamkit.connectors.kafka.admin import Topic, internal_topic
from streamkit.connectors.kafka.client import Client
from streamkit.connectors.kafka.fetcher import Fetched, Fetcher
from streamkit.connectors.kafka.prefetch import Polled
from streamkit.connectors.kafka.producer import Batches, batches_for
from streamkit.connectors.kafka.reader import FETCH_BYTES, WAIT_MS, PartitionReader, SourceContext
from streamkit.connectors.kafka.settings import repartition_topic
from streamkit.connectors.kafka.store import KafkaStore
from streamkit.connectors.kafka.subscription import TopicPositions
from streamkit.connectors.kafka.wire import Partition
from streamkit.connectors.kafka.wire.batches import Compressed, default_partitions
from streamkit.connectors.kafka.wire.requests import EARLIEST, LATEST, OutOfRangeError
from streamkit.formats.arrow import Array, Int64s, cut_at, only, present, whole
from streamkit.transform.alignment import Aligner
from streamkit.transform.rows import Rows
from streamkit.transform.stage import Transform

log = logging.getLogger(__name__)

SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
"""Kafka must delete nothing by itself. Each task deletes what it has committed."""
_ENTRY, _VERSION = "forwarder", 1
_LAST_PIECE = b"end"
_PAUSE_SECONDS = 0.25
_PARCELS_UNCHECKED = 16
"""A forwarder sends so many parcels between two looks at whether its channels are full."""
_RESET = "begin anew with `streamkit reset`"


def _forwarder_of(partition: Partition, tasks: int) -> int:
    return (zlib.crc32(partition[0].encode()) + partition[1]) % tasks


class _Label(msgspec.Struct):
    """What a parcel says of itself."""

    version: int
    number: int
    """Counts the forwarder's parcels, from 0."""
    plan: str
    """Names the settings by which its records were decoded, keyed and timed."""
    columns: list[str]
    """Names what each numbered column of its records holds."""
    positions: Positions
    """The forwarder's positions in the source, just past its records."""


def _described(shared: SourceContext) -> tuple[str, list[str]]:
    """A label's `plan` and `columns`."""
    plan, settings = shared.plan, shared.settings
    decoding = [settings.key_format, bool(settings.schema_registry), bool(settings.protobuf), bool(shared.format)]
    spelling = [plan.encoding, plan.decimal, plan.missing_values, plan.explode, plan.start, plan.until]
    timing = plan.time and plan.time.model_dump(exclude_none=True)
    return json.dumps([*decoding, *spelling, plan.key, timing]), [json.dumps(wanted) for wanted in plan.wanted]


def _keying(shared: SourceContext) -> str:
    """The settings that may not change once a record has been forwarded. A time zone may be mended."""
    time = shared.plan.time
    return json.dumps([shared.plan.key, time and time.model_dump(exclude_none=True, exclude={"timezone"})])


class Forwarder:
    """The first stage. `confirm` returns if this replica is still to run it, after its transaction was lost."""

    def __init__(
        self, shared: SourceContext, store: KafkaStore, number: int, tasks: int, confirm: Callable[[], Awaitable[None]]
    ) -> None:
        self._shared, self._store, self._number, self._tasks, self._confirm = shared, store, number, tasks, confirm
        self.reader: PartitionReader | None = None
        """Set once the forwarder knows where it begins."""
        self._last_target = number

    async def run(self) -> None:
        while True:
            try:
                await self._forward()
            except TaskLostError as error:
                log.warning("forwarder %d goes back to its last commit: %s", self._number, error)
            self.reader = None
            await anyio.sleep(2 * _PAUSE_SECONDS)
            await self._confirm()

    def _owns(self, partition: Partition) -> bool:
        return _forwarder_of(partition, self._tasks) == self._number

    async def _forward(self) -> None:
        store, subscription = self._store, self._shared.subscription
        async with store.take(self._tasks + self._number) as transaction:
            entry = (await transaction.load()).get(_ENTRY)
            with Client(store.cluster) as client:
                topic = await internal_topic(client, repartition_topic(store.pipeline), self._tasks**2, SETTINGS)
                sent, positions, keying = unseal(entry) if entry else (0, None, None)
                if keying not in (None, _keying(self._shared)):  # A task without records accepts any key and time.
                    raise UsageError(f"records were forwarded under another key or time; change that back, or {_RESET}")
                start = subscription.by_topic(positions) if positions else await subscription.begin(client, self._owns)
                start = await subscription.resume(client, start)
                self.reader = reader = PartitionReader(self._shared, client, start, self._owns, drain=False)
                polled = Polled(None, subscription.place(), reader.positions(), 0, 0, False, False)
                channels = [channels_of(store.pipeline, task, self._tasks)[self._number] for task in range(self._tasks)]
                while True:
                    if polled.positions != positions:
                        positions = polled.positions
                        batches = await anyio.to_thread.run_sync(self._parcels, topic, channels, sent, polled)
                        sent, keying = sent + 1, _keying(self._shared) if polled.rows else keying
                        entry = seal([sent, positions, keying])
                        await transaction.commit(Commit({}, {_ENTRY: entry}, positions), batches)
                        if sent % _PARCELS_UNCHECKED == 0:
                            await self._shared.backpressure.wait(client, channels, _piece_bytes(topic))
                    if polled.caught_up:
                        await anyio.sleep(_PAUSE_SECONDS)
                    polled = await reader.poll(FETCH_BYTES)

    def _parcels(self, topic: Topic, channels: list[Partition], number: int, polled: Polled) -> Batches:
        subscription = self._shared.subscription
        topics: TopicPositions = {
            name: {part: known[part] for part in ("offsets", "bases", "topic_id") if part in known}
            for name, known in subscription.by_topic(polled.positions).items()
        }
        label = msgspec.json.encode(
            _Label(_VERSION, number, *_described(self._shared), subscription.as_positions(topics))
        )
        rows = _without_sound_texts(polled.rows) if polled.rows else pa.table({"key": pa.array([], pa.string())})
        targets = self._targets(whole(rows["key"]))
        batches: list[tuple[Partition, Compressed]] = []
        for task, (_, partition) in enumerate(channels):
            own = rows.filter(targets == task).replace_schema_metadata({"label": label})
            with pa.ipc.new_stream(stream := pa.BufferOutputStream(), own.schema) as writer:
                writer.write_table(own)
            parcel = stream.getvalue()
            pieces = cut_at(parcel, np.r_[0 : parcel.size : _piece_bytes(topic), parcel.size])
            keys = pa.array([None] * (len(pieces) - 1) + [_LAST_PIECE], pa.binary())
            batches += batches_for(topic, keys, pieces, partition)
        return batches

    def _targets(self, keys: Array) -> Int64s:
        """The task of each record. One without a key, which will be rejected, follows the last that had one.

        Each replica holds the records of its own tasks against `max_rejected`, so each must get its true share.
        """
        targets: Int64s = np.r_[self._last_target, default_partitions(keys, self._tasks)]
        if keys.null_count:
            targets = targets[np.maximum.accumulate(np.arange(len(targets)) * np.r_[True, present(keys)])]
        self._last_target = targets.item(-1)
        return targets[1:]


def _piece_bytes(topic: Topic) -> int:
    return min(topic.room - 64, 1 << 20)


def _without_sound_texts(rows: Rows) -> Rows:
    """Only a record with a fault keeps its message's text. The others carry just the fields that are read."""
    if "text" not in rows.schema.names:
        return rows
    faulty = np.zeros(len(rows), bool)
    for name in rows.schema.names:
        if name == "reason" or name.startswith("cause"):
            faulty |= present(whole(rows[name]))
    rest = rows.drop_columns("text")
    return rest.append_column("text", only(whole(rows["text"]), faulty)) if faulty.any() else rest


class _Parcel(NamedTuple):
    """Where a parcel begins in its channel, and how many records it has."""

    offset: int
    records: int


@dataclass(slots=True)
class _Channel:
    """How far a task has read the parcels of one forwarder."""

    fetched: int
    skip: int
    """How many records of the next parcel were taken before a restart."""
    position: list[int]
    """A parcel's offset, and how many of its records were taken. It stays on the last one, whose label is needed."""
    number: int | None
    """The number that the next parcel must have, if that is known."""
    parcels: deque[_Parcel] = field(default_factory=deque)
    pieces: list[tuple[int, bytes]] = field(default_factory=list)
    upstream: Positions | None = None
    unread: int = 0
    """About how many records lie beyond `fetched`."""


def channels_of(pipeline_name: str, task: int, tasks: int) -> list[Partition]:
    return [(repartition_topic(pipeline_name), task * tasks + forwarder) for forwarder in range(tasks)]


async def start_in_channels(
    client: Client, channels: list[Partition], stored: Positions | None, peek: Callable[[], Awaitable[Positions | None]]
) -> Positions:
    """A task's checked positions. A skip of -1 marks a channel of which no parcel has been read.

    `peek` gives the positions that are stored now, which may be those of the task's next owner.
    """
    name = channels[0][0]
    await internal_topic(client, name, len(channels) ** 2, SETTINGS)
    firsts, ends = await client.offsets(channels, EARLIEST), await client.offsets(channels, LATEST)
    start = stored or {"channels": [[firsts[each], -1] for each in channels], "untouched": True}
    if not all(firsts[each] <= at <= ends[each] for each, (at, _) in zip(channels, start["channels"], strict=True)):
        if await peek() != stored:
            raise TaskLostError("another replica has taken the task")
        raise StreamkitError(f"the topic {name} has lost records that were not yet summarized; {_RESET}")
    return start


class ChannelReader:
    """The second stage: a `Poller` of one task's channels.

    A channel has more to come while its forwarder has not read the source as far as it reached at a recent moment. Once
    all have, a drain ends, and a service looks the source's ends up again.
    """

    def __init__(
        self,
        shared: SourceContext,
        client: Client,
        forwarder: Forwarder,
        start: Positions,
        partitions: list[Partition],
        *,
        drain: bool,
    ) -> None:
        self._shared, self._client, self._forwarder, self._drain = shared, client, forwarder, drain
        self._fetcher, self._aligner = Fetcher(client), Aligner(live=True)
        self._untouched: bool = start["untouched"]
        """Whether the task has yet to take a record."""
        self._channels = {
            partition: _Channel(offset, skip, [offset, skip], None if skip >= 0 else 0)
            for partition, (offset, skip) in zip(partitions, start["channels"], strict=True)
        }
        self._ends: dict[Partition, int] | None = None

    def positions(self) -> Positions:
        return {"channels": [channel.position for channel in self._channels.values()], "untouched": self._untouched}

    def lag(self) -> int:
        first_stage = self._forwarder.reader.lag() if self._forwarder.reader else 0
        waiting = sum(self._aligner.waiting(number) for number in range(len(self._channels)))
        return first_stage + waiting + sum(channel.unread for channel in self._channels.values())

    async def poll(self, most: int) -> Polled:
        subscription, channels = self._shared.subscription, self._channels
        if self._ends is None:
            sampling = partial(self._client.offsets, subscription.partitions(), LATEST, stable=not self._drain)
            self._ends = await subscription.unless_deleted(sampling)
        wanted = {each: channels[each].fetched for number, each in enumerate(channels) if self._aligner.wants(number)}
        budget = min(FETCH_BYTES // self._shared.own_tasks(), most) // len(channels)
        try:
            behind = any(channels[each].unread for each in wanted)
            fetches = await self._fetcher.fetch(wanted, wait_ms=0 if behind else WAIT_MS, budget=budget)
        except OutOfRangeError as error:  # The task's next owner has gone on. If not, opening it again finds the loss.
            raise TaskLostError("partition {1} of {0} was cut".format(*error.partition)) from None
        rows, caught_up = await anyio.to_thread.run_sync(self._align, fetches, self._ends)
        self._untouched &= not rows
        self._shared.backpressure.polled(took_records=bool(rows), caught_up=caught_up)
        place = subscription.place(*(channel.upstream for channel in channels.values() if channel.upstream))
        size = sum(fetched.size for fetched in fetches.values())
        return Polled(rows, place, self.positions(), size, self.lag(), caught_up, caught_up and self._drain)

    def _align(self, fetches: Mapping[Partition, Fetched], ends: Mapping[Partition, int]) -> tuple[Rows | None, bool]:
        subscription, short, unread = self._shared.subscription, set(), set()
        for number, (partition, channel) in enumerate(self._channels.items()):
            if fetched := fetches.get(partition):
                self._receive(number, channel, fetched)
            if not (self._drain or (fetched and fetched.position >= fetched.stable)):
                unread.add(number)
            reached = subscription.offsets(channel.upstream) if channel.upstream else {}
            due = (each for each in ends if _forwarder_of(each, len(self._channels)) == number)
            if any(reached.get(each, -1) < ends[each] for each in due if each[0] in subscription.counts):
                short.add(number)
        if not (short or self._drain):
            self._ends = None
        rows = self._aligner.take(unfinished := short | unread)
        for number, channel in enumerate(self._channels.values()):
            taken = sum(parcel.records for parcel in channel.parcels) - self._aligner.waiting(number)
            while len(channel.parcels) > 1 and taken >= channel.parcels[0].records:
                taken -= channel.parcels.popleft().records
            if channel.parcels:
                channel.position = [channel.parcels[0].offset, taken]
        return rows, not unfinished

    def _receive(self, number: int, channel: _Channel, fetched: Fetched) -> None:
        messages, records = fetched.messages, 0
        for offset, key, piece in zip(
            messages.offsets.tolist(), messages.keys.to_pylist(), messages.values.to_pylist(), strict=True
        ):
            channel.pieces.append((offset, piece))
            if key == _LAST_PIECE:
                rows = self._opened(channel, b"".join(piece for _, piece in channel.pieces))
                channel.parcels.append(_Parcel(channel.pieces[0][0], len(rows)))
                self._aligner.add(number, rows.slice(max(channel.skip, 0)), time.time_ns())
                channel.pieces, channel.skip, records = [], 0, records + len(rows)
        channel.unread = (
            max(0, fetched.stable - fetched.position) * records // max(1, fetched.position - channel.fetched)
        )
        channel.fetched = fetched.position

    def _opened(self, channel: _Channel, parcel: bytes) -> Rows:
        try:
            rows = pa.ipc.open_stream(parcel).read_all()
            rows.validate(full=True)
            label = msgspec.json.decode(rows.schema.metadata[b"label"], type=_Label)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise StreamkitError(f"the repartition topic holds a message that is not streamkit's; {_RESET}") from None
        if label.version > _VERSION:
            raise UsageError("the repartition topic holds records from a newer streamkit; upgrade this replica")
        if channel.number not in (None, label.number):
            raise StreamkitError(
                f"the repartition topic has lost records, or the state of their task is gone; {_RESET}"
            )
        channel.number, channel.upstream = label.number + 1, label.positions
        return self._as_planned(rows.replace_schema_metadata(), label) if len(rows) else rows

    def _as_planned(self, rows: Rows, label: _Label) -> Rows:
        """Records that were on their way while the summaries were changed lack the fields that are newly read."""
        plan, columns = _described(self._shared)
        if self._untouched and (plan != label.plan or not set(columns) <= set(label.columns)):
            raise UsageError(f"the repartition topic holds records that were read for another pipeline; {_RESET}")
        if columns == label.columns:
            return rows
        blank = Transform(self._shared.plan, "", live=True).apply(Table({"": pa.nulls(len(rows))}), 0)
        cells = {f"value{i}": blank[f"value{i}"] for i in range(len(columns))}
        for name in rows.schema.names:
            if (stem := name.rstrip(string.digits)) == name:
                cells[name] = rows[name]
            elif (wanted := label.columns[int(name.removeprefix(stem))]) in columns:
                cells[f"{stem}{columns.index(wanted)}"] = rows[name]
        return pa.table(cells)
