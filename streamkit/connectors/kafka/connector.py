"""Registers Kafka as a source and a sink. The client is imported only when a pipeline connects."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

from streamkit.api import (
    Connector,
    Context,
    Coordinator,
    Results,
    Role,
    Sink,
    Source,
    Store,
    UsageError,
    Writer,
    hookimpl,
)
from streamkit.connectors.kafka.settings import (
    KAFKA_KEY,
    KAFKA_TIMESTAMP,
    KAFKA_TOPIC,
    KafkaSink,
    KafkaSource,
    repartition_topic,
    state_topic,
)

if TYPE_CHECKING:
    from streamkit.connectors.kafka.source import KafkaCoordinator

STREAMKIT_API = 1


class TopicSource(Source[KafkaSource]):
    """Kafka topics of JSON, Avro or Protobuf messages, or of a plugin's format."""

    name = "kafka"
    settings_model = KafkaSource
    needs_name = True
    bounded = False
    scales_out = True
    fields = (KAFKA_KEY, KAFKA_TIMESTAMP, KAFKA_TOPIC)
    time_field = KAFKA_TIMESTAMP

    coordinator: "KafkaCoordinator"
    """Set while the source is connected. A store on the same cluster works with it."""

    def __str__(self) -> str:
        if self.settings.pattern:
            return f"the topics that match {self.settings.pattern}"
        return f"the topic{'' if self.settings.only_topic else 's'} {', '.join(self.settings.topic)}"

    def places(self, context: Context) -> Mapping[Hashable, str]:
        return {(self.settings.servers, topic): topic for topic in self.settings.topic}

    def identity(self) -> dict[str, Any]:
        settings = self.settings
        identity = (
            {"pattern": settings.pattern} if settings.pattern else {"topic": settings.only_topic or settings.topic}
        )
        return identity | ({"repartition": settings.repartition} if settings.repartition else {})

    def partitioned_by(self, key_fields: Sequence[str]) -> bool:
        return KAFKA_KEY in key_fields or bool(self.settings.repartition)

    def check(self, context: Context) -> None:
        settings, decoding = self.settings, context.plan.transform
        plain = context.plan.format in (None, "json", "jsonl")
        if (decoding.delimiter or decoding.columns) and plain:
            raise UsageError("delimiter and columns are not for messages of JSON; remove them, or set format")
        if (settings.schema_registry or settings.protobuf) and (decoding.encoding != "utf-8" or not plain):
            raise UsageError("messages with a schema bring their own encoding; remove format and encoding")
        if clash := _internal_topics(context).intersection(settings.topic):
            raise UsageError(f"{min(clash)} is a topic that the pipeline keeps for itself; rename the pipeline")
        if settings.repartition and not decoding.key:
            raise UsageError("repartition spreads the keys over tasks; set key, or remove it")
        if settings.repartition and not context.state_holder:
            raise UsageError("repartition is for several replicas, and this sink allows only one; remove it")
        if settings.protobuf:
            from streamkit.connectors.kafka.protobuf import from_descriptor_file

            from_descriptor_file(settings.protobuf.descriptor, settings.protobuf.message)

    @asynccontextmanager
    async def connect(self, context: Context) -> AsyncIterator[Coordinator]:
        from streamkit.connectors.kafka.source import KafkaCoordinator

        written = {sink.settings.topic for sink in context.sinks.values() if isinstance(sink, TopicSink)}
        self.coordinator = KafkaCoordinator(self.settings, context, written | _internal_topics(context))
        async with self.coordinator.running():
            yield self.coordinator

    async def forget(self, context: Context) -> None:
        from streamkit.connectors.kafka.reset import forget

        in_topic = isinstance(context.state_holder, TopicSink) or bool(self.settings.repartition)
        await forget(self.settings, context.name, shared=context.state_holder is not None, in_topic=in_topic)


def _internal_topics(context: Context) -> set[str]:
    return {state_topic(context.name), repartition_topic(context.name)}


class TopicSink(Sink[KafkaSink]):
    """A Kafka topic, with a JSON message for each result."""

    name = "kafka"
    settings_model = KafkaSink
    needs_name = True
    longest_key = 32_768
    caveat = ", for readers with isolation.level=read_committed"

    def __str__(self) -> str:
        return f"the topic {self.settings.topic}"

    def places(self, context: Context) -> Mapping[Hashable, str]:
        return {(self.settings.servers, self.settings.topic): self.settings.topic}

    def check(self, context: Context) -> None:
        if self._on_cluster_of(context.source) and self.settings.topic in _internal_topics(context):
            raise UsageError(f"{self.settings.topic} is a topic that the pipeline keeps for itself; name another")

    def completed(self, others: Sequence[Connector[Any]]) -> Self:
        """Without `servers` it takes the connection of the source, or else of the sink of results."""
        if self.settings.servers:
            return self
        lender = next((other.settings for other in others if isinstance(other, TopicSource | TopicSink)), None)
        if lender is None:
            raise UsageError("'servers' is required, since the source is not Kafka")
        lent = KafkaSink.model_fields.keys() - self.settings.model_fields_set | {"servers"}
        settings = self.settings.model_copy(update={name: getattr(lender, name) for name in lent})
        return type(self)(settings, self.role, self.flat)

    def beside(self) -> KafkaSink:
        return self.settings.model_copy(update={"topic": f"{self.settings.topic}.rejected"})

    def atomic(self, context: Context) -> bool:
        """A transaction covers the source's cluster only."""
        return isinstance(context.state_holder, TopicSink) and self._on_cluster_of(context.source)

    def state_place(self, context: Context) -> str | None:
        return f"the topic {state_topic(context.name)}" if isinstance(context.source, TopicSource) else None

    @asynccontextmanager
    async def connect(self, context: Context, empty: Results) -> AsyncIterator[Writer]:
        from streamkit.connectors.kafka.sink import KafkaWriter

        async with KafkaWriter(self.settings, flat=self.flat, patient=context.mode == "follow") as writer:
            yield writer

    @asynccontextmanager
    async def store(self, context: Context, empty: Mapping[Role, Results]) -> AsyncIterator[Store]:
        from streamkit.connectors.kafka.store import KafkaStore, Output

        assert isinstance(context.source, TopicSource)
        sinks = (sink for sink in context.sinks.values() if isinstance(sink, TopicSink) and sink.atomic(context))
        outputs = {sink.role: Output(sink.settings.topic, sink.flat) for sink in sinks}
        source = context.source.coordinator
        yield KafkaStore(source.cluster, context.name, outputs, source.state_partitions, source.group_offsets)

    def read(self, context: Context) -> Iterator[bytes]:
        from streamkit.connectors.kafka.sink import read_back

        return read_back(self.settings)

    def _on_cluster_of(self, source: Source[Any]) -> bool:
        return isinstance(source, TopicSource) and source.settings.servers == self.settings.servers


@hookimpl
def streamkit_sources() -> list[type[Source[Any]]]:
    return [TopicSource]


@hookimpl
def streamkit_sinks() -> list[type[Sink[Any]]]:
    return [TopicSink]


def kafka_batches() -> None:
    """Compiles the kernels that read and write record batches."""
    import pyarrow as pa

    from streamkit.connectors.kafka.wire.batches import default_partitions, pack, unpack

    keys = pa.array([b"key"])
    list(pack(keys, keys, default_partitions(keys, 1), limit=1))
    unpack(b"", aborted=[], position=0, limit=1)


@hookimpl
def streamkit_warm_ups() -> list[Callable[[], None]]:
    return [kafka_batches]
