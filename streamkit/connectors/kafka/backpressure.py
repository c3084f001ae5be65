"""Bounds the repartition topic: a forwarder waits while any of its channels is full.

A task deletes what it has committed, so a channel's first offset tells a forwarder on any replica how far behind its
task is. Waiting can deadlock, though. A task takes no record until every forwarder has shown that it has no earlier
one, and a forwarder may have nothing for that task in all of its backlog. A task also holds commits back while the
error rule is undecided. So where the tasks ask for records and yet nothing moves, the channels get twice the room.
"""

import logging
from collections.abc import Sequence

import anyio

from streamkit.connectors.kafka.client import Client
from streamkit.connectors.kafka.wire import Partition
from streamkit.connectors.kafka.wire.requests import EARLIEST, LATEST

log = logging.getLogger(__name__)

CHANNEL_BYTES = 512 << 20
"""The room in a channel. Each offset counts as a message of the largest size, so far fewer bytes usually fill it."""
DEADLOCK_SECONDS = 60
"""A task that is working commits, and deletes, several times within this."""
_LOOK_SECONDS = 0.5


class Backpressure:
    """Hears of the polls of this process's tasks, and holds its forwarders back."""

    def __init__(self) -> None:
        self.waiting = 0
        """How many forwarders are held back now."""
        self._room = CHANNEL_BYTES
        self._polled = self._starved_since = 0.0
        self._logged = False

    def polled(self, *, took_records: bool, caught_up: bool) -> None:
        """Tasks that do not poll are stalled by their sink, which is no deadlock however long it lasts."""
        now = anyio.current_time()
        if took_records or now - self._polled > DEADLOCK_SECONDS:
            self._starved_since = now
        self._polled = now
        if caught_up:
            self._room = CHANNEL_BYTES

    async def wait(self, client: Client, channels: Sequence[Partition], message_bytes: int) -> None:
        """Returns when a forwarder may send more down its `channels`, of which it has one to each task."""
        ends, firsts, freed = await client.offsets(channels, LATEST), None, 0.0
        while True:
            before, firsts = firsts, await client.offsets(channels, EARLIEST)
            held = [message_bytes * (ends[each] - firsts[each]) for each in channels]
            if firsts != before:
                freed = anyio.current_time()
            elif self._polled - max(freed, self._starved_since) > DEADLOCK_SECONDS:
                self._room = max(self._room, 2 * max(held))
            if max(held) <= self._room:
                return
            if not self._logged:
                log.info("task %d is far behind, so the source is read at its pace", held.index(max(held)))
                self._logged = True
            self.waiting += 1
            try:
                await anyio.sleep(_LOOK_SECONDS)
            finally:
                self.waiting -= 1
