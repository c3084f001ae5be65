"""State in a compacted topic, committed in one transaction with the output and the group's offsets."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio
import pyarrow as pa

from streamkit.api import Commit, Positions, Role, Store, StreamkitError, TaskLostError
from streamkit.connectors.kafka import state
from streamkit.connectors.kafka.admin import Topic, internal_topic, output_topic, secure_state
from streamkit.connectors.kafka.client import Client, Cluster
from streamkit.connectors.kafka.messages import as_messages
from streamkit.connectors.kafka.producer import Batches, Producer, ProducerLostError, batches_for, producing
from streamkit.connectors.kafka.settings import state_topic
from streamkit.connectors.kafka.wire import Partition


def transactional_id(pipeline_name: str, task: int) -> str:
    """There is one for each task, not for each process: it is all that keeps a task's former owner from committing."""
    return f"{pipeline_name}.task-{task}"


class Output(NamedTuple):
    """A sink's topic, and whether it takes flat rows."""

    topic: str
    flat: bool


class KafkaStore(Store):
    """A pipeline's state topic.

    `outputs` are written in its transactions. `tasks` tells how many partitions the topic needs, and `offsets` finds
    the consumer group's offsets in a task's positions.
    """

    def __init__(
        self,
        cluster: Cluster,
        pipeline: str,
        outputs: Mapping[Role, Output],
        tasks: Callable[[], int],
        offsets: Callable[[Positions], Mapping[Partition, int]],
    ) -> None:
        self.cluster, self.pipeline, self.outputs, self.offsets = cluster, pipeline, outputs, offsets
        self._tasks, self._name = tasks, state_topic(pipeline)
        self._preparing = anyio.Lock()
        self._secured = False

    @asynccontextmanager
    async def take(self, task: int) -> AsyncIterator["KafkaTransaction"]:
        async with self._preparing:
            with Client(self.cluster) as client:
                stored = await internal_topic(client, self._name, max(self._tasks(), task + 1), state.SETTINGS)
                outputs = {role: await output_topic(client, output.topic) for role, output in self.outputs.items()}
                if not self._secured:
                    await secure_state(client, self._name)
                    self._secured = True
        async with producing(self.cluster, transactional_id(self.pipeline, task)) as producer:
            yield KafkaTransaction(self, task, producer, stored, outputs)

    async def peek(self, task: int, name: str) -> bytes | None:
        with Client(self.cluster) as client:
            return await state.peek(client, (self._name, task), name)


class KafkaTransaction:
    """One task's partition of the state topic, and the producer that alone may write to it."""

    def __init__(
        self, store: KafkaStore, task: int, producer: Producer, stored: Topic, outputs: Mapping[Role, Topic]
    ) -> None:
        self._store, self._task, self._producer = store, task, producer
        self._topic, self._outputs = stored, outputs
        self._pieces = state.Pieces(stored.room)

    async def load(self) -> dict[str, bytes]:
        with Client(self._store.cluster) as client:
            latest = await state.restore(client, (self._topic.name, self._task))
        try:
            return await anyio.to_thread.run_sync(self._pieces.join, latest)
        except state.IncompleteError:
            raise StreamkitError(
                f"partition {self._task} of {self._topic.name} has lost part of the pipeline's state; "
                "restore the topic, or begin anew with `streamkit reset`"
            ) from None

    async def commit(self, commit: Commit, beside: Batches = ()) -> None:
        """`beside` are batches for other topics, which become part of the same transaction."""
        batches = [*beside, *await anyio.to_thread.run_sync(self._encode, commit)]
        try:
            await self._producer.transact(batches, self._store.pipeline, self._store.offsets(commit.positions))
        except ProducerLostError as error:
            raise TaskLostError(str(error)) from None

    def _encode(self, commit: Commit) -> Batches:
        keys, values = (
            pa.array(part, pa.large_binary()) for part in zip(*self._pieces.cut(commit.entries), strict=True)
        )
        batches = list(batches_for(self._topic, keys, values, self._task))
        for role, results in commit.writes.items():
            topic = self._outputs[role]
            batches += batches_for(topic, *as_messages(results, topic, flat=self._store.outputs[role].flat))
        return batches
