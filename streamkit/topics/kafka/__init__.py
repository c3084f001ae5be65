"""Kafka as a source, a sink and a store of state."""

from streamkit.topics.kafka.writer import KafkaWriter

__all__ = ["KafkaWriter"]
