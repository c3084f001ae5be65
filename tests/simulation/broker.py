"""A Kafka broker in memory, which answers the connector's own requests, and a connection to it that fails.

It has what exactly-once output rests on: sequence numbers, transactions whose markers come after the reply, fencing by
epochs, the last stable offset, and a consumer group. `tests/kafka` holds the same code against real brokers.
"""

import asyncio
import itertools
import struct
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from google_crc32c import value as crc32c

from streamkit.connectors.kafka.wire.errors import Code, UnavailableError
from tests.simulation.machine import current, in_background

HOST, PORT = "broker.invalid", 9092
_VERSIONS = dict.fromkeys(range(100), (0, 100))
_PRODUCER = struct.Struct(">43xqhii")
"""A record batch's producer id, epoch, first sequence number and number of records."""
_NOT_LEADER, _NOT_COORDINATOR, _OUT_OF_SEQUENCE, _INVALID_TRANSACTION_STATE = 6, 16, 45, 48
_CONTROL = 0x20


def _now():
    return asyncio.get_running_loop().time()


class _Batch(NamedTuple):
    """A record batch in a log, with the offset that follows it."""

    stop: int
    content: bytes


class Log:
    """One partition."""

    def __init__(self):
        self.batches, self.start, self.end = [], 0, 0
        self.committed = []
        """The batches that a careful reader sees, kept apart so that the test reads them without the product's code."""
        self.aborted = []
        self._open, self._sequences = {}, {}

    @property
    def stable(self):
        return min((first for first, _ in self._open.values()), default=self.end)

    def append(self, content):
        content, self.end = struct.pack(">q", self.end) + content[8:], self.end + _PRODUCER.unpack_from(content)[3]
        self.batches.append(_Batch(self.end, content))
        return content

    def write(self, content):
        """Appends a transaction's batch unless it has it already, and gives the error code."""
        producer, epoch, sequence, count = _PRODUCER.unpack_from(content)
        if sequence != (expected := self._sequences.get((producer, epoch), 0)):
            return 0 if sequence < expected else _OUT_OF_SEQUENCE
        self._sequences[producer, epoch] = sequence + count
        self._open.setdefault(producer, (self.end, []))[1].append(self.append(content))
        return 0

    def mark(self, producer, committing):
        first, batches = self._open.pop(producer, (None, []))
        if committing:
            self.committed += batches
        elif batches:
            self.aborted.append((producer, first, self.end))
        self.append(_marker(producer, committing))

    def values(self):
        batches = MemoryRecords(b"".join(self.committed))
        while batches.has_next():
            yield from (record.value for record in batches.next_batch())


def _batch(messages, producer=-1):
    builder = DefaultRecordBatchBuilder(2, 0, producer >= 0, producer, 0, -1, 2**30)
    for offset, (timestamp, key, value) in enumerate(messages):
        builder.append(offset, timestamp, key, value, [])
    return builder.build()


def _marker(producer, committing):
    content = _batch([(0, struct.pack(">hh", 0, committing), bytes(6))], producer)
    content[22] |= _CONTROL
    content[17:21] = struct.pack(">I", crc32c(bytes(content[21:])))
    return bytes(content)


@dataclass
class _Transactional:
    """What the coordinator knows of one transactional id."""

    producer: int
    epoch: int = 0
    logs: list = field(default_factory=list)
    ending: bool = False
    """Whether the markers of its last transaction are still to be written."""


class Group:
    """A consumer group. A rebalance ends when every member has joined again or has timed out."""

    def __init__(self):
        self.rebalancing = False
        self._names, self._generation = map("member-{}".format, itertools.count()), 0
        self._offered, self._deadlines, self._joining, self._offers, self._assignments = set(), {}, {}, {}, None
        self._session = 0.0

    async def join(self, request):
        member, self._session = request.member_id, request.session_timeout / 1000
        if not member:
            self._offered.add(member := next(self._names))
            return 0, Code.MEMBER_ID_REQUIRED, -1, "", "", member, []
        if member not in self._offered:
            return 0, Code.UNKNOWN_MEMBER_ID, -1, "", "", "", []
        self._joining[member], self.rebalancing, generation = request.group_protocols[0][1], True, self._generation
        while self._generation == generation:
            self._expire()
            if self._joining.keys() >= self._deadlines.keys():
                self._offers, self._joining, self._assignments = self._joining, {}, None
                self._deadlines = dict.fromkeys(self._offers, _now() + self._session)
                self._generation, self.rebalancing = generation + 1, False
            else:
                await asyncio.sleep(0.1)
        leader = next(iter(self._offers), "")
        members = [(name, None, offer) for name, offer in self._offers.items()] if member == leader else []
        return 0, 0, generation + 1, "", leader, member, members

    async def sync(self, request):
        while not (code := self.heartbeat(request)[1]):
            if request.group_assignment and self._assignments is None:
                self._assignments = dict(request.group_assignment)
            if self._assignments is not None:
                return 0, 0, self._assignments.get(request.member_id, b"")
            await asyncio.sleep(0.1)
        return 0, code, b""

    def heartbeat(self, request):
        self._expire()
        if request.member_id not in self._deadlines:
            return 0, Code.UNKNOWN_MEMBER_ID
        if request.generation_id != self._generation:
            return 0, Code.ILLEGAL_GENERATION
        self._deadlines[request.member_id] = _now() + self._session
        return 0, Code.REBALANCE_IN_PROGRESS if self.rebalancing else 0

    def remove(self, member):
        self._offered.discard(member)
        self._joining.pop(member, None)
        self.rebalancing |= self._deadlines.pop(member, None) is not None
        return 0, 0

    def _expire(self):
        for member in [name for name, at in self._deadlines.items() if at < _now() and name not in self._joining]:
            self.remove(member)


