"""Writes results to a topic outside any transaction, and reads a topic's results back."""

import math
from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, aclosing
from typing import Self

import anyio
from anyio.from_thread import start_blocking_portal

from streamkit.api import Results, StreamkitError
from streamkit.connectors.kafka.admin import Topic, output_topic, source_partitions
from streamkit.connectors.kafka.client import Client, Cluster
from streamkit.connectors.kafka.fetcher import values_committed_before
from streamkit.connectors.kafka.messages import as_messages
from streamkit.connectors.kafka.producer import Producer, ProducerLostError, batches_for, producing
from streamkit.connectors.kafka.settings import KafkaSink
from streamkit.connectors.kafka.wire.errors import UnavailableError
from streamkit.connectors.kafka.wire.requests import LATEST, OutOfRangeError

_USUAL_SECONDS = 5


class KafkaWriter:
    """Writes at least once. It is an async context manager that creates an absent topic, and waits out an outage.

    A cluster that has never answered is an error within seconds, unless the writer is `patient`, as a service's is.
    """

    def __init__(self, settings: KafkaSink, *, flat: bool, patient: bool) -> None:
        self._name, self._flat = settings.topic, flat
        self._cluster = Cluster(settings, patient=patient)
        self._turn = anyio.Lock()
        self._overdue = math.inf
        self._held = AsyncExitStack()
        self._open: tuple[Topic, Producer] | None = None

    @property
    def ready(self) -> bool:
        return anyio.current_time() < self._overdue

    async def __aenter__(self) -> Self:
        await self._connect()  # A wrong password or topic should show now, and not when the first window closes.
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._held.aclose()

    async def write(self, results: Results) -> None:
        """Returns when all results are acknowledged."""
        async with self._turn:
            self._overdue = anyio.current_time() + _USUAL_SECONDS
            try:
                await self._cluster.retry(lambda: self._attempt(results))
            finally:
                self._overdue = math.inf

    async def _attempt(self, results: Results) -> None:
        topic, producer = self._open or await self._connect()
        encoding = anyio.to_thread.run_sync(lambda: batches_for(topic, *as_messages(results, topic, flat=self._flat)))
        try:
            await producer.send(await encoding)
        except ProducerLostError as error:
            self._open = None
            await self._held.aclose()
            raise UnavailableError(str(error)) from None

    async def _connect(self) -> tuple[Topic, Producer]:
        with Client(self._cluster) as client:
            topic = await output_topic(client, self._name)
        self._open = topic, await self._held.enter_async_context(producing(self._cluster))
        return self._open


def read_back(settings: KafkaSink) -> Iterator[bytes]:
    """The messages that were committed when it began. A key's results lie in one partition, and so come in order."""
    fetches = _committed(settings)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(aclosing(fetches)):
        while (values := portal.call(lambda: anext(fetches, None))) is not None:
            yield from values


async def _committed(settings: KafkaSink) -> AsyncGenerator[list[bytes], None]:
    with Client(Cluster(settings, patient=False)) as client:
        partitions = [(settings.topic, number) for number in range(await source_partitions(client, settings.topic))]
        # The high watermark covers every commit so far, even one that lies behind another task's open transaction.
        for partition, end in sorted((await client.offsets(partitions, LATEST)).items()):
            try:
                async for values in values_committed_before(client, partition, end):
                    yield values
            except OutOfRangeError:
                raise StreamkitError(f"retention deleted part of {partition[0]} while it was read; try again") from None
