"""The records behind the stored samples. Earlier samples depend on them, so they must never change."""

import json
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).with_name("samples")
STORED, TOTAL = 4500, 6000
"""A sample has taken the first records, which fill a block and begin another. The tests add the rest."""
SOURCE = "stored-sample"
"""The topic that the sample of a state topic has read."""

_I = np.arange(TOTAL)
TIMES = 1_700_006_400 + _I
POINTS = np.column_stack([_I // 300 * 37 % 101 + _I * _I % 1009 / 256, _I // 70 * 53 % 89 + _I**3 % 1013 / 256])


def lines(start, stop):
    rows = zip(TIMES[start:stop].tolist(), POINTS[start:stop].tolist(), strict=True)
    return [json.dumps({"k": "a", "ts": time, "x": x, "y": y}) + "\n" for time, (x, y) in rows]


def update(summarizer, start, stop):
    data = POINTS if "point" in type(summarizer.settings).model_fields else POINTS[:, 0]
    return summarizer.update(data[start:stop], times=TIMES[start:stop])


def prepare_on_kafka(lab, count):
    """Gives the lab a pipeline, and its source the first records."""
    lab.input = SOURCE
    lab.prepare(
        partitions=1, window="1d", idle="3660d", summaries={"s": {"type": "max-error", "value": "x", "buckets": 4}}
    )
    lab.kafka.send(SOURCE, [(b"a", line.encode()) for line in lines(0, count)])
    lab.sent = count
