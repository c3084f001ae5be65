"""Fetches the committed messages of partitions, as columns."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

import anyio

from streamkit.api import StreamkitError
from streamkit.connectors.kafka.client import Client
from streamkit.connectors.kafka.wire import Address, Partition, requests
from streamkit.connectors.kafka.wire.batches import Messages, Span, UnreadableError, unpack
from streamkit.connectors.kafka.wire.requests import EARLIEST, PartitionData

_LEAST_BYTES = 64 << 10


class Fetched(NamedTuple):
    """What one fetch gave of one partition."""

    messages: Messages
    position: int
    """The offset at which to go on."""
    size: int
    stable: int
    """The end of what can be read now."""
    high: int
    """The partition's end. Between `stable` and this lies an open transaction."""
    spans: list[Span]


class Fetcher:
    """Reads partitions over a client of its own. It keeps no position. `schema_headers` is as for `unpack`."""

    def __init__(self, client: Client, *, schema_headers: bool = False) -> None:
        self._client, self._schema_headers = client, schema_headers
        self._inflation = 1.0
        """How much larger messages lately were than the compressed bytes that held them."""

    async def fetch(self, positions: Mapping[Partition, int], *, wait_ms: int, budget: int) -> dict[Partition, Fetched]:
        """About `budget` bytes of every partition. A broker still gives a first batch that is larger."""
        budget = max(_LEAST_BYTES, budget)
        replies = await self._client.cluster.retry(lambda: self._attempt(positions, wait_ms, budget))
        return await anyio.to_thread.run_sync(self._unpack, positions, replies, budget)

    async def _attempt(
        self, positions: Mapping[Partition, int], wait_ms: int, budget: int
    ) -> dict[Partition, PartitionData]:
        async def ask(address: Address, led: list[Partition]) -> dict[Partition, PartitionData]:
            sizes = {"each_bytes": int(budget / self._inflation), "total_bytes": min(budget * len(led), 1 << 30)}
            request = requests.fetch_committed({each: positions[each] for each in led}, wait_ms=wait_ms, **sizes)
            while (reply := await self._client.ask(address, request)) is None:
                pass  # The fetch was throttled, and the connection has waited for as long as the broker asked.
            return reply

        replies = await asyncio.gather(*(ask(*each) for each in (await self._client.by_leader(positions)).items()))
        return {partition: data for reply in replies for partition, data in reply.items()}

    def _unpack(
        self, positions: Mapping[Partition, int], replies: Mapping[Partition, PartitionData], budget: int
    ) -> dict[Partition, Fetched]:
        fetched = {}
        for partition, (data, aborted, stable, high) in replies.items():
            try:
                found = unpack(data, aborted, positions[partition], 2 * budget, schema_headers=self._schema_headers)
            except UnreadableError as error:
                cause = f"cannot read partition {partition[1]} of {partition[0]}: {error}"
                raise StreamkitError(f"{cause}; delete the records up to its end, and run with --skip-gap") from None
            fetched[partition] = Fetched(found.messages, found.position, found.size, stable, high, found.spans)
            if not found.whole:
                self._inflation = min(2 * self._inflation, 256)
            elif data and found.size < budget / 2:
                self._inflation = max(self._inflation / 2, 1)
        return fetched


async def values_committed_before(client: Client, partition: Partition, end: int) -> AsyncIterator[list[bytes]]:
    """The values that a partition had committed when it ended at `end`. A transaction counts from its marker on."""
    waiting: dict[int | None, list[bytes]] = {}
    async for fetched in fetches_up_to(client, partition, end):
        messages, values = fetched.messages, []
        for span in (span for span in fetched.spans if span.first < end):
            first, stop = messages.offsets.searchsorted([span.first, span.stop]).tolist()
            waiting.setdefault(span.producer, []).extend(messages.values[first:stop].drop_null().to_pylist())
            if span.is_marker or span.producer is None:
                values += waiting.pop(span.producer)
        yield values


async def fetches_up_to(client: Client, partition: Partition, end: int) -> AsyncIterator[Fetched]:
    """The committed messages of a partition, from its beginning until at least `end`."""
    fetcher, position = Fetcher(client), (await client.offsets([partition], EARLIEST))[partition]
    while position < end:
        fetched = (await fetcher.fetch({partition: position}, wait_ms=300, budget=4 << 20))[partition]
        position = fetched.position
        yield fetched