class Broker:
    """A cluster of one node. Each method that is named after a request gives the fields of the reply."""

    def __init__(self, chance):
        self.topics, self.group = {}, Group()
        self._chance, self._settings, self._ids = chance, defaultdict(dict), {}
        self._internal_bytes = str(chance.choice([4000, 1_000_000]))  # Under the first, state and parcels are cut.

    def create(self, topic, partitions):
        self.topics[topic] = [Log() for _ in range(partitions)]

    def send(self, topic, partition, messages):
        """Appends messages, each a timestamp, a key and a value, as another program would."""
        self.topics[topic][partition].append(bytes(_batch(messages)))

    def values(self, topic):
        return [value for log in self.topics.get(topic, ()) for value in log.values()]

    async def connect(self, settings, address, token):
        return Connection(self)

    async def answer(self, request):
        fields = getattr(self, _HANDLERS[request.API_KEY])(request)
        return request.RESPONSE_TYPE(*(await fields if asyncio.iscoroutine(fields) else fields))

    def _each(self, topics, answer):
        """The reply's list of topics, with the fields that `answer(log, *fields)` gives for each partition."""
        return [(name, [(n, *answer(self.topics[name][n], *more)) for n, *more in asked]) for name, asked, *_ in topics]

    # Topics

    def metadata(self, request):
        brokers = [(0, HOST, PORT, None)]
        if request.API_VERSION == 10:  # The connector asks in this version for a topic's id only.
            return 0, brokers, "", 0, [(0, name, (1, 1)) for _, name, *_ in request.topics]
        leaders = {name: [(0, n, 0, [0]) for n in range(len(self.topics.get(name, ())))] for name in request.topics}
        topics = [(0 if led else Code.UNKNOWN_TOPIC_OR_PARTITION, name, False, led) for name, led in leaders.items()]
        return 0, brokers, "", 0, topics

    def create_topics(self, request):
        ((name, partitions, _, _, settings),) = request.create_topic_requests
        if name in self.topics:
            return 0, [(name, Code.TOPIC_ALREADY_EXISTS, None)]
        self.create(name, partitions if partitions > 0 else 2)
        self._settings[name] = dict(settings) | ({"max.message.bytes": self._internal_bytes} if settings else {})
        return 0, [(name, 0, None)]

    def describe_configs(self, request):
        ((kind, name, wanted),) = request.resources
        return 0, [(0, None, kind, name, [each for each in self._settings[name].items() if each[0] in wanted])]

    def list_offsets(self, request):
        def offset(log, time):
            return 0, -1, {-2: log.start, -1: log.stable if request.isolation_level else log.end}[time]

        return 0, self._each(request.topics, offset)

    async def fetch(self, request):
        def read(log, _, offset, *__):
            if not log.start <= offset <= log.end:
                return Code.OFFSET_OUT_OF_RANGE, -1, -1, -1, None, -1, None
            first, stop = (bisect_right(log.batches, at, key=lambda batch: batch.stop) for at in (offset, log.stable))
            batches = log.batches[first:stop][: self._chance.choice([2, 10, 1000])]  # A broker may give fewer.
            aborted = [(producer, begun) for producer, begun, marker in log.aborted if marker >= offset]
            return 0, log.end, log.stable, log.start, aborted, -1, b"".join(batch.content for batch in batches)

        if all(at >= self.topics[name][n].stable for name, asked in request.topics for n, _, at, *_ in asked):
            await asyncio.sleep(request.max_wait_time / 1000)
        return 0, 0, 0, self._each(request.topics, read)

    def delete_records(self, request):
        def delete(log, offset, *_):
            log.start = max(log.start, offset)
            return log.start, 0

        return 0, self._each(request.topics, delete)

    # The consumer group. Its offsets are only a copy for lag tools, so they are not kept.

    def find_coordinator(self, request):
        return 0, 0, None, 0, HOST, PORT

    def join_group(self, request):
        return self.group.join(request)

    def sync_group(self, request):
        return self.group.sync(request)

    def heartbeat(self, request):
        return self.group.heartbeat(request)

    def leave_group(self, request):
        return self.group.remove(request.member_id)

    def offset_commit(self, request):
        return 0, self._each(request.topics, lambda *_: (0,))

    # Transactions

    def init_producer_id(self, request):
        known = self._ids.setdefault(request.transactional_id, _Transactional(len(self._ids)))
        if known.logs or known.ending:
            self.fence(request.transactional_id)
            return 0, Code.CONCURRENT_TRANSACTIONS, -1, -1
        known.epoch += 1
        return 0, 0, known.producer, known.epoch

    def add_partitions(self, request):
        known = self._ids[request.transactional_id]
        if not (code := self._refusal(request)):
            known.logs += [self.topics[name][number] for name, numbers in request.topics for number in numbers]
        return 0, [(name, [(number, code) for number in numbers]) for name, numbers in request.topics]

    def produce(self, request):
        known = self._ids[request.transactional_id]

        def write(log, content):
            if _PRODUCER.unpack_from(content)[1] != known.epoch:
                return (Code.INVALID_PRODUCER_EPOCH,)
            return (log.write(content) if log in known.logs else _INVALID_TRANSACTION_STATE,)

        return self._each(request.topics, write), 0

    def add_offsets(self, request):
        return 0, self._refusal(request)

    def transactional_offset_commit(self, request):
        return 0, self._each(request.topics, lambda *_: (self._refusal(request),))

    def end_transaction(self, request):
        known = self._ids[request.transactional_id]
        if not (code := self._refusal(request) or (0 if known.logs else _INVALID_TRANSACTION_STATE)):
            self._end(known, request.transaction_result)
        return 0, code

    def fence(self, transactional_id):
        """Aborts an open transaction and raises the epoch, as at a time-out."""
        known = self._ids[transactional_id]
        known.epoch += 1
        if known.logs:
            self._end(known, False)

    def _refusal(self, request):
        known = self._ids[request.transactional_id]
        if request.producer_epoch != known.epoch:
            return Code.INVALID_PRODUCER_EPOCH
        return Code.CONCURRENT_TRANSACTIONS if known.ending else 0

    def _end(self, known, committing):
        async def write_markers(logs):
            for log in dict.fromkeys(logs):
                await asyncio.sleep(self._chance.expovariate(200))
                log.mark(known.producer, committing)
            known.ending = False

        in_background(write_markers(known.logs))
        known.logs, known.ending = [], True


