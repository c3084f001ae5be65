"""Kafka's record batches to and from columns, with no Python object for each message."""

import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from aiokafka import codec
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from streamkit.connectors.kafka.wire.compression import MOST_BYTES, TooLargeError, decompressed
from streamkit.connectors.kafka.wire.requests import ProducerId
from streamkit.formats.arrow import Array, Int64s, to_numpy

_PREFIX = struct.Struct(">qi4xb")
"""The base offset, the length of all that follows it, and the version of the format."""
_HEADER = struct.Struct(">17xIhiqqq6xi")
_UNCHECKED, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
"""The whole header of a batch, in two parts: up to its checksum, and after it."""
_RECORD_FRAMING = 23
"""The most bytes that a record takes beside its key and value."""
_LZ4 = 3
_LENGTH_FROM, _CHECKED_FROM = 12, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_ABORT = b"\0\0\0\0"


class UnreadableError(Exception):
    """A record batch is damaged. The text says how."""


@dataclass(frozen=True)
class Messages:
    """Messages that follow each other in one partition, by columns."""

    offsets: Int64s
    timestamps: Int64s
    """Milliseconds, or -1 for none."""
    keys: Array
    values: Array
    """Binary, like `keys`. A tombstone is null."""

    def __len__(self) -> int:
        return len(self.offsets)


class _Batch(NamedTuple):
    """The header of a record batch that was fetched, and all its bytes."""

    base: int
    checksum: int
    attributes: int
    last_delta: int
    first_time: int
    max_time: int
    producer: int
    records: int
    whole: memoryview

    def payload(self) -> bytes | memoryview:
        if crc32c(bytes(self.whole[_CHECKED_FROM:])) != self.checksum:
            raise UnreadableError(f"the batch at offset {self.base} has a wrong checksum")
        if not self.attributes & _CODEC:
            return self.whole[_HEADER.size :]
        try:
            return decompressed(self.attributes & _CODEC, self.whole[_HEADER.size :])
        except TooLargeError:
            limit = f"the limit of {MOST_BYTES >> 20} MiB"
            raise UnreadableError(f"the batch at offset {self.base} decompresses to more than {limit}") from None
        except Exception as error:  # Each codec has errors of its own.
            raise UnreadableError(f"the batch at offset {self.base} cannot be decompressed") from error

    def aborts(self) -> bool:
        """Whether this control batch holds an abort marker. Compaction can leave it empty."""
        payload = bytes(self.payload())
        return _ABORT in _columns(payload, [(len(payload), self.records, 0, 0, 0)], 0).keys.to_pylist()


class Span(NamedTuple):
    """The offsets of a record batch, and its place in a transaction."""

    first: int
    stop: int
    producer: int | None
    """The producer in whose transaction it was written, if in any."""
    is_marker: bool
    """Whether it ends that transaction."""


class Unpacked(NamedTuple):
    """The committed messages in some record batches."""

    messages: Messages
    position: int
    """Where to go on. Transaction markers and aborted messages take up offsets too."""
    size: int
    whole: bool
    """Whether it got to the end of the data."""
    spans: list[Span]


def unpack(
    data: bytes, aborted: Iterable[tuple[int, int]], position: int, limit: int, *, schema_headers: bool = False
) -> Unpacked:
    """Reads from `position`, for about `limit` bytes.

    `aborted` has producers, with the offsets where their aborted transactions begin. With `schema_headers`, a schema's
    id that is carried in a header is put before its key or value, where it lies in other messages.
    """
    payloads, rows, size, after, whole = [], [], 0, position, True
    spans = []
    for batch, visible in _visible(_split(memoryview(data)), aborted):
        if size > limit:
            whole = False
            break
        if visible:
            payloads.append(payload := batch.payload())
            size += len(payload)
            stamp = (batch.max_time, 0) if batch.attributes & _APPEND_TIME else (batch.first_time, 1)
            rows.append((len(payload), batch.records, batch.base, *stamp))
        stop = batch.base + batch.last_delta + 1
        producer = batch.producer if batch.attributes & _TRANSACTIONAL else None
        spans.append(Span(batch.base, stop, producer, bool(batch.attributes & _CONTROL)))
        after = max(after, stop)
    return Unpacked(_columns(b"".join(payloads), rows, position, schema_headers), after, size, whole, spans)


def _split(data: memoryview) -> Iterator[_Batch]:
    """The whole batches in `data`. A broker may cut the last one off."""
    while len(data) >= _PREFIX.size:
        base, length, version = _PREFIX.unpack_from(data)
        if len(data) < _LENGTH_FROM + length:
            return
        if version != 2 or _LENGTH_FROM + length < _HEADER.size:
            raise UnreadableError(f"the batch at offset {base} is damaged, or in a format from before Kafka 0.11")
        yield _Batch._make((base, *_HEADER.unpack_from(data), data[: _LENGTH_FROM + length]))
        data = data[_LENGTH_FROM + length :]


