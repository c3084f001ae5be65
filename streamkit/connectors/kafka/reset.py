"""Forgets what a pipeline keeps on its source's cluster, for `streamkit reset`."""

from contextlib import suppress

import anyio
import pyarrow as pa

from streamkit.api import SECOND, StreamkitError, TaskLostError
from streamkit.connectors.kafka import state
from streamkit.connectors.kafka.admin import internal_topic
from streamkit.connectors.kafka.client import Client, Cluster
from streamkit.connectors.kafka.producer import ProducerLostError, batches_for, producing
from streamkit.connectors.kafka.settings import KafkaSource, repartition_topic, state_topic
from streamkit.connectors.kafka.store import transactional_id
from streamkit.connectors.kafka.wire import requests
from streamkit.connectors.kafka.wire.errors import UnavailableError


async def forget(settings: KafkaSource, name: str, *, shared: bool, in_topic: bool) -> None:
    """The state is `shared` if replicas may be running, and `in_topic` if it is on this cluster."""
    with Client(Cluster(settings, patient=False)) as client:
        if shared:
            await _require_stopped(client, name, settings.session_timeout / SECOND)
        if in_topic:
            try:
                await _empty_state(client, name)
                if settings.repartition:
                    await client.cluster.retry(lambda: _delete_records(client, repartition_topic(name)))
            except (ProducerLostError, TaskLostError) as error:
                raise StreamkitError(f"the reset did not finish: {error}; run it again") from None
        with suppress(UnavailableError, StreamkitError):  # The group's offsets are only a copy.
            await client.ask_coordinator(name, requests.delete_group(name))


async def _require_stopped(client: Client, group: str, session_seconds: float) -> None:
    deadline = anyio.current_time() + session_seconds + 1  # A replica that was killed stays a member for so long.
    while count := await client.cluster.retry(lambda: client.ask_coordinator(group, requests.count_members(group))):
        if anyio.current_time() > deadline:
            raise StreamkitError(f"{group} is running ({count} in its consumer group); stop every replica, then reset")
        await anyio.sleep(0.25)


async def _empty_state(client: Client, pipeline_name: str) -> None:
    """The topic stays, so it keeps its settings, and a reset needs no more permissions than a run does."""
    name = state_topic(pipeline_name)
    if not await client.cluster.retry(lambda: client.topic(name)):
        return
    topic = await internal_topic(client, name, 1, state.SETTINGS)
    for task in reversed(range(topic.partitions)):  # Task 0 goes last, since it refuses a changed pipeline for all.
        async with producing(client.cluster, transactional_id(pipeline_name, task)) as producer:
            if keys := list(await state.restore(client, (name, task))):
                await producer.transact(batches_for(topic, pa.array(keys), pa.nulls(len(keys), pa.binary()), task))


async def _delete_records(client: Client, name: str) -> None:
    if found := await client.topic(name):
        await client.delete_records({(name, number): requests.LATEST for number in range(len(found.leaders))})
