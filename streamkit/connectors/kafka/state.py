"""A task's entries as the messages of one partition of a compacted topic.

The keys are stable, so that compaction bounds the topic:

    entry/NAME/INDEX    a piece of an entry; pieces that are no longer needed get tombstones
    entry/~live/INDEX   the manifest, in a fixed number of parts: a digest of the key of every other piece
    count               the number of pieces, which shows a partition that has lost some
    origin              written by release 0.1.0 only, and not read

Tombstones expire, and each replica compacts alone. So a broker that was away for long may bring back pieces that were
deleted. The manifest tells these from the live ones.
"""

import re
from collections.abc import Iterator, Mapping
from hashlib import blake2b

from streamkit.api import StreamkitError, TaskLostError
from streamkit.connectors.kafka.client import Client
from streamkit.connectors.kafka.fetcher import fetches_up_to
from streamkit.connectors.kafka.wire import Partition
from streamkit.connectors.kafka.wire.requests import LATEST, OutOfRangeError

Message = tuple[bytes, bytes | None]
"""A key, and a value or a tombstone."""

SETTINGS = {"cleanup.policy": "compact"}
_ORIGIN, _COUNT, _MANIFEST = b"origin", b"count", b"entry/~live/"
_KEY = re.compile(rb"entry/(?P<name>.+)/(?P<index>\d+)|count|origin", re.DOTALL)
_PIECE_BYTES = 500_000
_MANIFEST_PARTS, _DIGEST_BYTES = 64, 8


async def read_latest(client: Client, partition: Partition, prefix: bytes = b"") -> tuple[dict[bytes, bytes], int]:
    """The latest message of each key with this prefix, and the offset up to which the partition was read.

    It reads to the high watermark: a settled transaction may lie beyond the last stable offset for a moment.
    """
    end = (await client.offsets([partition], LATEST))[partition]
    latest: dict[bytes, bytes] = {}
    try:
        async for messages, *_ in fetches_up_to(client, partition, end):
            for key, value in zip(messages.keys.to_pylist(), messages.values.to_pylist(), strict=True):
                if key is None or not _KEY.fullmatch(key):
                    cause = f"the topic {partition[0]} holds messages that are not streamkit's"
                    raise StreamkitError(f"{cause}; rename the pipeline")
                if value is None:
                    latest.pop(key, None)
                elif key.startswith(prefix):
                    latest[key] = value
    except OutOfRangeError:
        raise TaskLostError(f"{partition[0]} was cut while it was read") from None
    return latest, end


async def restore(client: Client, partition: Partition) -> dict[bytes, bytes]:
    """The latest message of each key. The caller has fenced the partition's earlier writer."""
    latest, end = await read_latest(client, partition)
    if (await client.offsets([partition], LATEST))[partition] != end:
        raise TaskLostError("another replica wrote the task's state while it was read")
    return latest


async def peek(client: Client, partition: Partition, name: str) -> bytes | None:
    """One entry of a partition that another replica may be writing."""
    pieces, _ = await read_latest(client, partition, f"entry/{name}/".encode())
    return b"".join(pieces[key] for key in sorted(pieces, key=_index)) if pieces else None


def _index(key: bytes) -> int:
    return int(key.rpartition(b"/")[2])


class IncompleteError(Exception):
    """The messages of a partition are not those of any one commit."""


def _digest(key: bytes) -> bytes:
    return blake2b(key, digest_size=_DIGEST_BYTES).digest()


class Pieces:
    """Joins the pieces in a partition into entries, and cuts changed entries into the messages of a commit."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._counts: dict[str, int] = {}
        self._manifest: list[dict[bytes, None]] = [{} for _ in range(_MANIFEST_PARTS)]
        self._unwritten = set(range(_MANIFEST_PARTS))
        """The parts of the manifest that the next commit must write."""
        self.revived: list[bytes] = []
        """The keys of deleted pieces that have come back. The next commit deletes them again."""

    def join(self, latest: Mapping[bytes, bytes]) -> dict[str, bytes]:
        """Raises `IncompleteError` if a piece is lost."""
        manifest = [value for key, value in latest.items() if key.startswith(_MANIFEST)]
        pieces = {key: value for key, value in latest.items() if key not in (_COUNT, _ORIGIN)}
        keys = [key for key in pieces if not key.startswith(_MANIFEST)]
        surplus = len(pieces) - int(latest.get(_COUNT, 0))
        if manifest:
            listed = {part[at : at + _DIGEST_BYTES] for part in manifest for at in range(0, len(part), _DIGEST_BYTES)}
            self.revived = [key for key in keys if _digest(key) not in listed]
        elif surplus:
            self.revived = _unreferenced(pieces)
        if surplus != len(self.revived):
            raise IncompleteError
        found: dict[str, dict[int, bytes]] = {}
        for key in set(keys).difference(self.revived):
            name, _, index = key.removeprefix(b"entry/").rpartition(b"/")
            found.setdefault(name.decode(), {})[int(index)] = pieces[key]
            self._list(key, live=True)
        self._counts = {name: len(own) for name, own in found.items()}
        return {name: b"".join(own[index] for index in sorted(own)) for name, own in sorted(found.items())}

    def cut(self, entries: Mapping[str, bytes | None]) -> Iterator[Message]:
        yield from ((key, None) for key in self.revived)
        self.revived = []
        for name, content in entries.items():
            prefix = f"entry/{name}/".encode()
            size = max(1, min(_PIECE_BYTES, self._room - len(prefix) - 10))
            pieces = [] if content is None else [content[at : at + size] for at in range(0, len(content) or 1, size)]
            before = self._counts.pop(name, 0)
            for index in range(max(before, len(pieces))):
                key, live = prefix + b"%d" % index, index < len(pieces)
                if live != (index < before):
                    self._list(key, live=live)
                yield key, pieces[index] if live else None
            if pieces:
                self._counts[name] = len(pieces)
        yield from ((_MANIFEST + b"%d" % part, b"".join(self._manifest[part])) for part in sorted(self._unwritten))
        self._unwritten = set()
        yield _COUNT, b"%d" % (sum(map(len, self._manifest)) + _MANIFEST_PARTS)

    def _list(self, key: bytes, *, live: bool) -> None:
        digest = _digest(key)
        self._unwritten.add(part := digest[0] % _MANIFEST_PARTS)
        if live:
            self._manifest[part][digest] = None
        else:
            del self._manifest[part][digest]


def _unreferenced(pieces: Mapping[bytes, bytes]) -> list[bytes]:
    """Release 0.1.0 wrote no manifest. There an open summary and its chunks are live if a key's entry names it."""
    names = {
        key: key.split(b"/")[1:-1] for key in sorted(pieces, key=lambda key: (key.rpartition(b"/")[0], _index(key)))
    }
    keyed = b"".join(pieces[key] for key, name in names.items() if name[0] == b"k")
    named = set(re.findall(rb"\xa5entry\xb8([0-9a-f]{24})", keyed))  # This is `entry: NAME` in MessagePack.
    return [key for key, name in names.items() if name[0] in (b"p", b"c") and name[1] not in named]