def _visible(batches: Iterable[_Batch], aborted: Iterable[tuple[int, int]]) -> Iterator[tuple[_Batch, bool]]:
    """Each batch, and whether it holds committed messages."""
    ahead = sorted(((first, producer) for producer, first in aborted), reverse=True)
    aborting: set[int] = set()
    for batch in batches:
        while ahead and ahead[-1][0] <= batch.base + batch.last_delta:
            aborting.add(ahead.pop()[1])
        doomed = bool(batch.attributes & _TRANSACTIONAL) and batch.producer in aborting
        if doomed and batch.attributes & _CONTROL and batch.aborts():
            aborting.remove(batch.producer)
        yield batch, not (doomed or batch.attributes & _CONTROL)


def _columns(data: bytes, rows: Sequence[tuple[int, ...]], position: int, schema_headers: bool = False) -> Messages:
    from streamkit.connectors.kafka.wire.kernels import scan

    batches = np.array(rows, np.int64).reshape(-1, 5)
    most = int(batches[:, 1].sum())
    if len(data) >= 2**31 or most > len(data) or (batches[:, 1] < 0).any():
        raise UnreadableError(f"a batch after offset {position} has an impossible size")
    numbers, contents = np.empty((2, most), np.int64), np.empty((2, len(data)), np.uint8)
    ends, present = np.zeros((2, most + 1), np.int32), np.empty((2, most), np.bool_)
    count = scan(np.frombuffer(data, np.uint8), batches, position, schema_headers, numbers, contents, ends, present)
    if count < 0:
        raise UnreadableError(f"a record after offset {position} runs past the end of its batch")
    keys, values = (
        pa.Array.from_buffers(pa.binary(), count, [*map(pa.py_buffer, (np.packbits(valid, bitorder="little"), *rest))])
        for valid, *rest in zip(present, ends, contents, strict=True)
    )
    return Messages(numbers[0, :count], numbers[1, :count], keys, values)


class Compressed(NamedTuple):
    """The records of a batch that is to be written. Its header is added when its sequence number is known."""

    records: int
    payload: bytes

    def sealed(self, producer: ProducerId, sequence: int) -> bytes:
        attributes, now = _LZ4 | (_TRANSACTIONAL if producer.transactional_id else 0), time.time_ns() // 10**6
        fields = (attributes, self.records - 1, now, now, producer.number, producer.epoch, sequence, self.records)
        checked = _CHECKED.pack(*fields) + self.payload
        return _UNCHECKED.pack(0, _CHECKED_FROM - _LENGTH_FROM + len(checked), -1, 2, crc32c(checked)) + checked


def lengths_of(cells: Array) -> Int64s:
    """The bytes in each key or value, or -1 for null."""
    return to_numpy(pc.binary_length(cells), -1).astype(np.int64)


def _cells(cells: Array) -> tuple[NDArray[np.uint8], Int64s, Int64s]:
    cells = cells.cast(pa.large_binary())
    _, starts, data = cells.buffers()
    content = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    return content, np.frombuffer(starts, np.int64, len(cells), 8 * cells.offset).copy(), lengths_of(cells)


def default_partitions(keys: Array, partitions: int) -> Int64s:
    """Where Kafka's default partitioner puts each key. Null keys all go to partition 0, and so keep their order."""
    from streamkit.connectors.kafka.wire.kernels import murmur2

    return murmur2(_cells(keys)) % partitions


def pack(keys: Array, values: Array, partitions: Int64s, limit: int) -> Iterator[tuple[int, Compressed]]:
    """Batches of up to `limit` bytes, or of one larger message, with their partitions. Each keeps its order."""
    from streamkit.connectors.kafka.wire.kernels import write_records

    key_cells, value_cells = _cells(keys), _cells(values)
    order = np.argsort(partitions, kind="stable")
    sizes = (np.maximum(key_cells[2], 0) + np.maximum(value_cells[2], 0) + _RECORD_FRAMING)[order]
    ends, partitions, first = np.cumsum(sizes), partitions[order], 0
    out = np.empty(max(limit, sizes.max(initial=0)), np.uint8)
    while first < len(order):
        fitting = np.searchsorted(ends, ends[first] - sizes[first] + limit, "right")
        stop = max(first + 1, int(min(fitting, np.searchsorted(partitions, partitions[first], "right"))))
        size = write_records(order[first:stop], key_cells, value_cells, out)
        yield int(partitions[first]), Compressed(stop - first, bytes(codec.lz4_encode(out[:size].tobytes(), level=1)))
        first = stop
