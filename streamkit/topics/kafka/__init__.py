"""Kafka as a source, a sink and a store of state."""

from streamkit.topics.kafka.reset import forget
from streamkit.topics.kafka.source import open_source
from streamkit.topics.kafka.store import open_store
from streamkit.topics.kafka.writer import KafkaWriter

__all__ = ["KafkaWriter", "forget", "open_source", "open_store"]
