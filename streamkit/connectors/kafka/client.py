"""Sends requests to the right broker of a cluster, and retries them while the cluster is unavailable."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Self, TypeVar

import anyio

from streamkit.connectors.kafka.outages import MisconfiguredError, Server
from streamkit.connectors.kafka.settings import KafkaSettings
from streamkit.connectors.kafka.wire import Address, Connection, Partition, Request, requests
from streamkit.connectors.kafka.wire.connection import connect
from streamkit.connectors.kafka.wire.errors import Code, RefusedError, UnavailableError, check
from streamkit.connectors.kafka.wire.oauth import TokenSource
from streamkit.connectors.kafka.wire.requests import LATEST, Metadata, TopicMetadata

T = TypeVar("T")

TRANSACTION_SECONDS = 120


class Cluster(Server):
    """What the clients of one cluster share: its settings, its access token, and whether it is available."""

    def __init__(self, settings: KafkaSettings, *, patient: bool) -> None:
        super().__init__(f"Kafka at {settings.servers}", patient=patient)
        self.settings = settings
        self.transaction_seconds = TRANSACTION_SECONDS
        """The timeout that new producers ask for. It is raised when a quota makes a commit outlast it."""
        self._tokens = TokenSource(settings.sasl) if settings.sasl and settings.sasl.token_url else None

    async def connect(self, address: Address) -> Connection:
        return await connect(self.settings, address, await self._tokens.current() if self._tokens else None)


class Client:
    """A connection to each broker that is asked, and a cache of leaders and coordinators.

    A broker answers the requests on a connection in order, so work that may wait, as a fetch does, needs its own.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._brokers: dict[int, Address] = {}
        self._leaders: dict[str, list[Address | None]] = {}
        self._coordinators: dict[tuple[str, bool], Address] = {}
        self._connections: dict[Address, Connection] = {}
        self._turns: defaultdict[Address, anyio.Lock] = defaultdict(anyio.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def ask(self, address: Address, request: Request[T]) -> T:
        try:
            async with self._turns[address]:
                if address in self._connections and not self._connections[address].usable:
                    self._connections.pop(address).close()
                if address not in self._connections:
                    self._connections[address] = await self.cluster.connect(address)
                return await self._connections[address].call(request)
        except UnavailableError as error:
            if error.code != Code.CONCURRENT_TRANSACTIONS:  # Any other failure may mean that a role has moved.
                self._leaders.clear()
                self._coordinators.clear()
            raise

    async def ask_any(self, request: Request[T]) -> T:
        failures = []
        connected = [address for address, connection in self._connections.items() if connection.usable]
        for address in dict.fromkeys([*connected, *self.cluster.settings.addresses(), *self._brokers.values()]):
            try:
                return await self.ask(address, request)
            except UnavailableError as failure:
                if failure.code:
                    raise
                failures.append(failure)
        raise failures[0]

    async def ask_controller(self, request: Request[T]) -> T:
        if not (controller := (await self.metadata([])).controller):
            raise UnavailableError("it has no controller")
        return await self.ask(controller, request)

    async def ask_coordinator(self, name: str, request: Request[T], *, transactions: bool = False) -> T:
        """Asks the coordinator of the consumer group `name`, or else of the transactional id."""
        try:
            if not (address := self._coordinators.get((name, transactions))):
                address = await self.ask_any(requests.find_coordinator(name, transactions=transactions))
                self._coordinators[name, transactions] = address
            return await self.ask(address, request)
        except UnavailableError as error:
            if error.code == Code.COORDINATOR_NOT_AVAILABLE:
                with suppress(RefusedError):  # This user may not be allowed to see the broker's settings.
                    await self._require_enough_brokers(error, transactions=transactions)
            raise

    def forget_coordinators(self) -> None:
        self._coordinators.clear()

    async def _require_enough_brokers(self, error: UnavailableError, *, transactions: bool) -> None:
        """Kafka's defaults ask for three copies of a coordinator's topic, and with fewer brokers it never gets made."""
        topic = "__transaction_state" if transactions else "__consumer_offsets"
        prefix = "transaction.state.log" if transactions else "offsets.topic"
        metadata, factor, in_sync = await self.metadata([topic]), f"{prefix}.replication.factor", f"{prefix}.min.isr"
        brokers, copies = len(metadata.brokers), metadata.topics[topic].copies
        if not 0 < brokers < 3:
            return
        having = f"it has {'one broker' if brokers == 1 else 'two brokers'}"
        if not copies:
            error.args = (f"{error}; {having}, so {factor} must be at most {brokers}",)
        node, address = min(metadata.brokers.items())
        found = await self.ask(address, requests.describe_settings(node, [in_sync] if copies else [factor, in_sync]))
        if too_high := [f"{name}={value}" for name, value in sorted(found.items()) if int(value) > (copies or brokers)]:
            raise MisconfiguredError(
                f"{having}, but {' and '.join(too_high)}; set that to {copies or brokers}, or add brokers"
            )

    async def metadata(self, topics: Collection[str] | None) -> Metadata:
        found = await self.ask_any(requests.describe_cluster(topics))
        self._brokers = found.brokers
        return found

    async def topic(self, name: str) -> TopicMetadata | None:
        """`None` if the topic does not exist."""
        found = (await self.metadata([name])).topics[name]
        if found.code == Code.UNKNOWN_TOPIC_OR_PARTITION:
            return None
        check(found.code, f"describe the topic {name}", name)
        if not found.leaders:
            raise UnavailableError(f"the topic {name} has no partitions yet")
        return found

    async def by_leader(self, partitions: Iterable[Partition]) -> dict[Address, list[Partition]]:
        led: dict[Address, list[Partition]] = {}
        for topic, number in partitions:
            if not (leaders := self._leaders.get(topic)) or number >= len(leaders):
                leaders = self._leaders[topic] = found.leaders if (found := await self.topic(topic)) else []
            if number >= len(leaders) or (leader := leaders[number]) is None:
                self._leaders.clear()
                raise UnavailableError(f"partition {number} of {topic} has no leader")
            led.setdefault(leader, []).append((topic, number))
        return led

    async def delete_records(self, before: Mapping[Partition, int]) -> None:
        for address, led in (await self.by_leader(before)).items():
            await self.ask(address, requests.delete_records({each: before[each] for each in led}))

    async def offsets(
        self, partitions: Iterable[Partition], time: int, *, stable: bool = False
    ) -> dict[Partition, int]:
        """The `EARLIEST` or `LATEST` offsets, or the first at or after a time in milliseconds, or else the latest.

        The latest is the high watermark, or else the last `stable` offset.
        """
        wanted = list(partitions)

        async def attempt() -> dict[Partition, int]:
            found: dict[Partition, int] = {}
            for address, led in (await self.by_leader(wanted)).items():
                found |= await self.ask(address, requests.list_offsets(led, time, stable=stable))
            return found

        # The ends come first, or a message that arrives between the two requests would be passed over.
        ends = await self.offsets(wanted, LATEST, stable=stable) if time >= 0 else {}
        found = await self.cluster.retry(attempt)
        return {partition: ends.get(partition, at) if at < 0 else at for partition, at in found.items()}
