"""Hourly min, max and count for each key, in Bytewax, whatever the source and sink."""

from datetime import UTC, datetime, timedelta

import bytewax.operators as op
import msgspec
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window


class Reading(msgspec.Struct):
    sensor: str
    ts: int
    value: float


decode = msgspec.json.Decoder(Reading).decode


def fold(state, reading):
    return min(state[0], reading.value), max(state[1], reading.value), state[2] + 1


def merge(a, b):
    return min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]


def hourly(keyed):
    """From keys with readings to keys with `[key, min, max, count]` in JSON."""
    clock = EventClock(lambda reading: datetime.fromtimestamp(reading.ts, UTC), timedelta(seconds=10))
    hours = TumblingWindower(timedelta(hours=1), datetime.fromtimestamp(0, UTC))
    empty = (float("inf"), -float("inf"), 0)
    folded = fold_window("fold", keyed, clock, hours, lambda: empty, fold, merge, ordered=False)
    return op.map("encode", folded.down, lambda item: (item[0], msgspec.json.encode([item[0], *item[1][1]]).decode()))
