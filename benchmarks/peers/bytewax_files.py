"""Hourly min, max and count for each key, in Bytewax: `python -m bytewax.run bytewax_files:flow`."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import bytewax.operators as op
import msgspec
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window


class Reading(msgspec.Struct):
    sensor: str
    ts: int
    value: float


def fold(state, reading):
    return min(state[0], reading.value), max(state[1], reading.value), state[2] + 1


def merge(a, b):
    return min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]


decode = msgspec.json.Decoder(Reading).decode
flow = Dataflow("hourly")
lines = op.input("in", flow, FileSource(Path(os.environ["SOURCE"]), batch_size=10_000))
keyed = op.flat_map_batch("decode", lines, lambda batch: [(r.sensor, r) for r in map(decode, batch)])
clock = EventClock(lambda reading: datetime.fromtimestamp(reading.ts, UTC), timedelta(seconds=10))
hours = TumblingWindower(timedelta(hours=1), datetime.fromtimestamp(0, UTC))
folded = fold_window("fold", keyed, clock, hours, lambda: (float("inf"), -float("inf"), 0), fold, merge, ordered=False)
encoded = op.map("encode", folded.down, lambda item: (item[0], msgspec.json.encode([item[0], *item[1][1]]).decode()))
op.output("out", encoded, FileSink(Path(os.environ["SINK"])))
