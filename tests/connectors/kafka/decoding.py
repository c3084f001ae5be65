"""Decodes messages as a task does, without a broker."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from streamkit.config.load import build
from streamkit.connectors.kafka import connector
from streamkit.connectors.kafka.decoding import TopicDecoder
from streamkit.connectors.kafka.schema_registry import RegistryClient
from streamkit.connectors.kafka.wire.batches import Messages
from streamkit.transform.rows import to_batch
from streamkit.transform.stage import Transform
from tests.engine.recording import PointRecorder, Recorder, registry_of
from tests.formats.reading import VALUES, found_in

REGISTRY = registry_of(Recorder, PointRecorder)
REGISTRY.add(connector, "streamkit-summaries")


def reader(registry=None, kafka=None, kind=None, patient=True, **sections):
    """Gives the function that reads some messages' values. `kind` is their format."""
    source = {"kafka": {"servers": "127.0.0.1:1", "topic": "in", "schema_registry": registry, **(kafka or {})}}
    pipeline = build(
        {"name": "n", "source": source, "summaries": VALUES, **sections}, Path("a.yaml"), registry=REGISTRY
    )
    settings, plan = pipeline.source.connector.settings, pipeline.transform
    decoder = TopicDecoder(settings, plan.request("in"), kind)
    client = registry and RegistryClient(settings.schema_registry, patient=patient)

    async def read(*values, keys=None):
        offsets = np.arange(len(values))
        keys, values = (pa.array(part, pa.binary()) for part in (keys or [None] * len(values), values))
        messages = Messages(offsets, offsets, keys, values)
        table, written = decoder.table(
            messages, 0, await client.schemas(decoder.schema_ids(messages)) if client else {}
        )
        rows = Transform(plan, "in", live=True).apply(table, 0, written)
        return found_in([to_batch(rows, plan, lambda _, offset: {"offset": offset})])

    return read
