"""Decodes the messages of one topic into tables, with the fields that Kafka adds to each record."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamkit.api import SECOND, Format, ReadRequest, Table
from streamkit.connectors.kafka.framed import frames_of, schema_ids, unframed_keys, unframed_values
from streamkit.connectors.kafka.keys import key_texts
from streamkit.connectors.kafka.schema_registry import Schema, SchemaId
from streamkit.connectors.kafka.settings import KAFKA_KEY, KAFKA_TIMESTAMP, KAFKA_TOPIC, KafkaSource
from streamkit.connectors.kafka.wire.batches import Messages
from streamkit.formats.arrow import Int64s, initials, offsets_of
from streamkit.formats.messages import Faults, MessageDecoder, converter, guarded

_MILLISECOND = SECOND // 1000
_NO_REGISTRY = "the message begins like those of a Schema Registry; set schema_registry"
_PROTOBUF = "the message is binary; for Protobuf set schema_registry or protobuf, and for another encoding set format"
_FIRST_TAGS = [0x08, 0x10, 0x11, 0x12, 0x15, 0x18, 0x1A]
"""Bytes with which a Protobuf message often begins, and JSON cannot."""


class TopicDecoder:
    """Reads values as JSON, by a registry's schemas, by a Protobuf descriptor, or by the source's `format`."""

    def __init__(self, settings: KafkaSource, request: ReadRequest, kind: Format | None) -> None:
        self._settings, self._topic = settings, request.name
        self._added = {KAFKA_KEY, KAFKA_TIMESTAMP, KAFKA_TOPIC}.intersection(request.fields)
        request = replace(request, fields=tuple(field for field in request.fields if field not in self._added))
        convert = converter(kind, request)
        if protobuf := settings.protobuf:
            from streamkit.connectors.kafka.protobuf import from_descriptor_file

            read = from_descriptor_file(protobuf.descriptor, protobuf.message)
            convert = guarded(read, "the message is not Protobuf of the type in the descriptor file")
        self._plain_json = not (convert or settings.schema_registry)
        self._framed_keys = bool(
            settings.schema_registry and KAFKA_KEY in self._added and settings.key_format == "text"
        )
        self._decoder = MessageDecoder(request, convert)

    def schema_ids(self, messages: Messages) -> list[SchemaId]:
        """The schemas that `table` needs for these messages, under the subjects that serializers use by default."""
        keys = schema_ids(f"{self._topic}-key", messages.keys) if self._framed_keys else []
        return keys + schema_ids(f"{self._topic}-value", messages.values)

    def table(self, messages: Messages, base: int, schemas: Mapping[SchemaId, Schema]) -> tuple[Table, Int64s]:
        """The records, with `base` added to their offsets, and their messages' timestamps in nanoseconds or else -1."""
        keys, values, offsets = messages.keys, messages.values, messages.offsets + base
        faults: Faults = {}
        if self._settings.schema_registry:
            values, faults = unframed_values(f"{self._topic}-value", values, schemas)
        if KAFKA_KEY in self._added:
            keys = unframed_keys(f"{self._topic}-key", keys, schemas) if self._framed_keys else keys
            keys, misfits = key_texts(keys, self._settings.key_format)
            faults = misfits | faults
        table = self._decoder.table(values, offsets, faults)
        if table.malformed and self._plain_json:
            table = _with_hints(table, messages, offsets)
        stamps, added = messages.timestamps, {}
        if not np.array_equal(lines := np.asarray(table.lines), offsets):  # Some message gave no record, or several.
            rows = np.searchsorted(offsets, lines)
            stamps, keys = stamps[rows], keys.take(rows)
        if KAFKA_KEY in self._added:
            added[KAFKA_KEY] = keys
        if KAFKA_TIMESTAMP in self._added:
            added[KAFKA_TIMESTAMP] = pa.array(stamps, mask=stamps < 0).view(pa.timestamp("ms", "UTC"))
        if KAFKA_TOPIC in self._added:
            added[KAFKA_TOPIC] = pa.repeat(self._topic, len(stamps))
        written = np.where(stamps < 0, -1, np.minimum(stamps, 2**62 // _MILLISECOND) * _MILLISECOND)
        return replace(table, columns={**table.columns, **added}), written


def _with_hints(table: Table, messages: Messages, offsets: Int64s) -> Table:
    """Names the setting that a binary message needs, where JSON's own complaint would be about the encoding."""
    values = messages.values.take(np.searchsorted(offsets, [bad.line for bad in table.malformed]))
    framed, sizes = frames_of(values).is_valid().to_pylist(), np.diff(offsets_of(values))
    # A line feed or a tab is also a tag of Protobuf, and then a length or a number follows in place of a brace.
    tagged = np.isin(initials(values), _FIRST_TAGS) | np.isin(initials(values), [0x09, 0x0A, 0x0D]) & (sizes > 2)
    malformed = [
        bad._replace(cause=_NO_REGISTRY if frame else _PROTOBUF)
        if frame or (tag and not bad.text.lstrip().startswith(("{", "[")))
        else bad
        for bad, frame, tag in zip(table.malformed, framed, tagged.tolist(), strict=True)
    ]
    return replace(table, malformed=malformed)