_HANDLERS = {
    0: "produce",
    1: "fetch",
    2: "list_offsets",
    3: "metadata",
    8: "offset_commit",
    10: "find_coordinator",
    11: "join_group",
    12: "heartbeat",
    13: "leave_group",
    14: "sync_group",
    19: "create_topics",
    21: "delete_records",
    22: "init_producer_id",
    24: "add_partitions",
    25: "add_offsets",
    26: "end_transaction",
    28: "transactional_offset_commit",
    32: "describe_configs",
}
"""By the key of each request in Kafka's protocol."""
_NETWORK = ["lost request", "lost reply", "delayed request", "moved leader"] * 3
_FAULTS = [*_NETWORK, "kill", "kill after a request", "freeze"]
_IN_A_TRANSACTION = ("produce", "add_offsets", "transactional_offset_commit", "end_transaction")


class Connection:
    """The connector's `Connection`. Most faults strike the requests of a commit."""

    def __init__(self, broker):
        self._broker, self.usable = broker, True

    def close(self):
        self.usable = False

    async def call(self, request):
        process, broker, message = current(), self._broker, request.message.prepare(_VERSIONS)
        name = _HANDLERS[message.API_KEY]
        if name in _IN_A_TRANSACTION:
            fault = process.draw([*_FAULTS, "transaction time-out"])
        elif name == "heartbeat":
            fault = process.draw(["rebalance", "expulsion"], 0.3)
        else:
            fault = process.draw(_FAULTS, 1 if name == "add_partitions" else 0.1)
        match fault:
            case "kill":
                process.kill()
            case "freeze":
                process.freeze()
            case "rebalance":
                broker.group.rebalancing = True
            case "expulsion":
                broker.group.remove(message.member_id)
            case "transaction time-out":
                broker.fence(message.transactional_id)
            case "moved leader":
                raise UnavailableError(fault, _NOT_LEADER if name in ("produce", "fetch") else _NOT_COORDINATOR)
            case "delayed request":
                in_background(self._answer_late(message, process.machine.chance.uniform(0, 3)))
        await process.delay()
        if fault not in ("lost request", "delayed request"):
            # A broker goes on with a request whose client has gone.
            reply = await asyncio.shield(in_background(broker.answer(message)))
            if fault == "kill after a request":
                process.kill()
            if fault != "lost reply":
                return request.parse(reply)
        self.close()
        raise UnavailableError(fault)

    async def _answer_late(self, message, seconds):
        await asyncio.sleep(seconds)
        await self._broker.answer(message)
